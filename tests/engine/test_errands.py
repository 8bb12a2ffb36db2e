"""Errands take no CPU, run anywhere, and keep to their queue's order and limit."""

import pytest

from qyard.engine import attempts, errands
from qyard.model.errand import Errand
from qyard.model.site import Machine
from qyard.policy.errand_lines import PER_HOST


@pytest.fixture
def send(rig):
    rig.queue("post", kind="network")
    job = rig.submit(cpus=2)

    def sent(host="n1", queue="post", **fields):
        (parent,) = rig.cluster.jobs[job]
        errand = Errand("test", argv=(b"true",), **fields)
        task = errands.send(rig.cluster, parent, host, queue, errand, name=b"errand")
        rig.turn()
        return task.job

    return sent


def test_an_errand_runs_on_a_full_and_drained_node_and_holds_nothing(rig, send):
    rig.drain()
    assert rig.states(1, send()) == "RR"
    assert list(rig.cluster.scheduler.holdings.by_key) == [1]


def test_a_host_that_runs_no_jobs_runs_errands(rig, send):
    attempts.node_connected(rig.cluster, Machine("login", 8, 1 << 30, "", compute=False), [])
    assert rig.states(rig.submit(), send("login")) == "PR"


def test_the_queue_of_higher_priority_goes_first_within_its_run_limit(rig, send):
    rig.queue("express", kind="network", priority=5, run_limit=1)
    running = [send() for _ in range(PER_HOST)]
    slow, first, second = send(), send(queue="express"), send(queue="express")
    assert "at most 8 errands" in rig.why(slow)
    rig.restart()
    rig.connect()
    rig.finish(running[0])
    assert rig.states(slow, first, second) == "PRP"
    rig.finish(running[1])
    assert rig.states(slow, first, second) == "RRP"
    assert rig.states(send(queue="express", urgent=True)) == "R"


def test_an_errand_waits_for_its_host_but_not_for_one_that_is_no_more(rig, send):
    rig.disconnect()
    assert rig.why(send()) == "waits for host n1, which is down"
    assert rig.task(send("gone")).state == "launch_failed"
