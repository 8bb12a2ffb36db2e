"""Output, reports and staged files between hosts that share no directory.

Each host of a lab has a /tmp and a /var of its own, and the jobs use nothing else.
"""

import json
import os
import sys

import pytest

from harness import eventually, kill
from qyard.local import locks

pytestmark = [pytest.mark.usefixtures("able"), pytest.mark.xdist_group("lab")]

SITE = """
kind: Cluster
nodes: [controller, submitter, worker]
defaults: {cpus: 2}
users: [alice, bob]
qyard: {settings: {shared_files: no, node_timeout: 5s, kill_grace: 1s}}
"""
SPOOL = "/var/lib/qyard/output"


class Desk:
    """Alice on the login host, in a directory that only it has."""

    def __init__(self, lab):
        self.lab, self.worker = lab, lab.workers[0]
        self.path = f"/tmp/desk-{os.urandom(3).hex()}"
        lab.login.output("mkdir", self.path, user="alice")

    def run(self, *argv, **options):
        return self.lab.login.run(*argv, user="alice", cwd=self.path, **options)

    def sh(self, script):
        return self.lab.login.output("sh", "-c", script, user="alice", cwd=self.path)

    def qyard(self, *argv):
        return self.lab.login.output("qyard", *argv, user="alice", cwd=self.path)

    def submit(self, script, *options):
        return self.qyard("submit", *options, "--", "sh", "-c", script).strip()

    def complete(self, script, *options):
        job = self.submit(script, *options)
        self.qyard("wait", job)
        return job

    def show(self, job):
        return json.loads(self.qyard("show", job, "--json"))

    def await_file(self, job, **wanted):
        def found():
            files = self.show(job)["files"]
            return next(
                (each for each in files if all(v in (each[k] or "") for k, v in wanted.items())),
                None,
            )

        return eventually(found, f"a file of job {job} with {wanted}")

    def queue(self, *argv):
        self.lab.controller.qyard("queue", *argv)


@pytest.fixture(scope="module")
def site(qyard_module_lab):
    lab = qyard_module_lab(SITE)
    lab.controller.qyard("queue", "create", "post", "--network", "--retry-wait", "1s")
    yield lab
    for node in lab.nodes:
        for path in node.logs.values():
            assert "Traceback" not in (text := node.output("cat", path)), text


@pytest.fixture
def desk(site):
    return Desk(site)


def test_output_and_report_reach_the_host_that_asked(desk):
    script = "echo out; echo err >&2; pwd; exit 3"
    job = desk.submit(script, "-o", "out", "-e", "deep/err", "--report", "{job}.jor", "-t", "1h")
    after = desk.submit("true", "--afterany", job, "-o", "/dev/null")
    assert desk.run("qyard", "wait", after, job).returncode == 1

    assert desk.sh("cat out deep/err; stat -c %U out") == "out\n/home/alice\nerr\nalice\n"
    assert desk.sh(f"cat {job}.jor") == desk.qyard("report", job)
    assert "exit status 3 " in " ".join(desk.qyard("report", job).split())
    shown = desk.show(job)
    assert [(each["event"], each["state"]) for each in shown["files"]] == [
        (30, "done"),
        (31, "done"),
        (29, "done"),
    ]
    assert desk.worker.output("find", SPOOL, "-name", f"{job}.*") == ""
    assert desk.worker.run("test", "-e", desk.path).returncode == 1
    listed = json.loads(desk.qyard("jobs", "--all", "--json"))
    assert {each["queue"] for each in listed} == {"all"}


def test_an_exiting_job_has_no_cpus_and_keeps_its_dependents_waiting(desk):
    desk.queue("stop", "post")
    job = desk.submit("echo late", "-c", "2", "-o", "out")
    after = desk.submit("true", "--afterok", job, "-o", "/dev/null")
    desk.complete("true", "-c", "2", "-o", "/dev/null")

    assert (desk.show(job)["state"], desk.show(job)["exit_code"]) == ("exiting", 0)
    assert desk.show(after)["state"] == "pending"
    assert desk.qyard("logs", job) == "late\n"
    assert f"deliver {job} (30)" in desk.qyard("jobs", "--queue", "post")
    desk.queue("start", "post")
    desk.qyard("wait", after)
    assert desk.sh("cat out") == "late\n"


