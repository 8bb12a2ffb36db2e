"""The public names, describing jobs, and the verbs."""

import inspect
import os
import re
import signal
import sys
from datetime import timedelta

import pytest

import qyard
from harness import ROOT
from qyard import Cause, JobOptions, QyardError, make_job
from qyard.client import options

PAGE = (ROOT / "docs/python.md").read_text()


def test_the_page_lists_exactly_the_public_names_and_options():
    names, of_jobs = (
        set(re.findall(r"`(\w+)`", " ".join(re.findall(r"^\|(.*?)\|", part, re.M))))
        for part in (PAGE.split(f"\n## {title}\n")[1].split("\n## ")[0] for title in TITLES)
    )

    assert names == set(qyard.__all__) == set(dir(qyard))
    assert all(getattr(qyard, name) for name in names)
    assert of_jobs - OWN == set(JobOptions.__annotations__) == set(options._OPTIONS)


TITLES, OWN = ("Public names", "Describing a job"), {"script", "environment", "array", "hold"}


def test_every_type_in_a_public_signature_is_public():
    methods = re.findall(r"`(\w+)\(", PAGE.split("\n## The client\n")[1].split("\n## ")[0])
    public = [getattr(qyard.Client, name) for name in methods] + [make_job, qyard.Executor.submit]
    signatures = " ".join(str(inspect.signature(each)) for each in public)
    named = set(re.findall(r"\b[A-Z][a-z]\w+\b", signatures))
    of_python = {"None", "False", "Iterable", "Iterator", "Mapping", "Sequence", "Callable"}
    of_python |= {"Unpack", "PathLike", "Value", "Arguments", "Union", "Optional"}

    assert len(methods) > 20
    assert named - of_python <= set(qyard.__all__)


def test_options_mean_what_they_mean_on_the_command_line(common):
    client = common.client
    first = client.submit(make_job(["true"], hold=True))
    words = ["-m", "1.5G", "-t", "2h", "-a", "2-10:2", "--ranks", "2", "--afterok", first]
    typed = common.submit(
        "--hold", *words, "--comment", "why", "--limit", "cpu_time=1h", "--", "true"
    )
    made = make_job(
        ["true"],
        hold=True,
        memory="1.5G",
        time_limit=timedelta(hours=2),
        array=range(2, 11, 2),
        ranks=2,
        afterok=first,
        comment="why",
        limits="cpu_time=1h",
        queue=None,
    )
    job = client.submit(made)

    assert common.task(job).spec == common.task(typed).spec
    assert common.task(job).indices == common.task(typed).indices
    assert client.payload(job).variables == client.payload(typed).variables
    assert client.cancel([job, typed, first]) == 11


@pytest.mark.parametrize(
    ("given", "complaint"),
    [
        ({"memory": 8}, "a number counts bytes, and 8 are too few: write '8G'"),
        ({"memory": "8"}, "memory: the size '8' needs a unit"),
        ({"memroy": "8G"}, "no option 'memroy'.*memory"),
        ({"cpus": "four"}, "cpus cannot be"),
        ({"cpus": 2.5}, "cpus cannot be"),
        ({"time_limit": float("inf")}, "time_limit cannot be"),
        ({"afterok": [1.5]}, "afterok cannot be"),
        ({"array": 100}, "give an array as a range"),
        ({"array": range(0)}, "has no tasks"),
        ({"environment": {"N": 1}}, "must be texts"),
        ({"environment": ["N=1"]}, "as a dictionary"),
        ({"script": ROOT / "job.sh"}, "script is the text"),
        ({"throttle": 2}, "throttle needs array"),
        ({"mail_to": "ada@example.org"}, "mail_to needs mail_events"),
        ({"retry_time_factor": 2}, "retry_time_factor needs retries"),
        ({"hold": "no"}, "hold cannot be"),
        ({"directory": "/no/where"}, "does not exist"),
    ],
)
def test_a_mistake_in_a_description_is_named(given, complaint):
    with pytest.raises(QyardError, match=complaint):
        make_job(["true"], **given)


def test_many_jobs_keep_their_own_scripts_environments_and_umask(common, monkeypatch):
    client, jobs, umask = common.client, [], os.umask(0o027)
    try:
        for word in "aab":
            monkeypatch.setenv("WORD", word)
            jobs.append(make_job(script="echo $WORD; umask"))
    finally:
        os.umask(umask)
    variables = {"WORD": "c"}
    jobs.append(make_job(["/bin/sh", "-c", "echo $WORD"], environment=variables))
    variables["WORD"] = "d"
    jobs.append(make_job(script="\ufeffecho $WORD$WORD\r\n", environment=variables))
    ids = client.submit_many(jobs)
    client.wait(ids)

    assert list(map(client.output, ids)) == ["a\n0027\n", "a\n0027\n", "b\n0027\n", "c\n", "dd\n"]


def test_the_verbs_take_one_id_or_several_and_raise_refusals(common):
    client = common.client
    job = client.submit(make_job(["sleep", "600"], name="nap", start_after="+1h"))

    assert client.hold(str(job)) == client.alter(job, memory="1G", start_after="now") == 1
    assert [each["memory"] for each in client.jobs(names="nap", states="pending")] == [1 << 30]
    with pytest.raises(QyardError, match="there is no job 999") as refusal:
        client.release([999, job])
    assert refusal.value.cause is Cause.UNKNOWN_JOB
    common.await_state(job, "running")
    assert client.suspend(job) == client.resume(job) == client.signal(job, signal.SIGKILL) == 1
    assert client.wait(str(job)) and client.show(job)["signal"] == 9
    assert client.cancel(job) == 0
    assert client.rerun(job) == 1
    common.await_state(job, "running")
    assert client.requeue(job, hold=True) == client.cancel(job) == 1
    with pytest.raises(QyardError, match="'runing' is not a state"):
        client.jobs(states="runing")
    with pytest.raises(QyardError, match="make_job"):
        client.submit(["true"])
    with pytest.raises(QyardError, match="nothing to change"):
        client.alter(job)


def test_jobs_are_listed_by_their_ids_whether_or_not_they_have_ended(common):
    client = common.client
    array = client.submit(make_job(script="exit $QYARD_TASK_INDEX", array=range(2)))
    held = client.submit(make_job(["true"], hold=True))

    assert client.wait(array)
    assert [each["state"] for each in client.jobs([array, held])] == ["failed", "pending"]
    assert [each["id"] for each in client.jobs(array, states="failed", by_task=True)] == [
        f"{array}_1"
    ]
    assert client.jobs([]) == client.jobs(states=[]) == []
    assert [each["job"] for each in client.jobs(states=qyard.State)][-2:] == [array, held]
    client.cancel(held)


def test_a_fork_does_not_read_its_parents_replies(common):
    program = """if True:
        import os, qyard
        client = qyard.Client()
        jobs = client.submit_many([qyard.make_job(["true"], hold=True)] * 2)
        own = jobs[bool(os.fork())]
        assert all(client.show(own)["job"] == own for _ in range(200))
        print(client.cancel(own), end="")
    """
    assert common.ok(sys.executable, "-c", program) == "11"
