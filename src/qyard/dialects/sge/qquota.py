"""`qquota`."""

from collections.abc import Sequence

from qyard.command.columns import Column, line
from qyard.command.context import Context
from qyard.dialects.environment import login
from qyard.dialects.options import Option, Options, refused
from qyard.dialects.sge.frontend import grammar, listed, no_operands, run
from qyard.dialects.sge.quota_sets import MEASURES, filter_words
from qyard.dialects.sge.resources import full_name
from qyard.dialects.sge.values import scaled
from qyard.model.limits import MEMORY
from qyard.model.sets import selects
from qyard.model.usage import QuotaUse

GRAMMAR = grammar(
    "qquota [OPTION...]",
    Option("-u", "USER,...", "the rules that concern these users, or * for all; default: you"),
    Option("-h", "HOST,...", "only the rules for these hosts"),
    Option("-q", "QUEUE,...", "only the rules for these queues"),
    Option("-P", "PROJECT,...", "only the rules for these projects"),
    Option("-l", "RESOURCE,...", "only the limits on these"),
    refused("-pe", "NAME,...", "no rule selects by parallel environment"),
    refused("-xml", "", "use the table"),
)

_COLUMNS = (Column(18), Column(20), Column(suffix=""))


def main(argv: Sequence[str], context: Context) -> int:
    return run(GRAMMAR, _qquota, argv, context)


def _qquota(options: Options, context: Context) -> int:
    no_operands(options)
    users = listed(options, "-u") or [login(context).user]
    uses = context.client.accounts.quotas([] if "*" in users else users)
    groups = context.client.status().settings.host_group if "-h" in options else {}
    for option, kind in (("-h", "nodes"), ("-q", "queues"), ("-P", "accounts")):
        if (wanted := listed(options, option)) and "*" not in wanted:
            uses = [
                use
                for use in uses
                if kind not in use.filters
                or any(selects(use.filters[kind].split(","), {n}, groups) for n in wanted)
            ]
    if wanted := [full_name(name, {}) for name in listed(options, "-l")]:
        uses = [use for use in uses if MEASURES.get(use.measure, use.measure) in wanted]
    if uses:
        context.print(
            "resource quota rule limit                filter", "-" * 80, *map(_line, uses)
        )
    return 0


def _line(use: QuotaUse) -> str:
    used, cap = (scaled(n) if use.measure == MEMORY else f"{n:.15g}" for n in (use.used, use.cap))
    limit = f"{MEASURES.get(use.measure, use.measure)}={used}/{cap}"
    return line(_COLUMNS, (use.rule, limit, " ".join(filter_words(use.filters)) or "-"))
