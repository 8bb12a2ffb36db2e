"""Run the simulation for a range of seeds."""

import argparse
import traceback
from collections import Counter

from simulation.history import live
from simulation.kernel import Violation

parser = argparse.ArgumentParser(prog="bin/prove simulation", description=__doc__)
parser.add_argument("first", type=int, nargs="?", default=1)
parser.add_argument("last", type=int, nargs="?")
parser.add_argument("--show", action="store_true", help="print all that happens")
options = parser.parse_args()

seeds = range(options.first, (options.last or options.first) + 1)
faults, starts, failed = Counter(), 0, 0
for seed in seeds:
    try:
        summary = live(seed, print if options.show else None)
    except Violation as violation:
        failed += 1
        print(f"seed {seed}: {violation}", flush=True)
        if options.show:
            traceback.print_exception(violation)
    else:
        faults, starts = faults + summary.faults, starts + summary.starts
for kind, count in sorted(faults.items()):
    print(f"{count:9,} {kind}")
print(f"{len(seeds):,} seeds, {failed:,} failed; {starts:,} starts, {faults.total():,} faults")
raise SystemExit(bool(failed))
