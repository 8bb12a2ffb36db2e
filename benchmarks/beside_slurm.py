"""One benchmark through Slurm's commands, on real Slurm and on qyard, one after the other.

`python -m benchmarks.beside_slurm PEERS`, as root. PEERS is a directory with `bench.py`, and with a
script `slurm` that starts and stops a one-node cluster.
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.rig import cluster

SLOTS = 2
# With an epilog, Slurm starts a slot's next job at once rather than once a second.
FASTEST_SLURM = {"PEER_SLURM_CONF": "Epilog=/bin/true"}

Results = dict[str, dict[str, float]]


def _bench(peers: Path, directory: Path, environment: dict[str, str]) -> Results:
    command = [sys.executable, str(peers / "bench.py"), "slurm", str(directory)]
    report = subprocess.check_output(command, env=environment, cwd=directory)
    results: Results = json.loads(report)["results"]
    return results


def _real_slurm(peers: Path) -> Results:
    environment = {**os.environ, **FASTEST_SLURM}
    with tempfile.TemporaryDirectory(prefix="slurm-") as directory:
        subprocess.run([peers / "slurm", "up", directory, str(SLOTS)], env=environment, check=True)
        try:
            return _bench(peers, Path(directory), environment)
        finally:
            subprocess.run([peers / "slurm", "down", directory], check=True)


def _qyard(peers: Path) -> Results:
    with cluster(SLOTS) as rig:
        commands = json.loads(rig.qyard("env", "slurm", "--json"))["directory"]
        daemons = [f"{name} {pid}\n" for pid, name in rig.processes().items()]
        (rig.directory / "daemons").write_text("".join(daemons))
        path = f"{commands}:{rig.environment['PATH']}"
        return _bench(peers, rig.directory, rig.environment | {"PATH": path})


def _row(title: str, workload: str, figure: str, both: tuple[Results, Results]) -> str:
    totals = (
        sum(value for key, value in results[workload].items() if key.startswith(figure))
        for results in both
    )
    cells = (f"{total:,.0f}" if total >= 100 else f"{total:.1f}" for total in totals)
    return f"| {title} | {' | '.join(cells)} |"


def main() -> None:
    peers = Path(sys.argv[1]).resolve()
    both = _real_slurm(peers), _qyard(peers)
    print("| Work | Slurm | qyard |\n|---|---:|---:|")
    for row in (
        ("The array's script straight from `xargs`, a second", "floor", "script_per_s"),
        ("Array of no-op scripts, tasks a second", "array", "tasks_per_s"),
        ("`sbatch` to the first instruction, median ms", "latency", "median_ms"),
        ("`srun true`, median ms", "roundtrip", "median_ms"),
        ("Chain of 20 dependent jobs, s", "chain", "total_s"),
        ("One `sbatch` call, mean ms", "submit", "mean_ms"),
        ("Separate jobs submitted by two clients (10,000, or 240 s)", "queue", "jobs"),
        ("... in seconds", "queue", "load_s"),
        ("... `squeue` of them, median ms", "queue", "list_median_ms"),
        ("... `scancel` of them, s", "queue", "cancel_s"),
        ("... RSS of the daemons meanwhile, MiB", "queue", "rss_"),
    ):
        print(_row(*row, both))


if __name__ == "__main__":
    main()
