"""The reader of sind's cluster file."""

import os
import re
from collections.abc import Collection, Iterator
from functools import partial
from itertools import count
from typing import Any

from qyard.formats import sind_yaml
from qyard.formats.sind_model import (
    DEFAULT_NAME,
    DEFAULT_REALM,
    MOST_NODES,
    ROLES,
    SYSTEM_IDS,
    ClusterSpec,
    NodeSpec,
    User,
    parse_cpus,
    parse_label,
    parse_memory,
)
from qyard.formats.sind_slurm import Translation
from qyard.formats.sind_yaml import Value
from qyard.model.errors import QyardError
from qyard.model.text import quoted, suggestion
from qyard.model.units import parse_flag, parse_integer, parse_size

SHORTEST = b"kind: Cluster"

_TOP = ("kind", "name", "realm", "defaults", "storage", "nodes", "slurm", "groups", "users")
_DOCKER_ONLY = ("image", "capAdd", "capDrop", "devices", "securityOpt")
_DEFAULTS = ("cpus", "memory", "tmpSize", *_DOCKER_ONLY)
_NODE = ("role", "count", "managed", "backupController", *_DEFAULTS)
_ACCOUNTING = ("accounts", "coordinator", "adminLevel")
_SLURM = ("main", "cgroup", "gres", "topology", "plugstack", "slurmdbd")
_DIALECTS = ("slurm", "pbs", "torque", "sge")
_RESERVED_IDS = (65534, 65535)
_NOT_FOR_DATA = ("bin", "dev", "etc", "lib", "lib64", "proc", "root", "run", "sbin", "sys", "usr")

Fields = dict[str, Value]


def read(content: bytes, source: str) -> ClusterSpec:
    """`source` is what messages call the file."""
    document = sind_yaml.load(content, source)
    top = document.fields((*_TOP, "accounts", "identity", "qyard"))
    if "kind" not in top:
        document.fail("the file must say 'kind: Cluster'")
    top["kind"].choice(["Cluster"])
    _refuse_accounting(top)
    if "identity" in top:
        _check_identity(top["identity"])
    notes: list[str] = []
    nodes = _nodes(top, notes)
    users, groups = _identities(top)
    data_source, data_path = _storage(top, notes)
    own = _section(top, "qyard", ("auth", "security", "dialect", "settings"))
    for key in ("slurm", "qyard"):
        if key in top and not nodes[0].managed:
            top[key].fail(f"{key} has no effect where the controller has 'managed: false'")
    translation = Translation([n.name for n in nodes if n.role == "worker" and n.managed], notes)
    for key, value in _section(top, "slurm", _SLURM).items():
        if key != "main":
            notes.append(f"{value.place}: slurm.{key} has no equivalent and is not applied")
            continue
        for fragment in value.fields().values() if value.is_map else [value]:
            translation.read(fragment.lines())
    for key, value in _section(own, "settings", None).items():
        translation.set(key, value)

    def chosen(key: str, *choices: str) -> str:
        return own[key].choice(choices) if key in own else choices[0]

    return ClusterSpec(
        name=top["name"].parse(parse_label) if "name" in top else DEFAULT_NAME,
        realm=top["realm"].parse(parse_label) if "realm" in top else DEFAULT_REALM,
        nodes=nodes,
        users=users,
        groups=groups,
        data_source=data_source,
        data_path=data_path,
        auth=chosen("auth", "munge", "key"),
        security=chosen("security", "tls", "plain"),
        dialect=chosen("dialect", *_DIALECTS),
        settings=translation.settings,
        queues=translation.queues,
        queue_verbs=translation.queue_verbs,
        notes=tuple(notes),
    )


def _section(fields: Fields, key: str, known: Collection[str] | None) -> Fields:
    return fields[key].fields(known) if key in fields else {}


def _items(fields: Fields, key: str) -> list[Value]:
    return fields[key].items() if key in fields else []


def _refuse_accounting(fields: Fields) -> None:
    for key in _ACCOUNTING:
        if key in fields:
            fields[key].fail(f"{key} is not supported: the lab has no accounts")


