import asyncio
import hashlib
import os
import pwd
import socket
import subprocess
import time
from contextlib import closing

import pytest

from harness import eventually, require_program
from qyard.auth import dial, keys, munge, tls
from qyard.auth.call import greet
from qyard.auth.tokens import parse_token
from qyard.local import site as site_file
from qyard.model import bounds
from qyard.model.errors import QyardError
from qyard.model.site import Machine
from qyard.wire import requests as rq
from qyard.wire import site as wire
from qyard.wire.agent import Join
from sites import ALICE, BOB


@pytest.fixture
def munged(scratch):
    """The socket of a daemon with a key of its own."""
    require_program("munged")
    base = scratch / "munge"
    base.mkdir()
    (base / "key").write_bytes(os.urandom(64))
    (base / "key").chmod(0o600)
    files = [f"--{name}-file={base / name}" for name in ("key", "pid", "seed")]
    command = ["/usr/sbin/munged", "--foreground", "--force", f"--socket={base / 'socket'}", *files]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as daemon:
        eventually((base / "socket").exists)
        yield str(base / "socket")
        daemon.terminate()


def converse(host, talk):
    """Run `talk(call, challenge, config)` on a fresh connection with the host's certificate."""
    home = host.client.home
    config = site_file.load(home)

    async def run():
        context = dial.host_context(home, config)
        call, challenge = await greet(config.server, config.port, context)
        with closing(call):
            return await talk(call, challenge, config)

    return asyncio.run(run())


def proof_of(host, nonce, name, token=b""):
    proof = wire.HostProof(name, b"nonce", b"", bool(token), token)
    key = keys.host_secret(host.client.home, keys.HOST_KEY)
    proof.signature = keys.host_signature(key, nonce, proof)
    return proof


@pytest.mark.parametrize(
    ("security", "auth"),
    [("tls", "key"), ("tls", "munge"), ("plain", "key"), ("plain", "unsafe-trust-names")],
)
def test_a_job_streams_between_hosts_as_its_owner(site, request, security, auth):
    extra = ["--munge-socket", request.getfixturevalue("munged")] if auth == "munge" else []
    site.create("--security", security, "--auth", auth, *extra)
    site.join("worker")
    login = site.join("login", "--login")
    data = os.urandom(3 << 20)

    echoed = login.user(ALICE).ok("qyard", "run", "--", "cat", input=data)
    failed = site.head.user(BOB).run("qyard", "run", "--", "sh", "-c", "id -un >&2; exit 3")

    assert hashlib.sha1(os.fsencode(echoed)).digest() == hashlib.sha1(data).digest()
    assert (failed.returncode, failed.stderr) == (3, f"{BOB}\n")
    jobs = login.json("jobs", "--all", "--user", "all")
    assert [(job["user"], job["node"]) for job in jobs] == [(ALICE, "worker"), (BOB, "worker")]
    assert [node["name"] for node in login.json("node")] == ["worker"]
    assert "FAULT" not in login.ok("qyard", "doctor")
    assert login.user(ALICE).run("sh", "-c", 'cat "$QYARD_HOME"/*/*.key').stdout == ""


def test_only_a_whole_fresh_token_of_this_site_joins_and_never_under_a_taken_name(site):
    head, other = site.create().head, site.host("other")
    site.join("worker")
    token = parse_token(head.client.issue_token(600).token)
    brief = head.client.issue_token(1)
    forged = type(token)(
        token.server, token.port, "tls", token.expires + 1, token.salt, token.secret
    )

    def refusal(text, name="other"):
        return other.fails("qyard", "site", "join", text, "--name", name)

    assert "not a whole join token" in refusal(str(token)[:-9])
    assert "not one of this site's" in refusal(forged)
    assert "has joined already" in refusal(token, "worker")
    assert "cannot name a host" in refusal(token, "../x")
    eventually(lambda: time.time() > brief.expires)
    assert "has expired" in refusal(brief.token)
    assert "refused 127.0.0.1, resolved to" in head.server_log()
    other.set_up("join", token, "--name", "other")


def test_a_node_is_named_by_its_address_through_host_aliases(site):
    head, worker = site.create().head, site.host("worker")
    (head.home / "host_aliases").write_text("# usual name first\nn7.example.org 127.0.0.1\n")

    worker.set_up("join", head.client.issue_token(60).token)

    assert site.node("n7").state == "up"
    assert "node n7 (#1) is up" in head.server_log()
    assert '"host": "n7", "host_number": 1,' in (worker.home / "agent.log").read_text()


def test_a_certificate_is_renewed_and_a_revoked_host_is_cut_off_until_it_joins_again(site):
    head, worker = site.create().head, site.join("worker")
    certificate = worker.home / "node_priv" / keys.HOST_CERTIFICATE
    before = certificate.read_bytes()

    worker.ok("qyard", "site", "renew")
    assert certificate.read_bytes() != before
    worker.ok("qyard", "jobs")

    head.ok("qyard", "site", "revoke", "worker")
    site.await_node("worker", "down")
    assert "revoked" in worker.fails("qyard", "jobs")
    assert "revoked" in worker.fails("qyard", "site", "renew")
    token, agent = head.client.issue_token(60).token, worker.pid_of("agent")
    assert "--head" in worker.fails("qyard", "site", "join", "--again", token, "--port", "9")
    assert worker.pid_of("agent") == agent
    worker.set_up("join", "--again", token, "--name", "worker")
    assert site.node("worker").state == "up"


