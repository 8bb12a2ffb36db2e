"""`qyard lab`: its verbs, and those among them that change a cluster."""

import time
from collections.abc import Callable, Sequence
from functools import partial

from msgspec import to_builtins
from msgspec.structs import replace

from qyard.cli import lab_access, lab_get
from qyard.cli.lab_options import LabParser, group
from qyard.cli.parser import Verb, checked
from qyard.cli.views import print_json
from qyard.command.context import Context
from qyard.formats.sind_model import MOST_NODES, parse_cpus, parse_label, parse_memory
from qyard.lab import host, link
from qyard.lab.cluster import Lab, Labs, together
from qyard.lab.node import Node
from qyard.model.errors import QyardError
from qyard.model.text import printable
from qyard.model.units import parse_duration, parse_integer

_LARGEST_FILE = 1 << 20


def _note(context: Context, text: str) -> None:
    context.warn(f"qyard lab: note: {text}")


def _read(context: Context, path: str) -> bytes:
    if path == "-":
        content = bytes(context.stdin.buffer.read(_LARGEST_FILE + 1))
    else:
        with open(context.path(path), "rb") as file:
            content = file.read(_LARGEST_FILE + 1)
    if len(content) > _LARGEST_FILE:
        raise QyardError(f"{printable(path)} is too large for a cluster file")
    return content


def _create_cluster(argv: Sequence[str], context: Context) -> int:
    from qyard.formats import sind

    about = "Make a cluster, and return when it takes jobs. The default has one worker."
    parser = LabParser("create cluster", context, about, "", "dev --config cluster.yaml")
    add = parser.add_argument
    add("name", nargs="?", type=checked(parse_label), metavar="NAME", help="overrides the file's")
    add("--config", metavar="FILE", help="a cluster file in sind's format; - is stdin")
    add("--data", metavar="PATH", help="what nodes have as /data: a directory (.) or 'volume'")
    add("--wait", type=checked(parse_duration), metavar="TIME", help="give up after this long")
    add("--pull", action="store_true", help="for Docker; has no effect")
    add("--check", action="store_true", help="only read the file, and print the result as JSON")
    options = parser.parse(argv)
    content = sind.SHORTEST if options.config is None else _read(context, options.config)
    spec = sind.read(content, "stdin" if options.config == "-" else printable(options.config or ""))
    spec = replace(spec, name=options.name or spec.name, realm=options.realm or spec.realm)
    if options.pull:
        _note(context, "--pull is for Docker and has no effect")
    if options.data is not None and spec.data_source is not None:
        _note(context, "--data has no effect, since the file has storage.dataStorage")
    elif options.data is not None:
        spec = replace(spec, data_source="" if options.data == "volume" else options.data or ".")
    if options.check:
        print_json(context, to_builtins(spec))
        return 0
    began = time.monotonic()

    def progress(step: str) -> None:
        if options.verbose:
            context.warn(f"{time.monotonic() - began:6.2f} s  {step}")

    made = Labs.find(context.environment).create(
        spec, context.directory, context.environment, progress=progress, seconds=options.wait
    )
    for note in made.notes:
        _note(context, note)
    return 0


def _create_worker(argv: Sequence[str], context: Context) -> int:
    about = "Add workers. What is left out is as on the newest worker."
    parser = LabParser("create worker", context, about, "", "dev --count 2 --cpus 4 --memory 8g")
    parser.add_cluster()
    add = parser.add_argument
    how_many = checked(partial(parse_integer, least=1, most=MOST_NODES))
    add("--count", type=how_many, default=1, metavar="N")
    add("--cpus", type=checked(parse_cpus), metavar="N")
    add("--memory", type=checked(parse_memory), metavar="SIZE")
    add("--unmanaged", action="store_true", help="do not set qyard up on them")
    add("--image", help="for Docker; has no effect")
    options = parser.parse(argv)
    if options.image:
        _note(context, "--image is for Docker and has no effect")
    changes = {key: value for key in ("cpus", "memory") if (value := getattr(options, key))}
    if options.unmanaged:
        changes["managed"] = False
    for node in parser.lab().add_workers(options.count, **changes):
        parser.progress(f"added {node.name}")
    return 0


def _delete_cluster(argv: Sequence[str], context: Context) -> int:
    about = "End a cluster's processes and remove its files. A missing cluster is no error."
    parser = LabParser("delete cluster", context, about, "", "dev", "--all")
    parser.add_cluster()
    parser.add_argument("--all", action="store_true", help="every cluster of the realm")
    options = parser.parse(argv)
    if options.all and options.cluster:
        parser.error("give a name or --all, not both")
    for name in parser.labs.names(parser.realm) if options.all else [parser.cluster]:
        parser.progress(f"deleting {name}")
        parser.labs.delete(name, parser.realm)
    return 0


