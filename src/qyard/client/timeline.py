"""Nodes against time: what runs, what is planned and what is reserved."""

from collections.abc import Sequence

from msgspec import Struct

from qyard.client.api import Client
from qyard.client.overview import Condition, condition_of
from qyard.model.bookings import Booking
from qyard.wire.requests import NodeStatus, Status

_SHORTEST_HORIZON, _LONGEST_HORIZON = 1800, 14 * 86400


class Kept(Struct):
    """For a reservation."""

    name: str
    start: float
    end: float


class Lane(Struct):
    node: str
    condition: Condition
    bookings: list[Booking]
    left_out: int
    reservations: list[Kept]


class Timeline(Struct):
    now: float
    horizon: float
    """So many seconds ahead show most of it."""
    lanes: list[Lane]
    total: int
    """The nodes on all pages."""


def timeline(
    client: Client, search: str = "", offset: int = 0, limit: int = 40, most: int = 6
) -> Timeline:
    """A page of the nodes whose names have `search` in them, with `most` running jobs on each."""
    status = client.status()
    nodes = [node for node in status.nodes if search.lower() in node.name.lower()]
    found = timeline_of(client, status, nodes[offset:][:limit], most)
    found.total = len(nodes)
    return found


def timeline_of(client: Client, status: Status, nodes: Sequence[NodeStatus], most: int) -> Timeline:
    booked = client.bookings([node.name for node in nodes], most)
    ahead = [(each, set(each.nodes)) for each in status.reservations if each.end > booked.now]
    lanes = [
        Lane(
            *(node.name, condition_of(node), found.bookings, found.left_out),
            [Kept(r.name, r.start, r.end) for r, names in ahead if node.name in names or not names],
        )
        for node, found in zip(nodes, booked.nodes, strict=True)
    ]
    return Timeline(booked.now, _horizon(lanes, booked.now), lanes, len(lanes))


def _horizon(lanes: list[Lane], now: float) -> float:
    """A few very long jobs should not squeeze all the others."""
    ends = sorted(each.end or each.start for lane in lanes for each in lane.bookings)
    most = ends[len(ends) * 9 // 10] - now if ends else 0
    # In steps, so that the scale holds still between refreshes.
    horizon = float(_SHORTEST_HORIZON)
    while horizon < min(most, _LONGEST_HORIZON):
        horizon *= 1.5
    return horizon
