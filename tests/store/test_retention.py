"""History that is past `keep_history`."""

import asyncio
import time
from contextlib import closing

import pytest
from commands.support import queue

from harness import eventually
from qyard.model.changes import Changes
from qyard.model.delivery import Delivery, Parcel
from qyard.model.events import Event, Happening
from qyard.model.filters import Filter
from qyard.model.indices import Indices
from qyard.model.settings import Assignment
from qyard.model.site import Peer
from qyard.model.spec import JobSpec
from qyard.model.task import ArrayShape, Guest, Outcome, Owner, State, Task, Transfer
from qyard.server.core import Core
from qyard.server.retention import Retention
from qyard.store import charges, location, pruning, queries
from qyard.store.writer import Intake, Store

pytestmark = pytest.mark.both_stores

DAY = 86400


def count(database, table):
    with database.snapshot() as db:
        return db.execute(f"SELECT count(*) FROM {table}").fetchone()[0]


def test_old_jobs_go_with_all_that_is_theirs_and_usage_and_ids_stay_right(cluster, gate):
    shared = "exit 0 # of an old job and a live one"
    needed, same_script = queue(cluster, "exit 1"), queue(cluster, shared)
    waiting = int(cluster.submit("--hold", "--afternotok", needed, input=shared))
    array = int(cluster.submit("--array", "1-2", input="[ $QYARD_TASK_INDEX = 1 ]"))
    cluster.ok("qyard", "run", "--", "qyard", "step", "--", "true")
    last = queue(cluster, "exit 2 # tried twice", retries=1)
    assert cluster.client.wait([needed, same_script, array, last - 1, last], 60)
    period = 0, time.time() + DAY

    with closing(location.locate(cluster.client.home, None)) as database:
        (before,) = charges.charges(database, *period, time.time())
        assert count(database, "steps") and count(database, "earlier_runs")
        cluster.ok("qyard", "config", "set", "keep_history", "1s")
        eventually(lambda: count(database, "tasks") == 2 and not count(database, "earlier_runs"))
        eventually(lambda: not pruning.unused_blobs(database), "the scripts to go")

        assert [task.job for task in cluster.client.tasks(Filter())] == [needed, waiting]
        assert (count(database, "steps"), count(database, "events")) == (0, 4)
        (after,) = charges.charges(database, *period, time.time())
    assert after.jobs == before.jobs and after.used == pytest.approx(before.used, abs=1e-3)
    assert "no job" in cluster.fails("qyard", "show", last)

    cluster.ok("qyard", "config", "set", "keep_history", "0")
    cluster.ok("qyard", "down")
    cluster.ok("qyard", "up")
    cluster.ok("qyard", "release", waiting)
    assert cluster.ended(waiting).state == "completed"
    assert queue(cluster, "true") == last + 1


def ran(job, started, ended, state=State.COMPLETED, **fields):
    return Task(
        job=job,
        owner=Owner("qyard", "ada", 1000, 1000),
        spec=JobSpec(name=b"x", directory=b"/", queue="batch"),
        payload=b"",
        submitted=started,
        order=job,
        started=started,
        state=state,
        outcome=Outcome(state, ended) if ended else None,
        **fields,
    )


def tasks_of(job, states, started, ended):
    shape = ArrayShape(0, len(states) - 1, 1, len(states))
    for n, state in enumerate(states):
        until = None if state is State.RUNNING else ended
        yield ran(job, started, until, state, array=shape, indices=Indices(n, n), position=n)


def test_a_large_array_goes_in_portions_and_what_is_unfinished_stays(database):
    noon = time.mktime((2030, 1, 10, 12, 0, 0, 0, 0, -1))
    parcel = Parcel(kind="stdout", node="n1", host="login", path=b"out", state="kept")
    kept = Delivery(directory=b"/", stdout=b"", stderr=b"", parcels=(parcel,))
    rows = [
        *tasks_of(1, [State.FAILED] + [State.COMPLETED] * 249, noon, noon + 2 * DAY),
        *tasks_of(300, [State.COMPLETED, State.RUNNING], noon, noon + 1),
        ran(400, noon, noon + 1, delivery=kept),
        ran(401, noon, noon + 9 * DAY),
        ran(402, noon, noon + 1),
    ]
    changes = Changes(events=[(Event(1, None, noon, Happening.HELD), rows[0])] * 2001)
    for task in rows:
        changes.tasks.setdefault(task.job, {})[task.key] = task
    midnights = [noon + (n - 0.5) * DAY for n in range(4)]

    def cpu_seconds():
        now = noon + 10 * DAY
        return [charges.charges(database, m, m + DAY, now)[0].used["cpus"] for m in midnights]

    with closing(Store(database)) as store:
        store.commit(changes, Intake(), noon)
        before, left = cpu_seconds(), [len(rows)]
        jobs = pruning.expired_jobs(database, noon + 5 * DAY, 0)
        assert jobs == [1, 402]
        while jobs:
            assert not store.ended_rows(1, None, False) or store.ended_rows(1, None, True)
            portions, finished = pruning.portions(database, jobs)
            store.write(lambda found=portions: [b for each in found for b in each.batches])
            jobs = jobs[finished:]
            left.append(count(database, "tasks"))

    assert left == [255, 255, 155, 55, 4] and count(database, "events") == 0
    assert cpu_seconds() == pytest.approx(before)


def test_a_job_from_a_peer_stays_until_the_peer_can_hear_of_its_end(database):
    guest = Guest("far", 9, "ada", "far", Transfer(9, 1, 1))
    rows = ran(1, 1, 2, guest=guest), ran(2, 1, 2)

    def jobs():
        return [row.job for row in queries.tasks(database, Filter())]

    async def story(store):
        core = Core(store)
        core.cluster.site.peers["far"] = Peer("far", b"pact")
        Retention(core)
        await asyncio.to_thread(eventually, lambda: 2 not in jobs())
        assert jobs() == [1]
        core.cluster.traffic.linked.add("far")
        await asyncio.to_thread(eventually, lambda: not jobs())

    with closing(Store(database, Assignment("keep_history", "1s", "", "test", 1))) as store:
        store.commit(Changes({task.job: {task.key: task} for task in rows}), Intake(), 2)
        asyncio.run(story(store))
