"""A real personal cluster for one test, driven through the real commands."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import pytest

import qyard
from qyard.local import locks

ROOT = Path(__file__).resolve().parent.parent
SHARED = ROOT.parent / "shared"
BIN = Path(sys.executable).parent
PATIENCE = 60
WARM = ("qyard-warm", "qyard-command")
LAUNCHER = {}
"""What every cluster's commands have in their environment: `--plain` turns the warm path off."""
STORE = {"shared": None}
"""Set by `stores.py` while new clusters are to use PostgreSQL."""


def require(condition, reason):
    """Skip for a user who lacks something. CI must have it."""
    if not condition:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


def require_root():
    """With a checkout that the other users whom root becomes can read."""
    require(os.geteuid() == 0, "needs root")
    folders = (*Path(__file__).resolve().parents, *Path(sys.executable).resolve().parents)
    closed = [folder for folder in folders if not folder.stat().st_mode & 0o001]
    require(not closed, f"needs a checkout and a Python outside {closed and closed[0]}")


def require_program(*names):
    for name in names:
        require(shutil.which(name, path=f"{os.environ['PATH']}:/usr/sbin:/sbin"), f"needs {name}")


def eventually(condition, what="a condition"):
    """The first true result of `condition`."""
    deadline = time.monotonic() + PATIENCE
    while not (result := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.01)
    return result


def is_alive(pid):
    """A zombie's other threads hold its locks and sockets until the last of them has gone."""
    try:
        fields = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b") ")[2].split()
        return fields[0] not in b"ZX" or int(fields[17]) > 1
    except OSError:
        return False


def kill(pid):
    os.kill(pid, signal.SIGKILL)
    eventually(lambda: not is_alive(pid), f"process {pid} to die")


def processes_naming(path):
    """Names by pid of the daemons and all other processes of the clusters at or below a path."""
    found, wanted = {}, os.fsencode(path)
    for entry in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            words = (entry / "cmdline").read_bytes().split(b"\0")
            name = (entry / "comm").read_bytes().strip().decode(errors="replace")
            ours = any(word == wanted or word.startswith(wanted + b"/") for word in words)
            if ours and name.startswith("qyard-"):
                found[int(entry.name)] = name
    return found


class Shell:
    """A directory and an environment to run commands in."""

    def __init__(self, directory, environment):
        self.directory = Path(directory)
        self.environment = environment

    def popen(self, *argv, env=None, cwd=None, **options):
        options = {"stdin": subprocess.DEVNULL, "stdout": -1, "stderr": -1} | options
        return subprocess.Popen(
            [word if isinstance(word, bytes) else str(word) for word in argv],
            env=self.environment | (env or {}),
            cwd=cwd or self.directory,
            **options,
        )

    def run(self, *argv, input=None, **options):
        """Output is text, with undecodable bytes kept as `os.fsdecode` keeps them."""
        if input is not None:
            options["stdin"] = subprocess.PIPE
        with self.popen(*argv, **options) as process:
            try:
                out, err = process.communicate(input and os.fsencode(input), timeout=2 * PATIENCE)
            finally:
                process.kill()
        out, err = os.fsdecode(out or b""), os.fsdecode(err or b"")
        assert "Traceback (most recent call last)" not in err, err
        return subprocess.CompletedProcess(argv, process.returncode, out, err)

    def ok(self, *argv, **options):
        done = self.run(*argv, **options)
        assert done.returncode == 0, f"{argv} exited with {done.returncode}: {done.stderr}"
        return done.stdout

    def fails(self, *argv, **options):
        """The message of a command that must fail."""
        done = self.run(*argv, **options)
        assert done.returncode != 0, f"{argv} succeeded: {done.stdout}"
        return done.stderr

    def write(self, name, text):
        path = self.directory / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(os.fsencode(text))
        return path

    def read(self, name):
        """Empty while the file does not exist."""
        path = self.directory / name
        return os.fsdecode(path.read_bytes()) if path.exists() else ""


class Cluster(Shell):
    def __init__(self, base, *, own_store=True):
        self.base = Path(base)
        self.home, self.user_home = self.base / "state", self.base / "home"
        for directory in (self.user_home, self.base / "work"):
            directory.mkdir(exist_ok=True)
        environment = {
            "PATH": f"{BIN}:/usr/local/bin:/usr/bin:/bin",
            "HOME": str(self.user_home),
            "LANG": "C.UTF-8",
            "QYARD_HOME": str(self.home),
            **LAUNCHER,
        }
        self._postgres = STORE["shared"] and STORE["shared"].server
        self.store_url = self._postgres.new_database() if self._postgres and own_store else ""
        if self.store_url:
            environment["QYARD_STORE"] = self.store_url
        super().__init__(self.base / "work", environment)
        self.client = qyard.Client(self.home)

    def up(self, cpus=2, memory="4G"):
        self.ok("qyard", "up", "--cpus", cpus, "--memory", memory)
        self.client.configure("kill_grace", "2")
        self.client.configure("pin_cpus", "no")  # Tests that run at once would all take CPU 0.
        return self

    def dialect(self, name):
        """A shell after `eval "$(qyard env NAME)"`."""
        path = self.ok("sh", "-c", f'eval "$(qyard env {name})" && printf %s "$PATH"')
        return Shell(self.directory, self.environment | {"PATH": path})

    def submit(self, *argv, **options):
        return self.ok("qyard", "submit", *argv, **options).strip()

    def json(self, *argv):
        return json.loads(self.ok("qyard", *argv, "--json"))

    def task(self, job):
        (task,) = self.client.job(job)
        return task

    def await_state(self, job, state):
        eventually(lambda: self.task(job).state == state, f"job {job} to be {state}")

    def ended(self, job):
        """The row of a job or task, once it has ended."""
        assert self.client.wait([job], PATIENCE), f"job {job} did not end"
        return self.task(job)

    def pid_of(self, daemon):
        return locks.holder(self.client.home.lock(daemon))

    def processes(self):
        """Daemons, shepherds and runners."""
        return {pid: name for pid, name in processes_naming(self.home).items() if name not in WARM}

    def drop_store(self):
        if self.store_url:
            self._postgres.drop_database(self.store_url)
            self.store_url = ""

    def tear_down(self):
        """Fails the test if a process stays behind or a daemon logged a traceback."""
        self.client.close()
        try:
            if self.processes() or (self.home / "spool").exists():
                self.run("qyard", "down", "--cancel")
            eventually(lambda: not processes_naming(self.base), "the cluster's processes to end")
            for log in (*self.home.glob("*.log"), *self.home.glob("warm-*/*.log")):
                assert "Traceback" not in (text := log.read_text(errors="replace")), text
        finally:
            for pid in processes_naming(self.base):
                os.kill(pid, signal.SIGKILL)
            self.drop_store()
