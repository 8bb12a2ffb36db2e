"""Sites of several nodes and users, as the lab sets them up."""

import base64
import json
import re

import pytest

from harness import ROOT, eventually, processes_naming
from qyard.formats import sind
from qyard.model.errors import QyardError

pytestmark = [pytest.mark.usefixtures("able"), pytest.mark.xdist_group("lab")]

SITE = """
kind: Cluster
nodes: [controller, submitter, worker: 2]
groups: [{name: physics, gid: 3000}]
users: [{name: alice, uid: 2001}, {name: bob, uid: 2002, groups: [physics]}]
"""


def ask(lab, *argv):
    return json.loads(lab.controller.qyard(*argv, "--json"))


def assert_no_daemon_failed(lab):
    for node in lab.nodes:
        for path in node.logs.values():
            assert "Traceback" not in (text := node.output("cat", path)), text


@pytest.mark.parametrize(
    ("auth", "security"), [("munge", "tls"), ("key", "tls"), ("munge", "plain")]
)
def test_jobs_of_two_users_run_on_different_workers(qyard_lab, auth, security):
    lab = qyard_lab(SITE + f"qyard: {{auth: {auth}, security: {security}}}")
    # Each waits for the other, so they run at once, and a worker has one CPU.
    meet = "touch ~/here; until [ -e ~alice/here -a -e ~bob/here ]; do sleep 0.05; done"
    submit = ("sbatch", "--parsable", "-o", "out", "--wrap", f"{meet}; id -un; hostname")
    jobs = {user: lab.login.output(*submit, user=user).strip() for user in ("alice", "bob")}
    lab.login.output("qyard", "wait", *jobs.values())
    written = {user: lab.login.output("cat", "out", user=user).split() for user in jobs}
    assert [words[0] for words in written.values()] == ["alice", "bob"]
    assert {words[1] for words in written.values()} == {"worker-0", "worker-1"}
    listed = ask(lab, "jobs", "--all", "--user", "all")
    assert {job["user"]: job["id"] for job in listed} == jobs

    script = "cat; hostname >&2; exit 5"
    done = lab.login.run("qyard", "run", "--", "sh", "-c", script, user="bob", input="typed\n")
    assert (done.returncode, done.stdout) == (5, "typed\n")
    assert re.fullmatch(r"worker-[01]\n", done.stderr)

    held = lab.login.output("qyard", "submit", "--hold", "--", "true", user="alice").strip()
    assert lab.login.run("qyard", "cancel", held, user="bob").returncode == 1
    lab.workers[0].output("qyard", "cancel", held, user="alice")

    server = ask(lab, "status")["server"]["pid"]
    assert (
        lab.controller.output("ps", "-o", "ruser=,euser=,suser=", server).split() == ["qyard"] * 3
    )
    assert (lab.login.run("pgrep", "-x", "munged").returncode == 0) == (auth == "munge")
    assert_no_daemon_failed(lab)


def test_a_job_has_its_owners_ids_and_the_groups_of_its_execution_host(qyard_lab):
    lab = qyard_lab(SITE + "slurm: {main: PartitionName=all Nodes=worker-1}")
    lab["worker-1"].output("sh", "-c", "groupadd -g 4000 tape && usermod -G tape bob")
    lab.login.output("sh", "-c", "groupadd -g 5000 desk && usermod -aG desk bob")
    fields = "^(Uid|Gid|Groups|CapPrm|CapEff):"
    job = ("qyard", "run", "--", "grep", "-E", fields, "/proc/self/status")
    lines = [line.split()[1:] for line in lab.login.output(*job, user="bob").splitlines()]
    assert lines == [["2002"] * 4, ["2002"] * 4, ["2002", "4000"], ["0" * 16], ["0" * 16]]


