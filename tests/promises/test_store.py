"""A full disk, and stores that are damaged, emptied or too new."""

import os
import sqlite3
import subprocess
from contextlib import closing, suppress
from pathlib import Path

import pytest
from commands.support import PASS_GATE, Gate, pid_in, queue

import qyard
from harness import Cluster, eventually, is_alive, kill, require_program, require_root

pytestmark = pytest.mark.sqlite_only


class ClusterOnSmallDisk(Cluster):
    """Its state is on a tmpfs that only its commands see, in the mount namespace of `keeper`."""

    def __init__(self, base, keeper):
        super().__init__(base)
        self._namespace = f"--mount=/proc/{keeper}/ns/mnt"
        self.home = Path(f"/proc/{keeper}/root{self.home}")
        self.client = qyard.Client(self.home)

    def popen(self, *argv, **options):
        enter = "nsenter", self._namespace, "env", f"--chdir={self.directory}"
        return super().popen(*enter, *argv, **options)

    def fill(self):
        with suppress(OSError), open(self.home / "filler", "ab", buffering=0) as file:
            while True:
                file.write(bytes(1 << 16))

    def make_room(self):
        (self.home / "filler").unlink(missing_ok=True)


@pytest.fixture
def cramped(scratch):
    require_root()
    require_program("unshare", "nsenter", "mount")
    (scratch / "state").mkdir()
    mount = 'mount -t tmpfs -o size=12m,mode=700 tmpfs "$0" && echo mounted && exec cat'
    command = ["unshare", "--mount", "sh", "-c", mount, scratch / "state"]
    with subprocess.Popen(command, stdin=-1, stdout=-1) as keeper:
        assert keeper.stdout.readline() == b"mounted\n"
        cluster = ClusterOnSmallDisk(scratch, keeper.pid)
        try:
            yield cluster.up()
        finally:
            cluster.make_room()
            cluster.tear_down()


def submit_until_refused(cluster):
    """The journal has some room of its own, which these use up."""
    accepted = []
    for _ in range(200):
        done = cluster.run("qyard", "submit", "--hold", input=f"# {os.urandom(50_000).hex()}")
        if done.returncode:
            assert done.stdout == ""
            return accepted, done.stderr
        accepted.append(done.stdout.strip())
    pytest.fail("a full disk went on taking jobs")


def test_a_full_disk_refuses_new_jobs_and_still_records_exits_and_cancels(cramped):
    with closing(Gate(cramped)) as gate:
        ending, cancelled = gate.job(then="exit 9"), gate.job()
        held = cramped.submit("--hold", "--", "true")
        cramped.fill()

        accepted, refusal = submit_until_refused(cramped)
        assert "disk" in refusal and "full" in refusal
        assert "is full" in cramped.fails("qyard", "run", "--", "true")
        assert "is full" in cramped.ok("qyard", "status")
        cramped.ok("qyard", "cancel", cancelled)
        assert cramped.ended(cancelled).state == "cancelled"
    assert cramped.ended(ending).outcome.exit_code == 9
    assert [job["id"] for job in cramped.json("jobs")] == [held, *accepted]

    cramped.make_room()
    cramped.ok("qyard", "release", held, *accepted)
    cramped.ok("qyard", "wait", held, *accepted)
    assert cramped.ok("qyard", "run", "--", "echo", "room") == "room\n"


def test_with_no_byte_left_even_across_a_crash_every_accepted_job_runs_once_in_the_end(cramped):
    with closing(Gate(cramped)):
        script = f"i=$QYARD_TASK_INDEX; echo $i >>ledger; {PASS_GATE}; echo >>passed; exit $i"
        job = cramped.submit("--array", "1-6", input=script)
        eventually(lambda: cramped.read("ledger").count("\n") == 2)
        cramped.fill()
        submit_until_refused(cramped)
        cramped.fill()  # What qyard had set aside is taken too.
    eventually(lambda: cramped.read("passed").count("\n") >= 2)
    kill(cramped.pid_of("server"))
    kill(cramped.pid_of("agent"))
    cramped.fill()
    attempt = cramped.run("qyard", "up")
    assert attempt.returncode == 0 or "full" in attempt.stderr or "No space" in attempt.stderr

    cramped.make_room()
    cramped.ok("qyard", "up")
    assert cramped.run("qyard", "wait", job).returncode == 1
    assert [task["exit_code"] for task in cramped.json("jobs", "--tasks", job)] == [*range(1, 7)]
    assert sorted(cramped.read("ledger").split()) == [*"123456"]