def test_tasks_and_attempts_that_share_a_file_all_reach_it(desk):
    array = desk.submit("echo $QYARD_TASK_INDEX", "--array", "1-6", "-o", "all")
    desk.complete(
        "echo try $QYARD_RESTARTS; [ $QYARD_RESTARTS = 1 ]", "--retry", "1", "-o", "tries"
    )
    desk.qyard("wait", array)
    assert desk.sh("sort all; cat tries") == "1\n2\n3\n4\n5\n6\ntry 0\ntry 1\n"


def test_only_the_owner_follows_a_running_job_into_its_spool(desk):
    gate = f"{desk.path}-gate"
    job = desk.submit(f"echo one; until [ -e {gate} ]; do sleep 0.1; done; echo two", "-o", "out")
    eventually(lambda: desk.qyard("logs", job) == "one\n", "the first line")
    assert desk.lab.login.run("qyard", "logs", job, user="bob").returncode == 1
    spooled = desk.await_file(job)["path_on_node"]
    assert "denied" in desk.worker.run("cat", spooled, user="bob").stderr

    desk.sh(f"(qyard logs -f {job} >seen; touch over) >/dev/null 2>&1 &")
    eventually(lambda: desk.run("cat", "seen").stdout, "the follower")
    desk.worker.output("touch", gate)
    eventually(lambda: desk.run("test", "-e", "over").returncode == 0, "the follower to end")
    assert desk.sh("cat seen out") == "one\ntwo\n" * 2


def test_a_file_that_only_the_node_has_is_read_there_for_its_owner(desk):
    job = desk.complete("seq 3", "--direct-output", "-o", f"{desk.path}-direct")

    assert desk.qyard("logs", "--tail", "2", job) == "2\n3\n"
    assert desk.lab.login.run("qyard", "logs", job, user="bob").stdout == ""
    assert desk.submit("true", "-o", "/dev/null") == str(int(job) + 1)


def test_an_executor_needs_no_shared_folder(desk):
    program = """if True:
        import qyard
        with qyard.Executor(folder=".", retries=1) as executor:
            large = executor.submit(bytes.upper, b"x" * 99_999)
            broken = executor.submit(int, "x")
            print(large.result() == b"X" * 99_999, type(broken.exception()).__name__)
    """
    done = desk.run(sys.executable, "-c", program)

    assert (done.stdout, done.stderr) == ("True ValueError\n", "")
    assert desk.sh("ls -A") == ""


def test_output_never_goes_where_its_owner_could_not_write(desk):
    secret = f"{desk.path}-bob"
    desk.lab.login.output("sh", "-c", f"echo mine >{secret}", user="bob")
    desk.sh(f"ln -s {secret} out")
    job = desk.complete("echo precious", "-o", "out")

    assert desk.sh(f"cat {secret}") == "mine\n"
    kept = desk.await_file(job, state="kept", problem="Permission denied")
    assert desk.worker.output("cat", kept["path_on_node"], user="alice") == "precious\n"
    for view in (("show", job), ("history", job), ("deliver",)):
        assert kept["path_on_node"] in desk.qyard(*view)
    assert kept["path_on_node"] in desk.run("qyard", "wait", job).stderr
    assert desk.qyard("logs", job) == "precious\n"
    assert desk.run("qyard", "deliver", job).returncode == 1
    desk.sh("rm out")
    desk.qyard("deliver", job)
    assert (desk.sh("cat out"), desk.show(job)["state"]) == ("precious\n", "completed")


def test_a_full_disk_spoils_nothing_and_is_tried_again(desk):
    login = desk.lab.login
    login.output("mount", "-t", "tmpfs", "-o", "size=64k,mode=777", "tmpfs", desk.path)
    desk.sh("echo old >out")
    job = desk.submit("head -c 500000 /dev/zero", "-o", "out")
    desk.await_file(job, state="due", problem="No space left")
    assert desk.sh("cat out") == "old\n"
    login.output("mount", "-o", "remount,size=2m", desk.path)
    desk.qyard("wait", job)
    assert desk.sh("ls -A; wc -c <out") == "out\n500000\n"


