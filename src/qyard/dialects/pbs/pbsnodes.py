"""`pbsnodes`."""

from collections.abc import Iterable, Iterator, Sequence

from qyard.command.columns import Column, line
from qyard.command.context import Context
from qyard.dialects.options import Grammar, Option, Options, ignored, refused
from qyard.dialects.pbs import frame, render
from qyard.dialects.pbs.ids import Server
from qyard.dialects.pbs.site import Site, used_gpus
from qyard.formats.accounting_fields import job_id
from qyard.model.errors import QyardError
from qyard.model.task import State
from qyard.wire.requests import NodeStatus

GRAMMAR = Grammar(
    "pbsnodes [OPTION...] [NODE...]",
    (
        Option("-a", "", "all nodes, as without names"),
        Option("-v -H", "", "the same as without: each host is one vnode"),
        Option("-l", "", "nodes that are down or offline; or those in the STATE named, or all"),
        Option("-n", "", "Torque: with -l, add the note"),
        Option("-S", "", "one line for each node"),
        Option("-j", "", "with -S, its jobs and what is free"),
        Option("-L", "", "with -S, cut no value"),
        Option("-F", "json|dsv", "in this format"),
        Option("-D", "TEXT", "what separates the values of dsv, in place of |"),
        Option("-x", "", "as XML"),
        Option("-o", "", "mark as offline: running jobs go on, and none starts"),
        Option("-r -c", "", "clear that mark"),
        Option("-C -N", "TEXT", "set the comment; an empty one clears it"),
        Option("-s", "SERVER", "must be this cluster"),
        *frame.COMMON,
        ignored("-q", "", "errors are always shown"),
        refused("-d", "", "a node is down when its agent is; use -o"),
        refused("-m", "STATE", "the power of nodes is not managed"),
    ),
)

_SUMMARY = {
    "vnode": 15, "state": 15, "OS": 8, "hardware": 8, "host": 15, "queue": 10,
    "mem": -8, "ncpus": -7, "nmics": -7, "ngpus": -7, "comment": 9,
}  # fmt: skip
_JOB_SUMMARY = {
    "vnode": 15, "state": 15, "njobs": -6, "run": -5, "susp": -6,
    "mem(f/t)": -12, "ncpus(f/t)": -7, "nmics(f/t)": -7, "ngpus(f/t)": -7, "jobs": 7,
}  # fmt: skip
_SUMMARY_HEADER = (
    "vnode           state           OS       hardware host            queue        mem     ncpus"
    "   nmics   ngpus  comment",
)
_JOB_SUMMARY_HEADER = (
    f"{'':56}mem       ncpus   nmics   ngpus",
    "vnode           state           njobs   run   susp      f/t        f/t     f/t     f/t   jobs",
)
_JSON_NAMES = {
    "state": "State",
    "mem": "Memory",
    "njobs": "Total Jobs",
    "run": "Running Jobs",
    "susp": "Suspended Jobs",
}
_STATE_GROUPS = {
    "": ("down", "offline"),
    "all": ("free", "job-busy", "job-exclusive", "down", "offline"),
    "active": ("job-busy", "job-exclusive"),
    "busy": ("job-busy", "job-exclusive"),
    **{state: (state,) for state in ("free", "job-exclusive", "down", "offline", "unknown")},
}


def main(argv: Sequence[str], context: Context) -> int:
    return frame.run(GRAMMAR, _nodes, argv, context)


def _nodes(options: Options, context: Context) -> int:
    names, editing = options.operands.copy(), options.last("-o", "-r", "-C")
    if editing and not names:
        raise frame.UsageError("no node is named")
    if "-o" in options and "-r" in options:
        raise frame.UsageError("give only one of -o and -r")
    group = names.pop(0) if "-l" in options and names and names[0] in (*_STATE_GROUPS, "up") else ""
    render.chosen_format(options)
    site = Site(Server(context), context)
    site.server.check_name(options.text("-s"))
    nodes, status = [] if names else site.status.nodes, 0
    for name in names:
        try:
            nodes.append(site.node(name))
            if editing:
                drained = "-o" in options if options.last("-o", "-r") else None
                context.client.edit_node(
                    name, drained=drained, note=options.parsed("-C", str, None)
                )
        except QyardError as error:
            frame.complain(context, error.cause, str(error))
            status = 1
    if nodes and not editing:
        lines = (
            _states(site, nodes, group, options)
            if "-l" in options
            else _shown(site, nodes, options)
        )
        context.print(*lines)
    return status


