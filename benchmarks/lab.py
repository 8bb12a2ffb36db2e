"""From nothing to a finished job on five nodes: `python -m benchmarks.lab`."""

import os
import subprocess
import sys
import tempfile
from statistics import median

from benchmarks.rig import QYARD, seconds

ROUNDS = 5
TARGET_SECONDS = 5
CLUSTER = """
kind: Cluster
nodes: [controller, submitter, worker: 3]
users: [alice, bob]
"""


def _round(directory: str) -> tuple[float, float, float]:
    environment = {**os.environ, "QYARD_LAB_HOME": directory}
    environment.pop("PYTHONDONTWRITEBYTECODE", None)  # An installed qyard is compiled.

    def lab(*argv: str, stdin: str = "") -> str:
        return subprocess.check_output(
            [QYARD, "lab", *argv], input=stdin, text=True, env=environment
        )

    def job() -> None:
        node = lab("exec", "--user", "alice", "--", "srun", "hostname")
        assert node.startswith("worker-"), node

    try:
        up = seconds(lambda: lab("create", "cluster", "--config", "-", stdin=CLUSTER))
        ran = seconds(job)
    finally:
        gone = seconds(lambda: lab("delete", "cluster"))
    return up, ran, gone


def main() -> int:
    # In the current directory's file system, since /tmp may be memory, where a sync is free.
    with tempfile.TemporaryDirectory(prefix=".benchmark-", dir=".") as directory:
        rounds = [_round(directory) for _ in range(ROUNDS)]
    totals = [up + ran for up, ran, _ in rounds]
    up, ran, gone = map(median, zip(*rounds, strict=True))
    met = median(totals) < TARGET_SECONDS
    print("| Work | Measured | Target | Met |\n|---|---|---|---|")
    print(
        f"| Five nodes with TLS and MUNGE, from nothing to a finished job | {median(totals):.1f} s "
        f"({min(totals):.1f} to {max(totals):.1f}); create {up:.1f} s, job {ran:.1f} s, "
        f"then delete {gone:.1f} s | under {TARGET_SECONDS} s | {'yes' if met else 'no'} |"
    )
    return int(not met)


if __name__ == "__main__":
    sys.exit(main())
