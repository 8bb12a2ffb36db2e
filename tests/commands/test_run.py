"""`qyard run`, and steps: jobs whose input and output belong to a command."""

import os
import random
import signal
from pathlib import Path

import pytest
from commands.support import PASS_GATE, Terminal, pid_in

import qyard
from harness import PATIENCE, eventually, is_alive
from qyard.client.jobs import job_of_fields
from qyard.client.session import Session
from qyard.model.filters import Filter
from qyard.model.task import Task


def test_run_passes_on_input_output_and_status_as_if_the_command_ran_here(cluster):
    data = os.fsdecode(random.Random(1).randbytes(5 << 20))
    done = cluster.run("qyard", "run", "--", "sh", "-c", "cat; echo err >&2; exit 42", input=data)
    assert (done.returncode, done.stdout == data, done.stderr) == (42, True, "err\n")

    assert cluster.ok("qyard", "run", "--", "head", "-c", "3", input="x" * (5 << 20)) == "xxx"
    assert cluster.ok("qyard", "run", "--output", "file", "--", "echo", "there") == ""
    assert cluster.ok("qyard", "run", "--input", "file", "--", "cat") == "there\n"
    assert "went to the command" in cluster.fails("qyard", "logs", "1")
    assert [path.name for path in cluster.directory.iterdir()] == ["file"]


def test_run_explains_on_stderr_and_in_its_status_how_a_job_came_to_grief(cluster):
    cluster.write("plain", "not executable")
    for words, status, explanation in (
        (["--", "no-such-program"], 127, "cannot run 'no-such-program': No such file"),
        (["--", "./plain"], 126, "cannot run './plain': Permission denied"),
        (["--", "sh", "-c", "kill -KILL $$"], 137, "was killed by SIGKILL"),
        (["--time", "1s", "--", "sleep", "600"], 143, "time limit of 1s"),
        (["--afterok", "1", "--", "true"], 1, "can never be met"),
    ):
        done = cluster.run("qyard", "run", *words)
        assert (done.returncode, done.stderr.count(explanation)) == (status, 1), done


def test_on_a_terminal_run_says_why_it_waits_and_ctrl_c_cancels_it(cluster, gate):
    gate.job("--cpus", "2")
    with Terminal(cluster, "qyard", "run", "--", "true") as terminal:
        terminal.expect("job 2 waits for 1 CPU")
        os.write(terminal.descriptor, b"\x03")
        assert terminal.status() == 130
    assert cluster.task(2).state == "cancelled"

    gate.open()
    with Terminal(cluster, "qyard", "run", "--", "sed", "-u", "s/ping/pong/") as terminal:
        os.write(terminal.descriptor, b"ping\n")
        terminal.expect("pong")
        os.write(terminal.descriptor, b"\x03")
        assert terminal.status() == 130
    assert cluster.ended(3).state == "cancelled"


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP, signal.SIGKILL])
def test_without_a_grace_period_a_job_does_not_outlast_its_command(cluster, number):
    cluster.client.configure("ijs_reconnect_timeout", "0")
    with cluster.popen("qyard", "run", "--", "sh", "-c", "echo $$; exec sleep 600") as run:
        pid = int(run.stdout.readline())
        run.send_signal(number)

    assert cluster.ended(1).state == "cancelled"
    assert not is_alive(pid)


def test_a_job_whose_command_vanished_while_it_was_queued_never_runs(cluster, gate):
    gate.job("--cpus", "2")
    with cluster.popen("qyard", "run", "--", "touch", "ran") as run:
        eventually(lambda: cluster.client.status().next_job == 3)
        run.kill()
    gate.open()

    assert "cannot reach the command" in cluster.ended(2).outcome.detail
    assert not (cluster.directory / "ran").exists()
    assert list((cluster.home / "streams").iterdir()) == []


def test_a_reader_that_leaves_early_ends_the_job_quietly(cluster):
    done = cluster.run("sh", "-c", "qyard run -- yes | head -n 1")

    assert (done.stdout, done.stderr) == ("y\n", "")
    assert cluster.ended(1).state == "cancelled"