def test_the_file_becomes_settings_and_workers_join_and_leave(outside):
    config = """
kind: Cluster
name: dev
nodes: [controller, db, {role: worker, cpus: 3, memory: 1g}, {role: worker, managed: false}]
defaults: {image: slurm}
groups: [physics]
users: [alice, {name: bob, groups: [physics]}]
qyard: {dialect: pbs, settings: {managers: alice}}
slurm:
  main: |
    KillWait=3
    Licenses=matlab:2
    ProctrackType=proctrack/cgroup
    PartitionName=short MaxTime=30 Default=YES AllowGroups=physics
    PartitionName=closed State=INACTIVE
"""
    done = outside.run("qyard", "lab", "create", "cluster", "--config=-", "--wait=2m", input=config)
    assert (done.returncode, done.stdout) == (0, ""), done.stderr
    assert sorted(re.findall(r"note: stdin, line (\d+)", done.stderr)) == ["13", "5"]
    lab = outside.labs.open("dev", "sind")
    status = ask(lab, "status")
    assert (status["name"], status["resources"]["matlab"]["total"]) == ("dev", 2)
    assert {q["name"]: (q["default"], q["max_time"], q["enabled"]) for q in status["queues"]} == {
        "all": (False, None, True),
        "short": (True, 1800, True),
        "closed": (False, None, False),
    }
    assert lab.login.output("qyard", "config", "get", "kill_grace") == "3s\n"
    lab.login.output("qyard", "queue", "enable", "closed", user="alice")
    assert "physics" in lab.login.run("qsub", "-q", "short", user="alice", input="true").stderr
    lab.login.output("qsub", "-W", "block=true", "-N", "x", user="bob", input="hostname")
    assert lab.login.output("sh", "-c", "cat x.o*", user="bob") == "worker-0\n"
    assert lab["worker-1"].run("test", "-e", "/var/lib/qyard").returncode == 1

    def offers():
        return {node["name"]: (node["cpus"], node["memory"]) for node in ask(lab, "node", "list")}

    assert offers() == {"worker-0": (3, 1 << 30)}
    outside.lab("create", "worker", "dev", "--cpus", "2")
    assert offers() == {"worker-0": (3, 1 << 30), "worker-2": (2, 512 << 20)}
    outside.lab("delete", "worker", "worker-[0-2].dev")
    assert offers() == {}
    outside.lab("create", "worker", "dev", "--cpus", "4")
    assert offers() == {"worker-0": (4, 512 << 20)}

    munge_key = base64.b64decode(outside.lab("get", "auth-key", "dev"))
    assert munge_key == (lab["worker-0"].disk / "etc/munge/munge.key").read_bytes()
    assert len(base64.b64decode(outside.lab("get", "auth-key", "dev", "--type", "slurm"))) >= 32
    assert "worker-0" in outside.lab("logs", "controller.dev", "slurmctld")

    outside.lab("power", "shutdown", "controller.dev,worker-0.dev")
    outside.lab("power", "on", "worker-0.dev")
    outside.lab("power", "on", "controller.dev")
    job = ("exec", "dev", "--user", "bob", "--", "qyard", "run", "--", "hostname")
    assert outside.lab(*job) == "worker-0\n"


def test_a_cluster_that_is_late_leaves_nothing(outside):
    spec = sind.read(sind.SHORTEST, "")
    with pytest.raises(QyardError, match=r"not ready within 0\.001 s"):
        outside.labs.create(spec, str(outside.directory), {}, seconds=0.001)
    assert (outside.first_processes(), outside.labs.everything()) == ([], [])


def test_a_user_with_subordinate_ids_has_a_whole_site(qyard_lab):
    bare = "kind: Cluster\nnodes: [{role: controller, managed: false}, worker]\nusers: [carol]"
    machine = qyard_lab(bare)["controller"]
    machine.output("umount", "/proc/sys/kernel/random/boot_id")
    machine.output("sh", "-c", "echo carol:100000:65536 | tee /etc/subuid /etc/subgid")
    machine.output("qyard", "lab", "create", "cluster", "--config", "-", user="carol", input=SITE)
    job = ("qyard", "lab", "exec", "--user", "bob", "--", "srun", "id", "-Gn")
    assert machine.output(*job, user="carol") == "bob physics\n"
    assert "worker-1" in machine.output("qyard", "lab", "logs", "controller", user="carol")
    machine.output("qyard", "lab", "delete", "cluster", user="carol")
    eventually(lambda: machine.output("pgrep", "-c", "qyard") == "1\n")


def test_the_manuals_tests_pass_and_leave_nothing(outside, scratch):
    examples = re.findall(r"```python\n(.*?)```", (ROOT / "docs/lab.md").read_text(), re.DOTALL)
    outside.write("test_example.py", "".join(examples))
    report = outside.ok("pytest", "-q", "-p", "no:cacheprovider", env={"TMPDIR": str(scratch)})
    assert "2 passed" in report
    assert sorted(path.name for path in scratch.iterdir()) == ["labs", "work"]
    assert outside.labs.everything() == []
    eventually(lambda: not processes_naming(scratch))
