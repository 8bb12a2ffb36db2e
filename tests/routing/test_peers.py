"""Two real servers over loopback: a site that invites, and a personal cluster that dials it."""

import os
import signal
import tempfile
from pathlib import Path
from shutil import rmtree

import pytest

from harness import Cluster, eventually, kill, require_root
from qyard.model import actions
from sites import ALICE, Site

UNTIL = "until [ -e {0} ]; do sleep 0.05; done".format


class Pair:
    def __init__(self, base):
        (base / "north").mkdir(), (base / "desk").mkdir()
        self.site, self.desk = Site(base / "north"), Cluster(base / "desk")
        self.north = self.site.head

    def start(self):
        self.site.create("--name", "north").join("n1")
        self.desk.up(cpus=1).ok("qyard", "config", "set", "cluster_name", "desk")
        self.desk.directory.chmod(0o1777)
        self.invitation = self.north.ok("qyard", "peer", "invite", "desk")
        assert "north is connected" in self.desk.ok("qyard", "peer", "accept", self.invitation)
        self.north.ok("qyard", "peer", "map", "desk", f"root={ALICE}")

    def await_link(self, state="connected"):
        eventually(lambda: self.desk.json("peer")[0]["state"] == state, f"north to be {state}")


@pytest.fixture(scope="module")
def pair():
    require_root()
    base = Path(tempfile.mkdtemp(prefix="qyard-test-"))
    base.chmod(0o755)
    made = Pair(base)
    try:
        made.start()
        yield made
    finally:
        try:
            made.desk.tear_down()
        finally:
            made.site.tear_down()
            rmtree(base)


def test_a_job_runs_on_a_peer_under_its_own_id_and_is_steered_from_home(pair):
    desk, north = pair.desk, pair.north
    north.user(ALICE).submit("--", "true")  # So that the two clusters' numbers differ.
    north.ok("qyard", "queue", "stop", "batch")
    script = f'echo "$QYARD_JOB_ID $(id -un)" >seen; {UNTIL("go")}; exit 3'
    job = desk.submit("-q", "batch@north", "--", "sh", "-c", script)
    after = desk.submit("--afternotok", job, "--", "true")

    desk.ok("qyard", "alter", job, "--name", "renamed", "--time", "1h", "--output", "own.out")
    there = north.task(f"{job}.desk")
    assert (there.spec.name, there.spec.time_limit, there.owner.name) == (b"renamed", 3600, ALICE)
    assert "batch@north, where it waits for queue batch to be started" in desk.ok(
        "qyard", "why", job
    )
    north.user(ALICE).ok("qyard", "alter", f"{job}.desk", "--output", "chosen-there")
    assert f"{job}.desk" in north.user(ALICE).ok("qyard", "jobs")
    desk.ok("qyard", "hold", job)
    north.ok("qyard", "queue", "start", "batch")
    assert north.task(f"{job}.desk").holds == desk.task(job).holds == ("user",)
    desk.ok("qyard", "release", job)

    desk.await_state(job, "running")
    assert desk.json("show", job)["node"] == "n1@north"
    assert eventually(lambda: desk.read("seen")) == f"{job}.desk {ALICE}\n"
    assert "only an operator" in desk.fails("qyard", "suspend", job), "the owner has no role there"
    assert desk.client.control(actions.SendMessage(b"hello"), [job])[0].tasks == 1
    desk.write("go", "")
    assert desk.ended(job).outcome.exit_code == 3
    assert "hello" in desk.read("own.out") and not desk.read("chosen-there")
    assert desk.ended(after).state == "completed"
    events = [each["event"] for each in desk.json("history", job)]
    assert [each for each in events if each in ("routed", "held", "started", "ended")] == [
        *("routed", "held", "started", "ended")
    ]
    assert "only desk can run it again" in north.fails("qyard", "requeue", f"{job}.desk")


def test_operators_of_the_origin_count_once_it_may_operate(pair):
    desk, north = pair.desk, pair.north
    job = desk.submit("-q", "@north", "--", "sleep", "600")
    desk.await_state(job, "running")
    assert "the right 'operate'" in desk.fails("qyard", "suspend", job)

    north.ok("qyard", "peer", "set", "desk", "--allow", "submit,operate")
    desk.ok("qyard", "suspend", job)
    assert north.task(f"{job}.desk").state == "suspended"
    desk.ok("qyard", "resume", job)
    assert "cannot reorder" in desk.client.control(actions.SwapOrder(1), job)[0].message
    north.ok("qyard", "peer", "set", "desk", "--allow", "submit")
    desk.ok("qyard", "cancel", job)
    desk.ended(job)


