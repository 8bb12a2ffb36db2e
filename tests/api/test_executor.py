"""`qyard.Executor`. Functions are lambdas, which travel by value."""

import asyncio
import os
import signal
import sys
import threading
import time
from concurrent.futures import as_completed, wait

import pytest

from harness import PATIENCE, eventually, kill
from qyard import Executor, JobError, QyardError, RemoteTraceback, State


@pytest.fixture
def executor(common):
    with Executor() as executor:
        yield executor
    assert list(common.user_home.iterdir()) == list(common.directory.glob("qyard-*")) == []
    eventually(lambda: all(each.name != "qyard-executor" for each in threading.enumerate()))


def test_results_exceptions_and_output_come_back(executor, common, capsys):
    large = os.urandom(100_000)
    echo = executor.submit(lambda data, *, times: print("working") or data * times, large, times=2)
    other = executor.with_options(cpus=2, environment={"UNIT": " CPUs"})
    wide = other.submit(lambda: os.environ["QYARD_CPUS"] + os.environ["UNIT"])
    broken = executor.submit(lambda: {}["key"])
    unpicklable = executor.submit(threading.Lock)

    assert set(as_completed([echo, wide, broken], PATIENCE)) == {echo, wide, broken}
    assert (echo.result(), wide.result()) == (large * 2, "2 CPUs")
    assert capsys.readouterr().err == "working\n"
    error = broken.exception()
    assert isinstance(error, KeyError) and isinstance(error.__cause__, RemoteTraceback)
    assert "in <lambda>" in str(error.__cause__) and common.task(broken.job).state == "failed"
    assert "cannot pickle" in str(unpicklable.exception())
    with pytest.raises(QyardError, match="CPUs"):
        executor.with_options(cpus=99).submit(int)


def test_a_job_that_gives_no_answer_says_why(executor):
    late = executor.with_options(time_limit=1).submit(time.sleep, 600)
    greedy = executor.with_options(memory="64M").submit(lambda: (b"x" * 2**28, time.sleep(600)))
    killed = executor.submit(lambda: os.kill(os.getpid(), signal.SIGKILL))
    gone = executor.submit(lambda: (print("farewell", flush=True), os._exit(3)))

    for future, state, words in [
        (late, State.TIMEOUT, "time limit of 1s"),
        (greedy, State.OUT_OF_MEMORY, "ran out of memory"),
        (killed, State.SIGNALLED, "SIGKILL"),
        (gone, State.FAILED, "status 3; its last words:\nfarewell"),
    ]:
        error = future.exception(PATIENCE)
        assert isinstance(error, JobError) and words in str(error)
        assert (error.job, error.state) == (future.job, state)


def test_only_the_last_attempt_counts(executor):
    future = executor.with_options(retries=1).submit(lambda: 1 / int(os.environ["QYARD_RESTARTS"]))

    assert future.result(PATIENCE) == 1


def test_only_what_has_not_started_is_cancelled(executor, common):
    running = executor.with_options(cpus=2).submit(time.sleep, 600)
    eventually(running.running)
    first, *others = (executor.submit(int) for _ in range(3))

    assert first.cancel() and first.cancelled() and not running.cancel()
    executor.shutdown(wait=False, cancel_futures=True)
    assert wait([first, *others], PATIENCE).done == {first, *others}
    assert {common.task(each.job).state for each in (first, *others)} == {"cancelled"}
    with pytest.raises(RuntimeError, match="after shutdown"):
        executor.submit(int)
    common.client.cancel(running.job)
    assert running.exception(PATIENCE).state is State.CANCELLED


def test_map_chunks_and_asyncio_awaits(executor, common):
    before = common.client.status().next_job

    assert list(executor.map(pow, range(7), [2] * 9, chunksize=4)) == [n * n for n in range(7)]
    assert common.client.status().next_job == before + 2

    async def main():
        return await asyncio.get_running_loop().run_in_executor(executor, divmod, 7, 2)

    assert asyncio.run(main()) == (3, 1)
    with pytest.raises(TimeoutError):
        list(executor.with_options(start_after="+1h").map(int, "123", timeout=0))


def test_futures_outlast_a_restart_of_the_server(executor, common):
    future = executor.with_options(start_after="+1h").submit(abs, -1)
    kill(common.pid_of("server"))
    common.client.start()
    common.client.alter(future.job, start_after="now")

    assert future.result(PATIENCE) == 1


MAIN = """
import dataclasses, qyard, sys, time

@dataclasses.dataclass
class Point:
    x: int

def moved(point):
    return Point(point.x + 1)

with qyard.Executor() as executor:
    print(executor.submit(moved, Point(1)).result() == Point(2), flush=True)
    print(executor.submit(time.sleep, 600).job, flush=True)
    time.sleep(600)
"""


def test_a_script_sends_its_own_classes_and_ctrl_c_ends_its_jobs(common):
    reset = "import signal; signal.signal(2, signal.default_int_handler)"
    with common.popen(sys.executable, "-c", reset + MAIN) as script:
        assert script.stdout.readline() == b"True\n"
        job = int(script.stdout.readline())
        script.send_signal(signal.SIGINT)
        script.wait(PATIENCE)

    assert common.task(job).state == "cancelled"
    assert list(common.user_home.iterdir()) == []
