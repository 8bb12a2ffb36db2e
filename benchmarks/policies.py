"""The default policy beside EASY on workload logs: `python -m benchmarks.policies LOG...`."""

import json
import resource
import subprocess
import sys
from pathlib import Path

from benchmarks.rig import QYARD
from qyard.model.units import format_duration


def row(log: str, policy: str) -> str:
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    command = [QYARD, "simulate", log, "--policy", policy, "--json"]
    found = json.loads(subprocess.check_output(command))
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    seconds = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
    cells = (
        f"{Path(log).name.partition('-')[0]} ({found['credit']})",
        policy,
        f"{found['mean_bounded_slowdown']:,.2f}",
        format_duration(found["mean_wait"]),
        format_duration(found["max_wait"]),
        f"{found['utilisation']:.2%}",
        f"{found['jobs'] / seconds:,.0f}",
    )
    return f"| {' | '.join(cells)} |"


if __name__ == "__main__":
    print(
        "| Log (provided by) | Policy | Bounded slowdown | Mean wait | Longest wait | Utilisation "
        "| Jobs a CPU second |\n|---|---|--:|--:|--:|--:|--:|"
    )
    for path in sys.argv[1:]:
        for name in ("easy", "default"):
            print(row(path, name), flush=True)