def test_the_queues_and_devices_of_a_peer_are_shown_if_it_takes_jobs(pair):
    desk, north, nqs = pair.desk, pair.north, pair.desk.dialect("nqs")
    north.ok("qyard", "device", "create", "pen", "--path", "/dev/null", "--queue", "plot")
    north.ok("qyard", "queue", "create", "night", "--max-limit", "cpu_time=1h")
    north.ok("qyard", "queue", "stop", "night")
    job = desk.submit("-q", "night@north", "--", "true")
    eventually(lambda: "1 not started" in nqs.ok("qstat", "night@north"))

    shown = nqs.ok("qstat", "-x", "night@north")
    assert "night@north;  type=BATCH;  [ENABLED, STOPPED]" in shown and " 1h " in shown
    assert nqs.ok("qstatq", "-n", "-d", "@north").split()[:2] == ["plot@north", "DEVICE"]
    assert "[ENABLED, INACTIVE]" in nqs.ok("qdev", "pen@north")
    assert "max cpu_time 1h" in desk.ok("qyard", "peer", "queues", "north")
    assert "night" in [queue["name"] for queue in desk.json("peer", "queues", "north")]
    assert "night@north" in nqs.fails("qstat", "nihgt@north")
    assert "only to peers that may submit" in north.fails("qyard", "peer", "queues", "desk")
    desk.ok("qyard", "cancel", job)
    desk.ended(job)


FILTER = """#!/bin/sh
[ -e "$0.broken" ] && exit 1
case $(cat) in
    *'"time_limit": 7200'*) echo '{"refuse": "too long"}' ;;
    *'"peer": "desk"'*) echo '{"job": {"queue": "guests", "time_limit": 60}}' ;;
esac
"""


def test_the_receivers_submit_filter_judges_jobs_and_alterations(pair):
    desk, north = pair.desk, pair.north
    (program := pair.site.base / "filter").write_text(FILTER)
    program.chmod(0o755)
    (broken := pair.site.base / "filter.broken").touch()
    north.client.create_queue("guests", {"started": False})
    north.client.configure("submit_filter", str(program))
    try:
        job = desk.submit("-q", "@north", "--", "true")
        eventually(lambda: "submit filter failed" in desk.ok("qyard", "why", job))
        broken.unlink()
        eventually(lambda: desk.task(job).spec.time_limit == 60)
        assert north.task(f"{job}.desk").spec.queue == "guests"
        assert "too long" in desk.fails("qyard", "alter", job, "--time", "2h")
        refused = desk.ended(desk.submit("-q", "@north", "--time", "2h", "--", "true"))
        assert "too long" in refused.outcome.detail
    finally:
        north.ok("qyard", "config", "unset", "submit_filter")
    desk.ok("qyard", "cancel", job)
    desk.ended(job)


def test_pbs_shows_a_job_in_transit_until_the_peer_answers(pair):
    pbs, server = pair.desk.dialect("pbs"), pair.north.pid_of("server")
    os.kill(server, signal.SIGSTOP)
    try:
        job = pbs.ok("qsub", "-q", "batch@north", input="true").strip()
        eventually(lambda: "job_state = T" in pbs.ok("qstat", "-f", job), "the hand-over")
        assert "substate = 1\n" in pbs.ok("qstat", "-f", job)
        assert job in pbs.ok("qstat", "-i")
    finally:
        os.kill(server, signal.SIGCONT)

    assert pair.desk.ended(job).state == "completed"


def test_a_cancel_outlasts_the_absence_of_the_peer(pair):
    desk, north = pair.desk, pair.north
    job = desk.submit("-q", "@north", "--", "sleep", "600")
    desk.await_state(job, "running")
    for options in (["-f"], ["-f", "-xml"]):
        assert desk.dialect("sge").ok("qstat", *options).count("sleep") == 1
    *_, place, line = desk.dialect("sge").ok("qstat", "-f").splitlines()
    assert (place.split()[0], line.split()[2]) == ("batch@n1@north", "sleep")
    kill(north.pid_of("server"))
    pair.await_link("unreachable")
    later = desk.submit("-q", "@north", "--", "true")

    assert "north is unreachable" in desk.ok("qyard", "why", job)
    assert "north is unreachable" in desk.ok("qyard", "why", later)
    assert "north is unreachable" in desk.fails("qyard", "signal", "USR1", job)
    desk.ok("qyard", "cancel", job)
    assert "2 jobs" not in (refusal := desk.fails("qyard", "peer", "remove", "north"))
    assert "1 job to or from north is live" in refusal
    north.client.close()
    north.ok("qyard", "up")

    assert desk.ended(job).state == "cancelled"
    assert desk.ended(later).state == "completed"


def test_a_job_whose_directory_is_closed_to_it_starts_at_home(pair):
    desk = pair.desk
    closed = desk.write("closed/file", "").parent
    closed.chmod(0o700)
    script = f'echo "$PWD $HOME" >{desk.directory}/where'
    job = desk.submit("-q", "@north", "--output", "/dev/null", "--", "sh", "-c", script, cwd=closed)

    assert desk.ended(job).state == "completed"
    assert desk.read("where") == "/bin /bin\n"


