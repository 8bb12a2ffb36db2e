"""Keeps a race in asyncio out of Snakemake, whose check interrupts it to see its jobs cancelled.

`Runner.run` installs a handler for SIGINT and only then resets its count of interrupts. One that
arrives in between becomes a `CancelledError`, of which Snakemake dies without cancelling anything.
The runner leaves any handler but the default in place, so this one only stands in for that.
"""

import signal
import sys

if sys.orig_argv[1:3] == ["-m", "snakemake"]:
    signal.signal(signal.SIGINT, lambda *given: signal.default_int_handler(*given))
