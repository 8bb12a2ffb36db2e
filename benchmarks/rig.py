"""A cluster to measure, and the ways of measuring that benchmarks share."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import qyard

QYARD = str(Path(sys.executable).with_name("qyard"))


def seconds(action: Callable[[], object]) -> float:
    start = time.perf_counter()
    action()
    return time.perf_counter() - start


class Rig:
    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self.home = directory / "state"
        self.environment = {**os.environ, "QYARD_HOME": str(self.home)}
        self.environment.pop("PYTHONDONTWRITEBYTECODE", None)  # An installed qyard is compiled.
        self.client = qyard.Client(self.home)

    def run(self, *argv: str | Path, stdin: str = "") -> str:
        done = subprocess.run(
            argv,
            input=stdin,
            stdout=subprocess.PIPE,
            text=True,
            check=True,
            env=self.environment,
            cwd=self.directory,
        )
        return done.stdout.strip()

    def qyard(self, *argv: str | Path) -> str:
        return self.run(QYARD, *argv)

    def script(self, name: str, body: str) -> Path:
        path = self.directory / name
        path.write_text(f"#!/bin/sh\n{body}\n")
        path.chmod(0o755)
        return path

    def processes(self) -> dict[int, str]:
        """The server, the agent, and the zygote with its shepherds and runners."""
        found = {}
        for entry in Path("/proc").glob("[0-9]*"):
            with suppress(OSError):
                name = (entry / "comm").read_bytes().strip()
                words = (entry / "cmdline").read_bytes().split(b"\0")
                if name.startswith(b"qyard-") and bytes(self.home) in words:
                    found[int(entry.name)] = name.decode()
        return found


@contextmanager
def cluster(cpus: int) -> Iterator[Rig]:
    """In the current directory's file system, since /tmp may be memory, where a sync is free."""
    with tempfile.TemporaryDirectory(prefix=".benchmark-", dir=".") as directory:
        rig = Rig(Path(directory).resolve())
        rig.qyard("up", "--cpus", str(cpus), "--memory", "4G")
        try:
            yield rig
        finally:
            rig.client.close()
            rig.qyard("down", "--cancel")
