"""`qyard node`."""

from collections.abc import Sequence

from msgspec.structs import asdict

from qyard.cli.parser import Parser, Verb, dispatch
from qyard.cli.views import print_json, print_table
from qyard.command.context import Context
from qyard.model.text import printable
from qyard.model.units import format_size
from qyard.wire.requests import NodeStatus


def to_json(node: NodeStatus) -> dict[str, object]:
    fields = asdict(node)
    del fields["settings"]
    return {"name": node.name, "state": node.state} | fields


def print_nodes(context: Context, found: Sequence[NodeStatus]) -> None:
    rows = (
        (
            printable(each.name),
            each.state,
            f"{each.used_cpus}/{each.cpus}",
            f"{format_size(each.used_memory)}/{format_size(each.memory)}",
            str(each.tasks),
            each.containment,
            each.note,
        )
        for each in found
    )
    print_table(context, ("NODE", "STATE", "CPUS", "MEMORY", "JOBS", "CONTAINMENT", "NOTE"), rows)


def _list(argv: Sequence[str], context: Context) -> int:
    parser = Parser("node list", context, "List the nodes, with what is in use.", "", "--json")
    parser.add_json()
    as_json = parser.parse(argv).json
    found = context.client.status().nodes
    if as_json:
        print_json(context, list(map(to_json, found)))
    else:
        print_nodes(context, found)
    return 0


def _drain(argv: Sequence[str], context: Context) -> int:
    about = "Start no more jobs on a node. Those that run there carry on."
    parser = Parser("node drain", context, about, "ada --reason 'new disk on Friday'")
    parser.add_argument("name", metavar="NODE")
    parser.add_argument("--reason", default="", help="shown to whoever waits for it")
    options = parser.parse(argv)
    context.client.edit_node(options.name, drained=True, note=printable(options.reason))
    return 0


def _resume(argv: Sequence[str], context: Context) -> int:
    parser = Parser("node resume", context, "Start jobs on a drained node again.", "ada")
    parser.add_argument("name", metavar="NODE")
    context.client.edit_node(parser.parse(argv).name, drained=False, note="")
    return 0


def _remove(argv: Sequence[str], context: Context) -> int:
    about = "Forget a node that is down. Its jobs are requeued if rerunnable, and else lost."
    parser = Parser("node remove", context, about, "ada")
    parser.add_argument("name", metavar="NODE")
    context.client.remove_node(parser.parse(argv).name)
    return 0


def _give_up(argv: Sequence[str], context: Context) -> int:
    about = (
        "Declare that the jobs of a node that is down no longer run. They are requeued if\n"
        "rerunnable, and else lost. Be sure of it, or a job may run twice at once."
    )
    parser = Parser("node give-up", context, about, "ada")
    parser.add_argument("name", metavar="NODE")
    context.client.give_up_jobs(parser.parse(argv).name)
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
