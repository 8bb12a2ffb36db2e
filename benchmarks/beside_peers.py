"""The same work on Slurm, Grid Engine and qyard, in one run: `python -m benchmarks.beside_peers`.

The peers need root. PEERS is a directory with `bench.py`, and with the scripts `slurm` and
`gridengine`, which start and stop a cluster of one node.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import qyard
from benchmarks.rig import Rig, cluster, seconds
from qyard.model.filters import Filter
from qyard.model.task import State

SLOTS = 2
PEERS = {"slurm": "Slurm", "gridengine": "Grid Engine"}
WORKLOADS = ("array", "latency", "roundtrip", "chain", "submit", "queue")
# With an epilog, Slurm starts a slot's next job at once rather than once a second.
FASTEST = {"PEER_SLURM_CONF": "Epilog=/bin/true"}
# Small and the same for all, since a submission stores a copy of it.
PATH = "/usr/sbin:/usr/bin:/sbin:/bin"

Figures = dict[str, float]
Results = dict[str, Figures]


class Row(NamedTuple):
    work: str
    workload: str
    figure: Callable[[Figures], float]
    factor: float
    """By how much qyard must be ahead of the best peer; below 1, it may be behind."""
    more_is_better: bool = False


def _total(prefix: str, figures: Figures) -> float:
    return sum(value for key, value in figures.items() if key.startswith(prefix))


def _rows(depth: int) -> tuple[Row, ...]:
    def loading(figures: Figures) -> float:
        return figures.get("api_s") or figures["load_s"] * depth / figures["jobs"]

    def weight(figures: Figures) -> float:
        return _total("rss_", figures) or _total("pss_", figures)

    return (
        Row("Array of no-op scripts, a second", "array", lambda f: f["tasks_per_s"], 15, True),
        Row("Submit to first instruction, ms", "latency", lambda f: f["median_ms"], 1),
        Row("`srun true`, `qrsh true`, ms", "roundtrip", lambda f: f["median_ms"], 1),
        Row("Chain of 20 dependent jobs, s", "chain", lambda f: f["total_s"], 1.5),
        Row(f"List {depth:,} pending jobs, ms", "queue", lambda f: f["list_median_ms"], 1.5),
        Row("Cancel them, s", "queue", lambda f: f["cancel_s"], 10),
        Row("One `sbatch` or `qsub` call, ms", "submit", lambda f: f["mean_ms"], 1 / 3),
        Row(f"{depth:,} separate jobs, s: commands, our Python API", "queue", loading, 30),
        Row("Memory with those pending, MiB: RSS, our PSS", "queue", weight, 1 / 1.25),
    )


def _bench(
    options: argparse.Namespace, peer: str, directory: Path, home: str, path: str
) -> Results:
    enter = directory / "enter"
    only = [name for name in WORKLOADS if name in options.only]
    floor = ["floor"] if home and "array" in only else []
    command: list[str | Path] = [
        *([enter] if enter.exists() else []),
        *(sys.executable, str(Path(__file__).with_name("peer_driver.py"))),
        *(str(options.peers / "bench.py"), str(options.depth), home),
        *(peer, str(directory), "--only", *floor, *only),
        *(["--tasks", str(options.tasks)] if options.tasks else []),
    ]
    environment = {"PATH": path, "BENCH_ENTERED": "1"}
    report = subprocess.check_output(command, env=environment, cwd=directory)
    results: Results = json.loads(report)["results"]
    return results


def _peer(options: argparse.Namespace, name: str) -> Results:
    script = options.peers / name
    with tempfile.TemporaryDirectory(prefix=f"{name}-") as directory:
        up = [script, "up", directory, str(SLOTS)]
        subprocess.run(up, env=os.environ | FASTEST, stdout=sys.stderr, check=True)
        try:
            return _bench(options, name, Path(directory), "", PATH)
        finally:
            subprocess.run([script, "down", directory], stdout=sys.stderr, check=True)


def _through_the_api(rig: Rig, depth: int) -> float:
    """As `bench.py` loads its queue: separate jobs of one script, behind full slots."""

    def pending() -> int:
        return sum(n.tasks for n in rig.client.counts(Filter(states=frozenset({State.PENDING}))))

    rig.qyard("submit", "--cpus", str(SLOTS), "--output", "/dev/null", "--", "sleep", "900")
    while pending():
        time.sleep(0.01)
    jobs = (
        qyard.make_job(script="#!/bin/sh\ntrue\n", stdout="/dev/null", environment={"PATH": PATH})
        for _ in range(depth)
    )
    elapsed = seconds(lambda: rig.client.submit_many(jobs))
    assert pending() == depth
    return elapsed


def _qyard(options: argparse.Namespace) -> Results:
    with cluster(SLOTS) as rig:
        rig.environment["QYARD_WARM"] = "no"  # The benchmark's commands start their own.
        commands = json.loads(rig.qyard("env", "slurm", "--json"))["directory"]
        results = _bench(options, "slurm", rig.directory, str(rig.home), f"{commands}:{PATH}")
        if "queue" in results:
            results["queue"]["api_s"] = _through_the_api(rig, options.depth)
    return results


def _shown(number: float) -> str:
    return f"{number:,.0f}" if number >= 100 else f"{number:.3g}"


def _ratio(ahead: float) -> str:
    return f"{_shown(ahead)} times better" if ahead >= 1 else f"{_shown(1 / ahead)} times worse"


def _verdict(row: Row, figures: Figures) -> tuple[str, str, bool | None]:
    target = "no worse" if row.factor == 1 else _ratio(row.factor)
    target = target if row.factor >= 1 else f"at most {target}"
    theirs = [figure for name, figure in figures.items() if name in PEERS]
    if not theirs or "qyard" not in figures:
        return "", target, None
    ours = figures["qyard"]
    ahead = ours / max(theirs) if row.more_is_better else min(theirs) / max(ours, 0.005)
    return _ratio(ahead), target, ahead >= row.factor


def _table(results: dict[str, Results], depth: int) -> Iterator[tuple[list[str], bool | None]]:
    for row in _rows(depth):
        figures = {
            name: row.figure(each[row.workload])
            for name, each in results.items()
            if row.workload in each
        }
        if not figures:
            continue
        ratio, target, met = _verdict(row, figures)
        yield [row.work, *map(_shown, figures.values()), ratio, target], met
        if row.workload == "array" and "qyard" in figures:
            floor = results["qyard"]["floor"]["script_per_s"]
            share, blanks = figures["qyard"] / floor, [""] * len(figures)
            work = f"... beside `xargs`, which runs {_shown(floor)}"
            yield [work, *blanks, f"{share:.0%}", "45%"], share >= 0.45


def main() -> int:
    systems = (*PEERS, "qyard")
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peers", type=lambda text: Path(text).resolve(), metavar="PEERS")
    parser.add_argument("--systems", nargs="+", choices=systems, default=systems)
    parser.add_argument("--only", nargs="+", choices=WORKLOADS, default=WORKLOADS)
    parser.add_argument("--depth", type=int, default=10_000, help="jobs in the long queue")
    parser.add_argument("--tasks", type=int, help="in the array; default: about 30 s of them")
    options = parser.parse_args()
    results = {
        name: _peer(options, name) if name in PEERS else _qyard(options)
        for name in systems
        if name in options.systems
    }
    titles = [PEERS.get(name, name) for name in results]
    print("|", " | ".join(["Work", *titles, "Against the best peer", "Target", "Met"]), "|")
    print(f"|---|{'---:|' * len(titles)}---|---|---|")
    verdicts = []
    for cells, met in _table(results, options.depth):
        print("|", " | ".join([*cells, {True: "yes", False: "no", None: ""}[met]]), "|")
        verdicts.append(met)
    return int(False in verdicts)


if __name__ == "__main__":
    sys.exit(main())