def test_tokens_and_proofs_are_good_only_where_they_were_made(site):
    head, worker = site.create().head, site.join("worker")
    site.join("second")
    cluster_key = keys.host_secret(worker.client.home, keys.CLUSTER_KEY)
    alice = pwd.getpwnam(ALICE)
    identity = wire.Identity(alice.pw_uid, alice.pw_gid, ALICE)
    seen = []

    def hello(make_token, name="worker", signed_nonce=None, then=None):
        async def talk(call, challenge, _):
            seen.append(challenge.nonce)
            token = make_token(challenge.nonce)
            await call.ask(
                proof_of(worker, signed_nonce or challenge.nonce, name, token), wire.Welcome
            )
            await call.ask(rq.Hello(), rq.Done)
            return await call.ask(then or rq.GetStatus(), rq.Status)

        return converse(worker, talk)

    def honest(nonce):
        return keys.user_token(cluster_key, nonce, identity)

    assert hello(honest).pid == head.pid_of("server")
    head.ok("qyard", "down")
    head.ok("qyard", "up")
    mismatched = wire.Identity(alice.pw_uid, alice.pw_gid, BOB)
    for arguments, message in [
        ({"make_token": lambda _: honest(seen[0])}, "not signed"),
        ({"make_token": lambda nonce: honest(nonce).replace(ALICE.encode(), b"sys")}, "not signed"),
        ({"make_token": lambda nonce: honest(nonce) + b"\0"}, "not signed"),
        ({"make_token": lambda nonce: keys.user_token(b"other", nonce, identity)}, "not signed"),
        ({"make_token": lambda nonce: keys.user_token(cluster_key, nonce, mismatched)}, "same uid"),
        ({"make_token": honest, "signed_nonce": seen[0]}, "wrong key"),
        ({"make_token": honest, "name": "second"}, "did not show its certificate"),
        ({"make_token": honest, "then": Join(Machine("worker", 1, 1, ""), [])}, "malformed"),
    ]:
        with pytest.raises(QyardError, match=message):
            hello(**arguments)


def test_a_munge_credential_for_another_connection_is_refused(site, munged):
    site.create("--auth", "munge", "--munge-socket", munged)
    login = site.join("login", "--login")

    def present(claim):
        async def talk(call, challenge, config):
            await dial.prove_host(
                call, challenge, login.client.home, config, wire.Identity(0, 0, "")
            )
            prove = await call.ask(rq.Hello(), rq.Prove)
            return await call.ask(rq.Credential(claim(prove.nonce)), rq.Done)

        return converse(login, talk)

    assert present(lambda nonce: munge.encode(nonce + b"root", munged)) == rq.Done()
    with pytest.raises(QyardError, match="another connection"):
        present(lambda _: munge.encode(bytes(16) + b"root", munged))
    with pytest.raises(QyardError, match="MUNGE on the server"):
        present(lambda nonce: nonce + b"root")


def test_without_a_certificate_the_right_key_is_not_enough_and_frames_are_small(site):
    worker = site.create().join("worker")

    async def talk(message):
        call, challenge = await greet("127.0.0.1", site.port, tls.unverified())
        with closing(call):
            await call.ask(message(challenge.nonce), wire.Welcome)

    with pytest.raises(QyardError, match="did not show its certificate"):
        asyncio.run(talk(lambda nonce: proof_of(worker, nonce, "worker")))
    with pytest.raises(QyardError, match="larger than the limit"):
        asyncio.run(talk(lambda _: wire.Enrol(0, b"", bytes(bounds.UNPROVED_FRAME_BYTES))))
    with socket.create_connection(("127.0.0.1", site.port)) as stranger:
        stranger.sendall(b"GET / HTTP/1.0\r\n\r\n")
        assert b"qy" not in stranger.recv(1000)
    assert site.node("worker").state == "up"


@pytest.mark.sqlite_only  # Hosts of a site on PostgreSQL go by the list of heads, not by that name.
def test_doctor_names_a_wrong_key_a_bad_name_and_a_closed_port(site):
    head, login = site.create().head, site.join("login", "--login")

    def faults():
        return login.run("qyard", "doctor").stdout

    def with_changed(path, change):
        before = path.read_bytes()
        path.write_bytes(change(before))
        try:
            return faults()
        finally:
            path.write_bytes(before)

    for key in (keys.CLUSTER_KEY, keys.HOST_KEY):
        found = with_changed(login.home / "node_priv" / key, lambda text: text[::-1])
        assert "FAULT  keys: wrong key" in found and "site join --again" in found
    unnamed = with_changed(
        login.home / "qyard.toml", lambda t: t.replace(b"127.0.0.1", b"no..name")
    )
    assert "FAULT  server name" in unnamed
    head.ok("qyard", "down")
    assert f"FAULT  port: port {site.port} of 127.0.0.1" in faults()
