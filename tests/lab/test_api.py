"""The `api` node, reached from the host."""

import time
from base64 import b64decode

import jwt
import pytest

from harness import eventually
from webs import Web, ok

pytestmark = pytest.mark.usefixtures("able")

CLUSTER = """
    kind: Cluster
    identity: {mode}
    users: [{{name: alice, uid: 2001}}]
    nodes: [controller, api, submitter, worker]
"""
SLURM, DB = "/slurm/v0.0.45", "/slurmdb/v0.0.45"


@pytest.mark.parametrize("mode", ["nssSlurm", "clientIds"])
def test_tokens_from_inside_and_outside_run_jobs_as_their_users(qyard_lab, outside, mode):
    lab = qyard_lab(CLUSTER.format(mode=mode))
    command = ("qyard", "lab", "--realm", lab.spec.realm)
    env = {"QYARD_LAB_HOME": str(lab.directory.parent)}
    key = b64decode(outside.ok(*command, "get", "auth-key", "--type", "jwt", env=env))
    own = lab.login.output("scontrol", "token", user="alice").strip().removeprefix("SLURM_JWT=")
    claims = jwt.decode(own, key, ["HS256"])

    def minted(name, uid=None):
        account = {"name": name, "gecos": name, "dir": "/tmp", "shell": "/bin/sh", "gids": [uid]}
        identity = {"uid": uid, "gid": uid, "id": account} if uid else {}
        return jwt.encode({"sun": name, "exp": int(time.time()) + 600} | identity, key)

    def statuses(token):
        http = web.client(**{"X-SLURM-USER-TOKEN": token})
        return {http.get(f"{base}/ping/").status_code for base in (SLURM, DB)}

    with outside.popen(*command, "forward", "api", env=env, text=True) as forward:
        try:
            web = Web(f"http://{forward.stdout.readline().strip()}/#token={own}")
            job = {"script": "#!/bin/sh\nid -un; pwd", "environment": ["A=b"]}
            number = ok(web.http.post(f"{SLURM}/job/submit", json={"job": job}))["job_id"]
            lab.login.output("qyard", "wait", number)
            assert ok(web.http.get(f"/api/v1/jobs/{number}/log"))["text"] == "alice\n/home/alice\n"
            assert statuses(minted("root")) == {200}
            if mode == "clientIds":
                assert (claims["uid"], claims["id"]["dir"]) == (2001, "/home/alice")
                assert statuses(minted("alice")) == {401}
                assert statuses(minted("alice", 2001)) == statuses(minted("dora", 2004)) == {200}
                assert statuses(minted("alice", 2002)) == statuses(minted("eve", 2001)) == {401}
            else:
                assert set(claims) == {"sun", "iat", "exp"}
                assert statuses(minted("alice")) == {200}
                assert statuses(minted("dora", 2004)) == {401}
                lab["api"].power_cut()
                lab["api"].power_on()
                eventually(lambda: statuses(own) == {200})
            web.close()
        finally:
            forward.terminate()
    listening = lab["api"].output("ps", "-e", "-o", "user=,args=").splitlines()
    assert [line.split()[0] for line in listening if "qyard web" in line] == ["nobody"]
    assert "unencrypted" in outside.ok(*command, "logs", "api", "slurmrestd", env=env)
