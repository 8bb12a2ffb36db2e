"""Pages of jobs and the summaries that `qyard top` and the dashboard share."""

import time

import pytest

from harness import eventually
from qyard import QyardError, make_job
from qyard.client.overview import overview
from qyard.client.summary import summary_of
from qyard.client.timeline import timeline
from qyard.model.filters import Filter
from qyard.model.indices import Ref
from qyard.model.site import Reservation
from qyard.model.task import LIVE, State


def ids(page):
    return [job.id for job in page.jobs], page.total


def test_jobs_come_in_pages_and_are_found_by_a_part_of_their_name(cluster):
    client = cluster.client
    names = ["Alpha", "beta_1", "ALPHABET", "50%", b"\xff\xfebet", "Größe"]
    client.submit_many(make_job(["true"], name=name, hold=True) for name in names)

    assert ids(client.job_page(Filter(), 1, 2)) == (["2", "3"], 6)
    assert ids(client.job_page(Filter(), 0, 2, newest_first=True)) == (["6", "5"], 6)
    assert ids(client.job_page(Filter(), 6)) == ([], 6)
    for search, found in {
        b"alpha": "13",
        b"BET": "235",
        b"%": "4",
        b"_": "2",
        b"\xff": "5",
        "grö".encode(): "6",
        b"5": "45",
        b"9" * 30: "",
        b"'": "",
        b"\0": "",
    }.items():
        assert ids(client.job_page(Filter(search=search))) == (list(found), len(found)), search
    with pytest.raises(QyardError, match="number of jobs on a page"):
        client.job_page(Filter(), 0, 1001)


def test_an_array_is_summed_up_as_if_all_its_rows_were_listed(cluster):
    client = cluster.client
    job = int(cluster.submit("--array", "1-9", "--", "sh", "-c", "exit $((QYARD_TASK_INDEX % 3))"))
    client.wait([job])

    (summary,) = client.job_page(Filter(states=frozenset({State.COMPLETED}))).jobs
    listed = summary_of(client.job(job), Ref(job))
    assert summary.counts == {State.COMPLETED: 3, State.FAILED: 6}
    assert summary.to_json(0) == listed.to_json(0) == client.job_summary(job).to_json(0)
    assert client.job_summary(job + 2).id == client.job_summary(f"{job}_2").id == f"{job}_2"
    failed = Filter(refs=(Ref(job),), states=frozenset({State.FAILED}))
    assert ids(client.task_page(failed, 2, 2)) == ([f"{job}_4", f"{job}_5"], 6)
    with pytest.raises(QyardError, match="there is no job 99"):
        client.job_summary(99)


def test_the_overview_and_the_timeline_show_what_runs_and_what_is_planned(cluster):
    client, now = cluster.client, time.time()
    array = cluster.submit("--array", "1-4", "--time", "1h", "--", "sleep", "600")
    client.create_reservation(Reservation("repair", now + 86400, now + 90000))
    eventually(lambda: client.job_summary(array).counts.get(State.RUNNING) == 2)

    seen = overview(client)
    assert (seen.cpus.used, seen.cpus.total, seen.conditions) == (2, 2, {"full": 1})
    assert seen.tasks == seen.arrays[0].tasks == {"running": 2, "pending": 2}
    assert ids(client.job_page(Filter(states=LIVE))) == ([array], 1)

    (lane,) = timeline(client).lanes
    running, planned = lane.bookings
    assert (running.id, running.state, running.tasks, running.cpus) == (array, "running", 2, 2)
    assert (planned.id, planned.state) == (array, "planned")
    assert planned.start == pytest.approx(running.start + 3600, abs=1)
    assert [each.name for each in lane.reservations] == ["repair"]
    assert timeline(client, search="no such node").lanes == []

    client.edit_node(lane.node, drained=True, note="new disk")
    (outage,) = overview(client).outages
    assert (outage.nodes, outage.condition, outage.note) == (lane.node, "drained", "new disk")
