"""sinfo: list queues and the state of their nodes."""

import time
from collections.abc import Callable
from functools import partial

from msgspec import Struct

from qyard.command.context import Context
from qyard.dialects.options import Grammar, Option, Options, ignored, refused
from qyard.dialects.slurm import VERSION, layout, nodes, reservations
from qyard.dialects.slurm.frontend import (
    QUERY,
    Failure,
    command,
    listed,
    named_cluster,
    refuse_operands,
)
from qyard.dialects.slurm.job_options import with_defaults
from qyard.dialects.slurm.layout import Field, Layout, constant
from qyard.dialects.slurm.notation import NULL, Calendar, mebibytes, short_clock
from qyard.formats import hostlist
from qyard.model.site import Queue
from qyard.model.text import printable
from qyard.wire.requests import NodeStatus, Status


class Group(Struct):
    """One line: nodes that look alike in the columns shown."""

    status: Status
    queue: Queue
    members: list[NodeStatus]


def _of_nodes(
    value: Callable[[NodeStatus], object], empty: object = "n/a"
) -> Callable[[Group], object]:
    return lambda group: value(group.members[0]) if group.members else empty


def _least(value: Callable[[NodeStatus], int]) -> Callable[[Group], object]:
    def show(group: Group) -> str:
        found = set(map(value, group.members))
        return f"{min(found, default=0)}{'+' * (len(found) > 1)}"

    return show


def _node_counts(group: Group) -> str:
    busy = sum(node.used_cpus > 0 for node in group.members)
    idle = sum(nodes.state(node) == "idle" for node in group.members)
    return f"{busy}/{idle}/{len(group.members) - busy - idle}/{len(group.members)}"


def _cpu_counts(group: Group) -> str:
    used = sum(node.used_cpus for node in group.members)
    idle = sum(
        max(node.cpus - node.used_cpus, 0) for node in group.members if not nodes.reason(node)
    )
    total = sum(node.cpus for node in group.members)
    return f"{used}/{idle}/{max(total - used - idle, 0)}/{total}"


def _starred(group: Group) -> str:
    return group.queue.name + "*" * (group.queue.name == group.status.settings.default_queue)


def _limit(seconds: int, none: str) -> str:
    return short_clock(seconds) if seconds else none


