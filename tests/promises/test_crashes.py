"""Accepted jobs against the death of daemons, shepherds and the whole machine."""

import os
import random
import signal
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from threading import Event

import pytest
from commands.support import PASS_GATE, await_text, pid_in, queue, states

import qyard
from harness import PATIENCE, eventually, is_alive, kill
from qyard.client.channel import Channel
from qyard.model.filters import Filter
from qyard.node import cgroups
from qyard.node.processes import descendants
from qyard.node.record import RecordFile
from qyard.wire.requests import Accepted, Submit

KILLS = 8
LEDGER = 'echo "$QYARD_JOB_ID ${QYARD_TASK_INDEX:-0}" >>ledger; exit $((QYARD_JOB_ID % 3))'


def keep_submitting(cluster, stop, through_command):
    accepted = {}
    with qyard.Client(cluster.home) as client:
        while not stop.is_set():
            if through_command:
                done = cluster.run("qyard", "submit", "--output", "/dev/null", input=LEDGER)
                assert bool(done.stdout) == (done.returncode == 0)
                accepted |= {int(done.stdout): [0]} if done.stdout else {}
                continue
            job = qyard.make_job(
                script=LEDGER, array="1-20", directory=cluster.directory, stdout="/dev/null"
            )
            with suppress(qyard.QyardError):
                accepted[number := client.submit(job)] = range(1, 21)
                while not stop.is_set() and not client.wait([f"{number}_10"], 0.1):
                    pass
    return accepted


@pytest.mark.parametrize("seed", [1, 2])
@pytest.mark.both_stores
def test_no_accepted_job_is_lost_or_started_twice_whenever_the_daemons_are_killed(cluster, seed):
    chance, stop = random.Random(seed), Event()
    with ThreadPoolExecutor() as pool:
        submitters = [pool.submit(keep_submitting, cluster, stop, way) for way in (True, False)]
        try:
            for _ in range(KILLS):
                wanted = cluster.read("ledger").count("\n") + chance.randint(1, 15)
                eventually(lambda n=wanted: cluster.read("ledger").count("\n") >= n, "more jobs")
                time.sleep(chance.random() / 100)  # Not to wait, but to vary the moment.
                for daemon in chance.choice([["server"], ["agent"], ["agent", "server"]]):
                    kill(cluster.pid_of(daemon))
                cluster.ok("qyard", "up")
        finally:
            stop.set()
    accepted = submitters[0].result() | submitters[1].result()
    assert cluster.client.wait({row.job for row in cluster.client.tasks(Filter())}, PATIENCE)

    rows = list(cluster.client.tasks(Filter()))
    runs = Counter(tuple(map(int, line.split())) for line in cluster.read("ledger").splitlines())
    assert runs == {(row.job, row.indices.first): 1 for row in rows}
    assert runs.keys() >= {(job, index) for job, indices in accepted.items() for index in indices}
    assert [row.outcome.exit_code for row in rows] == [row.job % 3 for row in rows]


@pytest.mark.both_stores
def test_a_submission_whose_reply_was_lost_is_queued_once(cluster):
    request = Submit(b"the same key", [qyard.make_job(["true"], hold=True)])
    replies = []
    for _ in range(2):
        channel = Channel(cluster.client.home)
        replies.append(channel.call(request, Accepted).jobs)
        channel.close()
        kill(cluster.pid_of("server"))
        cluster.ok("qyard", "up")

    assert replies == [[1], [1]]
    assert len(cluster.json("jobs", "--all")) == 1


@pytest.mark.parametrize("how", ["killed", "stopped"])
def test_running_jobs_outlive_both_daemons_and_their_true_status_is_recorded(cluster, gate, how):
    ends_meanwhile = gate.job(first="echo once >>runs", then="exit 7")
    survivor = cluster.submit(input="echo $$ >survivor; exec sleep 600")
    pid = pid_in(cluster, "survivor")
    waiting = cluster.submit("--", "true")

    if how == "killed":
        kill(cluster.pid_of("agent"))
        kill(cluster.pid_of("server"))
    else:
        cluster.ok("qyard", "down")
    gate.open()
    eventually(lambda: not is_alive(pid_in(cluster, f"pid.{ends_meanwhile}")))
    assert "is not running" in cluster.fails("qyard", "jobs")
    cluster.ok("qyard", "up")

    assert cluster.ended(ends_meanwhile).outcome.exit_code == 7
    assert cluster.ended(waiting).state == "completed"
    assert (cluster.task(survivor).state, is_alive(pid)) == ("running", True)
    assert cluster.read("runs") == "once\n"
    cluster.ok("qyard", "signal", "USR1", survivor)
    assert cluster.ended(survivor).outcome.signal == signal.SIGUSR1


def test_a_time_limit_holds_and_a_cancel_is_kept_while_the_agent_is_dead(cluster, gate):
    cancelled, limited = gate.job(), gate.job("--time", "4s")
    kill(cluster.pid_of("agent"))
    eventually(lambda: cluster.json("show", cancelled)["state"] == "unknown")
    assert cluster.ok("qyard", "why", cancelled).endswith(", which is down.\n")
    cluster.ok("qyard", "cancel", cancelled)
    kill(cluster.pid_of("server"))
    eventually(lambda: not is_alive(pid_in(cluster, f"pid.{limited}")), "the time limit")
    cluster.ok("qyard", "up")

    assert cluster.ended(cancelled).state == "cancelled"
    assert cluster.ended(limited).state == "timeout"


