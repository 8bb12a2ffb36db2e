"""Runs the peers' `bench.py` as it is, but for the depth of its queue and a reading of PSS.

`python peer_driver.py BENCH DEPTH HOME ARGUMENT...`, inside a peer's namespaces if it has any.
HOME is qyard's state directory, or empty.
"""

import importlib
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import Any


def _pss_mib(pid: str) -> float:
    return int(Path("/proc", pid, "smaps_rollup").read_text().split("Pss:")[1].split()[0]) / 1024


def _weights(home: str, cluster: Path) -> dict[str, float]:
    """qyard's processes are looked for at that moment, so that the warm ones count too."""
    if not home:
        listed = map(str.split, (cluster / "daemons").read_text().splitlines())
        return {f"pss_{name}_mib": _pss_mib(pid) for name, pid in listed}
    time.sleep(3)  # At rest: a fork that is just ending would take its share of the pages along.
    found: dict[str, float] = {}
    for entry in Path("/proc").glob("[0-9]*"):
        with suppress(OSError, IndexError):
            name = (entry / "comm").read_text().strip()
            if name.startswith("qyard-") and home in (entry / "cmdline").read_text().split("\0"):
                key = f"pss_{name}_mib"
                found[key] = found.get(key, 0) + _pss_mib(entry.name)
    return found


def main() -> None:
    path, depth, home, *sys.argv[1:] = sys.argv[1:]
    sys.path[0], sys.dont_write_bytecode = str(Path(path).parent), True
    bench: Any = importlib.import_module(Path(path).stem)
    resident = bench.Bench._rss
    bench.Bench._rss = lambda self: resident(self) | _weights(home, self.cluster)
    bench.QUEUE_DEPTH = int(depth)
    bench.main()


if __name__ == "__main__":
    main()
