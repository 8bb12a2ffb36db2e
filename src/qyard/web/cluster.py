"""The routes of nodes, queues, reservations, accounts and usage."""

import time
from collections.abc import Iterable
from types import GenericAlias
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct
from msgspec.structs import asdict

from qyard.client.cluster_json import (
    QUEUE_LIMITS,
    node_json,
    queue_json,
    reservation_json,
    status_json,
)
from qyard.model.account_edits import Charge
from qyard.model.account_tree import standings_by_tree, walk
from qyard.model.accounts import ROOT, Association, Qos, Standing
from qyard.model.errors import Cause, QyardError
from qyard.model.filters import Filter
from qyard.model.heads import Head
from qyard.model.site import Queue, Reservation
from qyard.model.task import LIVE
from qyard.model.text import printable, unknown
from qyard.web.endpoints import Call, Endpoint
from qyard.web.shapes import Given, Moment, listing_of, view_of
from qyard.wire.requests import GpuHolder, NodeStatus

_Role = Literal["user", "operator", "manager"]
_MONTH = 30 * 86400


class Me(Struct):
    user: str
    uid: int
    role: _Role
    home: str
    expires: Annotated[float, Meta(description="The token's end")]


_Holder = view_of("GpuHolderView", GpuHolder, part=float)


class GpuView(Struct):
    id: str
    type: str
    memory: int | None
    busy_outside: bool
    holders: list[_Holder]  # type: ignore[valid-type]


_Node = view_of(
    "NodeView",
    NodeStatus,
    state=Literal["up", "drained", "down"],
    features=list[str],
    gpus=list[GpuView],
    settings=None,
)
_Queue = view_of(
    "QueueView",
    Queue,
    **dict.fromkeys(QUEUE_LIMITS, int | None),
    labels=dict[str, str],
    default=bool,
    running=int,
    pending=int,
)
_Reservation = view_of("ReservationView", Reservation, active=bool)


class ServerView(Struct):
    pid: int
    version: str
    host: str
    started: float
    problem: str | None


class ResourceView(Struct):
    total: int
    free: int


_Head = view_of("HeadView", Head, state=str)


class _Cluster(Struct):
    name: str
    home: str
    server: ServerView
    epoch: int
    heads: list[_Head]  # type: ignore[valid-type]
    warnings: list[str]
    resources: dict[str, ResourceView]
    tasks: dict[str, int]


_LISTS: dict[str, Any] = {"nodes": _Node, "queues": _Queue, "reservations": _Reservation}
_Status = view_of(
    "StatusView", _Cluster, **{key: GenericAlias(list, item) for key, item in _LISTS.items()}
)


class Draining(Given):
    note: str = ""


class Period(Given):
    since: Annotated[Moment | None, Meta(description="By default 30 days before `until`")] = None
    until: Moment | None = None


def _me(call: Call) -> Me:
    user = call.user
    role: Any = user.role.name.lower()
    return Me(user.name, user.uid, role, user.home, user.expires)


def _status(call: Call) -> dict[str, Any]:
    client = call.client
    return status_json(client.status(), client.counts(Filter(states=LIVE)), client.home.path)


def _nodes(call: Call) -> list[dict[str, Any]]:
    return list(map(node_json, call.client.status().nodes))


def _queues(call: Call) -> list[dict[str, Any]]:
    status, counts = call.client.status(), call.client.counts(Filter(states=LIVE, errands=True))
    return [queue_json(each, status, counts) for each in status.queues]


def _reservations(call: Call) -> list[dict[str, Any]]:
    return list(map(reservation_json, call.client.status().reservations))


def _named(kind: str, cause: Cause, call: Call, found: Iterable[dict[str, Any]]) -> dict[str, Any]:
    by_name = {each["name"]: each for each in found}
    if call.path["name"] not in by_name:
        raise unknown(kind, call.path["name"], by_name, cause)
    return by_name[call.path["name"]]


def _listed(kind: str, cause: Cause, find: Any) -> list[Endpoint]:
    key = f"{kind}s"
    listing = listing_of(key.title(), key, _LISTS[key])
    path = f"/api/v1/{key}"

    def one(call: Call) -> dict[str, Any]:
        return _named(kind, cause, call, find(call))

    return [
        Endpoint("GET", path, lambda call: {key: find(call)}, f"List the {key}", listing),
        Endpoint("GET", path + "/{name}", one, f"One {kind}", _LISTS[key]),
    ]


def _drain(call: Call) -> dict[str, Any]:
    call.client.edit_node(call.path["name"], drained=True, note=printable(call.body.note))
    return _named("node", Cause.UNKNOWN_NODE, call, _nodes(call))


def _resume(call: Call) -> dict[str, Any]:
    call.client.edit_node(call.path["name"], drained=False, note="")
    return _named("node", Cause.UNKNOWN_NODE, call, _nodes(call))


def _accounts(call: Call) -> dict[str, Any]:
    return {"accounts": [asdict(each) for _, each in walk(call.client.accounts.get(), ROOT)]}


def _qos(call: Call) -> dict[str, Any]:
    return {"qos": [asdict(each) for _, each in sorted(call.client.accounts.get().qos.items())]}


def _usage(call: Call) -> dict[str, Any]:
    period: Period = call.query
    until = time.time() if period.until is None else period.until
    since = max(until - _MONTH, 0) if period.since is None else period.since
    if since >= until:
        raise QyardError("the period ends before it begins")
    return {"usage": list(map(asdict, call.client.accounts.charges(since, until)))}


def _fair_share(call: Call) -> dict[str, Any]:
    return {
        "standings": [asdict(it) for _, it in standings_by_tree(call.client.accounts.standings())]
    }


def _table(name: str, key: str, model: type[Struct]) -> Any:
    return listing_of(name, key, view_of(f"{model.__name__}View", model))


_NODE = "/api/v1/nodes/{name}"

ENDPOINTS = [
    Endpoint("GET", "/api/v1/me", _me, "Whom the token stands for", Me),
    Endpoint("GET", "/api/v1/status", _status, "The server, nodes and queues at once", _Status),
    *_listed("node", Cause.UNKNOWN_NODE, _nodes),
    Endpoint("POST", f"{_NODE}/drain", _drain, "Start no more jobs on it", _Node, body=Draining),
    Endpoint("POST", f"{_NODE}/resume", _resume, "Start jobs on it again", _Node),
    *_listed("queue", Cause.UNKNOWN_QUEUE, _queues),
    *_listed("reservation", Cause.UNKNOWN_RESERVATION, _reservations),
    Endpoint(
        "GET",
        "/api/v1/accounts",
        _accounts,
        "The accounts and their users, each after its parent",
        _table("Accounts", "accounts", Association),
    ),
    Endpoint("GET", "/api/v1/qos", _qos, "Qualities of service", _table("QosList", "qos", Qos)),
    Endpoint(
        "GET",
        "/api/v1/usage",
        _usage,
        "What jobs held in a period, in units times seconds, by account and user",
        _table("Usage", "usage", Charge),
        Period,
    ),
    Endpoint(
        "GET",
        "/api/v1/fair-share",
        _fair_share,
        "The standing that orders waiting jobs",
        _table("FairShare", "standings", Standing),
    ),
]