def test_run_carries_on_through_a_restart_of_both_daemons(cluster, gate):
    with cluster.popen(
        "qyard", "run", "--", "sh", "-c", f"echo a; {PASS_GATE}; echo b; exit 3"
    ) as run:
        assert run.stdout.readline() == b"a\n"
        kill(cluster.pid_of("server"))
        kill(cluster.pid_of("agent"))
        cluster.ok("qyard", "up")
        gate.open()
        assert (*run.communicate(timeout=PATIENCE), run.returncode) == (b"b\n", b"", 3)
    assert cluster.task(1).outcome.exit_code == 3


def parent_of(pid):
    return int(Path(f"/proc/{pid}/stat").read_bytes().rpartition(b") ")[2].split()[1])


@pytest.mark.parametrize(
    "victims", [["shepherd"], ["runner"], ["shepherd", "runner"]], ids="+".join
)
def test_a_job_whose_keeper_dies_is_ended_whole_and_recorded_as_lost(contained, gate, victims):
    cluster = contained
    job = gate.job(first="echo $TMPDIR >tmpdir; setsid sleep 600 & echo $! >child")
    main, child = pid_in(cluster, f"pid.{job}"), pid_in(cluster, "child")
    keepers = {"runner": parent_of(main), "shepherd": parent_of(parent_of(main))}
    kill_at_once([keepers[victim] for victim in victims])

    assert cluster.ended(job).state == "lost"
    assert not is_alive(main) and not is_alive(child)
    assert not os.path.exists(cluster.read("tmpdir").strip())
    assert f"job {job} was lost" in cluster.read(f"qyard-{job}.out")
    assert cluster.ok("qyard", "run", "--", "echo", "next") == "next\n"


def test_idle_helpers_that_die_are_replaced_without_harm_to_the_next_job(cluster):
    for name in ("qyard-runner", "qyard-shepherd", "qyard-zygote"):
        assert cluster.ended(queue(cluster, "true")).state == "completed"
        for pid in [pid for pid, found in cluster.processes().items() if found == name]:
            kill(pid)
    job = queue(cluster, "true", array="1-4")
    assert cluster.run("qyard", "wait", job).stderr == ""


def kill_at_once(pids):
    """None of them gets to see another die."""
    for number in (signal.SIGSTOP, signal.SIGKILL):
        for pid in pids:
            with suppress(ProcessLookupError):
                os.kill(pid, number)
    eventually(lambda: not any(map(is_alive, pids)), "the processes to die")


def cut_the_power(cluster):
    ours = list(cluster.processes())
    kill_at_once(ours + list(set().union(*map(descendants, ours))))


@pytest.mark.parametrize("records", ["kept", "lost"])
def test_after_a_reboot_interrupted_jobs_rerun_if_they_allow_it_and_else_are_lost(
    cluster, gate, records
):
    done = cluster.ended(queue(cluster, "exit 5")).job
    again = gate.job("--rerunnable", first="echo $QYARD_RESTARTS >>again")
    once = gate.job(first="echo $QYARD_RESTARTS >>once; echo $TMPDIR >tmpdir")
    pending = queue(cluster, "true", array="1-3")

    cut_the_power(cluster)
    if records == "lost":
        # They are not synced, so a power cut may leave them empty. It also changes the boot id.
        forget_records(cluster)
    gate.open()
    cluster.ok("qyard", "up")

    assert cluster.ended(again).state == "completed"
    assert cluster.ended(once).state == "lost"
    assert "interrupted by a restart" in cluster.ok("qyard", "why", once)
    assert (cluster.read("again"), cluster.read("once")) == ("0\n1\n", "0\n")
    assert cluster.client.wait([pending], PATIENCE)
    assert set(states(cluster, pending).values()) == {"completed"}
    assert cluster.task(done).outcome.exit_code == 5
    assert not os.path.exists(cluster.read("tmpdir").strip())


def forget_records(cluster):
    """With what a real reboot would have removed: the cgroups, and the contents of /tmp."""
    for path in cluster.home.glob("spool/shepherds/*/record"):
        record = RecordFile(os.fsencode(path.parent)).read()
        for group in record.cgroups:
            cgroups.remove(group)
        with suppress(FileNotFoundError):
            os.rmdir(record.tmpdir)
        path.write_bytes(b"")
    (cluster.home / "spool" / "id").unlink()


def test_an_orderly_shutdown_interrupts_jobs_instead_of_failing_them(cluster, gate):
    again = gate.job("--rerunnable", first="echo $QYARD_RESTARTS >>again")
    once = gate.job()
    os.kill(server := cluster.pid_of("server"), signal.SIGTERM)
    eventually(lambda: not is_alive(server), "the server to stop")
    for pid in cluster.processes():
        with suppress(ProcessLookupError):
            os.kill(pid, signal.SIGTERM)
    eventually(lambda: not cluster.processes(), "all of the cluster to end")
    gate.open()
    cluster.ok("qyard", "up")

    assert (cluster.ended(again).state, cluster.ended(once).state) == ("completed", "lost")
    assert cluster.read("again") == "0\n1\n"


def test_a_job_cannot_start_daemons_that_would_end_with_it(cluster, gate):
    job = gate.job(then="qyard submit -- true")
    cluster.ok("qyard", "down")
    gate.open()
    await_text(cluster, f"qyard-{job}.out", "a job cannot start it")
    cluster.ok("qyard", "up")

    assert cluster.ended(job).state == "failed"
    assert len(cluster.json("jobs", "--all")) == 1
