"""`Client.follow`."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import PATIENCE, kill
from qyard import QyardError, make_job
from qyard.model import bounds
from qyard.model.actions import Cancel, PutOnHold, Release
from qyard.model.errors import Cause


def test_a_job_is_followed_from_its_submission_to_its_end(common):
    client = common.client
    job = client.submit(make_job(["true"], array="1-3", hold=True))
    other = client.submit(make_job(["true"]))

    with client.follow([job]) as whole, client.follow([f"{job}_2"]) as one:
        client.control(Release(), [job])
        updates, of_one = list(whole), list(one.events())

    assert [event for each in updates for event in each.events] == list(client.history(job))
    assert of_one == list(client.history(f"{job}_2"))
    latest = {task.key: task.state for each in updates for task in each.tasks}
    assert list(latest.values()) == ["completed"] * 3
    client.wait([other])
    assert list(client.follow([other]).events()) == list(client.history(other))
    assert list(client.follow([])) == []
    with pytest.raises(QyardError, match="there is no job 999") as refusal:
        client.follow([999])
    assert refusal.value.cause is Cause.UNKNOWN_JOB


def test_a_restart_loses_nothing_of_given_jobs_and_is_told_to_the_others(common):
    client = common.client
    job = client.submit(make_job(["true"], hold=True))
    with client.follow([job]) as given, client.follow() as everything:
        first = next(given).events
        kill(common.pid_of("server"))
        client.start()
        client.control(Release(), [job])
        client.wait([job])

        assert first + list(given.events()) == list(client.history(job))
        assert any(update.missed for update in everything)


def test_a_reader_that_falls_behind_is_told_or_made_whole(common):
    client = common.client
    job = client.submit(make_job(["true"], hold=True, comment="x" * 60_000))
    with client.follow() as everything, client.follow([job]) as given:
        heavy = make_job(["true"], hold=True, comment="x" * 60_000)
        others = client.submit_many([heavy] * (bounds.NEWS_BYTES // 60_000 + 30))
        client.control(PutOnHold("operator"), [job])
        client.control(Cancel(), [job, *others])

        assert any(update.missed for update in everything)
        assert list(given.events()) == list(client.history(job))


def test_a_feed_idles_filters_by_user_and_is_closed_from_another_thread(common):
    client = common.client
    with client.follow(users=["nobody-at-all"], idle=0.01) as feed:
        client.wait([client.submit(make_job(["true"]))])
        update = next(feed)
        assert (update.events, update.tasks) == ([], [])

    with ThreadPoolExecutor() as pool, client.follow() as feed:
        job = client.submit(make_job(["true"], hold=True))
        assert next(feed.events()).job == job
        reading = pool.submit(list, feed)
        feed.close()
        reading.result(PATIENCE)
    client.control(Cancel(), [job])
