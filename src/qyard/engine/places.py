"""Which of its job's nodes, CPUs and GPUs a step gets."""

from collections import Counter
from collections.abc import Sequence

from qyard.model import bounds
from qyard.model.spec import JobSpec, Spread
from qyard.model.task import Place, Share, Step


def left_free(allocation: Sequence[Share], steps: Sequence[Step]) -> list[Share]:
    free = {share.node: share for share in allocation}
    for place in (place for step in steps if not step.shares_cpus for place in step.places):
        if place.outcome is None:
            share = free[place.node]
            free[place.node] = Share(
                share.node,
                share.cpus - place.cpus,
                share.memory,
                share.slots - len(place.ranks),
                tuple(core for core in share.cores if core not in place.cores),
                tuple(gpu for gpu in share.gpus if gpu not in place.gpus),
            )
    return list(free.values())


def choose(
    free: Sequence[Share], spec: JobSpec, spread: Spread, *, overlaps: bool
) -> tuple[Place, ...]:
    """Nothing if there is no room. A rank has no CPU of its own if there are more than CPUs."""
    each = (spec.cpus or spec.ranks) // spec.ranks
    shares = {share.node: share for share in free}
    rooms = {share.node: room for share in free if (room := _room(share, spec, spread, each))}
    if spread.order == "listed":
        nodes = list(spread.required_nodes)
        if any(count > rooms.get(node, 0) for node, count in Counter(nodes).items()):
            return ()
    else:
        slots = {node: min(room, max(shares[node].slots, 0)) for node, room in rooms.items()}
        nodes = _deal(_pick(rooms, slots, spec.ranks, spread), rooms, slots, spec.ranks)
        if spread.order == "block":
            positions = {node: position for position, node in enumerate(shares)}
            nodes.sort(key=positions.__getitem__)
    if len(nodes) != spec.ranks:
        return ()
    ranks: dict[str, list[int]] = {}
    for rank, node in enumerate(nodes):
        ranks.setdefault(node, []).append(rank)
    places = []
    for share in (share for share in free if share.node in ranks):
        own = tuple(ranks[share.node])
        cpus = len(own) * each or 1
        cores = share.cores[:cpus] if each and not overlaps else ()
        pinned = spread.pin == "always" or (spread.pin == "auto" and len(own) > 1)
        gpus = share.gpus[: max(_gpus(spec), len(own) * spread.gpus_per_rank)]
        places.append(Place(share.node, own, cpus, cores, gpus, pinned))
    return tuple(places)


def _gpus(spec: JobSpec) -> int:
    return -int(-spec.gpus // 1)


def _room(share: Share, spec: JobSpec, spread: Spread, each: int) -> int:
    """For how many ranks."""
    allowed = (not spec.nodes or share.node in spec.nodes) and share.node not in spec.excluded_nodes
    if not allowed or share.cpus < 1 or len(share.gpus) < _gpus(spec):
        return 0
    most = min(spread.most_per_node or bounds.RANKS, bounds.RANKS)
    if spread.gpus_per_rank > 0:
        most = min(most, len(share.gpus) // spread.gpus_per_rank)
    return min(share.cpus // each, most) if each else most


def _pick(rooms: dict[str, int], slots: dict[str, int], ranks: int, spread: Spread) -> list[str]:
    """The first nodes whose free slots hold the ranks; if those are too small, the roomiest."""
    required = set(spread.required_nodes)
    most = min(spread.most_nodes or ranks, ranks)
    if not (required <= rooms.keys() and max(len(required), spread.least_nodes) <= most):
        return []
    others = [node for node in rooms if node not in required]
    for order in (
        sorted(others, key=lambda node: not slots[node]),
        sorted(others, key=lambda node: -rooms[node]),
    ):
        picked, held = set(required), sum(slots[node] for node in required)
        for node in order[: most - len(required)]:
            if held < ranks or len(picked) < spread.least_nodes:
                picked.add(node)
                held += slots[node]
        if len(picked) >= spread.least_nodes and sum(map(rooms.__getitem__, picked)) >= ranks:
            return [node for node in rooms if node in picked]
    return []


def _deal(nodes: list[str], rooms: dict[str, int], slots: dict[str, int], ranks: int) -> list[str]:
    """One rank to each node in turn: up to their slots, and then as far as their CPUs go."""
    dealt, counts = nodes.copy(), dict.fromkeys(nodes, 1)
    for limits in (slots, rooms):
        turn = nodes
        while turn := [node for node in turn if counts[node] < limits[node]][: ranks - len(dealt)]:
            dealt += turn
            for node in turn:
                counts[node] += 1
    return dealt
