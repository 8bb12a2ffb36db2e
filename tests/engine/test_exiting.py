"""What the engine decides about a delivery: its queue, its retries, and giving it up."""

import msgspec
import pytest
from engine.rig import ADA

from qyard.engine import administration, attempts, controls, membership
from qyard.model.actions import Alter, Cancel, Deliver, Requeue
from qyard.model.delivery import Leg, Staged
from qyard.model.errors import QyardError
from qyard.model.indices import Ref
from qyard.model.site import Machine
from qyard.model.task import Ending, Outcome, State


def join(rig, name, *, compute=False):
    machine = Machine(name, 2, 1 << 32, "first", compute=compute, relay=("head", 1))
    attempts.node_connected(rig.cluster, machine, [])
    rig.turn()


@pytest.fixture
def site(rig):
    join(rig, "n1", compute=True)
    join(rig, "login")
    join(rig, "other")
    rig.configure("shared_files", "no")
    return rig


def exiting(site, host="login", **fields):
    job = site.submit(host=host, stdout=b"out", **fields)
    site.finish(job, exit_code=0)
    assert site.task(job).state == "exiting"
    return job


def errands(site):
    return [(t.errand.purpose, t.node, t.spec.queue) for t in site.on_nodes() if t.errand]


def test_a_queue_for_the_host_is_preferred_to_the_default_one(site):
    site.queue("near", kind="network", host="other")
    exiting(site, "other")
    exiting(site, "login")
    assert errands(site) == [
        *(("dispatch", "n1", "near"), ("answer", "other", "near")),
        *(("dispatch", "n1", "network"), ("answer", "login", "network")),
    ]


def test_output_is_kept_once_the_host_has_been_down_for_the_retry_time(site):
    site.queue("post", kind="network", retry_time=600, retry_wait=100)
    site.disconnect("login")
    job = exiting(site)
    for _ in range(59):
        site.wait(10)
    assert site.task(job).state == "exiting"
    assert 8 < site.task(job).delivery.failures < 15
    site.restart()
    join(site, "n1", compute=True)
    site.wait(10)

    (parcel,) = site.task(job).delivery.undelivered
    assert (site.task(job).state, parcel.problem) == ("completed", "host login is down")
    join(site, "login")
    site.control(Deliver(), job)
    assert [purpose for purpose, *_ in errands(site)] == ["dispatch", "answer"]


def test_a_cancel_keeps_the_output_and_the_outcome(site):
    site.disconnect("login")
    job = exiting(site)
    site.control(Cancel(), job)
    assert site.task(job).state == "completed"
    assert "was cancelled by ada" in site.task(job).delivery.undelivered[0].problem
    assert not site.cluster.jobs


def test_a_job_that_is_given_up_with_its_node_does_not_wait_for_it(site):
    job = site.submit(host="login", stdout=b"out")
    site.disconnect("n1")
    membership.give_up_jobs(site.cluster, "n1", "was given up")
    site.turn()
    assert site.task(job).state == "lost"
    assert site.task(job).delivery.undelivered[0].problem == "node n1 is down"


def test_files_go_to_and_come_from_submit_hosts_only(site):
    site.configure("submit_hosts", "login")
    with pytest.raises(QyardError, match="'other' is no submit host"):
        site.submit(host="login", stage_in=(Staged(b"a", "other", b"/a"),))
    job = exiting(site, output_hosts={"stdout": "other"})
    assert "no submit host" in site.task(job).spec.warnings[0]
    assert errands(site)[1][:2] == ("answer", "login")


def test_a_job_on_shared_files_has_no_delivery(site):
    site.configure("shared_files", "yes")
    job = site.submit(host="login", stdout=b"out")
    site.finish(job)
    assert (site.task(job).state, site.task(job).delivery) == ("completed", None)


def test_its_queue_may_go_in_the_turn_in_which_a_delivery_ends(site):
    site.queue("post", kind="network", started=False)
    job = exiting(site)
    controls.control(site.cluster, ADA, Cancel(), Ref(job))
    administration.remove_queue(site.cluster, "post")
    site.turn()
    assert site.task(job).state == "completed"


def test_delivering_what_was_kept_does_not_rerun_a_job_that_may_still_run(site):
    join(site, "n2", compute=True)
    job = site.submit(host="login", stdout=b"out")
    site.control(Requeue(), job)
    task = site.cluster.jobs[job][0]
    site.disconnect(task.node)
    attempts.leave(site.cluster, task, task.node, Ending(Outcome(State.LOST, 1000), "abandon"))
    site.turn()
    site.control(Deliver(), job)
    membership.give_up_jobs(site.cluster, task.node, "was given up")
    administration.remove_node(site.cluster, task.node)
    site.turn()
    assert site.task(job).state == "lost"


def test_output_goes_where_the_job_says_though_it_was_renamed_while_it_ran(site):
    job = site.submit(host="login", stdout=b"{name}.out")
    site.control(Alter({"name": b"other"}), job)
    site.finish(job)
    (item,) = msgspec.msgpack.decode(site.launched[-1].errand.request, type=Leg).items
    assert item.path == site.task(job).delivery.parcels[0].path == b"/job.out"