def test_a_job_may_keep_its_output_write_it_directly_or_name_a_host(desk):
    there = f"{desk.path}-there"
    kept = desk.submit("echo kept", "--keep-output", "-o", "kept")
    direct = desk.submit("echo direct", "--direct-output", "-o", there)
    named = desk.submit("echo named", "-o", f"{desk.lab.controller.name}:{there}")
    desk.qyard("wait", kept, direct, named)

    assert desk.sh("ls") == ""
    assert desk.worker.output("cat", there) == "direct\n"
    assert desk.lab.controller.output("cat", there) == "named\n"
    desk.qyard("deliver", kept)
    assert desk.sh("cat kept") == "kept\n"


def test_usecp_maps_a_path_that_the_node_shares(desk):
    desk.worker.output("mkdir", f"{desk.path}-mount", user="alice")
    desk.lab.controller.qyard("config", "set", "usecp", f"*:{desk.path} {desk.path}-mount")
    job = desk.complete("pwd", "-o", "out")
    assert desk.worker.output("cat", f"{desk.path}-mount/out") == f"{desk.path}-mount\n"
    assert desk.show(job)["files"] == []


def test_pbs_stages_files_and_directories_both_ways(desk):
    there, host = f"{desk.path}-node", desk.lab.login.name
    desk.sh(
        "mkdir -p data/deep; echo a >data/deep/a; ln -s deep/a data/link; printf 'echo b' >tool"
    )
    script = f"""#PBS -W stagein={there}/in@{host}:{desk.path}/data,{there}/@{host}:tool
#PBS -W stageout={there}/in@{host}:back,{there}/*.txt@{host}:texts -j oe -o {host}:{desk.path}/log
cd {there}; cat in/link; ./tool | tee 1.txt 2.txt >in/new
"""
    desk.run("tee", "job", input=script)
    job = desk.sh('chmod +x tool; eval "$(qyard env pbs)"; qsub job').partition(".")[0]
    desk.qyard("wait", job)
    assert desk.sh("cat log back/new texts/*; readlink back/link") == "a\nb\nb\nb\ndeep/a\n"


def test_a_failed_stage_in_fails_the_job_with_the_reason(desk):
    job = desk.submit("echo ran", "--stage-in", "absent={tmpdir}/x", "-o", "out")
    complaint = desk.run("qyard", "wait", job).stderr
    assert f"cannot stage in {desk.lab.login.name}:{desk.path}/absent" in complaint
    assert "No such file" in desk.sh("cat out")


@pytest.mark.parametrize("victim", ["sender", "receiver", "server", "relay", "login host"])
def test_a_failure_in_mid_transfer_loses_nothing(desk, victim, request):
    """A lock holds up the second file, so the transfer is sure to be under way."""
    lab = desk.lab
    place = f"/var/tmp/{os.path.basename(desk.path)}"
    desk.sh(
        f"mkdir {place}; echo first >{place}/err; "
        f"(flock {place}/err sleep 600 & echo $! >pid) >/dev/null 2>&1"
    )
    outputs = "--append", "-o", f"{place}/out", "-e", f"{place}/err"
    job = desk.submit("echo one; seq 2000000 >&2", *outputs)
    eventually(lambda: "->" in desk.sh(f"grep :$(stat -c %i {place}/err) /proc/locks"), "the wait")

    if victim == "server":
        pid = json.loads(lab.controller.qyard("status", "--json"))["server"]["pid"]
        lab.controller.output("kill", "-9", pid)
        lab.controller.qyard("up")
    elif victim == "relay":  # It stays down: a file this large has gone around it.
        relay = locks.holder(f"{lab.controller.disk}/var/lib/qyard/relay.lock")
        request.addfinalizer(lambda: lab.controller.qyard("up"))
        kill(relay)
    elif victim == "login host":
        lab.login.kill()
        lab.login.power_on()
        lab.login.output("mkdir", desk.path, user="alice")
    else:
        node = desk.worker if victim == "sender" else lab.login
        mine = "deliver" if victim == "sender" else "answer"

        def pid_of_errand():
            rows = json.loads(desk.qyard("jobs", "--queue", "post", "--json"))
            return next(row["pid"] for row in rows if row["name"].startswith(mine))

        node.output("kill", "-9", eventually(pid_of_errand, "its pid"))
    if victim != "login host":
        desk.sh("kill $(cat /proc/$(cat pid)/task/*/children)")
    desk.qyard("wait", job)

    desk.sh(f"(echo first; seq 2000000) | cmp - {place}/err")
    assert desk.sh(f"cat {place}/out; ls -A {place}") == "one\nerr\nout\n"
    assert desk.show(job)["restarts"] == 0
