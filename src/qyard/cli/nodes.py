"""`qyard node`."""

from argparse import Namespace
from collections.abc import Callable, Sequence
from itertools import chain

from qyard.cli.parser import Parser, Verb, checked, dispatch
from qyard.cli.views import print_json, print_table
from qyard.client.cluster_json import node_json
from qyard.command.context import Context
from qyard.formats import hostlist
from qyard.model.task import WHOLE_GPU
from qyard.model.text import printable, unknown
from qyard.model.units import format_size
from qyard.wire.requests import GpuStatus, NodeStatus


def _gpu_count(node: NodeStatus) -> str:
    taken = sum(bool(gpu.holders or gpu.foreign) for gpu in node.gpus)
    return f"{taken}/{len(node.gpus)}" if node.gpus else ""


_COLUMNS: dict[str, Callable[[NodeStatus], str]] = {
    "NODE": lambda node: printable(node.name),
    "STATE": lambda node: node.state,
    "CPUS": lambda node: f"{node.used_cpus}/{node.cpus}",
    "MEMORY": lambda node: f"{format_size(node.used_memory)}/{format_size(node.memory)}",
    "GPUS": _gpu_count,
    "JOBS": lambda node: str(node.tasks),
    "FEATURES": lambda node: ",".join(node.settings.features),
    "CONTAINMENT": lambda node: node.containment,
    "NOTE": lambda node: node.note,
}


def print_nodes(context: Context, found: Sequence[NodeStatus]) -> None:
    unused = [title for title in ("GPUS", "FEATURES") if not any(map(_COLUMNS[title], found))]
    shown = {title: cell for title, cell in _COLUMNS.items() if title not in unused}
    print_table(context, list(shown), ([cell(node) for cell in shown.values()] for node in found))


def _holders(gpu: GpuStatus) -> str:
    held = [
        f"{printable(each.user)} (job {each.job}"
        + (f", {each.part / WHOLE_GPU:g} of it)" if each.part < WHOLE_GPU else ")")
        for each in gpu.holders
    ]
    return ", ".join(held + ["busy outside qyard"] * gpu.foreign) or "free"


def print_gpus(context: Context, found: Sequence[NodeStatus]) -> None:
    rows = [
        (
            printable(node.name),
            str(position),
            printable(gpu.device.type),
            format_size(gpu.device.memory) if gpu.device.memory else "-",
            _holders(gpu) if node.agent_pid or gpu.holders else "its node is down",
        )
        for node in found
        for position, gpu in enumerate(node.gpus)
    ]
    if not rows:
        return
    context.print("")
    print_table(context, ("NODE", "GPU", "TYPE", "MEMORY", "HELD BY"), rows)
    if lax := [node.name for node in found if node.gpus and not node.denies_gpus]:
        where = printable(hostlist.compress(lax))
        context.print(f"Denial is off on {where}: only CUDA_VISIBLE_DEVICES keeps jobs apart.")
    else:
        context.print("Denial is on: a job cannot open a GPU that it was not given.")


def _list(argv: Sequence[str], context: Context) -> int:
    parser = Parser("node list", context, "List the nodes, with what is in use.", "", "--json")
    parser.add_json()
    as_json = parser.parse(argv).json
    found = context.client.status().nodes
    if as_json:
        print_json(context, list(map(node_json, found)))
    else:
        print_nodes(context, found)
        print_gpus(context, found)
    return 0


def _parse(parser: Parser, argv: Sequence[str], context: Context) -> Namespace:
    """With `names`, which are all checked before any node is touched."""
    about, hosts = "such as ada or n[1-4],big", checked(hostlist.expand_some)
    parser.add_argument("names", nargs="+", type=hosts, metavar="NODES", help=about)
    options = parser.parse(argv)
    options.names = list(dict.fromkeys(chain(*options.names)))
    if len(options.names) > 1:
        known = {node.name for node in context.client.status().nodes}
        if missing := [name for name in options.names if name not in known]:
            raise unknown("node", missing[0], known)
    return options


def _drain(argv: Sequence[str], context: Context) -> int:
    about = "Start no more jobs on nodes. Those that run there carry on."
    parser = Parser("node drain", context, about, "ada --note 'new disk on Friday'", "'n[1-4]'")
    parser.add_argument("--note", default="", help="shown to whoever waits for them")
    options = _parse(parser, argv, context)
    for name in options.names:
        context.client.edit_node(name, drained=True, note=printable(options.note))
    return 0


def _resume(argv: Sequence[str], context: Context) -> int:
    parser = Parser("node resume", context, "Start jobs on drained nodes again.", "ada")
    for name in _parse(parser, argv, context).names:
        context.client.edit_node(name, drained=False, note="")
    return 0


def _remove(argv: Sequence[str], context: Context) -> int:
    about = "Forget nodes that are down. Their jobs are requeued if rerunnable, and else lost."
    for name in _parse(Parser("node remove", context, about, "ada"), argv, context).names:
        context.client.remove_node(name)
    return 0


def _give_up(argv: Sequence[str], context: Context) -> int:
    about = (
        "Declare that the jobs of nodes that are down no longer run. They are requeued if\n"
        "rerunnable, and else lost. Be sure of it, or a job may run twice at once."
    )
    for name in _parse(Parser("node give-up", context, about, "ada"), argv, context).names:
        context.client.give_up_jobs(name)
    return 0


_VERBS: dict[str, Verb] = {
    "list": (_list, "list the nodes"),
    "drain": (_drain, "start no more jobs on a node"),
    "resume": (_resume, "start jobs on it again"),
    "give-up": (_give_up, "give up the jobs of a node that is down"),
    "remove": (_remove, "forget a node that is down, and give up its jobs"),
}


def node(argv: Sequence[str], context: Context) -> int:
    return dispatch("node", _VERBS, argv, context)
