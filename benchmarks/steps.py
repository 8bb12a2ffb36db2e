"""What each further node adds to the launch of a step: `python -m benchmarks.steps`.

One job holds 32 lab workers and runs `qyard step -- /bin/true` on 4 and on 32 of them in turn.
The workers share this machine's CPUs, so the added time includes work that real nodes would do
side by side. The bare fork and exec is `posix_spawn`, the cheapest there is.
"""

import json
import os
import subprocess
import sys
import tempfile

from benchmarks.rig import QYARD

FEW, MANY = 4, 32
ROUNDS = 11
TARGET_RATIO = 10
CLUSTER = f"""
kind: Cluster
nodes: [controller, worker: {MANY}]
defaults: {{cpus: 1}}
users: [alice]
qyard: {{settings: {{pin_cpus: "no"}}}}
"""
IN_JOB = f"""
import json, os, subprocess, time
from statistics import median

def busy():
    fields = list(map(int, open("/proc/stat").readline().split()[1:8]))
    return (sum(fields) - fields[3] - fields[4]) / os.sysconf("SC_CLK_TCK")

def timed(action, times=1):
    used, start = busy(), time.perf_counter()
    for _ in range(times):
        action()
    return (time.perf_counter() - start) / times, (busy() - used) / times

def bare():
    os.waitpid(os.posix_spawn("/bin/true", ["true"], os.environ), 0)

def step(nodes):
    argv = [{QYARD!r}, "step", "--nodes", str(nodes), "--", "/bin/true"]
    return timed(lambda: subprocess.run(argv, check=True))

step({MANY})
rounds = [(timed(bare, 100), step({FEW}), step({MANY})) for _ in range({ROUNDS})]
print(json.dumps([list(map(median, zip(*kind))) for kind in zip(*rounds)]))
"""


def _measure(directory: str) -> list[list[float]]:
    """The seconds, and the machine's CPU seconds, of a fork and exec and of the two steps."""
    environment = {**os.environ, "QYARD_LAB_HOME": directory}
    environment.pop("PYTHONDONTWRITEBYTECODE", None)  # An installed qyard is compiled.

    def lab(*argv: str, stdin: str = "") -> str:
        return subprocess.check_output(
            [QYARD, "lab", *argv], input=stdin, text=True, env=environment
        )

    try:
        lab("create", "cluster", "--config", "-", stdin=CLUSTER)
        job = [QYARD, "run", "--nodes", str(MANY), "--", sys.executable, "-c", IN_JOB]
        figures: list[list[float]] = json.loads(lab("exec", "--user", "alice", "--", *job))
        return figures
    finally:
        lab("delete", "cluster")


def main() -> int:
    # In the current directory's file system, since /tmp may be memory, where a sync is free.
    with tempfile.TemporaryDirectory(prefix=".benchmark-", dir=".") as directory:
        (bare, _), (few, few_cpu), (many, many_cpu) = _measure(directory)
    added, added_cpu = (many - few) / (MANY - FEW), (many_cpu - few_cpu) / (MANY - FEW)
    met = added < TARGET_RATIO * bare
    print("| Work | Measured | Target | Met |\n|---|---|---|---|")
    print(
        f"| Each node added to a step, with TLS | {added / bare:.1f} times a fork and exec: "
        f"{added * 1000:.1f} ms ({added_cpu * 1000:.1f} ms of CPU) against {bare * 1000:.2f} ms; "
        f"{FEW} nodes {few * 1000:.0f} ms, {MANY} nodes {many * 1000:.0f} ms "
        f"| under {TARGET_RATIO} times | {'yes' if met else 'no'} |"
    )
    return int(not met)


if __name__ == "__main__":
    sys.exit(main())
