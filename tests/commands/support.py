"""What the tests of real commands and processes share."""

import fcntl
import os
import pty
import shutil
import subprocess
from contextlib import suppress

from harness import PATIENCE, eventually
from qyard.client.jobs import job_of_fields

PASS_GATE = "flock --shared gate true"
"""Shell words that block, without using a CPU, for as long as a `Gate` is shut."""


class Gate:
    """Keeps jobs running until the test lets them go."""

    def __init__(self, cluster):
        self._cluster = cluster
        self._file = (cluster.directory / "gate").open("w")
        self.shut()

    def shut(self):
        fcntl.flock(self._file, fcntl.LOCK_EX)

    def open(self):
        fcntl.flock(self._file, fcntl.LOCK_UN)

    def close(self):
        self._file.close()

    def job(self, *options, first=":", then=":"):
        """The id of a job that has run `first` and now waits at the gate."""
        script = f"{first}\necho $$ >pid.$QYARD_JOB_ID\n{PASS_GATE}\n{then}\n"
        job = self._cluster.submit(*options, input=script)
        pid_in(self._cluster, f"pid.{job}")
        return job


def await_text(shell, name, text="\n"):
    eventually(lambda: text in shell.read(name), f"{text!r} in {name}")
    return shell.read(name)


def pid_in(shell, name):
    return int(await_text(shell, name))


def queue(cluster, script, **fields):
    """Submit through the API, where the command line is not what is being tested."""
    fields = {"directory": cluster.directory, "environment": cluster.environment} | fields
    return cluster.client.submit(job_of_fields(script=script, **fields))


def states(cluster, job):
    """By index."""
    return {index: row.state for row in cluster.client.job(job) for index in row.indices.expand()}


def stand_in(cluster, name, body):
    """A shell script in a directory of stand-ins, whose path is returned."""
    path = cluster.base / "stand-ins" / name
    path.parent.mkdir(exist_ok=True)
    path.write_text(f"#!/bin/sh\nPATH=/usr/bin:/bin\n{body}\n")
    path.chmod(0o755)
    return path


def as_user(uid):
    """Words that run a command under an id that has no account."""
    return shutil.which("setpriv"), f"--reuid={uid}", f"--regid={uid}", "--clear-groups"


class Terminal:
    """A command whose input, output and controlling terminal are a pty."""

    def __init__(self, shell, *argv):
        self.descriptor, theirs = pty.openpty()
        os.set_blocking(self.descriptor, False)
        streams = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
        self.process = shell.popen("setsid", "--ctty", *argv, env={"TERM": "xterm"}, **streams)
        os.close(theirs)
        self._seen = b""

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.hang_up()
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(PATIENCE)
        self.process.kill()

    def hang_up(self):
        if self.descriptor is not None:
            os.close(self.descriptor)
            self.descriptor = None

    @property
    def text(self):
        with suppress(OSError):
            while data := os.read(self.descriptor, 1 << 16):
                self._seen += data
        return os.fsdecode(self._seen)

    def expect(self, text):
        eventually(lambda: text in self.text, f"{text!r} on the terminal")

    def status(self):
        eventually(lambda: (self.text, self.process.poll())[1] is not None, "the command to end")
        return self.process.returncode