def bytes_written_once_blocked(pid):
    eventually(lambda: "pipe_write" in Path(f"/proc/{pid}/wchan").read_text(), "a blocked write")
    return int(Path(f"/proc/{pid}/io").read_text().split("wchar: ")[1].split()[0])


def test_a_slow_reader_holds_the_job_back_and_loses_no_byte(cluster):
    script = "echo $$ >pid; exec head -c 50000000 /dev/zero"
    with cluster.popen("qyard", "run", "--", "sh", "-c", script) as run:
        pid = pid_in(cluster, "pid")
        eventually(lambda: bytes_written_once_blocked(pid) >= 1 << 20, "the window to fill")
        assert cluster.ok("qyard", "run", "--", "echo", "other") == "other\n"
        assert bytes_written_once_blocked(pid) < 4 << 20
        assert len(run.communicate(timeout=PATIENCE)[0]) == 50_000_000
    assert run.returncode == 0


def test_a_job_can_be_cancelled_while_its_reader_reads_nothing(cluster):
    with cluster.popen("qyard", "run", "--", "sh", "-c", "echo $$ >pid; exec yes") as run:
        bytes_written_once_blocked(pid_in(cluster, "pid"))
        cluster.ok("qyard", "cancel", "1")
        assert cluster.ended(1).state == "cancelled"
        run.communicate(timeout=PATIENCE)
    assert run.returncode != 0


def start_step(cluster, session, job, script, *, on_delay=None, shares_cpus=False, **fields):
    fields |= {"directory": cluster.directory, "environment": cluster.environment}
    step = job_of_fields(["sh", "-c", script], attached=True, **fields)
    session.start_step(job, step.spec, step.payload, shares_cpus=shares_cpus, on_delay=on_delay)
    assert isinstance(session.await_start(), Task)


def finish_step(session):
    output = {}

    def keep(_channel, rank, data):
        output[rank] = output.get(rank, b"") + data

    return session.relay(None, keep), output


def test_steps_run_inside_their_job_with_a_stream_for_each_rank_and_are_recorded(cluster, gate):
    job = gate.job("--cpus", "2", first="echo shared >$TMPDIR/file")
    with Session(cluster.client) as session:
        start_step(cluster, session, job, "cat $TMPDIR/file; exit 3", ranks=2)
        result, output = finish_step(session)
    assert (result.ranks, output) == ([3, 3], {0: b"shared\n", 1: b"shared\n"})

    with Session(cluster.client) as session:
        start_step(cluster, session, job, "exec sleep 600", time_limit=1)
        assert finish_step(session)[0].outcome.state == "timeout"
    with Session(cluster.client) as session, pytest.raises(qyard.QyardError, match="has 2"):
        start_step(cluster, session, job, "true", cpus=3)

    gate.open()
    assert cluster.ended(job).state == "completed"
    assert [step.outcome.state for step in cluster.client.steps(Filter())] == ["failed", "timeout"]
    with Session(cluster.client) as session, pytest.raises(qyard.QyardError, match="has ended"):
        start_step(cluster, session, job, "true")


def test_steps_take_turns_at_the_cpus_of_their_job_and_end_with_it(contained, gate):
    cluster, job = contained, gate.job()

    def give_up(refusal):
        raise refusal

    with Session(cluster.client) as first, Session(cluster.client) as sharing:
        start_step(cluster, first, job, "echo $$ >first; exec sleep 600")
        with (
            Session(cluster.client) as second,
            pytest.raises(qyard.QyardError, match="other steps"),
        ):
            start_step(cluster, second, job, "true", on_delay=give_up)
        start_step(cluster, sharing, job, f"echo $$ >sharing; {PASS_GATE}", shares_cpus=True)
        pids = pid_in(cluster, "first"), pid_in(cluster, "sharing")

        sharing.signal(signal.SIGUSR1)
        assert finish_step(sharing)[0].outcome.signal == signal.SIGUSR1
        assert is_alive(pids[0])
        gate.open()
        assert finish_step(first)[0].outcome.detail == "ended with its job"

    assert cluster.ended(job).state == "completed"
    assert not any(map(is_alive, pids))
