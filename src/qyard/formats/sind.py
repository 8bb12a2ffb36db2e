"""The reader of sind's cluster file."""

import os
from typing import Any, cast, get_args

from qyard.formats import sind_users, yaml_values
from qyard.formats.sind_model import (
    BACKUP,
    DEFAULT_NAME,
    DEFAULT_REALM,
    MOST_NODES,
    ROLES,
    ClusterSpec,
    NodeSpec,
    parse_cpus,
    parse_label,
    parse_memory,
)
from qyard.formats.sind_slurm import Translation
from qyard.formats.slurm_conf import ENFORCE
from qyard.formats.yaml_values import Fields, Value, section
from qyard.model.account_edits import Edit, PutAssociation
from qyard.model.errors import QyardError
from qyard.model.setting_values import enforced
from qyard.model.spec import DEFAULT_QOS
from qyard.model.text import quoted
from qyard.model.units import parse_flag, parse_integer, parse_size
from qyard.model.users import IdentityMode

SHORTEST = b"kind: Cluster"

_TOP = (
    *("kind", "name", "realm", "defaults", "storage", "nodes", "slurm"),
    *("groups", "users", "accounts", "identity", "qyard"),
)
_DOCKER_ONLY = ("image", "capAdd", "capDrop", "devices", "securityOpt")
_DEFAULTS = ("cpus", "memory", "tmpSize", *_DOCKER_ONLY)
_NODE = ("role", "count", "managed", "backupController", *_DEFAULTS)
_SLURM = ("main", "cgroup", "gres", "topology", "plugstack", "slurmdbd")
_DIALECTS = ("slurm", "pbs", "torque", "sge")
_NOT_FOR_DATA = ("bin", "dev", "etc", "lib", "lib64", "proc", "root", "run", "sbin", "sys", "usr")


def read(content: bytes, source: str) -> ClusterSpec:
    """`source` is what messages call the file."""
    top = _top(content, source)
    notes: list[str] = []
    nodes = _nodes(top, notes)
    identity, controller_users = _identity(top, managed=nodes[0].managed)
    users, groups = sind_users.linux_accounts(top)
    data_source, data_path = _storage(top, notes)
    own = section(top, "qyard", ("auth", "security", "dialect", "settings"))
    for key in ("slurm", "qyard"):
        if key in top and not nodes[0].managed:
            top[key].fail(f"{key} has no effect where the controller has 'managed: false'")
    workers = [node.name for node in nodes if node.role == "worker" and node.managed]
    translation = Translation(workers, groups, notes)
    if nodes[0].managed and any(node.name == BACKUP for node in nodes):
        translation.add_backup()
    for key, value in section(top, "slurm", _SLURM).items():
        if key != "main":
            notes.append(f"{value.place}: slurm.{key} has no equivalent and is not applied")
            continue
        for fragment in value.fields().values() if value.is_map else [value]:
            translation.read(fragment.lines())
    for key, value in section(own, "settings").items():
        translation.set(key, value)
    accounts = _accounts(top, nodes, translation, notes)

    def chosen(key: str, *choices: str) -> str:
        return own[key].choice(choices) if key in own else choices[0]

    auth = chosen("auth", *(("key", "munge") if identity == "clientIds" else ("munge", "key")))
    if identity == "clientIds" and auth != "key":
        own["auth"].fail("the identity clientIds needs 'auth: key', which is its default")
    return ClusterSpec(
        name=top["name"].parse(parse_label) if "name" in top else DEFAULT_NAME,
        realm=top["realm"].parse(parse_label) if "realm" in top else DEFAULT_REALM,
        nodes=nodes,
        users=users,
        groups=groups,
        identity=identity,
        controller_users=controller_users,
        accounts=accounts,
        data_source=data_source,
        data_path=data_path,
        auth=auth,
        security=chosen("security", "tls", "plain"),
        dialect=chosen("dialect", *_DIALECTS),
        settings=translation.settings,
        queues=translation.queues,
        queue_verbs=translation.queue_verbs,
        notes=tuple(notes),
    )


def read_accounts(content: bytes, source: str, notes: list[str]) -> list[Edit]:
    """Only the accounts and their users, for a cluster that exists."""
    return sind_users.account_edits(_top(content, source), notes, qos=None)


def _top(content: bytes, source: str) -> Fields:
    document = yaml_values.load(content, source, "the shortest cluster file is 'kind: Cluster'")
    top = document.fields(_TOP)
    if "kind" not in top:
        document.fail("the file must say 'kind: Cluster'")
    top["kind"].choice(["Cluster"])
    return top