def test_a_job_that_fills_the_disk_of_its_own_output_fails_and_harms_no_other(cramped):
    output = cramped.base / "state" / "filler"
    job = cramped.submit("--hold", "--output", output, "--", "cat", "/dev/zero")
    after = cramped.submit("--afterany", job, input="echo ran")
    cramped.ok("qyard", "release", job)

    assert cramped.ended(job).state == "failed"
    cramped.make_room()
    assert cramped.ended(after).state == "completed"
    assert cramped.read(f"qyard-{after}.out") == "ran\n"


def overwrite(store, offset, data):
    with store.open("r+b") as file:
        file.seek(offset)
        file.write(data)


def execute(store, statement):
    with closing(sqlite3.connect(store, isolation_level=None)) as db:
        db.execute(statement)


DAMAGE = {
    "emptied": (lambda store: store.write_bytes(b""), "is damaged"),
    "cut short": (lambda store: os.truncate(store, 6000), "is damaged"),
    "header overwritten": (lambda store: overwrite(store, 0, b"garbage!" * 20), "is damaged"),
    "pages overwritten": (lambda store: overwrite(store, 4096, b"garbage!" * 2000), "is damaged"),
    "row garbled": (lambda store: execute(store, "UPDATE tasks SET data = x'c1'"), "is damaged"),
    "site missing": (lambda store: execute(store, "DELETE FROM site"), "is damaged"),
    "newer": (lambda store: execute(store, "PRAGMA user_version = 999"), "format version 999"),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_bad_store_is_refused_untouched_and_a_restored_copy_carries_on(cluster, gate, damage):
    harm, message = DAMAGE[damage]
    job = gate.job(then="exit 4")
    cluster.ok("qyard", "down")
    store = cluster.home / "qyard.db"
    copy = store.read_bytes()
    harm(store)
    harmed = store.read_bytes()

    try:
        refusal = cluster.fails("qyard", "submit", "--", "true")
        assert message in refusal and str(store) in refusal
        assert store.read_bytes() == harmed
        assert is_alive(pid_in(cluster, f"pid.{job}"))
    finally:
        store.write_bytes(copy)
    gate.open()
    cluster.ok("qyard", "up")
    assert cluster.ended(job).outcome.exit_code == 4


def test_a_script_that_was_altered_in_the_store_never_runs(cluster):
    job = queue(cluster, "echo right >result", hold=True)
    cluster.ok("qyard", "down")
    store = cluster.home / "qyard.db"
    store.write_bytes(store.read_bytes().replace(b"echo right", b"echo wrong"))
    cluster.ok("qyard", "up")
    cluster.ok("qyard", "release", job)

    assert "is damaged" in cluster.ended(job).outcome.detail
    assert cluster.read("result") == ""


def test_a_new_store_does_not_take_a_job_of_the_old_one_for_its_own(cluster, gate):
    old = gate.job(first="trap '' TERM")
    cluster.ok("qyard", "down")
    (cluster.home / "qyard.db").rename(cluster.base / "moved-away")

    new = cluster.submit(input="echo new")
    assert cluster.ended(new).state == "completed"
    assert cluster.read(f"qyard-{new}.out").startswith("new\n")
    eventually(lambda: not is_alive(pid_in(cluster, f"pid.{old}")), "the old job to be ended")


def test_refusing_an_emptied_store_spares_its_journal(cluster):
    job = queue(cluster, "true", hold=True)
    kill(cluster.pid_of("server"))
    store = cluster.home / "qyard.db"
    copy = store.read_bytes()
    store.write_bytes(b"")
    try:
        assert "is damaged" in cluster.fails("qyard", "up")
    finally:
        store.write_bytes(copy)

    cluster.ok("qyard", "up")
    assert cluster.task(job).state == "pending"


def test_a_store_that_is_moved_away_under_the_server_takes_no_more_jobs(cluster):
    store = cluster.home / "qyard.db"
    moved = store.rename(cluster.base / "moved-away")
    try:
        assert str(store) in cluster.fails("qyard", "submit", "--hold", "--", "true")
    finally:
        moved.rename(store)
