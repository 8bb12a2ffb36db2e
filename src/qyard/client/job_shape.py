"""From --nodes, --ranks, --ranks-per-node and --cpus to a job's layout."""

from typing import Any

from msgspec.structs import replace

from qyard.model import bounds
from qyard.model.errors import QyardError
from qyard.model.spec import Chunk, JobSpec, Layout
from qyard.model.text import quoted
from qyard.model.units import parse_integer

SHAPING = frozenset({"node_range", "rank_count", "ranks_per_node"})


def parse_count(text: str) -> int:
    return parse_integer(text, 1, bounds.CPUS)


def parse_node_range(text: str) -> tuple[int, int]:
    first, dash, last = text.partition("-")
    least, most = parse_count(first or text), parse_count(last if dash else first)
    if least > most:
        raise QyardError(f"{quoted(text)} is not a range such as 2-4")
    return least, most


def shaped(changes: dict[str, Any], before: JobSpec | None = None) -> dict[str, Any]:
    """The changes with a layout in place of those options. --cpus then counts for each rank."""
    layout = before.layout if before else None
    if SHAPING.isdisjoint(changes) and not (layout and "cpus" in changes):
        return changes
    rest = {field: value for field, value in changes.items() if field not in SHAPING}
    each = rest.pop("cpus", 0)
    if layout and SHAPING.isdisjoint(changes):
        chunks = tuple(replace(chunk, cpus=each * max(chunk.slots, 1)) for chunk in layout.chunks)
        layout = replace(layout, chunks=chunks)
    else:
        if not each and before:
            first = layout.chunks[0] if layout else Chunk(cpus=before.cpus)
            each = first.cpus // max(first.slots, 1)
        layout = _layout(each or 1, **{field: changes[field] for field in SHAPING & changes.keys()})
    return rest | {"layout": layout, "cpus": sum(c.count * c.cpus for c in layout.chunks)}


def _layout(
    cpus: int, node_range: tuple[int, int] = (1, 0), rank_count: int = 0, ranks_per_node: int = 0
) -> Layout:
    least, most = node_range
    if not rank_count and least < most:
        raise QyardError("a range of --nodes needs --ranks, the number to spread over them")
    ranks = rank_count or least * (ranks_per_node or 1)
    if ranks < least:
        raise QyardError(f"{ranks} ranks are too few for {least} nodes")
    if 0 < most * ranks_per_node < ranks:
        raise QyardError(f"{ranks} ranks do not fit on {most} nodes at {ranks_per_node} for each")
    evenly = least == most > 1
    return Layout((Chunk(ranks, cpus),), least, most, ranks_per_node, widely=evenly)
