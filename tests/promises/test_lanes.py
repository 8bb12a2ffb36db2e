"""Brief tasks of an array are sent ahead to the node, and no promise changes for it."""

from itertools import accumulate

import pytest

from harness import eventually, kill
from qyard.model.filters import Filter
from qyard.model.task import ON_NODE

TASKS = 600
SCRIPT = """#!/bin/sh
echo + $QYARD_TASK_INDEX >>ledger
[ $QYARD_TASK_INDEX -lt ${SLOW_FROM:-9999} ] || until [ -e go ]; do sleep 0.02; done
echo - $QYARD_TASK_INDEX >>ledger
"""


def submit(cluster, *options):
    return cluster.submit("--array", f"1-{TASKS}", "-o", "/dev/null", *options, input=SCRIPT)


def audit(cluster, job):
    """Each task ran once, and never more at a time than there are CPUs."""
    cluster.ok("qyard", "wait", job)
    entries = [line.split() for line in cluster.read("ledger").splitlines()]
    assert sorted(int(index) for sign, index in entries if sign == "+") == [*range(1, TASKS + 1)]
    assert max(accumulate(1 if sign == "+" else -1 for sign, _ in entries)) <= 2
    assert cluster.client.status().nodes[0].used_cpus == 0
    rows = cluster.client.job(job)
    assert any(task.lane for task in rows) and not any(task.restarts for task in rows)


@pytest.mark.parametrize("daemon", ["server", "agent"])
def test_each_runs_once_within_the_cpus_whichever_daemon_is_killed(cluster, daemon):
    job = submit(cluster)
    for lines in (200, 500, 800):
        eventually(lambda lines=lines: cluster.read("ledger").count("\n") > lines)
        kill(cluster.pid_of(daemon))
        cluster.ok("qyard", "up")

    audit(cluster, job)


def test_those_behind_a_task_that_runs_on_go_back_to_the_queue(cluster):
    job = submit(cluster, "--env", "SLOW_FROM=300")

    def only_the_two_that_run():
        text = cluster.read("ledger")
        running = [task.index for task in cluster.client.tasks(Filter(states=ON_NODE))]
        return len(running) == 2 and min(running) >= 300 and text.count("+") == text.count("-") + 2

    eventually(only_the_two_that_run)
    cluster.write("go", "")
    audit(cluster, job)


def test_a_cancel_reaches_them_and_a_throttle_keeps_any_from_being_sent(cluster):
    job = cluster.submit("--array", "1-1000000", "-o", "/dev/null", input=SCRIPT)
    eventually(lambda: cluster.read("ledger").count("\n") > 400)
    cluster.ok("qyard", "run", "--priority", "1", "--cpus", "2", "--", "true")
    cluster.ok("qyard", "cancel", job)

    assert cluster.client.wait([job], 60)
    assert {task.state for task in cluster.client.job(job)} == {"completed", "cancelled"}
    throttled = cluster.submit("--array", "1-100%1", "-o", "/dev/null", "--", "true")
    cluster.ok("qyard", "wait", throttled)
    assert not any(task.lane for task in cluster.client.job(throttled))
