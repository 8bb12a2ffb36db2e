"""From the leader's end to the next job's start: `python -m benchmarks.failover`. Needs root."""

import os
import signal
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from itertools import pairwise
from pathlib import Path
from statistics import median

from benchmarks.campaign.faults import daemon_pid
from qyard.formats import sind
from qyard.lab.cluster import Lab, Labs
from qyard.lab.node import Node
from qyard.model.errors import QyardError

ROUNDS = 3
TASKS = 40
TARGET_SECONDS = 10
CLUSTER = """
kind: Cluster
nodes: [{role: controller, backupController: true}, db, submitter, worker: 2]
defaults: {cpus: 2}
users: [alice]
"""
# Too long to be sent ahead, so that each start takes a decision of a server.
JOB = 'echo "$QYARD_TASK_INDEX $(date +%s.%N)" >>"$0"; sleep 0.5'
_LEAST_PAUSE_SECONDS = 1
"""Starts are half a second apart at the best of times."""


def _kill(node: Node) -> None:
    os.kill(daemon_pid(node, "server") or sys.exit("the server is not running"), signal.SIGKILL)


def _up(node: Node) -> None:
    node.qyard("up")


Step = Callable[[Node], object]
FAULTS: dict[str, tuple[Step, Step]] = {
    "Leader killed": (_kill, _up),
    "Leader's host loses power": (Node.power_cut, Node.power_on),
    "Leader's host frozen": (Node.freeze, Node.unfreeze),
    "Leader's host cut off": (Node.cut_network, Node.heal_network),
    "`qyard down` on the leader": (lambda node: node.qyard("down"), _up),
}


def _starts(ledger: Path) -> list[tuple[int, float]]:
    lines = ledger.read_text().splitlines() if ledger.exists() else []
    return [(int(index), float(at)) for index, at in map(str.split, lines)]


def _resumed(starts: list[float], struck: float, gone: float) -> float:
    """The first start after the longest pause. If none stands out, the first without the leader.

    Its last launches may begin just after its end, so the first start alone would flatter.
    """
    times = sorted([struck, *(at for at in starts if at > struck)])
    before, after = max(pairwise(times), key=lambda two: two[1] - two[0])
    return after if after - before > _LEAST_PAUSE_SECONDS else min(at for at in times if at > gone)


def _round(lab: Lab, strike: Step, heal: Step) -> float:
    ledger = lab.hub.homes / "alice" / os.urandom(4).hex()
    while "standby" not in lab["submitter"].qyard("status"):
        time.sleep(0.2)
    leader = lab.in_control
    submit = "qyard", "submit", "--array", f"1-{TASKS}", "--output", "/dev/null"
    job = lab["submitter"].output(*submit, "--", "sh", "-c", JOB, ledger.name, user="alice")
    while len(_starts(ledger)) < 8:
        time.sleep(0.02)
    struck = time.time()
    strike(leader)
    gone = time.time()
    lab["submitter"].qyard("wait", job.strip())
    with suppress(QyardError):
        heal(leader)
    starts = _starts(ledger)
    assert Counter(index for index, _ in starts) == Counter(range(1, TASKS + 1)), starts
    return _resumed([at for _, at in starts], struck, gone) - struck


def main() -> int:
    missed = False
    with tempfile.TemporaryDirectory(prefix=".benchmark-", dir=".") as directory:
        spec = sind.read(CLUSTER.encode(), "the cluster file")
        lab = Labs(directory).create(spec, "/", os.environ, ends_with_caller=True)
        try:
            for key in ("takeover_timeout", "preferred_head"):  # From sind's values to qyard's.
                lab.controller.qyard("config", "unset", key)
            print("| Fault | Jobs start again after | Target | Met |\n|---|---|---|---|")
            for name, steps in FAULTS.items():
                seconds = [_round(lab, *steps) for _ in range(ROUNDS)]
                met = max(seconds) < TARGET_SECONDS
                missed |= not met
                print(
                    f"| {name} | {median(seconds):.1f} s ({min(seconds):.1f} to {max(seconds):.1f})"
                    f" | under {TARGET_SECONDS} s, each task once | {'yes' if met else 'no'} |",
                    flush=True,
                )
        finally:
            lab.delete()
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