def _states(site: Site, nodes: list[NodeStatus], group: str, options: Options) -> Iterator[str]:
    for node in nodes:
        state = site.node_state(node)
        if node.state == "up" if group == "up" else set(state.split(",")) & {*_STATE_GROUPS[group]}:
            note = node.note if "-n" in options or not site.torque else ""
            yield f"{node.name:20} {state:{26 * site.torque or 1}} {note}".rstrip()


def _shown(site: Site, nodes: list[NodeStatus], options: Options) -> Iterable[str]:
    form, delimiter = render.chosen_format(options), options.text("-D", "|")
    summary = options.last("-S", "-j") is not None
    describe = _job_summary if "-j" in options else _summary if summary else Site.node_attributes
    named = [(node.name, describe(site, node)) for node in nodes]
    if "-x" in options:
        return [render.as_xml("Node", "name", named)]
    if form == "json":
        if summary:
            named = [(name, {_json_name(k): v for k, v in row.items()}) for name, row in named]
        return [render.as_json("nodes", named, site.server.name, site.version)]
    if form == "dsv":
        return render.delimited("vnode=" if summary else "Name=", named, delimiter)
    return _table(named, options) if summary else render.full("", named, indent=5)


def _json_name(name: str) -> str:
    return _JSON_NAMES.get(name, name.replace("(f/t)", " f/t"))


def _table(named: render.Named, options: Options) -> Iterator[str]:
    widths = (_JOB_SUMMARY if "-j" in options else _SUMMARY).values()
    cut = None if "-L" in options else ""
    columns = [Column(abs(width), width < 0, cut if width > 0 else None) for width in widths]
    yield from _JOB_SUMMARY_HEADER if "-j" in options else _SUMMARY_HEADER
    yield " ".join("-" * column.width for column in columns)
    for name, attributes in named:
        *cells, last = (value or "--" for _, value in render.flattened(attributes))
        yield line(columns, [name, *cells]) + (last.replace(", ", ",") if "-j" in options else last)


def _rounded(size: int) -> str:
    power = min(max(size.bit_length() - 11, 0) // 10, 4)
    return f"{round(size / 1024 ** (power + 1))}{'kmgtp'[power]}b"


def _summary(site: Site, node: NodeStatus) -> render.Attributes:
    return {
        "state": site.node_state(node),
        "OS": "linux",
        "hardware": "--",
        "host": node.name,
        "queue": "--",
        "mem": _rounded(node.memory),
        "ncpus": node.cpus,
        "nmics": 0,
        "ngpus": len(node.gpus),
        "comment": node.note or "--",
    }


def _job_summary(site: Site, node: NodeStatus) -> render.Attributes:
    tasks = [task for task, _ in site.tasks_on(node)]
    suspended = sum(task.state is State.SUSPENDED for task in tasks)
    return {
        "state": site.node_state(node),
        "njobs": len(tasks),
        "run": len(tasks) - suspended,
        "susp": suspended,
        "mem(f/t)": f"{_rounded(max(node.memory - node.used_memory, 0))}/{_rounded(node.memory)}",
        "ncpus(f/t)": f"{max(node.cpus - node.used_cpus, 0)}/{node.cpus}",
        "nmics(f/t)": "0/0",
        "ngpus(f/t)": f"{len(node.gpus) - used_gpus(node)}/{len(node.gpus)}",
        "jobs": [job_id(task, task.indices) for task in tasks],
    }