def _identity(top: Fields, *, managed: bool) -> tuple[IdentityMode, bool]:
    if "identity" not in top:
        return "local", False
    value = top["identity"]
    fields = value.fields(("mode", "controllerUsers")) if value.is_map else {"mode": value}
    mode = fields["mode"].choice(get_args(IdentityMode)) if "mode" in fields else "local"
    if mode != "local" and not managed:
        value.fail("the identity can only be local where the controller has 'managed: false'")
    flag = fields.get("controllerUsers")
    if flag and flag.parse(parse_flag):
        if mode != "clientIds":
            flag.fail(f"controllerUsers needs 'mode: clientIds'; under {mode} it has the users")
        return "clientIds", True
    return cast(IdentityMode, mode), False


def _accounts(
    top: Fields, nodes: tuple[NodeSpec, ...], translation: Translation, notes: list[str]
) -> tuple[Edit, ...]:
    edits = sind_users.account_edits(top, notes, [DEFAULT_QOS])
    enforcing = enforced(translation.settings[ENFORCE])
    if not any(node.role == "db" and node.managed for node in nodes):
        if feature := top.get("accounts") or (enforcing and translation.enforcement):
            feature.fail(f"{feature.key} needs a managed db: add 'db' to nodes")
        return tuple(edits) if enforcing else ()
    limited = (isinstance(each, PutAssociation) and each.association.limits for each in edits)
    if any(limited) and "limits" not in enforcing:
        notes.append(
            f"{top['accounts'].place}: the limits are not enforced; "
            "put AccountingStorageEnforce=associations,limits into slurm.main"
        )
    return tuple(edits)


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
    defaults = _sizes(section(top, "defaults", _DEFAULTS), notes)
    if "nodes" not in top:
        controller = NodeSpec("controller", "controller", **defaults)
        return controller, NodeSpec("worker-0", "worker", **defaults)
    entries = [(f["role"].choice(ROLES), f) for f in map(_node_fields, top["nodes"].items())]
    nodes: list[NodeSpec] = []
    for role, fields in sorted(entries, key=lambda entry: ROLES.index(entry[0])):
        backup = fields.get("backupController")
        if backup and backup.parse(parse_flag) and role != "controller":
            backup.fail("backupController is only for the controller")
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
        sizes = defaults | _sizes(fields, notes)
        for number in range(present, present + wanted):
            name = f"{role}-{number}" if role == "worker" else role
            nodes.append(NodeSpec(name, role, managed=managed, **sizes))
        if backup and backup.parse(parse_flag):
            nodes.append(NodeSpec(BACKUP, role, managed=managed, **sizes))
            if managed:
                nodes += _missing_db(backup, entries, defaults, notes)
    for role in ("controller", "worker"):
        if all(node.role != role for node in nodes):
            top["nodes"].fail(f"nodes must have a {role}")
    return tuple(nodes)


def _missing_db(
    backup: Value, entries: list[tuple[str, Fields]], sizes: dict[str, Any], notes: list[str]
) -> list[NodeSpec]:
    """On either controller, the store would fail with it."""
    for role, fields in entries:
        if role == "db":
            if (flag := fields.get("managed")) and not flag.parse(parse_flag):
                flag.fail("backupController needs a managed db, which holds the controllers' state")
            return []
    notes.append(f"{backup.place}: a db node is added, to hold the state of both controllers")
    return [NodeSpec("db", "db", **sizes)]


def _mount_path(text: str) -> str:
    if not text.startswith("/"):
        raise QyardError(f"{quoted(text)} is not an absolute path")
    path = os.path.normpath("/" + text.lstrip("/"))
    whole = ("/", "/home", "/tmp", "/var", "/var/lib", "/var/log")
    if path in whole or path.split("/")[1] in _NOT_FOR_DATA:
        raise QyardError(f"nodes need {quoted(path)} for themselves")
    return path


def _storage(top: Fields, notes: list[str]) -> tuple[str | None, str]:
    storage = section(top, "storage", ("dataStorage", "cvmfs"))
    if "cvmfs" in storage and storage["cvmfs"].parse(parse_flag):
        notes.append(f"{storage['cvmfs'].place}: cvmfs has no effect; nodes see the host's /cvmfs")
    data = section(storage, "dataStorage", ("type", "hostPath", "mountPath"))
    path = data["mountPath"].parse(_mount_path) if "mountPath" in data else "/data"
    kind = data["type"].choice(("volume", "hostPath")) if "type" in data else None
    if "hostPath" in data:
        if kind == "volume":
            data["hostPath"].fail("hostPath does not go with 'type: volume'")
        return data["hostPath"].text() or ".", path
    if kind == "hostPath":
        data["type"].fail("'type: hostPath' needs a hostPath")
    return "" if kind else None, path
