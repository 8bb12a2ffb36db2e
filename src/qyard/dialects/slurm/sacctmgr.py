"""sacctmgr: the answers of a site that has no accounts."""

from qyard.command.context import Context
from qyard.dialects.options import Grammar, Option, Options
from qyard.dialects.slurm import report
from qyard.dialects.slurm.frontend import STANDARD, Failure, command
from qyard.dialects.slurm.report import Item
from qyard.model.text import printable
from qyard.wire.requests import Status

GRAMMAR = Grammar(
    "sacctmgr [OPTION...] show|list ENTITY [where KEY=VALUE...] [format=FIELDS]",
    (
        *report.OPTIONS,
        Option("-s --associations", "", "with the columns of associations"),
        Option("-i --immediate", "", "ask no questions, as always"),
        Option("-r --readonly", "", "change nothing, as always"),
        *STANDARD,
    ),
)

_ASSOCIATION = (
    "Partition,Share,Priority,MaxJobs,MaxNodes,MaxCPUs,MaxSubmit,MaxWall,MaxCPUMins,QOS,DefaultQOS"
)
_ENTITIES = {
    "accounts": "Account,Description,Organization",
    "associations": (
        "Cluster,Account,User,Partition,Share,Priority,GrpJobs,GrpTRES,GrpSubmit,GrpWall,"
        "GrpTRESMins,MaxJobs,MaxTRES,MaxTRESPerNode,MaxSubmit,MaxWall,MaxTRESMins,QOS,DefaultQOS,"
        "GrpTRESRunMins"
    ),
    "clusters": "Cluster,ControlHost,ControlPort,RPC,Share,GrpJobs,GrpTRES,GrpSubmit,MaxJobs,"
    "MaxTRES,MaxSubmit,MaxWall,QOS,DefaultQOS",
    "qos": "Name,Priority,GraceTime,Preempt,Flags,GrpTRES,GrpJobs,MaxTRES,MaxWall,MaxJobsPU",
    "users": "User,DefaultAccount,AdminLevel",
}
FIELDS = {"Entities, of which only clusters has a row": list(_ENTITIES)}

_WIDTHS = """
    Account:10 User:10 Name:10 Partition:10 Share:9 FairShare:9 Priority:10 ParentName:10 QOS:20
    ControlPort:12 RPC:5 GraceTime:10 Preempt:10 Flags:40 GrpJobs:7 GrpTRES:13 GrpSubmit:9
    GrpWall:11 GrpTRESMins:13 GrpTRESRunMins:13 MaxJobs:7 MaxNodes:8 MaxCPUs:8 MaxCPUMins:11
    MaxTRES:13 MaxTRESPerNode:14 MaxTRESMins:13 MaxSubmit:9 MaxSubmitJobs:9 MaxWall:11 MaxTRESPU:13
    MaxTRESPerUser:13 MaxJobsPU:9 MaxJobsPerUser:9 MaxSubmitPU:11 MinTRES:13
"""
_TABLE: tuple[Item[Status], ...] = (
    Item("Cluster", 10, lambda status: status.settings.cluster_name),
    Item("ControlHost", 15, lambda status: status.host),
    Item("DefaultAccount", 10, title="Def Acct"),
    Item("DefaultQOS", 9, title="Def QOS"),
    *(Item(name, int(width)) for name, width in (word.split(":") for word in _WIDTHS.split())),
    Item("AdminLevel", 9, title="Admin"),
    Item("Description", 20, title="Descr"),
    Item("Organization", 20, title="Org"),
)


def _sacctmgr(options: Options, context: Context) -> int:
    verb, entity, *rest = [*options.operands, "", ""]
    if not verb or not any(known.startswith(verb.lower()) for known in ("show", "list")):
        raise Failure(hint="only show and list are supported: this cluster has no accounts")
    kind = next((name for name in _ENTITIES if entity and name.startswith(entity.lower())), None)
    if kind is None:
        raise Failure(
            "No valid entity in list command",
            bare=True,
            hint=f"'{printable(entity)}' is not one of {', '.join(_ENTITIES)}",
        )
    words = {key.lower(): value for key, _, value in (word.partition("=") for word in rest)}
    fields = _ENTITIES[kind]
    if kind in ("users", "accounts") and ("--associations" in options or "withassoc" in words):
        fields += f",Cluster,{'Account' if kind == 'users' else 'ParentName,User'},{_ASSOCIATION}"
    items = report.choose(_TABLE, words.pop("format", "") or fields)
    status = context.client.status()
    named = {name for key, value in words.items() for name in (value or key).split(",")}
    named -= {"", "where"}
    ours = kind == "clusters" and (not named or status.settings.cluster_name in named)
    context.print(*report.lines(items, [status] * ours, options))
    return 0


main = command(GRAMMAR, _sacctmgr)
