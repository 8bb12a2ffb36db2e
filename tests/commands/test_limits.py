"""The limits of a job and of its processes: against a queue's, and on a real node."""

import os
import shutil
import sys
import tempfile

import pytest

from harness import Cluster, eventually

pytestmark = pytest.mark.xdist_group("limits")


@pytest.fixture(scope="module")
def limited():
    cluster = Cluster(tempfile.mkdtemp(prefix="qyard-test-"))
    try:
        yield cluster.up()
    finally:
        cluster.tear_down()
        shutil.rmtree(cluster.base)


def _run(cluster, limits, script):
    job = cluster.submit("--limit", limits, "--", "sh", "-c", script)
    return cluster.ended(job), cluster.read(f"qyard-{job}.out")


def test_each_process_gets_its_rlimits_and_its_nice_value(limited):
    asked = (
        "process_core=0,process_data=1G,process_file_size=1M,process_memory=2G,nice=7,"
        "process_stack=4M,process_cpu_time=5m,process_open_files=33"
    )
    _, shown = _run(limited, asked, "nice; cat /proc/self/limits")
    nice, _, *rows = shown.splitlines()
    hard = {row[:26].strip(): row[26:].split()[1] for row in rows}

    assert int(nice) == min(os.nice(0) + 7, 19)
    names = ("core file size", "data size", "file size", "address space", "stack size", "cpu time")
    expected = [0, 1 << 30, 1 << 20, 2 << 30, 4 << 20, 300, 33]
    assert [int(hard[f"Max {name}"]) for name in (*names, "open files")] == expected


_NAMELESS = (
    "import tempfile, time; f = tempfile.TemporaryFile(); f.write(bytes(3 << 20)); time.sleep(99)"
)
_LARGE = 'import time; held = b"x" * (40 << 20); time.sleep(99)'


@pytest.mark.parametrize(
    ("limit", "script"),
    [
        ("processes=3", "for i in 1 2 3 4; do sleep 99 & done; wait"),
        ("open_files=10", "exec 3<&0 4<&0 5<&0 6<&0; sleep 99; true"),
        ("tmp_space=1M", "mkdir $TMPDIR/a; head -c 2M /dev/zero > $TMPDIR/a/b; sleep 99"),
        ("tmp_space=2M", f"{sys.executable} -c '{_NAMELESS}'"),
        ("file_space=3M", "for f in a b; do (head -c 2M /dev/zero; sleep 99) >$f & done; wait"),
        ("process_file_space=1M", "(head -c 2M /dev/zero; sleep 99) >c"),
        ("process_working_set=30M", f"{sys.executable} -c '{_LARGE}'"),
        ("resident_time=1s", "while :; do /bin/true; done"),
        ("process_resident_time=1s", "while :; do :; done"),
    ],
)
def test_a_job_that_passes_a_limit_is_stopped_and_told_why(limited, limit, script):
    task, output = _run(limited, limit, script)

    assert (task.state, task.outcome.detail) == (
        "signalled",
        f"was stopped at its limit of {limit}",
    )
    assert output.endswith(f"job {task.id} was stopped at its limit of {limit}\n")


def test_a_job_within_its_limits_completes_and_holes_in_a_file_are_free(limited):
    script = "truncate -s 1G $TMPDIR/sparse; sleep 0.7"
    task, _ = _run(limited, "processes=3,open_files=30,tmp_space=1M", script)

    assert task.state == "completed"


def test_what_was_there_before_and_temporary_files_are_no_permanent_space(limited):
    limited.write("old", "x" * (2 << 20))
    script = "exec 3>>old 4<old 5>$TMPDIR/t; head -c 2M /dev/zero >&5; sleep 0.7"
    asked = "file_space=1M,process_file_space=1M,process_working_set=100M,resident_time=1s"
    task, _ = _run(limited, asked, script)

    assert (task.state, task.spec.warnings) == ("completed", ())


def test_a_file_system_group_is_ignored_until_its_directory_is_set(limited):
    assert limited.json("limits").popitem()[1]["group1_space"]["enforced"] is False
    task, output = _run(limited, "group1_space=1M", 'echo "[$QYARD_GROUP1]"')
    assert output == "[]\n"
    assert task.spec.warnings == (
        "the limit group1_space is ignored: file_system_group.1 is not set",
    )

    (fast := limited.base / "fast").mkdir()
    limited.ok("qyard", "config", "set", "file_system_group.1", fast)
    assert limited.json("limits").popitem()[1]["group1_space"]["enforced"] is True
    script = "echo $QYARD_GROUP1; head -c 2M /dev/zero > $QYARD_GROUP1/big; sleep 99"
    task, output = _run(limited, "group1_space=1M", script)
    assert output.startswith(f"{fast}/")
    assert (task.outcome.detail, task.spec.warnings) == (
        "was stopped at its limit of group1_space=1M",
        (),
    )
    assert _run(limited, "group1_space=1M", "touch $QYARD_GROUP1/small")[0].state == "completed"
    assert not list(fast.iterdir())
    assert "none of 0, 1, 2, 3" in limited.fails(
        "qyard", "config", "set", "file_system_group.4", "/"
    )


def test_tape_drives_are_counted_once_the_cluster_has_some(limited):
    assert "resource.tape is not set" in _run(limited, "tapes=2", "true")[0].spec.warnings[0]

    limited.client.configure("resource.tape", "2")
    first = limited.submit("-l", "tapes=2", "--", "sleep", "99")
    limited.await_state(first, "running")
    second = limited.submit("-l", "tapes=1", "--", "true")
    eventually(lambda: limited.task(second).waiting.obstacle == "counted_resource")
    assert "has only 2" in limited.fails("qyard", "submit", "-l", "tapes=3", "--", "true")

    limited.ok("qyard", "alter", second, "-l", "tapes=none")
    assert limited.ended(second).state == "completed"
    limited.ok("qyard", "cancel", first)


def test_a_queue_refuses_more_than_its_maximum_and_fills_in_what_a_job_leaves_open(limited):
    most = "cpu_time=1h,processes=50,process_core=0,nice=5,tapes=1,memory=1G"
    limited.ok(
        "qyard", "queue", "create", "q", "--max-limit", most, "--default-limit", "cpu_time=1m"
    )
    job = limited.submit("--hold", "-q", "q", "-l", "processes=7", "--", "true")
    spec = limited.task(job).spec

    assert (spec.cpu_time_limit, spec.nice, spec.memory) == (60, 5, 1 << 30)
    assert (spec.limits, spec.process_limits) == ({"processes": 7}, {"core": 0})
    for limit, words in (("cpu_time=2h", "at most 1h"), ("nice=1", "at least 5")):
        assert words in limited.fails("qyard", "submit", "-q", "q", "-l", limit, "--", "true")
        assert words in limited.fails("qyard", "alter", job, "-l", limit)
    assert "beyond" in limited.fails(
        "qyard", "queue", "set", "q", "--default-limit", "processes=51"
    )
    assert "did you mean processes" in limited.fails("qyard", "submit", "-l", "proceses=1", "x")
