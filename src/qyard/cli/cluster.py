"""`qyard up`, `qyard down` and `qyard status`."""

from collections.abc import Sequence
from functools import partial
from itertools import product

from qyard.cli import nodes, queues, reservations
from qyard.cli.config import setting_type
from qyard.cli.control import live_jobs
from qyard.cli.parser import Parser, checked
from qyard.cli.views import print_json, print_table
from qyard.client import daemons
from qyard.client.cluster_json import status_json
from qyard.command.context import Context
from qyard.local import site
from qyard.local.delegation import step_aside
from qyard.local.home import host_name
from qyard.model.actions import Cancel
from qyard.model.errors import QyardError
from qyard.model.filters import Filter
from qyard.model.task import LIVE
from qyard.model.text import counted, printable
from qyard.model.units import format_size, parse_integer
from qyard.wire.requests import Status

_CANCEL_SECONDS = 90
_MOST_NODES = 64


def up(argv: Sequence[str], context: Context) -> int:
    parser = Parser(
        "up",
        context,
        "Start your cluster, or whichever of its daemons is missing. A submission does this too.\n"
        "What is left out is kept from last time, or else detected.",
        "",
        "--cpus 8 --memory 32G",
        "--cpus auto",
    )
    parser.add_argument(
        "--cpus", type=setting_type("cpus", "auto"), metavar="N", help="to offer, or auto"
    )
    parser.add_argument(
        "--memory", type=setting_type("memory", "auto"), metavar="SIZE", help="to offer, or auto"
    )
    parser.add_argument(
        "--gpus",
        type=setting_type("gpus", "auto"),
        metavar="[TYPE:]N",
        help="to offer, or none, or auto",
    )
    parser.add_argument(
        "--nodes",
        type=checked(partial(parse_integer, least=1, most=_MOST_NODES)),
        metavar="N",
        help="be node-1 to node-N, each with those CPUs and that memory",
    )
    parser.add_argument(
        "--take-over",
        action="store_true",
        help="use a cluster that another host made, which must no longer run there",
    )
    parser.add_json()
    options = parser.parse(argv)
    client = context.client

    if client.home.is_site and (options.nodes or options.take_over):
        parser.error("--nodes and --take-over are for a personal cluster")

    def own_nodes() -> list[str]:
        if client.home.is_site:
            return [site.load(client.home).host_name]
        return [label or host_name() for label in daemons.node_labels(client.home)]

    earlier = own_nodes()

    def configure(status: Status) -> None:
        kept = {each.key: each.value for each in status.assignments if each.host == earlier[0]}
        for name, key in product(own_nodes(), ("cpus", "memory", "gpus")):
            is_new = options.nodes and name not in earlier
            if value := getattr(options, key) or (is_new and kept.get(key, "auto")):
                client.configure(key, None if value == "auto" else value, name)
        for node in status.nodes if options.take_over else ():
            if node.name not in own_nodes():
                client.remove_node(node.name)

    step_aside()
    daemons.start(
        client.home, take_over=options.take_over, nodes=options.nodes, configure=configure
    )
    if options.json:
        return status(["--json"], context)
    found = client.status().nodes
    cpus, memory = sum(node.cpus for node in found), sum(node.memory for node in found)
    spread = f" on {len(found)} nodes" if len(found) > 1 else ""
    gpus = sum(len(node.gpus) for node in found)
    processors = counted(cpus, "CPU") + f", {counted(gpus, 'GPU')}" * bool(gpus)
    context.print(
        f"qyard is up with {processors} and {format_size(memory)} of memory{spread}, "
        f"in {printable(client.home.path)}"
    )
    return 0


def down(argv: Sequence[str], context: Context) -> int:
    parser = Parser(
        "down",
        context,
        "Stop the daemons. Running jobs carry on and pending ones wait, unless you cancel them.",
        "",
        "--cancel",
    )
    parser.add_argument("--cancel", action="store_true", help="end every job first")
    parser.add_json()
    options = parser.parse(argv)
    client = context.client
    if options.cancel and client.home.is_site and not client.home.has_store:
        parser.error("on a site, --cancel is for root on the head node")
    try:
        if options.cancel and client.home.has_store:
            _cancel_all(context)
    finally:
        was_up = daemons.stop(client.home)
    if options.json:
        print_json(context, {"was_up": was_up})
    return 0


def _cancel_all(context: Context) -> None:
    client = context.client
    # The server alone first, so that no pending job starts only to be cancelled.
    daemons.start(client.home, with_agent=False)
    while jobs := live_jobs(client):
        client.control(Cancel(), jobs)
        if not client.wait(jobs, 0):
            daemons.start(client.home)
        grace = max((node.settings.kill_grace for node in client.status().nodes), default=0)
        if not client.wait(jobs, grace + _CANCEL_SECONDS):
            raise QyardError("some jobs have not ended; the daemons were stopped all the same")


def status(argv: Sequence[str], context: Context) -> int:
    parser = Parser("status", context, "Show the daemons, nodes, GPUs and queues.", "", "--json")
    parser.add_json()
    options = parser.parse(argv)
    client = context.client
    found, counts = client.status(), client.counts(Filter(states=LIVE))
    totals = found.settings.resource
    if options.json:
        print_json(context, status_json(found, counts, client.home.path))
        return 0
    context.print(f"qyard {found.version} in {printable(client.home.path)}, server pid {found.pid}")
    if found.problem:
        context.print(f"Problem: {found.problem}")
    context.print(*(f"Warning: {warning}" for warning in found.warnings))
    context.print("")
    if found.heads:
        heads = ((h.head.name, f"{h.head.address}:{h.head.port}", h.state) for h in found.heads)
        print_table(context, ("HEAD", "ADDRESS", "STATE"), heads)
        context.print("")
    nodes.print_nodes(context, found.nodes)
    nodes.print_gpus(context, found.nodes)
    context.print("")
    queues.print_queues(context, found, counts)
    if found.reservations:
        context.print("")
        reservations.print_reservations(context, found.reservations)
    if totals:
        context.print("")
        rows = ((name, f"{found.free_resources[name]}/{totals[name]}") for name in totals)
        print_table(context, ("RESOURCE", "FREE"), rows)
    return 0