def _delete_worker(argv: Sequence[str], context: Context) -> int:
    about = "Remove workers. Their jobs are requeued if rerunnable, and else lost."
    parser = LabParser("delete worker", context, about, "worker-2", "'worker-[1-3].dev'")
    parser.add_nodes()
    parser.parse(argv)
    for cluster, names in parser.nodes():
        parser.progress(f"deleting {', '.join(names)}")
        cluster.remove_workers(names)
    return 0


def _on_nodes(command: str, about: str, *steps: Callable[[Node], None]) -> Verb:
    def verb(argv: Sequence[str], context: Context) -> int:
        examples = ("worker-0", "'controller,worker-[0-2].dev'")
        parser = LabParser(command, context, f"{about.capitalize()}.", *examples)
        parser.add_nodes()
        parser.parse(argv)
        for cluster, names in parser.nodes():
            with cluster.changing():
                for step in steps:
                    parser.progress(f"{step.__name__.replace('_', ' ')}: {', '.join(names)}")
                    # A worker that starts waits for its controller, and that for its store.
                    heads = [cluster[name] for name in names if cluster[name].serves_others]
                    if step is Node.power_on:
                        together(partial(step, node) for node in heads)
                    together(partial(step, cluster[name]) for name in names)
        return 0

    return verb, about


def _link(argv: Sequence[str], context: Context) -> int:
    about = "Let the nodes of two clusters reach each other, as NODE.CLUSTER. It needs root."
    parser = LabParser("link create", context, about, "north south")
    parser.add_argument("clusters", nargs=2, type=checked(parse_label), metavar="CLUSTER")
    names = parser.parse(argv).clusters
    link.connect(*(parser.labs.open(name, parser.realm) for name in names))
    return 0


def _on_link(name: str, about: str, step: Callable[[Lab], None]) -> Verb:
    def verb(argv: Sequence[str], context: Context) -> int:
        parser = LabParser(f"link {name}", context, f"{about.capitalize()}.", "north")
        parser.add_cluster()
        parser.parse(argv)
        step(parser.lab())
        return 0

    return verb, about


def _doctor(argv: Sequence[str], context: Context) -> int:
    LabParser("doctor", context, "Say whether you can make labs on this machine.", "").parse(argv)
    checks: dict[str, Callable[[], object]] = {
        f"namespaces, {'as root' if host.is_root() else 'with subordinate ids'}": host.check,
        "munged, for 'auth: munge'": partial(host.tool, "munged"),
        "nss-systemd, for nssSlurm and clientIds": partial(host.check_identity, "nssSlurm"),
        "sshd, for 'qyard lab ssh'": partial(host.tool, "sshd"),
        "ssh, for 'qyard lab ssh'": partial(host.tool, "ssh"),
    }
    status = 0
    for name, check in checks.items():
        try:
            check()
            context.print(f"ok       {name}")
        except QyardError as error:
            context.print(f"missing  {name}: {error}")
            status = 1
    return status


_Steps = tuple[str, *tuple[Callable[[Node], None], ...]]

_POWER: dict[str, _Steps] = {
    "shutdown": ("stop nodes in good order", Node.shutdown),
    "cut": ("stop nodes at once, with no word to their peers", Node.power_cut),
    "on": ("start stopped nodes", Node.power_on),
    "reboot": ("shut nodes down and start them", Node.shutdown, Node.power_on),
    "cycle": ("cut nodes off and start them", Node.power_cut, Node.power_on),
    "freeze": ("halt every process of nodes", Node.freeze),
    "unfreeze": ("let frozen nodes go on", Node.unfreeze),
}
_NETWORK: dict[str, _Steps] = {
    "cut": ("drop every packet to and from nodes", Node.cut_network),
    "heal": ("let their packets through again", Node.heal_network),
}

_VERBS: dict[str, Verb] = {
    "create": group(
        "create",
        "make a cluster, or add workers",
        {"cluster": (_create_cluster, "make a cluster"), "worker": (_create_worker, "add workers")},
    ),
    "delete": group(
        "delete",
        "remove a cluster, or workers",
        {
            "cluster": (_delete_cluster, "remove a cluster"),
            "worker": (_delete_worker, "remove workers"),
        },
    ),
    "get": group("get", "list clusters and nodes, print keys", lab_get.VERBS),
    **lab_access.VERBS,
    "power": group(
        "power",
        "stop, start and freeze nodes",
        {name: _on_nodes(f"power {name}", *row) for name, row in _POWER.items()},
    ),
    "network": group(
        "network",
        "cut and heal the network of nodes",
        {name: _on_nodes(f"network {name}", *row) for name, row in _NETWORK.items()},
    ),
    "link": group(
        "link",
        "join the networks of two clusters, and cut that link",
        {
            "create": (_link, "let the nodes of two clusters reach each other"),
            "cut": _on_link("cut", "drop every packet between linked clusters", link.cut),
            "heal": _on_link("heal", "let those packets through again", link.heal),
        },
    ),
    "doctor": (_doctor, "say whether you can make labs here"),
}

lab = group("", "", _VERBS)[0]
