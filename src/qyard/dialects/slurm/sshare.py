"""sshare: the answer of a site that has no accounts, and so no shares."""

from qyard.command.context import Context
from qyard.dialects.options import Grammar, Option, Options
from qyard.dialects.slurm import report
from qyard.dialects.slurm.frontend import QUERY, command, named_cluster
from qyard.dialects.slurm.report import Item

_NONE = "chooses among associations, of which there are none"

GRAMMAR = Grammar(
    "sshare [OPTION...]",
    (
        Option("-U --Users", "", _NONE),
        Option("-a --all", "", _NONE),
        Option("-u --users", "USERS", _NONE),
        Option("-A --accounts", "NAMES", _NONE),
        Option("-o --format", "FIELDS", "the columns"),
        Option("-l --long", "", "all columns"),
        *report.OPTIONS,
        *QUERY,
    ),
)

_DEFAULT = "Account,User,RawShares,NormShares,RawUsage,EffectvUsage,FairShare"
_TABLE: tuple[Item[None], ...] = (
    Item("Account", -20),
    Item("User", 10),
    Item("RawShares", 10),
    Item("NormShares", 11),
    Item("RawUsage", 11),
    Item("NormUsage", 11),
    Item("EffectvUsage", 13),
    Item("FairShare", 10),
    Item("LevelFS", 10),
    Item("GrpTRESMins", 30),
    Item("TRESRunMins", 30),
    Item("Cluster", 10),
    Item("Partition", 12),
)
FIELDS = {"Fields": [item.name for item in _TABLE]}


def _sshare(options: Options, context: Context) -> int:
    default = ",".join(item.name for item in _TABLE[:-2]) if "--long" in options else _DEFAULT
    items = report.choose(_TABLE, options.text("--format") or default)
    named_cluster(options, context)
    context.client.status()  # Like any query, it fails without a server.
    context.print(*report.lines(items, [], options))
    return 0


main = command(GRAMMAR, _sshare)
