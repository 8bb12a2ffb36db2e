"""Rules that schedulers have broken before, where no other test holds them."""

import os
import subprocess
from contextlib import closing

import pytest

from harness import eventually, is_alive
from qyard.local import sockets
from qyard.local.home import Home
from qyard.model.filters import Filter
from qyard.model.reports import Report
from qyard.model.spec import JobSpec
from qyard.model.task import Owner, Task
from qyard.node.record import RecordFile
from qyard.stream.listener import Listener
from qyard.wire.framing import pack
from qyard.wire.stream import Open


def test_a_stream_admits_only_its_ticket_and_only_once(scratch):
    spec = JobSpec(name=b"x", directory=b"/")
    task = Task(job=1, owner=Owner("", "u", 1, 1), spec=spec, payload=b"", submitted=0, order=1)

    with closing(Listener.local(Home(str(scratch)))) as end:

        def present(frame):
            with closing(sockets.connect(os.fsdecode(end.ticket.address), 5)) as connection:
                connection.sendall(frame)
                return end.accept(0.2)

        for wrong in (b"", bytes(16), end.ticket.token[:-1]):
            assert present(pack(Open(wrong, task))) is None
        assert present(b"garbage") is None
        assert present(pack(Open(end.ticket.token, task))).opening.task == task
        with pytest.raises(FileNotFoundError):
            present(pack(Open(end.ticket.token, task)))


def test_a_stale_record_that_names_a_bystanders_pid_signals_nothing(cluster):
    job = cluster.submit("--", "sleep", "600")
    pid = eventually(lambda: cluster.task(job).pid)
    for each in (*cluster.processes(), pid):
        if is_alive(each):
            os.kill(each, 9)
    eventually(lambda: not cluster.processes())

    with subprocess.Popen(["sleep", "600"]) as bystander:
        try:
            files = [RecordFile(bytes(path)) for path in cluster.home.glob("spool/shepherds/*")]
            (file,) = (each for each in files if each.read().task)
            record = file.read()
            record.report = Report(record.report.attempt, pid=bystander.pid)
            record.task.pid = bystander.pid
            file.write(record)
            cluster.ok("qyard", "up")

            assert cluster.ended(job).state == "lost"
            assert bystander.poll() is None
        finally:
            bystander.kill()


def test_text_stays_text_in_every_filter(cluster):
    odd = "x'); DROP TABLE tasks; --\"%_"
    job = int(cluster.submit("--hold", "--name", odd, "--", "true"))
    cluster.submit("--hold", "--", "true")

    def found(**wanted):
        return [task.job for task in cluster.client.tasks(Filter(**wanted))]

    assert found(names=(odd.encode(),)) == [job]
    assert found(names=(b"%",)) == found(users=(odd, "' OR ''='")) == found(queues=(odd,)) == []
    assert len(found()) == 2


def test_a_step_of_the_wall_clock_ends_no_job(unstarted):
    cluster, offset = unstarted, unstarted.base / "offset"
    offset.write_text("")
    cluster.write(
        "clock/sitecustomize.py",
        "import os, time\nreal = time.time\n"
        f"time.time = lambda: real() + 1e6 * os.stat({str(offset)!r}).st_size\n",
    )
    cluster.ok("qyard", "up", env={"PYTHONPATH": str(cluster.directory / "clock")})
    cluster.ok("qyard", "queue", "set", "batch", "--lease", "1h")
    busy = "until [ -e done ]; do :; done"
    job = cluster.submit("--time", "1h", "--rerunnable", "--", "sh", "-c", busy)
    eventually(lambda: cluster.task(job).pid)

    offset.write_text("x")
    used = cluster.task(job).usage
    eventually(lambda: cluster.task(job).usage != used, "the shepherd's next look at the job")
    cluster.write("done", "")

    ended = cluster.ended(job)
    assert (ended.state, ended.attempt) == ("completed", 1)
    assert ended.outcome.at - ended.started > 1e6
