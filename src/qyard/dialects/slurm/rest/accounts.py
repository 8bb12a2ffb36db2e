"""Accounts, users, associations, QOS and fair share, as slurmdbd describes them."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from msgspec import Struct

from qyard.dialects.slurm.nodes import capacity
from qyard.dialects.slurm.rest.exchange import Exchange
from qyard.dialects.slurm.rest.records import Fraction, Number, Record, Tres, tres
from qyard.formats import hostlist
from qyard.formats.slurm_limits import LIMITS, ROLES
from qyard.model.account_tree import in_effect, standings_by_tree, walk
from qyard.model.accounts import Accounts, Association, Person, Qos, Standing
from qyard.model.limits import GPUS, JOBS, TIME, TIMED, Limits, split_limit
from qyard.model.spec import DEFAULT_QOS
from qyard.wire.requests import Status

Records = list[dict[str, Any]]


def _limit(name: str, limits: Limits) -> float | list[Tres]:
    kind, measure = LIMITS[name]
    if measure:
        cap = limits.get(f"{kind}.{measure}", math.inf)
        return cap / 60 if measure == TIME else cap
    own = ((*split_limit(key), cap) for key, cap in limits.items())
    unit = 60 if kind in TIMED else 1
    return tres({m: cap / unit for k, m, cap in own if k is kind and m not in (JOBS, TIME)})


def _limits(paths: Mapping[str, str]) -> Iterator[tuple[str, Any, Callable[[Any], Any]]]:
    def reader(name: str) -> Callable[[Any], Any]:
        return lambda it: _limit(name, it.limits)

    for name, path in paths.items():
        yield path, Number if LIMITS[name].measure else list[Tres], reader(name)


class _Placed(NamedTuple):
    own: Association
    accounts: Accounts
    cluster: str

    @property
    def limits(self) -> Limits:
        return self.own.limits

    @property
    def is_default(self) -> bool:
        person = self.accounts.people.get(self.own.user)
        return person is not None and person.default_account == self.own.account


_PLACE: tuple[tuple[str, Any, Callable[[_Placed], Any]], ...] = (
    ("account", str, lambda it: it.own.account),
    ("cluster", str, lambda it: it.cluster),
    ("partition", str, lambda it: it.own.queue),
    ("user", str, lambda it: it.own.user),
)
_SHORT: Record[_Placed] = Record("short_association", *_PLACE)

ASSOCIATION: Record[_Placed] = Record(
    "association",
    *_PLACE,
    ("parent_account", str, lambda it: it.own.parent),
    ("is_default", bool, lambda it: it.is_default),
    ("shares_raw", int, lambda it: it.own.shares),
    ("priority", Number, lambda it: it.own.priority),
    ("qos", list[str], lambda it: it.own.qos or [DEFAULT_QOS]),
    ("default/qos", str, lambda it: it.own.default_qos),
    ("comment", str, lambda it: it.own.labels.get("comment", "")),
    *_limits(
        {
            "GrpJobs": "max/jobs/per/count",
            "GrpJobsAccrue": "max/jobs/per/accruing",
            "GrpSubmitJobs": "max/jobs/per/submitted",
            "GrpTRES": "max/tres/total",
            "GrpTRESMins": "max/tres/group/minutes",
            "GrpTRESRunMins": "max/tres/group/active",
            "GrpWall": "max/per/account/wall_clock",
            "MaxJobs": "max/jobs/active",
            "MaxJobsAccrue": "max/jobs/accruing",
            "MaxSubmitJobs": "max/jobs/total",
            "MaxTRES": "max/tres/per/job",
            "MaxTRESPerNode": "max/tres/per/node",
            "MaxTRESMins": "max/tres/minutes/per/job",
            "MaxWall": "max/jobs/per/wall_clock",
        }
    ),
)

QOS: Record[Qos] = Record(
    "qos",
    ("name", str, lambda it: it.name),
    ("description", str, lambda it: it.labels.get("description", it.name)),
    ("priority", Number, lambda it: it.priority),
    ("flags", list[str], lambda it: ["DENY_LIMIT"] * it.deny_on_limit),
    *_limits(
        {
            "GrpJobs": "limits/max/active_jobs/count",
            "GrpJobsAccrue": "limits/max/active_jobs/accruing",
            "GrpSubmitJobs": "limits/max/jobs/count",
            "GrpTRES": "limits/max/tres/total",
            "GrpTRESMins": "limits/max/tres/minutes/total",
            "GrpTRESRunMins": "limits/max/tres/minutes/per/qos",
            "GrpWall": "limits/max/wall_clock/per/qos",
            "MaxJobs": "limits/max/jobs/active_jobs/per/user",
            "MaxJobsAccrue": "limits/max/accruing/per/user",
            "MaxSubmitJobs": "limits/max/jobs/per/user",
            "MaxTRES": "limits/max/tres/per/job",
            "MaxTRESPerNode": "limits/max/tres/per/node",
            "MaxTRESPerUser": "limits/max/tres/per/user",
            "MaxTRESMins": "limits/max/tres/minutes/per/job",
            "MaxWall": "limits/max/wall_clock/per/job",
        }
    ),
)


class Coordination(Struct):
    name: str
    direct: bool = True


class _Account(NamedTuple):
    own: Association
    places: list[_Placed]
    coordinators: list[str]


ACCOUNT: Record[_Account] = Record(
    "account",
    ("name", str, lambda it: it.own.account),
    ("description", str, lambda it: it.own.labels.get("description", it.own.account)),
    ("organization", str, lambda it: it.own.labels.get("organization", it.own.account)),
    ("associations", _SHORT.listed, lambda it: list(map(_SHORT, it.places))),
    ("coordinators", list[Coordination], lambda it: list(map(Coordination, it.coordinators))),
)


class _User(NamedTuple):
    own: Person
    places: list[_Placed]


USER: Record[_User] = Record(
    "user",
    ("name", str, lambda it: it.own.name),
    ("administrator_level", list[str], lambda it: [ROLES[it.own.role]]),
    ("default/account", str, lambda it: it.own.default_account),
    ("associations", _SHORT.listed, lambda it: list(map(_SHORT, it.places))),
    ("coordinators", list[Coordination], lambda it: list(map(Coordination, it.own.coordinates))),
)

SHARE: Record[tuple[Standing, str]] = Record(
    "share",
    ("name", str, lambda it: it[0].user or it[0].account),
    ("cluster", str, lambda it: it[1]),
    ("parent", str, lambda it: it[0].account if it[0].user else it[0].parent),
    ("partition", str, lambda it: it[0].queue),
    ("type", list[str], lambda it: ["USER" if it[0].user else "ASSOCIATION"]),
    ("shares", Number, lambda it: it[0].shares),
    ("shares_normalized", Fraction, lambda it: it[0].target),
    ("usage", int, lambda it: round(it[0].usage)),
    ("usage_normalized", Fraction, lambda it: it[0].usage_part),
    ("effective_usage", Fraction, lambda it: it[0].effective_part),
    ("fairshare/factor", Fraction, lambda it: it[0].factor),
)

CLUSTER: Record[Status] = Record(
    "cluster",
    ("name", str, lambda it: it.settings.cluster_name),
    ("controller/host", str, lambda it: it.host),
    ("nodes", str, lambda it: hostlist.compress(node.name for node in it.nodes)),
    ("tres", list[Tres], lambda it: cluster_tres(it)),
)


class SharesQuery(Struct, forbid_unknown_fields=True):
    accounts: tuple[str, ...] = ()
    users: tuple[str, ...] = ()


class AssociationsQuery(Struct, forbid_unknown_fields=True):
    account: tuple[str, ...] = ()
    cluster: tuple[str, ...] = ()
    parent_account: tuple[str, ...] = ()
    partition: tuple[str, ...] = ()
    user: tuple[str, ...] = ()


def cluster_tres(status: Status) -> list[Tres]:
    return tres({measure: n for measure, n in capacity(status).items() if n or measure != GPUS})


def _places(exchange: Exchange, accounts: Accounts) -> list[_Placed]:
    cluster = exchange.user.cluster
    return [_Placed(in_effect(accounts, each), accounts, cluster) for _, each in walk(accounts)]


def _grouped(pairs: Iterable[tuple[str, Any]]) -> dict[str, list[Any]]:
    groups: dict[str, list[Any]] = {}
    for key, item in pairs:
        groups.setdefault(key, []).append(item)
    return groups


def associations(exchange: Exchange, query: AssociationsQuery) -> Records:
    asked = {key: names for key in query.__struct_fields__ if (names := getattr(query, key))}
    found = map(ASSOCIATION, _places(exchange, exchange.client.accounts.get()))
    return [each for each in found if all(each[key] in names for key, names in asked.items())]


def all_accounts(exchange: Exchange) -> Records:
    accounts = exchange.client.accounts.get()
    places = _grouped((each.own.account, each) for each in _places(exchange, accounts))
    people = accounts.people.values()
    heads = _grouped((account, each.name) for each in people for account in each.coordinates)
    return [ACCOUNT(_Account(own[0].own, own, heads.get(name, []))) for name, own in places.items()]


def users(exchange: Exchange) -> Records:
    accounts = exchange.client.accounts.get()
    places = _grouped((each.own.user, each) for each in _places(exchange, accounts))
    return [USER(_User(own, places.get(name, []))) for name, own in sorted(accounts.people.items())]


def all_qos(exchange: Exchange) -> Records:
    return [QOS(each) for _, each in sorted(exchange.client.accounts.get().qos.items())]


def shares(exchange: Exchange, query: SharesQuery) -> Records:
    return [
        SHARE((each, exchange.user.cluster))
        for _, each in standings_by_tree(exchange.client.accounts.standings())
        if each.account in (query.accounts or [each.account])
        and (not each.user or each.user in (query.users or [each.user]))
    ]