def _check_identity(value: Value) -> None:
    fields = value.fields(("mode", "controllerUsers")) if value.is_map else {"mode": value}
    if "mode" in fields:
        mode = fields["mode"].choice(("local", "nssSlurm", "clientIds"))
        if mode != "local":
            fields["mode"].fail(f"the identity mode {mode} is not supported: only local is")
    if "controllerUsers" in fields and fields["controllerUsers"].parse(parse_flag):
        fields["controllerUsers"].fail("controllerUsers is not supported: it needs clientIds")


def _tmp_size(text: str) -> int:
    if not (size := parse_size(text, bare_unit=1)):
        raise QyardError("it cannot be zero")
    return size


def _sizes(fields: Fields, notes: list[str]) -> dict[str, Any]:
    for key in _DOCKER_ONLY:
        if key in fields:
            notes.append(f"{fields[key].place}: {key} is for Docker and has no effect")
    parsers = {"cpus": parse_cpus, "memory": parse_memory, "tmpSize": _tmp_size}
    return {
        key.replace("Size", "_size"): fields[key].parse(parser)
        for key, parser in parsers.items()
        if key in fields
    }


def _node_fields(item: Value) -> Fields:
    if not item.is_map:
        return {"role": item.part(item.text(), key="a node's role")}
    fields = item.fields((*_NODE, *ROLES))
    role = next((key for key in fields if key in ROLES), None)
    if role and len(fields) == 1:
        return {"role": item.part(role), "count": fields[role]}
    if role or "role" not in fields:
        item.fail("write a node as 'worker', as 'worker: 3', or as 'role: worker' with other keys")
    return fields


def _nodes(top: Fields, notes: list[str]) -> tuple[NodeSpec, ...]:
    """In the order of `ROLES`, so the controller is first."""
    defaults = _sizes(_section(top, "defaults", _DEFAULTS), notes)
    if "nodes" not in top:
        controller = NodeSpec("controller", "controller", **defaults)
        return controller, NodeSpec("worker-0", "worker", **defaults)
    entries = [(f["role"].choice(ROLES), f) for f in map(_node_fields, top["nodes"].items())]
    nodes: list[NodeSpec] = []
    for role, fields in sorted(entries, key=lambda entry: ROLES.index(entry[0])):
        if (backup := fields.get("backupController")) and backup.parse(parse_flag):
            backup.fail("backupController is not supported: a cluster has one controller")
        managed = cluster_is_managed = nodes[0].managed if nodes else True
        if flag := fields.get("managed"):
            managed = flag.parse(parse_flag)
            if managed and not cluster_is_managed:
                flag.fail("no node can be managed where the controller has 'managed: false'")
            if role == "submitter":
                flag.fail("managed is not for the submitter, which follows the controller")
        wanted = fields["count"].parse(parse_integer) or 1 if "count" in fields else 1
        present = sum(node.role == role for node in nodes)
        if role != "worker" and present + wanted > 1:
            fields["role"].fail(f"a cluster cannot have more than one {role}")
        if len(nodes) + wanted > MOST_NODES:
            fields["role"].fail(f"a cluster cannot have more than {MOST_NODES} nodes")
        if role in ("db", "api") and managed:
            notes.append(f"{fields['role'].place}: the {role} node exists, and runs no {role}")
        sizes = defaults | _sizes(fields, notes)
        for number in range(present, present + wanted):
            name = f"{role}-{number}" if role == "worker" else role
            nodes.append(NodeSpec(name, role, managed=managed, **sizes))
    for role in ("controller", "worker"):
        if all(node.role != role for node in nodes):
            top["nodes"].fail(f"nodes must have a {role}")
    return tuple(nodes)


def _account_name(text: str) -> str:
    if not re.fullmatch(r"[a-z_][a-z0-9_-]{0,31}", text):
        raise QyardError(
            f"{quoted(text)} cannot name a user or a group: use up to 32 lowercase letters, "
            "digits, '_' and '-', and begin with a letter or '_'"
        )
    if text in SYSTEM_IDS:
        raise QyardError(f"every node already has {text}")
    return text


