"""Delivery's memory for 1 GB and for 1 MB of output, in a lab: `python -m benchmarks.delivery`."""

import json
import os
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

from benchmarks.rig import seconds
from qyard.formats import sind
from qyard.lab.cluster import Lab, Labs

TARGET_RATIO = 1.25
CLUSTER = b"""
kind: Cluster
nodes: [controller, submitter, worker]
users: [alice]
qyard: {settings: {shared_files: no}}
"""


def _peak_of_daemons(lab: Lab) -> int:
    """The sum of the high-water marks of the server, the relay and the agents."""
    total = 0
    for node in lab.nodes:
        for status in Path(f"/proc/{node.pid}/root/proc").glob("[0-9]*/status"):
            with suppress(OSError):
                fields = dict(line.split(":", 1) for line in status.read_text().splitlines())
                if fields["Name"].strip() in ("qyard-server", "qyard-relay", "qyard-agent"):
                    total += int(fields["VmHWM"].split()[0]) * 1024
    return total


def _deliver(lab: Lab, size: int) -> tuple[int, float]:
    """The peak of the daemons and the two errands, and the time from the job's end."""

    def qyard(*argv: str) -> str:
        return lab.login.output("qyard", *argv, user="alice", cwd="/var/tmp", timeout=600).strip()

    lab.controller.qyard("queue", "stop", "network")
    job = qyard("submit", "-o", "out", "--", "head", "-c", str(size), "/dev/urandom")
    while json.loads(qyard("show", job, "--json"))["state"] != "exiting":
        lab.login.run("qyard", "wait", "--timeout", "1s", job)
    (parcel,) = json.loads(qyard("show", job, "--json"))["files"]
    written = lab.workers[0].output("cksum", parcel["path_on_node"]).split()[:2]
    lab.controller.qyard("queue", "start", "network")
    took = seconds(lambda: qyard("wait", job))
    assert lab.login.output("cksum", "/var/tmp/out").split()[:2] == written
    errands = json.loads(qyard("jobs", "--all", "--queue", "network", "--json"))[-2:]
    peaks = [each["peak_memory"] for each in errands]
    return _peak_of_daemons(lab) + sum(peaks), took


def main() -> int:
    with tempfile.TemporaryDirectory(prefix=".benchmark-", dir=".") as directory:
        place = os.path.abspath(directory)
        spec = sind.read(CLUSTER, "the cluster file")
        lab = Labs(place).create(spec, place, os.environ, ends_with_caller=True)
        try:
            lab.controller.qyard("queue", "create", "network", "--network")
            (small, _), (large, took) = _deliver(lab, 10**6), _deliver(lab, 10**9)
        finally:
            lab.delete()
    met = large / small < TARGET_RATIO
    print("| Work | Measured | Target | Met |\n|---|---|---|---|")
    print(
        f"| Peak memory to deliver 1 GB, over that for 1 MB | {large / small:.2f} "
        f"({large / 1e6:.0f} MB and {small / 1e6:.0f} MB); 1 GB in {took:.1f} s "
        f"| under {TARGET_RATIO} | {'yes' if met else 'no'} |"
    )
    return int(not met)


if __name__ == "__main__":
    sys.exit(main())
