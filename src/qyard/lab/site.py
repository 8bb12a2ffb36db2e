"""Setting qyard up in a lab, with the commands that an administrator would use."""

import json
import secrets

import msgspec

from qyard.formats.sind_model import SERVICE_USER, ClusterSpec
from qyard.lab import disk, postgres
from qyard.lab.node import Node
from qyard.model.settings import Settings


def create(controller: Node, spec: ClusterSpec, db: Node | None = None) -> str:
    """Returns a token."""
    store: tuple[str, ...] = ()
    if db:
        db.make_postgres(password := secrets.token_hex(16))
        disk.write(controller.disk / "root/.pgpass", f"*:*:*:*:{password}\n", 0o600)
        store = "--store", postgres.url(spec.name), "--passfile", "/root/.pgpass"
    answer = controller.qyard(
        *("site", "create", "--name", spec.name, "--address", f"{controller.name}.{spec.name}"),
        *("--service-user", SERVICE_USER, "--auth", spec.auth, "--security", spec.security),
        *("--identity", spec.identity, "--no-compute", "--json", *store),
    )
    return str(json.loads(answer)["token"])


def token(controller: Node) -> str:
    return str(json.loads(controller.qyard("site", "token", "--json"))["token"])


def join(node: Node, token: str) -> None:
    offer = ["--cpus", str(node.spec.cpus), "--memory", f"{node.spec.memory}B"]
    node.qyard("site", "join", token, *(offer if node.spec.role == "worker" else ["--login"]))


def join_as_head(node: Node, controller: Node, spec: ClusterSpec) -> None:
    token = json.loads(controller.qyard("site", "token", "--head", "--json"))["token"]
    node.qyard("site", "join", token, "--address", f"{node.name}.{spec.name}")


def leader(controller: Node) -> str:
    return str(json.loads(controller.qyard("status", "--json"))["server"]["host"])


def configure(controller: Node, spec: ClusterSpec, *, nodes_have_joined: bool) -> None:
    """Called twice: a queue can name only nodes that are known, and the rest need not wait."""
    if nodes_have_joined:
        for name, options in spec.queues.items():
            if "nodes" in options:
                controller.qyard("queue", "set", name, "--on", options["nodes"])
        return
    shipped = Settings().default_queue
    for name, options in spec.queues.items():
        words = [f"--{key}={value}" for key, value in options.items() if key != "nodes"]
        if name != shipped or words:
            controller.qyard("queue", "set" if name == shipped else "create", name, *words)
        for verb in spec.queue_verbs.get(name, ()):
            controller.qyard("queue", verb, name)
    # Its nodes share the host's CPUs, and each would pin its first job to the same one.
    for key, value in ({"pin_cpus": "no"} | spec.settings).items():
        controller.qyard("config", "set", "--", key, value)
    if shipped not in (*spec.queues, *spec.settings.values()):
        controller.qyard("queue", "delete", shipped)


def add_accounts(controller: Node, spec: ClusterSpec) -> None:
    if spec.accounts:
        edits = msgspec.msgpack.encode(spec.accounts)
        controller.python("make the accounts", "qyard.lab.accounts", stdin=edits)


def forget(controller: Node, node: Node) -> None:
    """However far it had come in joining."""
    for host in json.loads(controller.qyard("site", "hosts", "--json")):
        if host["name"] == node.name:
            # The server may not have noticed that it is gone.
            controller.qyard("site", "revoke", node.name)
    for known in json.loads(controller.qyard("node", "list", "--json")):
        if known["name"] == node.name:
            controller.qyard("node", "remove", node.name)