def _declared(items: list[Value], known: Collection[str]) -> dict[str, Fields]:
    declared: dict[str, Fields] = {}
    for item in items:
        fields = item.fields(known) if item.is_map else {"name": item}
        if "name" not in fields:
            item.fail(f"{item.key} needs a name")
        if (name := fields["name"].parse(_account_name)) in declared:
            item.fail(f"{name} was already declared on line {declared[name]['name'].line}")
        declared[name] = fields
    return declared


def _given_ids(declared: dict[str, Fields], key: str) -> dict[str, int]:
    owners: dict[int, str] = {}
    for name, fields in declared.items():
        if value := fields.get(key):
            number = value.parse(partial(parse_integer, least=1000, most=2**31 - 1))
            if number in owners or number in _RESERVED_IDS:
                value.fail(f"the {key} {number} belongs to {owners.get(number, 'the system')}")
            owners[number] = name
    return {name: number for number, name in owners.items()}


def _free_ids(*taken: Collection[int]) -> Iterator[int]:
    return (n for n in count(1000) if all(n not in ids for ids in (_RESERVED_IDS, *taken)))


def _identities(top: Fields) -> tuple[tuple[User, ...], dict[str, int]]:
    groups = _declared(_items(top, "groups"), ("name", "gid"))
    users = _declared(_items(top, "users"), ("name", "uid", "group", "groups", *_ACCOUNTING))
    uids, gids = _given_ids(users, "uid"), _given_ids(groups, "gid")
    for name, fields in users.items():
        _refuse_accounting(fields)
        is_private = "group" not in fields
        if name not in uids:
            uids[name] = next(_free_ids(uids.values(), gids.values() if is_private else ()))
        if is_private and (name in groups or uids[name] in gids.values()):
            fields["name"].fail(
                f"the private group of {name} (gid {uids[name]}) clashes with a declared group; "
                "name the primary group with 'group'"
            )
        if is_private:
            gids[name] = uids[name]
    for name in groups:
        if name not in gids:
            gids[name] = next(_free_ids(gids.values()))

    def group(value: Value) -> str:
        if (name := value.text()) not in groups:
            value.fail(f"{quoted(name)} is not declared under groups{suggestion(name, groups)}")
        return name

    return tuple(
        User(
            name,
            uids[name],
            gids[group(fields["group"]) if "group" in fields else name],
            tuple(map(group, _items(fields, "groups"))),
        )
        for name, fields in users.items()
    ), gids


def _mount_path(text: str) -> str:
    if not text.startswith("/"):
        raise QyardError(f"{quoted(text)} is not an absolute path")
    path = os.path.normpath("/" + text.lstrip("/"))
    whole = ("/", "/home", "/tmp", "/var", "/var/lib", "/var/log")
    if path in whole or path.split("/")[1] in _NOT_FOR_DATA:
        raise QyardError(f"nodes need {quoted(path)} for themselves")
    return path


def _storage(top: Fields, notes: list[str]) -> tuple[str | None, str]:
    storage = _section(top, "storage", ("dataStorage", "cvmfs"))
    if "cvmfs" in storage and storage["cvmfs"].parse(parse_flag):
        notes.append(f"{storage['cvmfs'].place}: cvmfs has no effect; nodes see the host's /cvmfs")
    data = _section(storage, "dataStorage", ("type", "hostPath", "mountPath"))
    path = data["mountPath"].parse(_mount_path) if "mountPath" in data else "/data"
    kind = data["type"].choice(("volume", "hostPath")) if "type" in data else None
    if "hostPath" in data:
        if kind == "volume":
            data["hostPath"].fail("hostPath does not go with 'type: volume'")
        return data["hostPath"].text() or ".", path
    if kind == "hostPath":
        data["type"].fail("'type: hostPath' needs a hostPath")
    return "" if kind else None, path