_SUMS: tuple[Field[Group], ...] = (
    Field("D", "Nodes", "NODES", lambda group: len(group.members)),
    Field(
        "N", "NodeList", "NODELIST", lambda group: hostlist.compress(n.name for n in group.members)
    ),
    Field("F", "NodeAIOT", "NODES(A/I/O/T)", _node_counts),
    Field("A", "NodeAI", "NODES(A/I)", lambda group: _node_counts(group).rsplit("/", 2)[0]),
    Field("C", "CPUsState", "CPUS(A/I/O/T)", _cpu_counts),
)
_SIZES: tuple[Field[Group], ...] = (
    Field("c", "CPUs", "CPUS", _least(lambda node: node.cpus)),
    Field("m", "Memory", "MEMORY", _least(lambda node: mebibytes(node.memory))),
    Field(
        "e", "FreeMem", "FREE_MEM", _least(lambda node: mebibytes(node.memory - node.used_memory))
    ),
    Field("X", "Sockets", "SOCKETS", _least(lambda node: node.cpus)),
    Field(
        "z",
        "SocketCoreThread",
        "S:C:T",
        lambda group: f"{_least(lambda node: node.cpus)(group)}:1:1",
    ),
)
_TABLE: tuple[Field[Group], ...] = (
    Field("P", "Partition", "PARTITION", _starred),
    Field("R", "PartitionName", "PARTITION", lambda group: group.queue.name),
    Field("a", "Available", "AVAIL", lambda group: nodes.availability(group.queue)[:5]),
    Field("l", "Time", "TIMELIMIT", lambda group: _limit(group.queue.max_time, "infinite")),
    Field("L", "DefaultTime", "DEFAULTTIME", lambda group: _limit(group.queue.default_time, "n/a")),
    Field("p", "PriorityTier", "PRIO_TIER", lambda group: group.queue.priority + 1),
    Field(
        "B",
        "MaxCPUsPerNode",
        "MAX_CPUS_PER_NODE",
        lambda group: group.queue.slots.get("*", "UNLIMITED"),
    ),
    Field("V", "Cluster", "CLUSTER", lambda group: group.status.settings.cluster_name),
    Field("t", "StateCompact", "STATE", _of_nodes(nodes.short_state)),
    Field("T", "StateLong", "STATE", _of_nodes(nodes.state)),
    Field("", "StateComplete", "STATECOMPLETE", _of_nodes(nodes.flagged_state)),
    Field("E", "Reason", "REASON", _of_nodes(lambda node: printable(nodes.reason(node)) or "none")),
    Field("n", "NodeHost", "HOSTNAMES", _of_nodes(lambda node: node.name)),
    Field("o", "NodeAddr", "NODE_ADDR", _of_nodes(lambda node: node.name)),
    Field("", "AllocMem", "ALLOCMEM", _of_nodes(lambda node: mebibytes(node.used_memory), 0)),
    *_SUMS,
    *_SIZES,
    Field("G", "Gres", "GRES", _of_nodes(nodes.gres, NULL)),
    Field("", "GresUsed", "GRES_USED", _of_nodes(partial(nodes.gres, used=True), NULL)),
    Field("f", "Features", "AVAIL_FEATURES", _of_nodes(nodes.features, NULL)),
    Field("b", "Features_Act", "ACTIVE_FEATURES", _of_nodes(nodes.features, NULL)),
    Field("Y", "Cores", "CORES", constant(1)),
    Field("Z", "Threads", "THREADS", constant(1)),
    Field("d", "Disk", "TMP_DISK", constant(0)),
    Field("w", "Weight", "WEIGHT", constant(1)),
    Field("O", "CPUsLoad", "CPU_LOAD", constant("N/A")),
    Field("g", "Groups", "GROUPS", lambda group: ",".join(group.queue.groups) or "all"),
    Field("S", "AllocNodes", "ALLOCNODES", constant("all")),
    Field("h", "OverSubscribe", "OVERSUBSCRIBE", constant("NO")),
    Field("r", "Root", "ROOT", constant("no")),
    Field(
        "s",
        "Size",
        "JOB_SIZE",
        lambda group: f"1-{group.queue.max_nodes or 'infinite'}".removesuffix("-1"),
    ),
    Field("I", "PriorityJobFactor", "PRIO_JOB_FACTOR", constant(1)),
    Field(
        "M", "PreemptMode", "PREEMPT_MODE", lambda group: nodes.PREEMPT_MODES[group.queue.preempt]
    ),
    Field("u", "User", "USER", constant("Unknown")),
    Field("U", "UserLong", "USER", constant("Unknown")),
    Field("H", "TimeStamp", "TIMESTAMP", constant("Unknown")),
    Field("v", "Version", "VERSION", constant(VERSION)),
)

GRAMMAR = Grammar(
    "sinfo [OPTION...]",
    (
        Option("-p --partition", "NAMES", "only these queues"),
        Option("-n --nodes", "NODES", "only these nodes"),
        Option("-t --states --state", "STATES", "only nodes in these states"),
        Option("-d --dead", "", "only nodes that do not answer"),
        Option("-r --responding", "", "only nodes that answer"),
        Option("-a --all", "", "all queues, as always"),
        Option("-N --Node", "", "a line for each node in each queue"),
        Option("-s --summarize", "", "a line for each queue"),
        Option("-R --list-reasons", "", "why nodes are down or drained"),
        Option("-T --reservation", "", "list the reservations"),
        Option("-e --exact", "", "do not put nodes of different sizes on one line"),
        Option("-l --long", "", "more columns"),
        Option("-h --noheader", "", "no header"),
        Option("-o --format", "FORMAT", "columns by letter, such as '%P %a %C'"),
        Option("-O --Format", "FIELDS", "columns by name, such as Partition:12,StateLong"),
        Option("-S --sort", "LETTERS", "the order, such as P,-t"),
        Option("--noconvert", "", "memory in MiB, as always"),
        ignored("--hide", "", "no queue is hidden"),
        refused("-i --iterate", "SECONDS", "run it under watch"),
        *QUERY,
    ),
)
FIELDS = {"Fields": layout.documented(_TABLE)}

