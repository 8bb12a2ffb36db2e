"""Sessions beside ssh between two lab nodes, both encrypted: `python -m benchmarks.sessions`."""

import os
import select
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from statistics import median

from benchmarks.rig import seconds
from qyard.formats import sind
from qyard.lab.cluster import Lab, Labs

CLUSTER = b"kind: Cluster\nnodes: [controller, submitter, worker]\nusers: [alice]\n"
MEBIBYTES = 512
ROUNDS = 5
KEYS = 200

PIPED = {"qyard": ["qyard", "run", "--"], "ssh": ["ssh", "worker-0"]}
AT_TERMINAL = {"qyard": ["qyard", "shell", "--"], "ssh": ["ssh", "-t", "worker-0"]}


def _as_alice(lab: Lab, argv: list[str]) -> list[str]:
    return lab.login.command(argv, "alice", "/home/alice", {"TERM": "linux"})


def _throughput(lab: Lab, tool: str) -> float:
    """There and back through `cat`, in MiB a second."""
    line = f"head -c {MEBIBYTES}M /dev/zero | {' '.join(PIPED[tool])} cat >/dev/null"
    command = _as_alice(lab, ["sh", "-c", line])
    return MEBIBYTES / seconds(lambda: subprocess.run(command, check=True))


@contextmanager
def _terminal(lab: Lab, tool: str, program: str) -> Iterator[tuple[int, Callable[[bytes], None]]]:
    master, slave = os.openpty()

    def read_until(wanted: bytes) -> None:
        seen = b""
        while wanted not in seen:
            assert select.select([master], [], [], 60)[0], seen
            seen += os.read(master, 4096)

    command = _as_alice(lab, [*AT_TERMINAL[tool], *program.split()])
    with subprocess.Popen(command, stdin=slave, stdout=slave, stderr=slave, start_new_session=True):
        yield master, read_until
        os.write(master, b"\x15exit\r")
    os.close(master)
    os.close(slave)


def _prompt(lab: Lab, tool: str) -> float:
    """In milliseconds, with the same cost of entering the lab on both sides."""
    began = time.perf_counter()
    with _terminal(lab, tool, "bash --norc") as (_, read_until):
        read_until(b"$ ")
        return (time.perf_counter() - began) * 1e3


def _echo(lab: Lab, tool: str) -> float:
    samples = []
    with _terminal(lab, tool, "bash --norc") as (master, read_until):
        read_until(b"$ ")
        for _ in range(KEYS):
            time.sleep(0.01)
            began = time.perf_counter()
            os.write(master, b"x")
            read_until(b"x")
            samples.append(time.perf_counter() - began)
    return median(samples) * 1e3


WORK = (
    ("Bulk throughput", _throughput, "MiB/s", "at least", 0.5),
    ("Keystroke echo", _echo, "ms", "at most", 2),
    ("Time to a first prompt", _prompt, "ms", "at most", 1),
)


def main() -> int:
    missed = False
    with tempfile.TemporaryDirectory(prefix=".benchmark-", dir=".") as directory:
        spec = sind.read(CLUSTER, "the cluster")
        lab = Labs(os.path.abspath(directory)).create(spec, os.getcwd(), os.environ)
        try:
            print("| Work | Measured | Target | Met |\n|---|---|---|---|")
            for work, measure, unit, bound, target in WORK:
                rounds = [(measure(lab, "qyard"), measure(lab, "ssh")) for _ in range(ROUNDS)]
                ours, theirs = map(median, zip(*rounds, strict=True))
                met = (ours / theirs >= target) == (bound == "at least")
                measured = f"{ours:.3g} {unit}; ssh {theirs:.3g} {unit}: {ours / theirs:.2f} times"
                print(
                    f"| {work} | {measured} | {bound} {target} | {'yes' if met else 'no'} |",
                    flush=True,
                )
                missed = missed or not met
        finally:
            lab.delete()
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
