"""Nodes and the server fail under load. What happened is read from what the jobs wrote."""

import json
from collections import defaultdict

import pytest

from harness import eventually

pytestmark = [pytest.mark.usefixtures("able"), pytest.mark.xdist_group("lab")]

SITE = """
kind: Cluster
nodes: [controller, submitter, worker: 2]
defaults: {cpus: 2}
users: [alice]
qyard: {settings: {node_timeout: 3s, kill_grace: 1s}}
"""
# All nodes share one kernel, so the lock is taken for as long as any process of an earlier
# attempt exists, wherever that is and even if it is frozen.
JOB = """#!/bin/sh
me=$QYARD_JOB_ID${QYARD_TASK_INDEX:+_$QYARD_TASK_INDEX}
note() { echo "$me $1 $(hostname)" >>ledger; }
exec 9>"lock.$me"
flock --nonblock 9 || note overlap
note start
until sleep 0.2; [ -e "$1" ]; do :; done
note end
"""
SHORT_JOBS = 40


class Load:
    """A long job on each worker, and short ones that pass through the other slots."""

    def __init__(self, lab, name, *queue_options):
        self.lab, self.name = lab, name
        self.directory = lab.hub.homes / "alice" / name
        lab.login.output("mkdir", name, user="alice")
        (self.directory / "job").write_text(JOB)
        lab.controller.qyard("queue", "create", name, *queue_options)
        self.long = {}
        for worker in lab.workers:
            lab.controller.qyard("queue", "set", name, "--on", worker.name)
            job = self.long[worker.name] = self.submit("job", "gate")
            eventually(lambda job=job: self.entries()[job], f"job {job} to start")
        lab.controller.qyard("queue", "set", name, "--on", "all")
        self.short = self.submit("--array", f"1-{SHORT_JOBS}", "job", "job")
        eventually(lambda: self.entries()[f"{self.short}_3"], "the short jobs to flow")

    def qyard(self, *argv):
        where = f"/home/alice/{self.name}"
        return self.lab.login.output("qyard", *argv, user="alice", cwd=where).strip()

    def submit(self, *argv):
        return self.qyard("submit", "--queue", self.name, "--rerunnable", "-o", "/dev/null", *argv)

    def entries(self):
        found, ledger = defaultdict(list), self.directory / "ledger"
        for line in ledger.read_text().splitlines() if ledger.exists() else ():
            job, _, entry = line.partition(" ")
            found[job].append(entry)
        return found

    def job(self, job):
        return next(row for row in json.loads(self.qyard("jobs", "--json")) if row["id"] == job)

    def finish(self):
        """Every job has ended well, and none ever met another attempt of itself."""
        (self.directory / "gate").touch()
        self.qyard("wait", self.short, *self.long.values())
        entries = self.entries()
        short = {f"{self.short}_{index}" for index in range(1, SHORT_JOBS + 1)}
        assert entries.keys() >= short | set(self.long.values())
        for job, lines in entries.items():
            kinds = [line.split()[0] for line in lines]
            assert "overlap" not in kinds, (job, lines)
            assert kinds[-2:] == ["start", "end"], (job, lines)
        for node in self.lab.nodes:
            for path in node.logs.values():
                assert "Traceback" not in (text := node.output("cat", path)), text
        return entries

    def finish_with_one_attempt_each(self):
        assert {len(lines) for lines in self.finish().values()} == {2}


def await_node(lab, name, *, up):
    def is_as_wanted():
        nodes = json.loads(lab.controller.qyard("node", "list", "--json"))
        return any(node["name"] == name and (node["state"] != "down") == up for node in nodes)

    eventually(is_as_wanted, f"{name} to be {'up' if up else 'down'}")


@pytest.fixture(scope="module")
def site(qyard_module_lab):
    return qyard_module_lab(SITE)


@pytest.fixture
def lab(site):
    """In good order, however the last test left it."""
    for node in site.nodes:
        node.heal_network()
        node.unfreeze()
        node.power_on()
    site.controller.qyard("up")
    for worker in site.workers:
        await_node(site, worker.name, up=True)
    yield site
    for directory in (site.hub.homes / "alice").glob("*/job"):
        directory.with_name("gate").touch()