_VARIABLES = {"SINFO_FORMAT": "--format", "SINFO_PARTITION": "--partition", "SINFO_SORT": "--sort"}
_STATES = (
    "unknown,down,idle,allocated,mixed,future,drain,drained,draining,no_respond,reserved,"
    "perfctrs,cloud,completing,powering_down,powered_down,power_down,powering_up,fail,maint,reboot"
)


def _sinfo(given: Options, context: Context) -> int:
    options = with_defaults(given, _VARIABLES, context.environment)
    refuse_operands(options)
    cluster = named_cluster(options, context)
    status = context.client.status()
    if "--reservation" in options:
        calendar, header = Calendar(context.environment), "--noheader" not in options
        context.print(*reservations.listing(status, calendar, header=header))
        return 0
    columns = Layout("node", _TABLE)
    if "--Format" in options:
        columns.add_names(options.text("--Format"))
    else:
        columns.add_letters(options.text("--format") or _default_format(options, status))
    groups = _groups(status, columns, options)
    order = options.text("--sort", "N" if "--Node" in options else "")
    layout.sort(groups, order, {field.letter: field.value for field in _TABLE})
    if "--noheader" not in options:
        context.print(*[time.ctime()] * ("--long" in options))
        context.print(*[f"CLUSTER: {cluster}"] * bool(cluster), columns.header())
    context.print(*columns.lines(groups))
    return 0


def _default_format(options: Options, status: Status) -> str:
    queue = max((9, *(len(_starred(Group(status, each, []))) for each in status.queues)))
    node = max((8, *(len(each.name) for each in status.nodes)))
    long = "--long" in options
    if "--summarize" in options:
        return f"%{queue}P %.5a %.10l %.16F %N"
    if "--Node" in options and long:
        return f"%{node}N %.6D %.{queue}P %.11T %4c %.8z %.6m %.8d %.6w %.8f %20E"
    if "--Node" in options:
        return f"%{node}N %.6D %.{queue}P %6t"
    if "--list-reasons" in options:
        return "%20E %12U %19H %6t %N" if long else "%20E %9u %19H %N"
    if long:
        return f"%{queue}P %.5a %.10l %.10s %.4r %.8h %.10g %.6D %.11T %N"
    return f"%{queue}P %.5a %.10l %.6D %.6t %N"


def _node_test(options: Options) -> Callable[[NodeStatus], bool]:
    names = {host for given in options.all("--nodes") for host in given.parsed(hostlist.expand)}
    words = [word.lower() for word in listed(options, "--states")]
    known = [*_STATES.split(","), *nodes.SHORT_STATES.values(), "comp", "resv", "unk", "all"]
    for word in words:
        if word not in known:
            raise Failure(f'Bad state string: "{printable(word)}"', f"valid states: {_STATES}")

    def passes(node: NodeStatus) -> bool:
        dead = node.agent_pid is None
        base = nodes.base_state(node)
        states = {"all", base, nodes.state(node).rstrip("*"), *["no_respond"] * dead}
        states |= {"drain"} if node.drained else set()
        states |= {"allocated"} if base == "mixed" else set()
        states |= {nodes.SHORT_STATES.get(each, each) for each in states}
        return (
            (not names or node.name in names)
            and (not words or not states.isdisjoint(words))
            and ("--responding" if dead else "--dead") not in options
            and ("--list-reasons" not in options or bool(nodes.reason(node)))
        )

    return passes


def _groups(status: Status, columns: Layout[Group], options: Options) -> list[Group]:
    merged = _SUMS if "--exact" in options else _SUMS + _SIZES
    telling = [field.value for field in columns.fields if field not in merged]
    by_queue = "--Node" in options or any(field.title == "PARTITION" for field in columns.fields)
    wanted, passes = listed(options, "--partition"), _node_test(options)
    groups: dict[tuple[object, ...], Group] = {}
    for queue in status.job_queues:
        if wanted and queue.name not in wanted:
            continue
        members = list(filter(passes, nodes.nodes_of(queue, status)))
        if not members and by_queue and "--Node" not in options:
            groups[queue.name,] = Group(status, queue, [])
        for node in members:
            alone = Group(status, queue, [node])
            own_line = (node.name, queue.name) if "--Node" in options else ()
            group = groups.setdefault((*own_line, *(value(alone) for value in telling)), alone)
            if not any(node is member for member in group.members):
                group.members.append(node)
    return list(groups.values())


main = command(GRAMMAR, _sinfo)
