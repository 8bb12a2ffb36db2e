"""`qstatq`: queues."""

from collections.abc import Sequence

from qyard.command.columns import table
from qyard.command.context import Context
from qyard.dialects.nqs import frame
from qyard.dialects.nqs.queues import Queues
from qyard.dialects.options import Option, Options

_KINDS = {"-b": "batch", "-p": "pipe", "-d": "device", "-N": "network"}
_COUNTED = {
    "QUE": ("QUEUED",),
    "RUN": ("RUNNING", "PRE-RUNNING", "POST-RUNNING"),
    "WAI": ("WAITING",),
    "HLD": ("HOLDING",),
    "SUS": ("SUSPENDING",),
    "ROU": ("ROUTING",),
    "ARR": ("ARRIVING",),
    "EXT": ("EXITING",),
}

GRAMMAR = frame.grammar(
    "qstatq [OPTION...] [QUEUE[@HOST]...]",
    *(Option(flag, "", f"only {kind} queues") for flag, kind in _KINDS.items()),
    Option("-f -l", "", "each queue in full, with its limits"),
    Option("-n", "", "no heading"),
)


def main(argv: Sequence[str], context: Context) -> int:
    return frame.run(GRAMMAR, _show, argv, context)


def _show(options: Options, context: Context) -> int:
    queues = Queues(context)
    kinds = [kind for flag, kind in _KINDS.items() if flag in options] or _KINDS.values()
    names = queues.named(options.operands or ["@"])
    names = [name for name in names if not (it := queues.find(name)) or it.kind in kinds]
    context.print(*listing(queues, names, options))
    return 0


def listing(queues: Queues, names: Sequence[str], options: Options) -> list[str]:
    """As -f and -n ask."""
    if "-f" in options:
        return [line for name in names for line in (*queues.in_full(name), "")]
    return _summary(queues, names)["-n" in options :]


def _summary(queues: Queues, names: Sequence[str]) -> list[str]:
    rows = [("QUEUE", "TYPE", "ACCEPTS", "RUNS", "PRI", "RLM", "TOT", *_COUNTED)]
    for name in names:
        counts, about = queues.counts(name), ("REMOTE", "-", "-", "-", "-")
        if queue := queues.find(name):
            run_limit = str(queue.run_limit or "-")
            about = queue.kind.upper(), *queues.status(name, queue), str(queue.priority), run_limit
        sums = (counts.total(), *(sum(counts[s] for s in states) for states in _COUNTED.values()))
        rows.append((name, *about, *("-" if queues.stopped else str(n) for n in sums)))
    return table(rows)