def test_what_a_peer_was_not_granted_is_refused(pair):
    desk, north = pair.desk, pair.north

    def refusal(sender, queue):
        task = sender.ended(sender.submit("-q", queue, "--", "true"))
        assert task.state == "launch_failed"
        return task.outcome.detail

    assert "desk does not let north submit jobs" in refusal(north, "@desk")
    assert "there is no queue 'none'" in refusal(desk, "none@north")
    north.ok("qyard", "peer", "unmap", "desk", "root")
    assert "'root' is a system account" in refusal(desk, "@north")
    north.ok("qyard", "peer", "map", "desk", "root=nosuchuser")
    assert "no user 'nosuchuser'" in refusal(desk, "@north")
    north.ok("qyard", "peer", "map", "desk", f"root={ALICE}")
    assert "cannot leave its cluster" in desk.fails("qyard", "run", "-q", "@north", "--", "true")
    assert "no cluster 'south'" in desk.fails("qyard", "submit", "-q", "a@south", "--", "true")


def test_an_invitation_works_once_and_for_one_name(pair):
    desk, north = pair.desk, pair.north
    other = north.ok("qyard", "peer", "invite", "other")

    assert "has been used" in desk.fails("qyard", "peer", "accept", pair.invitation)
    assert "a cluster called other" in desk.fails("qyard", "peer", "accept", other)
    assert "not a whole invitation" in desk.fails("qyard", "peer", "accept", other[:-12])
    assert "opens no port" in desk.fails("qyard", "peer", "invite", "third")
    assert "both clusters are called" in north.fails("qyard", "peer", "invite", "north")
    assert "by its name" in desk.fails("qyard", "config", "set", "cluster_name", "new")
    assert {each["name"]: each["state"] for each in north.json("peer")} == {
        "desk": "connected",
        "other": "invited",
    }
    assert desk.client.peers.list()[0].peer.contact is None, "its key stays in the server"
    north.ok("qyard", "peer", "remove", "other")
    assert [each["name"] for each in north.json("queue")].count("to-other") == 0


def test_a_peer_with_the_right_pulls_the_jobs_that_wait(pair):
    desk, north = pair.desk, pair.north
    busy = desk.submit("--", "sh", "-c", UNTIL("free"))
    waiting = desk.submit("--", "true")
    north.ok("qyard", "config", "set", "peer_queue.batch", "batch@desk")
    desk.ok("qyard", "peer", "set", "north", "--allow", "pull")

    assert desk.ended(waiting).node == "n1@north"
    desk.ok("qyard", "peer", "set", "north", "--allow", "none")
    desk.write("free", "")
    assert desk.ended(busy).away is None


def test_failed_tasks_are_rerun_while_the_rest_of_their_array_is_still_away(pair):
    desk = pair.desk
    script = f"[ $QYARD_TASK_INDEX$QYARD_RESTARTS != 10 ] && {UNTIL('all')}"
    job = desk.submit("-q", "@north", "--array", "1-2", "--", "sh", "-c", script)
    assert desk.ended(f"{job}_1").state == "failed"

    desk.ok("qyard", "rerun", job)
    desk.write("all", "")

    desk.ok("qyard", "wait", job)
    assert [task.restarts for task in desk.client.job(job)] == [1, 0]


def test_kept_output_is_fetched_while_the_rest_of_its_array_is_still_away(pair):
    desk = pair.desk
    script = f"echo kept; [ $QYARD_TASK_INDEX = 1 ] || {UNTIL('fetched')}"
    options = ("-q", "@north", "--array", "1-2", "--keep-output", "--output", "kept.{index}")
    job = desk.submit(*options, "--", "sh", "-c", script)
    desk.ended(f"{job}_1")

    assert desk.client.control(actions.Deliver(), [job])[0].cause is None
    assert eventually(lambda: desk.read("kept.1")) == "kept\n"
    desk.write("fetched", "")
    desk.ok("qyard", "wait", job)


def test_pbs_routes_and_moves_jobs_to_another_server(pair):
    pbs, far = pair.desk.dialect("pbs"), pair.north.dialect("pbs")
    pair.north.ok("qyard", "queue", "create", "slow")
    pair.north.ok("qyard", "queue", "stop", "slow")
    setup = (
        "create queue r queue_type=route,route_destinations=batch@north,enabled=true,started=true"
    )
    pbs.ok("qmgr", "-c", setup)
    routed = pbs.ok("qsub", "-q", "r", "-j", "oe", input="echo $PBS_JOBID").strip()
    named = pbs.ok("qsub", "-q", "slow@north", input="true").strip()
    moved = pbs.ok("qsub", "-h", input="true").strip()
    pbs.ok("qmove", "slow@north", moved)
    pbs.ok("qrls", moved)

    assert pair.desk.ended(routed).state == "completed"
    assert pbs.read(f"STDIN.o{routed.partition('.')[0]}") == f"{routed}\n"
    for job in (named, moved):
        eventually(lambda job=job: "Q slow@north" in pbs.ok("qstat", job), f"{job} to arrive")
        assert f"Job Id: {job}" in far.ok("qstat", "-f", job)
    pbs.ok("qmove", "batch@north", moved)
    pbs.ok("qdel", named)
    assert [pair.desk.ended(job).state for job in (named, moved)] == ["cancelled", "completed"]
    assert "set queue r route_destinations = batch@north" in pbs.ok("qmgr", "-c", "print queue r")
    assert pbs.ok("qstat", "-Q", "r").split()[-1] == "Rout"
