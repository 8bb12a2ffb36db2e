import os
import signal
import time

from harness import eventually, is_alive, kill
from qyard.engine.membership import lease_margin
from sites import ALICE

# A second copy at the same time finds the lock taken.
EXCLUSIVE = """exec 9>lock; flock -n 9 || echo overlap >>runs
echo $$ >>runs; [ "$QYARD_RESTARTS" = 1 ] || exec sleep 600"""


def script(host, name, body):
    path = host.base / name
    path.write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o755)
    return str(path)


def start_exclusive(site, *options):
    alice = site.head.user(ALICE)
    job = alice.submit(*options, "--", "sh", "-c", EXCLUSIVE)
    return job, int(eventually(lambda: alice.read("runs")))


def test_a_frozen_node_delays_nothing_shows_its_jobs_as_unknown_and_comes_back(site):
    head, first = site.create().head, site.join("first", "--cpus", "1")
    job, pid = start_exclusive(site, "--rerunnable")
    site.join("second")
    head.client.configure("node_timeout", "3")

    os.kill(first.pid_of("agent"), signal.SIGSTOP)
    head.user(ALICE).ok("qyard", "run", "--", "true")
    site.await_node("first", "down")

    assert "NODE DOWN: node first (#1)" in head.server_log()
    assert head.task(job).unknown and is_alive(pid)
    assert head.json("jobs", job)[0]["state"] == "unknown"
    os.kill(first.pid_of("agent"), signal.SIGCONT)
    eventually(lambda: not head.task(job).unknown)
    assert (head.task(job).state, head.task(job).attempt) == ("running", 1)


def test_a_job_that_was_given_up_is_ended_when_its_node_returns(site):
    head, worker = site.create().head, site.join("worker")
    job, pid = start_exclusive(site)
    assert "is up" in head.fails("qyard", "node", "give-up", "worker")
    kill(worker.pid_of("agent"))
    site.await_node("worker", "down")

    head.ok("qyard", "node", "give-up", "worker")
    worker.ok("qyard", "up")

    eventually(lambda: not is_alive(pid))
    assert head.task(job).state == "lost"


def test_jobs_are_given_up_only_once_the_fence_command_succeeds(site):
    head, first = site.create().head, site.join("first")
    job, pid = start_exclusive(site, "--rerunnable")
    site.join("second")
    fence = script(head, "fence", f"cd {site.work}; echo $1 $(id -un) >>fenced; test -e off")
    head.client.configure("fence_command", fence)
    head.client.configure("node_timeout", "3")

    kill(first.pid_of("agent"))
    eventually(lambda: "is not fenced" in head.server_log())
    assert head.task(job).unknown
    kill(pid)
    head.write("off", "")

    assert (head.ended(job).state, head.task(job).node) == ("completed", "second")
    assert head.read("fenced").startswith("first daemon\n")


def test_a_lease_kills_the_first_copy_before_the_second_starts(site):
    head, first = site.create().head, site.join("first")
    head.ok("qyard", "queue", "set", "batch", "--lease", "4s")
    job, pid = start_exclusive(site, "--rerunnable")
    once = head.user(ALICE).submit("--", "sleep", "600")
    head.await_state(once, "running")
    site.join("second")

    os.kill(first.pid_of("agent"), signal.SIGKILL)

    assert (head.ended(job).state, head.task(job).node) == ("completed", "second")
    assert not is_alive(pid) and "overlap" not in head.read("runs")
    assert (head.task(once).state, head.task(once).unknown) == ("running", True)


def test_a_planned_stop_suspends_leases_and_the_next_server_does_not_count_on_them(site):
    head, worker = site.create().head, site.join("worker")
    head.ok("qyard", "queue", "set", "batch", "--lease", "4s")
    job, pid = start_exclusive(site, "--rerunnable")

    head.ok("qyard", "down")
    eventually(lambda: "lost the server" in (worker.home / "agent.log").read_text())
    kill(worker.pid_of("agent"))
    head.ok("qyard", "up")
    overdue = time.monotonic() + 4 + lease_margin(4) + 1
    eventually(lambda: time.monotonic() > overdue or not is_alive(pid), "the lease to be long over")

    assert is_alive(pid) and head.task(job).unknown
    worker.ok("qyard", "up")
    assert (head.task(job).state, head.task(job).attempt) == ("running", 1)


def test_prolog_and_epilog_run_as_root_around_the_job_and_see_nothing_of_its_environment(shared):
    log = shared.directory / "order"
    for kind in ("prolog", "epilog"):
        body = f"echo {kind} $(id -u) $QYARD_JOB_USER $QYARD_JOB_STATE $MARK$PYTHONPATH >>{log}"
        shared.client.configure(kind, script(shared, kind, f"{body}; chmod 666 {log}"))

    marked = ("--env", "MARK=leaked", "--env", "PYTHONPATH=leaked")
    shared.ended(shared.user(ALICE).submit(*marked, "--", "sh", "-c", "echo job >>order; exit 1"))

    assert shared.read("order") == f"prolog 0 {ALICE}\njob\nepilog 0 {ALICE} failed\n"


def test_a_failing_hanging_or_unsafe_hook_drains_the_node_and_says_why(shared):
    (name,) = (node.name for node in shared.client.status().nodes)

    def note_after(kind, path, state):
        shared.client.configure(kind, path)
        job = shared.user(ALICE).submit("--", "true")
        note = eventually(lambda: shared.client.status().nodes[0].note)
        assert shared.task(job).state == state
        shared.client.configure(kind, None)
        shared.ok("qyard", "node", "resume", name)
        assert (shared.ended(job).state, shared.task(job).restarts) == ("completed", 0)
        return note

    failing = script(shared, "failing", "echo no scratch disk; exit 3")
    assert "prolog exited with status 3: no scratch disk" in note_after(
        "prolog", failing, "pending"
    )
    assert "epilog exited with status 3" in note_after("epilog", failing, "completed")
    os.chmod(failing, 0o777)
    assert "others may change" in note_after("prolog", failing, "pending")
    shared.client.configure("script_timeout", "1")
    assert "ran out of time" in note_after("prolog", script(shared, "slow", "sleep 600"), "pending")


def test_the_health_check_drains_a_node_and_resumes_only_what_it_drained(shared):
    sick = shared.write("sick", "")
    check = f"echo >>{shared.directory}/checks; ! test -e {sick} || {{ echo too hot; exit 1; }}"
    shared.client.configure("health_interval", "1")
    shared.client.configure("health_check", script(shared, "check", check))

    def node():
        return shared.client.status().nodes[0]

    assert "too hot" in eventually(lambda: node().note)
    sick.unlink()
    eventually(lambda: node().state == "up")
    shared.ok("qyard", "node", "drain", node().name)
    checks = len(shared.read("checks"))
    eventually(lambda: len(shared.read("checks")) > checks + 1)
    assert node().state == "drained"
