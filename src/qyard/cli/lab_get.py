"""`qyard lab get`."""

import os
from base64 import b64encode
from collections.abc import Callable, Sequence
from pathlib import Path

from qyard.cli.lab_options import LabParser
from qyard.cli.parser import Verb
from qyard.cli.views import print_json, print_table
from qyard.command.context import Context
from qyard.lab.cluster import Lab
from qyard.lab.node import Node
from qyard.lab.record import NETWORK
from qyard.model.errors import QyardError
from qyard.model.text import printable
from qyard.model.units import format_size

Row = dict[str, object]

_CHOICES = ("identity", "auth", "security", "dialect")
_CLUSTER_COLUMNS = ("name", "status", "nodes", "workers", *_CHOICES, "users")
_NODE_COLUMNS = ("name", "cluster", "role", "ip", "status", "network", "cpus", "memory", "services")


def _parser(noun: str, context: Context, about: str, example: str = "") -> LabParser:
    parser = LabParser(f"get {noun}", context, about, example, f"{example} -o json".strip())
    parser.add_argument("-o", "--output", choices=("human", "json"), default="human")
    parser.add_argument("--json", dest="output", action="store_const", const="json", help="-o json")
    return parser


def _cell(column: str, value: object) -> str:
    if column == "memory" and isinstance(value, int):
        return format_size(value)
    return printable(",".join(value) if isinstance(value, list) else str(value)) or "-"


def _print(context: Context, columns: Sequence[str], rows: Sequence[Row]) -> None:
    cells = ([_cell(column, row[column]) for column in columns] for row in rows)
    print_table(context, [column.upper() for column in columns], cells)


def _node(lab: Lab, node: Node) -> Row:
    return {
        "name": node.name,
        "cluster": lab.name,
        "role": node.spec.role,
        "fqdn": node.full_name,
        "ip": node.address,
        "status": node.status,
        "network": "connected" if node.is_connected else "cut",
        "managed": node.spec.managed,
        "cpus": node.spec.cpus,
        "memory": node.spec.memory,
        "services": list(node.logs),
        "pid": node.pid,
    }


def _cluster(lab: Lab) -> Row:
    statuses, spec = {node.status for node in lab.nodes}, lab.spec
    chosen = {key: getattr(spec, key) for key in _CHOICES}
    return {
        "name": lab.name,
        "realm": spec.realm,
        "status": statuses.pop() if len(statuses) == 1 else "mixed",
        "nodes": len(lab.nodes),
        "workers": len(lab.workers),
        **{key: value if spec.managed else "" for key, value in chosen.items()},
        "users": [user.name for user in spec.users],
        "directory": str(lab.directory),
    }


def _clusters(parser: LabParser) -> list[Row]:
    rows = []
    for name in parser.labs.names(parser.realm):
        try:
            rows.append(_cluster(parser.labs.open(name, parser.realm)))
        except QyardError:
            blank: Row = dict.fromkeys(_CLUSTER_COLUMNS, "")
            rows.append(blank | {"name": name, "status": "incomplete"})
    return rows


def _realms(parser: LabParser) -> list[Row]:
    realms = sorted({realm for _, realm in parser.labs.everything()})
    return [{"name": realm, "clusters": parser.labs.names(realm)} for realm in realms]


def _listing(
    noun: str, about: str, columns: Sequence[str], find: Callable[[LabParser], list[Row]]
) -> Verb:
    def verb(argv: Sequence[str], context: Context) -> int:
        parser = _parser(noun, context, f"List {about}.")
        if parser.parse(argv).output == "json":
            print_json(context, find(parser))
        else:
            _print(context, columns, find(parser))
        return 0

    return verb, about


def _across(
    noun: str, about: str, columns: Sequence[str], find: Callable[[Lab], list[Row]]
) -> Verb:
    """A listing of one cluster, or of all in the realm that are complete."""

    def verb(argv: Sequence[str], context: Context) -> int:
        parser = _parser(noun, context, f"List {about}, of one cluster or of all.")
        parser.add_cluster()
        options = parser.parse(argv)
        complete = (str(row["name"]) for row in _clusters(parser) if row["status"] != "incomplete")
        names = [options.cluster] if options.cluster else complete
        rows = [row for name in names for row in find(parser.labs.open(name, parser.realm))]
        if options.output == "json":
            print_json(context, rows)
        else:
            _print(context, columns, rows)
        return 0

    return verb, about


def _nodes(lab: Lab) -> list[Row]:
    return [_node(lab, node) for node in lab.nodes]


def _networks(lab: Lab) -> list[Row]:
    status = "up" if lab.hub.pid else "down"
    return [{"cluster": lab.name, "subnet": f"{NETWORK}.0/24", "status": status}]


