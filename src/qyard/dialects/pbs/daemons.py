"""`pbs_server`, `pbs_sched` and `pbs_mom`, for start-up scripts. Each starts what is missing."""

from collections.abc import Sequence

from qyard.client import daemons
from qyard.command.context import Context
from qyard.dialects.options import Grammar, Option, Options
from qyard.dialects.pbs import frame
from qyard.local.delegation import step_aside
from qyard.model.errors import QyardError
from qyard.model.text import quoted

GRAMMARS = {
    "pbs_server": Grammar(
        "pbs_server [-t create|warm|hot]",
        (Option("-t", "TYPE", "all three keep the jobs and queues that exist"), *frame.COMMON),
    ),
    "pbs_sched": Grammar("pbs_sched [--version]", frame.COMMON),
    "pbs_mom": Grammar(
        "pbs_mom [-p]",
        (Option("-p", "", "keep the jobs that run, which it always does"), *frame.COMMON),
    ),
}


def main(argv: Sequence[str], context: Context) -> int:
    return frame.run(GRAMMARS[context.command], _start, argv, context)


def _start(options: Options, context: Context) -> int:
    if options.operands:
        raise frame.UsageError(f"{quoted(options.operands[0])} is no option")
    kind = options.text("-t", "warm") if context.command == "pbs_server" else "warm"
    if kind == "cold":
        raise QyardError("no start discards jobs: run 'qyard down --cancel' first")
    if kind not in ("create", "warm", "hot"):
        raise frame.UsageError(f"{quoted(kind)} is none of create, warm and hot")
    step_aside()
    daemons.start(context.client.home)
    return 0
