"""Which limits the nodes enforce, for the commands that tell."""

from collections.abc import Iterable, Sequence

from qyard.model.ceilings import CEILINGS, enforcement
from qyard.model.errors import Cause
from qyard.model.text import unknown
from qyard.wire.requests import NodeStatus, Status

Answers = tuple[tuple[bool, str], ...]
"""What `enforcement` says of each of `CEILINGS`."""


def chosen_nodes(status: Status, names: Sequence[str]) -> list[NodeStatus]:
    """All of them, without names."""
    nodes = {node.name: node for node in status.nodes}
    for name in names:
        if name not in nodes:
            raise unknown("node", name, nodes, Cause.UNKNOWN_NODE)
    return [nodes[name] for name in dict.fromkeys(names) or nodes]


def by_nodes(nodes: Iterable[NodeStatus]) -> list[tuple[Answers, list[str]]]:
    """Each set of answers, with the nodes that it holds for."""
    groups: dict[Answers, list[str]] = {}
    for node in nodes:
        answers = tuple(
            enforcement(each, node.settings, limits_memory=node.limits_memory, pins=node.pins)
            for each in CEILINGS.values()
        )
        groups.setdefault(answers, []).append(node.name)
    return list(groups.items())
