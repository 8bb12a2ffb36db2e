"""`qhost`."""

from collections.abc import Iterator, Sequence

from msgspec import Struct

from qyard.command.columns import Column, line
from qyard.command.context import Context
from qyard.dialects.options import Option, Options, refused
from qyard.dialects.sge import instances, job_table, markup
from qyard.dialects.sge.entries import Entry, by_host, entries
from qyard.dialects.sge.frontend import (
    Rejection,
    architecture,
    grammar,
    listed,
    matches_any,
    no_operands,
    run,
)
from qyard.dialects.sge.site import Site
from qyard.dialects.sge.values import scaled
from qyard.model.filters import Filter
from qyard.model.task import ON_NODE
from qyard.model.text import printable
from qyard.wire.requests import NodeStatus

GRAMMAR = grammar(
    "qhost [OPTION...]",
    Option("-h", "HOST,...", "only these hosts"),
    Option("-q", "", "with their queues"),
    Option("-j", "", "with their jobs"),
    Option("-u", "USER,...", "with the jobs of these users"),
    Option("-F", "RESOURCE,...?", "with their resources"),
    Option("-ncb", "", "without sockets, cores and threads"),
    Option("-xml", "", "as XML"),
    refused("-l", "NAME=VALUE,...", "select hosts with -h"),
)

_VALUES = {
    "arch_string": ("ARCH", Column(13, suffix="")),
    "num_proc": ("NCPU", Column(4, right=True)),
    "m_socket": ("NSOC", Column(4, right=True)),
    "m_core": ("NCOR", Column(4, right=True)),
    "m_thread": ("NTHR", Column(4, right=True)),
    "load_avg": ("LOAD", Column(5, right=True)),
    "mem_total": ("MEMTOT", Column(7, right=True)),
    "mem_used": ("MEMUSE", Column(7, right=True)),
    "swap_total": ("SWAPTO", Column(7, right=True)),
    "swap_used": ("SWAPUS", Column(7, right=True, suffix="")),
}
FIELDS = {"Columns": [title for title, _ in _VALUES.values()]}

_JOB_HEADER = (
    "   job-ID  prior   name       user         state submit/start at     queue      master "
    "ja-task-ID ",
    "   " + "-" * 94,
)


class _Host(Struct):
    name: str
    values: dict[str, str] = {}
    resources: dict[str, tuple[str, str]] = {}
    queues: list[instances.View] = []
    jobs: list[Entry] = []


def main(argv: Sequence[str], context: Context) -> int:
    return run(GRAMMAR, _qhost, argv, context)


def _qhost(options: Options, context: Context) -> int:
    no_operands(options)
    site = Site(context.client)
    nodes: dict[str, NodeStatus] = {}
    for pattern in listed(options, "-h") or ["*"]:
        found = site.hosts(pattern)
        if not found and pattern not in ("*", "global"):
            original = f'error: can\'t resolve hostname "{printable(pattern)}"'
            raise Rejection("qhost without -h lists the hosts", original)
        nodes |= {node.name: node for node in found}
    views = instances.views(site, site.instances()) if "-q" in options else []
    users = listed(options, "-u") or ["*"]
    running = context.client.tasks(Filter(states=ON_NODE)) if options.last("-j", "-u") else ()
    jobs = entries(row for row in running if matches_any(row.owner.name, users))
    jobs = by_host(jobs, each_slot=True)
    hosts, wanted = [_Host("global")], listed(options, "-F")
    for name, node in sorted(nodes.items()):
        offered = instances.host_resources(node, site) if "-F" in options else {}
        hosts.append(
            _Host(
                name,
                _values(node),
                {key: offered[key] for key in offered if not wanted or key in wanted},
                [view for view in views if view.node.name == name],
                [entry for entry in jobs if entry.node == name],
            )
        )
    keys = [key for key in _VALUES if not ("-ncb" in options and key.startswith("m_"))]
    context.print(*(_xml if "-xml" in options else _text)(hosts, keys))
    return 0


def _values(node: NodeStatus) -> dict[str, str]:
    values = {"arch_string": architecture(), "mem_total": scaled(node.memory, 1)}
    values["num_proc"] = values["m_thread"] = str(node.cpus)
    if node.agent_pid is not None:
        values["mem_used"] = scaled(node.used_memory, 1)
    if (average := instances.load(node)) is not None:
        values["load_avg"] = f"{average:.2f}"
    return values


def _text(hosts: Sequence[_Host], keys: Sequence[str]) -> Iterator[str]:
    columns = [Column(23), *(_VALUES[key][1] for key in keys)]
    header = line(columns, ["HOSTNAME", *(_VALUES[key][0] for key in keys)])
    yield from (header, "-" * len(header))
    fields = [field for field in job_table.FIELDS if not field.views][:6]
    job_columns = [*(field.column for field in fields), Column(10, cut=""), Column(6)]
    for host in hosts:
        yield line(columns, [host.name, *(host.values.get(key, "-") for key in keys)])
        for at, (name, (source, value)) in enumerate(host.resources.items()):
            yield f"{'   ' if at else '    Host Resource(s):      '}{source}:{name}={value}"
        for view in host.queues:
            usage = f"0/{view.used}/{view.total}"
            yield f"   {view.queue.name:<20} {instances.QUEUE_TYPE:<5} {usage:<13} {view.states}"
        yield from _JOB_HEADER if host.jobs else ()
        for entry in host.jobs:
            cells = [field.value(entry) * job_table.is_shown(field, entry) for field in fields]
            cells += [entry.instance, entry.role]
            yield f"   {line(job_columns, cells)}{entry.task_ids or ' ' * 7}"


def _xml(hosts: Sequence[_Host], keys: Sequence[str]) -> Iterator[str]:
    def values(tag: str, owner: str, **named: object) -> Iterator[str]:
        for name, value in named.items():
            yield f"   <{tag} {owner}name='{name}'>{markup.escaped(value)}</{tag}>"

    yield from (markup.DECLARATION, f"<qhost {markup.namespace('qhost/qhost')}>")
    for host in hosts:
        yield f" <host name='{markup.escaped(host.name)}'>"
        yield from values("hostvalue", "", **{key: host.values.get(key, "-") for key in keys})
        for name, (source, value) in host.resources.items():
            yield f"   <resourcevalue name='{name}' dominance='{source}'>{value}</resourcevalue>"
        for view in host.queues:
            yield f" <queue name='{view.queue.name}'>"
            yield from values(
                "queuevalue",
                f"qname='{view.queue.name}' ",
                qtype_string=instances.QUEUE_TYPE,
                slots_used=view.used,
                slots=view.total,
                slots_resv=0,
                state_string=view.states,
            )
            yield " </queue>"
        for entry in host.jobs:
            row = entry.row
            yield f" <job name='{row.job}'>"
            yield from values(
                "jobvalue",
                f"jobid='{row.job}' ",
                priority=f"'{entry.priority:f}'",
                qinstance_name=entry.instance,
                job_name=row.spec.name,
                job_owner=row.owner.name,
                job_state=entry.state,
                start_time=int(entry.since),
                queue_name=entry.instance,
                pe_master=entry.role,
                **({"taskid": entry.task_ids} if row.array else {}),
            )
            yield " </job>"
        yield " </host>"
    yield "</qhost>"