def _volumes(lab: Lab) -> list[Row]:
    own = lab.record.surroundings
    shared = {"/home": str(lab.hub.homes), lab.spec.data_path: own.data}
    shared |= {own.directory: own.directory} if own.directory else {}
    return [{"cluster": lab.name, "path": path, "source": shared[path]} for path in shared]


def _names(lab: Lab) -> list[Row]:
    return [{"cluster": lab.name, "hostname": n.full_name, "ip": n.address} for n in lab.nodes]


def _get_cluster(argv: Sequence[str], context: Context) -> int:
    parser = _parser("cluster", context, "Show a cluster and its nodes.")
    parser.add_cluster()
    options = parser.parse(argv)
    lab = parser.lab()
    if options.output == "json":
        print_json(context, _cluster(lab) | {"nodes": _nodes(lab)})
    else:
        _print(context, _CLUSTER_COLUMNS, [_cluster(lab)])
        context.print("")
        _print(context, _NODE_COLUMNS, _nodes(lab))
    return 0


def _get_node(argv: Sequence[str], context: Context) -> int:
    parser = _parser("node", context, "Show one node.", "worker-0.dev")
    parser.add_argument("node", metavar="NODE")
    options = parser.parse(argv)
    row = _node(*parser.node(options.node))
    if options.output == "json":
        print_json(context, row)
    else:
        _print(context, _NODE_COLUMNS, [row])
    return 0


def _get_mesh(argv: Sequence[str], context: Context) -> int:
    _parser("mesh", context, "There is no mesh: no cluster reaches another.").parse(argv)
    raise QyardError("there is no mesh: no cluster reaches another; see 'qyard lab get networks'")


def _ssh_file(noun: str, about: str, choose: Callable[[Lab], Path]) -> Verb:
    def verb(argv: Sequence[str], context: Context) -> int:
        parser = _parser(noun, context, f"Print {about}.")
        parser.add_cluster()
        options = parser.parse(argv)
        lab = parser.lab()
        if not lab.record.surroundings.has_ssh:
            raise QyardError("nodes run no sshd, since the host had none")
        path = choose(lab)
        text = os.fsdecode(path.read_bytes())
        if options.output == "json":
            print_json(context, {"path": str(path), "content": text})
        else:
            context.print(printable(str(path)) if noun == "ssh-config" else text.rstrip("\n"))
        return 0

    return verb, about


def _get_auth_key(argv: Sequence[str], context: Context) -> int:
    parser = _parser("auth-key", context, "Print a cluster's key in base64.")
    parser.add_cluster()
    about = "MUNGE's, the cluster key or that of tokens; by default what vouches for users"
    parser.add_argument("--type", choices=("munge", "slurm", "jwt"), help=about)
    options = parser.parse(argv)
    lab = parser.lab()
    kind = options.type or ("munge" if lab.spec.auth == "munge" else "slurm")
    if kind == "munge" and "munge" in lab.controller.logs:
        key = b64encode(lab.munge_key.read_bytes()).decode()
    elif kind == "slurm" and lab.spec.managed:
        key = lab.in_control.qyard("site", "key").strip()
    elif kind == "jwt" and lab.spec.managed:
        key = lab.in_control.qyard("token", "--key").strip()
    else:
        raise QyardError(f"the cluster {lab.name} has no {kind} key")
    if options.output == "json":
        print_json(context, {"type": kind, "key": key})
    else:
        context.print(key)
    return 0


VERBS: dict[str, Verb] = {
    "cluster": (_get_cluster, "one cluster and its nodes"),
    "clusters": _listing("clusters", "the clusters of the realm", _CLUSTER_COLUMNS, _clusters),
    "node": (_get_node, "one node"),
    "nodes": _across("nodes", "the nodes", _NODE_COLUMNS, _nodes),
    "realms": _listing("realms", "the realms that have clusters", ("name", "clusters"), _realms),
    "networks": _across("networks", "the networks", ("cluster", "subnet", "status"), _networks),
    "volumes": _across(
        "volumes", "the shared directories", ("cluster", "path", "source"), _volumes
    ),
    "dns": _across("dns", "the names that nodes know", ("cluster", "hostname", "ip"), _names),
    "mesh": (_get_mesh, "there is none"),
    "auth-key": (_get_auth_key, "MUNGE's key, the cluster key or that of tokens"),
    "ssh-config": _ssh_file("ssh-config", "the path of a file for ssh -F", lambda x: x.keys.config),
    "ssh-private-key": _ssh_file("ssh-private-key", "the login key", lambda x: x.keys.private),
    "ssh-public-key": _ssh_file("ssh-public-key", "its public half", lambda x: x.keys.public),
    "ssh-known-hosts": _ssh_file("ssh-known-hosts", "the host key", lambda x: x.keys.known_hosts),
}