@pytest.mark.parametrize(
    ("fault", "cure"), [("cut_network", "heal_network"), ("freeze", "unfreeze")]
)
def test_the_jobs_of_a_silent_worker_are_unknown_until_it_is_back(lab, fault, cure):
    load, worker = Load(lab, fault), lab["worker-0"]
    getattr(worker, fault)()
    await_node(lab, worker.name, up=False)
    assert load.job(load.long[worker.name])["state"] == "unknown"
    assert load.qyard("run", "--priority", "9", "-q", fault, "--", "hostname") == "worker-1"
    assert "NODE DOWN: node worker-0" in lab.controller.output("cat", lab.controller.logs["server"])
    getattr(worker, cure)()
    await_node(lab, worker.name, up=True)
    load.finish_with_one_attempt_each()


def test_the_jobs_of_a_worker_that_lost_power_start_again_once_it_has_booted(lab):
    load, worker = Load(lab, "power"), lab["worker-0"]
    job = load.long[worker.name]
    worker.power_cut()
    await_node(lab, worker.name, up=False)
    assert load.entries()[job] == ["start worker-0"]
    worker.power_on()
    eventually(lambda: len(load.entries()[job]) == 2, "the second attempt")
    entries = load.finish()
    assert len(entries[job]) == 3
    assert not any("start worker-1" in lines[:-2] for lines in entries.values())


def test_the_server_is_stopped_killed_and_cut_off_from_power(lab):
    load, controller = Load(lab, "server"), lab.controller
    controller.qyard("down")
    controller.qyard("up")
    accepted = [load.submit("job", "job")]
    controller.output("kill", "-KILL", json.loads(load.qyard("status", "--json"))["server"]["pid"])
    eventually(lambda: controller.run("pgrep", "qyard-server").returncode)
    controller.qyard("up")
    accepted.append(load.submit("job", "job"))
    controller.power_cut()
    controller.power_on()
    load.qyard("wait", *accepted)
    assert all(load.entries()[job] for job in accepted)
    load.finish_with_one_attempt_each()


def test_a_lease_moves_the_job_of_a_cut_worker_only_after_its_copy_is_dead(lab):
    load, worker = Load(lab, "lease", "--lease", "6s"), lab["worker-0"]
    job = load.long[worker.name]
    worker.cut_network()
    eventually(lambda: "start worker-1" in load.entries()[job], "the job to move")
    worker.heal_network()
    await_node(lab, worker.name, up=True)
    assert load.finish()[job][0] == "start worker-0"


def test_a_lease_moves_the_job_of_a_dead_worker_although_the_server_is_new(lab):
    load, worker = Load(lab, "both", "--lease", "6s"), lab["worker-0"]
    job = load.long[worker.name]
    worker.power_cut()
    lab.controller.power_cut()
    lab.controller.power_on()
    eventually(lambda: "start worker-1" in load.entries()[job], "the job to move")
    worker.power_on()
    assert load.finish()[job][0] == "start worker-0"


def test_the_job_of_a_frozen_worker_moves_only_once_that_is_fenced(lab):
    """The test is the power switch, and the fence command waits for it."""
    load, worker, controller = Load(lab, "fence"), lab["worker-0"], lab.controller
    job, switch = load.long[worker.name], controller.disk / "var/tmp"
    fence = "#!/bin/sh\ncd /var/tmp; touch asked.$1; until [ -e off.$1 ]; do sleep 0.1; done\n"
    controller.output("install", "/dev/stdin", "/etc/qyard/fence", input=fence)
    controller.qyard("config", "set", "fence_command", "/etc/qyard/fence")
    try:
        worker.freeze()
        eventually((switch / "asked.worker-0").exists, "the fence command")
        assert load.entries()[job] == ["start worker-0"]
        worker.power_cut()
        (switch / "off.worker-0").touch()
        eventually(lambda: "start worker-1" in load.entries()[job], "the job to move")
    finally:
        controller.qyard("config", "unset", "fence_command")
    worker.power_on()
    assert load.finish()[job] == ["start worker-0", "start worker-1", "end worker-1"]
