"""The commands that look at jobs, and help."""

import io
import shlex

import pytest
from commands.support import PASS_GATE, Terminal, queue

from harness import PATIENCE, eventually, kill, require_root
from qyard.cli.main import COMMANDS, main
from qyard.command.context import Context
from sites import ALICE, BOB, Site


def help_text(unstarted, *words):
    streams = [io.TextIOWrapper(io.BytesIO(), write_through=True) for _ in range(3)]
    assert main([*words, "--help"], Context(unstarted.environment, *streams, 0o022)) == 0
    return streams[1].buffer.getvalue().decode()


def test_every_command_is_listed_and_has_help_with_examples_of_its_own_options(unstarted):
    overview = unstarted.ok("qyard", "--help")
    for name in (name for group in COMMANDS.values() for name in group):
        assert f"\n  {name} " in overview
        text, _, examples = help_text(unstarted, name).partition("examples:\n")
        assert f"qyard {name}" in examples
        for example in examples.splitlines():
            words = shlex.split(example.partition(" -- ")[0])
            assert all(word in f"{text} --help" for word in words if word.startswith("--")), example
    assert not unstarted.home.exists()


@pytest.mark.both_stores
def test_jobs_lists_the_live_ones_and_finished_ones_stay_queryable(cluster, gate):
    failed = cluster.ended(queue(cluster, "exit 3", name="broken")).job
    running = gate.job("--name", "busy", "--cpus", "2", "--memory", "1G")
    array = queue(cluster, "true", name="sweep", array="1-50")

    heading, first, second = cluster.ok("qyard", "jobs").splitlines()
    assert heading.split() == ["ID", "NAME", "QUEUE", "STATE", "CPUS", "MEMORY", "TIME", "NOTE"]
    assert first.split()[:6] == [running, "busy", "batch", "running", "2", "1G"]
    assert second[heading.index("NOTE") :].startswith("50 pending; waits for 1 CPU: 0 of 2")

    cluster.ok("qyard", "down")
    cluster.ok("qyard", "up")
    for words, ids in (
        (["jobs", "--all"], [failed, running, array]),
        (["jobs", "--state", "failed,running"], [failed, running]),
        (["jobs", "--all", "--name", "broken"], [failed]),
        (["jobs", "--queue", "other"], []),
        (["jobs", f"{array}_7", failed], [failed, f"{array}_7"]),
        (["history", "--since", "1h"], [failed]),
    ):
        assert [job["id"] for job in cluster.json(*words)] == list(map(str, ids)), words
    assert f"no job {array}_99" in cluster.fails("qyard", "jobs", f"{array}_1", f"{array}_99")
    assert cluster.json("why", array)["reason"] == "resources"
    assert cluster.ok("qyard", "why", failed) == f"Job {failed} failed with exit status 3.\n"
    assert cluster.json("status")["tasks"] == {
        "pending": 50,
        "starting": 0,
        "running": 1,
        "suspended": 0,
        "finishing": 0,
        "exiting": 0,
    }


def test_on_a_site_jobs_lists_your_own_unless_you_ask_for_others(scratch):
    require_root()
    site = Site(scratch)
    try:
        head = site.create("--single").head
        mine, theirs = (head.user(name).submit("--hold", "--", "true") for name in (ALICE, BOB))
        for words, expected in (
            ([], [[mine, "true", ALICE]]),
            ([theirs], [[theirs, "true", BOB]]),
            (["--user", BOB], [[theirs, "true", BOB]]),
            (["--user", "all"], [[mine, "true", ALICE], [theirs, "true", BOB]]),
        ):
            lines = head.user(ALICE).ok("qyard", "jobs", *words).splitlines()
            assert [line.split()[:3] for line in lines] == [["ID", "NAME", "USER"], *expected]
    finally:
        site.tear_down()


def test_wait_succeeds_only_if_all_completed_and_can_give_up(cluster):
    good, bad, held = (
        queue(cluster, "true"),
        queue(cluster, "false"),
        queue(cluster, ":", hold=True),
    )

    assert [job["state"] for job in cluster.json("wait", good)] == ["completed"]
    assert cluster.run("qyard", "wait", good, bad).returncode == 1
    assert cluster.run("qyard", "wait", "--timeout", "0.1s", good, held).returncode == 124


def test_on_a_terminal_wait_shows_the_progress_of_an_array_through_a_restart(cluster, gate):
    job = queue(cluster, f"[ $QYARD_TASK_INDEX -le 3 ] || {PASS_GATE}", array="1-8")
    with Terminal(cluster, "qyard", "wait", job) as terminal:
        terminal.expect("3/8")
        terminal.expect("2 running")
        assert "3 pending, 2 running (of 8)" in cluster.ok("qyard", "jobs")
        kill(cluster.pid_of("server"))
        cluster.ok("qyard", "up")
        gate.open()
        assert terminal.status() == 0, terminal.text
        assert "8/8" in terminal.text


def test_logs_prints_the_files_of_a_job_or_of_its_tasks(cluster):
    job = queue(cluster, "echo out; echo err >&2", stderr="err")
    array = queue(cluster, "echo task $QYARD_TASK_INDEX", array="1-3")
    held = queue(cluster, "true", hold=True)
    assert cluster.client.wait([job, array], PATIENCE)

    assert cluster.ok("qyard", "logs", job) == "out\nerr\n"
    assert cluster.ok("qyard", "logs", job, "--stderr") == "err\n"
    assert cluster.ok("qyard", "logs", f"{array}_[2-3]") == "task 2\ntask 3\n"
    assert [file["text"] for file in cluster.json("logs", job, "--stdout")] == ["out\n"]
    assert "no output yet" in cluster.run("qyard", "logs", held).stderr
    (cluster.directory / f"qyard-{array}_1.out").unlink()
    assert "does not exist" in cluster.fails("qyard", "logs", f"{array}_1")


def test_logs_follows_a_job_from_before_its_start_to_its_end_through_a_restart(cluster, gate):
    job = queue(cluster, f"echo first; {PASS_GATE}; echo last", hold=True)
    with open(cluster.directory / "seen", "w") as seen:
        follower = cluster.popen("qyard", "logs", "-f", job, stdout=seen)
    with follower:
        cluster.ok("qyard", "release", job)
        eventually(lambda: cluster.read("seen") == "first\n")
        kill(cluster.pid_of("server"))
        cluster.ok("qyard", "up")
        gate.open()
        assert (follower.communicate(timeout=PATIENCE)[1], follower.returncode) == (b"", 0)
    assert cluster.read("seen") == "first\nlast\n"
