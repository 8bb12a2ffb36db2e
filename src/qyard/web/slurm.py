"""The routes of slurmrestd."""

import time
from collections.abc import Callable
from typing import Annotated, Any

from msgspec import Meta, Struct

from qyard.dialects.slurm.frontend import Failure
from qyard.dialects.slurm.rest import NEWEST, RELEASES, accounts, description, jobs, site
from qyard.dialects.slurm.rest.exchange import (
    Exchange,
    Refusal,
    refusal,
    reply,
    reply_type,
    with_its_cause,
)
from qyard.dialects.slurm.rest.records import Number, Record, Tres, number
from qyard.model.errors import Cause
from qyard.model.text import quoted, unknown
from qyard.web.endpoints import Api, Call, Endpoint, HttpError
from qyard.web.shapes import Given

_CONTROLLER, _DATABASE = f"/slurm/{NEWEST}", f"/slurmdb/{NEWEST}"
_UNKNOWN = {
    "node": Cause.UNKNOWN_NODE,
    "partition": Cause.UNKNOWN_QUEUE,
    "reservation": Cause.UNKNOWN_RESERVATION,
    "account": Cause.BAD_ACCOUNT,
    "qos": Cause.BAD_QOS,
}

_Fields = dict[str, Any]
_Handler = Callable[[Exchange, Call], _Fields]
_Always = Annotated[str, Meta(description="The reply is whole and up to date in any case")]


class Shown(Given):
    update_time: _Always = ""
    flags: tuple[_Always, ...] = ()


class Included(Given):
    with_assocs: _Always = ""
    with_coords: _Always = ""
    WithAssociations: _Always = ""
    WithCoordinators: _Always = ""


class Updated(Struct):
    job_id: int
    step_id: str
    error: str = "No error"
    error_code: int = 0
    why: str = ""


def _route(
    method: Any, path: str, summary: str, handler: _Handler, fields: _Fields, **shapes: Any
) -> Endpoint:
    def handle(call: Call) -> _Fields:
        if (version := call.path["version"]) not in RELEASES:
            raise HttpError(404, f"{quoted(version)} is not one of {', '.join(RELEASES)}")
        exchange = Exchange(call.client, call.user, version)
        try:
            return reply(exchange, handler(exchange, call))
        except Failure as failure:
            raise with_its_cause(failure) from None

    name = "_".join((method.lower(), *filter(str.isalpha, path.split("/"))))
    return Endpoint(method, path, handle, summary, reply_type(name, **fields), **shapes)


def _listing(
    base: str, kind: str, record: Record[Any], find: Callable[[Exchange], list[_Fields]]
) -> list[Endpoint]:
    """The route of all, and that of one by its name."""
    key, dated = kind.removesuffix("s") + "s", base == _CONTROLLER
    fields = {key: record.listed} | ({"last_update": Number} if dated else {})

    def answer(exchange: Exchange, call: Call) -> _Fields:
        found = find(exchange)
        if (name := call.path.get("name")) is not None:
            known = {each["name"]: each for each in found}
            if name not in known:
                cause = _UNKNOWN.get(kind, Cause.INVALID)
                raise HttpError(404, str(unknown(kind, name, known)), cause)
            found = [known[name]]
        return {key: found} | ({"last_update": number(time.time())} if dated else {})

    query = Included if kind in ("account", "user") else Shown
    return [
        _route("GET", f"{base}/{key}/", f"List the {key}", answer, fields, query=query),
        _route("GET", f"{base}/{kind}/{{name}}", f"One {kind}", answer, fields, query=query),
    ]


def _live_jobs(exchange: Exchange, call: Call) -> _Fields:
    refs = [jobs.ref_of(call.path["job_id"])] if "job_id" in call.path else []
    now = number(time.time())
    return {"jobs": jobs.live(exchange, refs), "last_update": now, "last_backfill": now}


def _past_jobs(exchange: Exchange, call: Call) -> _Fields:
    return {"jobs": jobs.past(exchange, call.query or jobs.PastQuery(step=(call.path["job_id"],)))}


def _submit(exchange: Exchange, call: Call) -> _Fields:
    job = description.submit(call.body, exchange)
    return {"job_id": job, "step_id": "batch", "job_submit_user_msg": ""}


def _update(exchange: Exchange, call: Call) -> _Fields:
    jobs.update(exchange, ref := jobs.ref_of(call.path["job_id"]), call.body)
    return {"results": [Updated(ref.job, str(ref))]}


def _kill(exchange: Exchange, call: Call) -> _Fields:
    jobs.kill(exchange, jobs.ref_of(call.path["job_id"]), call.query)
    return {"status": []}


def _update_node(exchange: Exchange, call: Call) -> _Fields:
    site.update_node(exchange, call.path["name"], call.body)
    return {}


def _remove_node(exchange: Exchange, call: Call) -> _Fields:
    exchange.client.remove_node(call.path["name"])
    return {}


def _licenses(exchange: Exchange, _: Call) -> _Fields:
    return {"licenses": site.licenses(exchange.client.status()), "last_update": number(time.time())}


def _shares(exchange: Exchange, call: Call) -> _Fields:
    found = accounts.shares(exchange, call.query)
    for each in found if exchange.version == "v0.0.41" else ():  # It has them as plain numbers.
        each["effective_usage"] = each["effective_usage"].number
        each["fairshare"]["factor"] = each["fairshare"]["factor"].number
    return {"shares": {"shares": found, "total_shares": sum(s["shares"].number for s in found)}}


def _get(path: str, summary: str, key: str, kind: Any, find: Any, query: Any = None) -> Endpoint:
    def handler(exchange: Exchange, call: Call) -> _Fields:
        return {key: find(exchange, call.query) if query else find(exchange)}

    return _route("GET", path, summary, handler, {key: kind}, query=query)


_JOB, _NODE = _CONTROLLER + "/job/{job_id}", _CONTROLLER + "/node/{name}"
_LIVE = {"jobs": jobs.LIVE_JOB.listed, "last_update": Number, "last_backfill": Number}
_PAST = {"jobs": jobs.PAST_JOB.listed}
_SUBMITTED = {"job_id": int, "step_id": str, "job_submit_user_msg": str}
_LICENSES = {"licenses": site.LICENSE.listed, "last_update": Number}
_SHARES: Any = Record[Any](
    "shares", ("shares", accounts.SHARE.listed, id), ("total_shares", int, id)
)

# fmt: off
_ENDPOINTS = [
    _get(f"{_CONTROLLER}/ping/", "Whether the server answers", "pings", list[site.Ping],
         lambda it: [site.ping(it, database=False)]),
    _get(f"{_CONTROLLER}/diag/", "Figures since the server started", "statistics",
         site.STATISTICS.type, site.statistics),
    _route("POST", f"{_CONTROLLER}/job/submit", "Submit a batch job", _submit, _SUBMITTED,
           body=description.Submit),
    _route("GET", f"{_CONTROLLER}/jobs/", "Jobs that are live, or ended in the last five minutes",
           _live_jobs, _LIVE, query=Shown),
    _route("GET", _JOB, "One job, or an array's tasks", _live_jobs, _LIVE, query=Shown),
    _route("POST", _JOB, "Change, hold or release a job", _update, {"results": list[Updated]},
           body=description.Description),
    _route("DELETE", _JOB, "Cancel or signal a job", _kill, {"status": list[_Fields]},
           query=jobs.Kill),
    *_listing(_CONTROLLER, "node", site.NODE, lambda it: site.all_nodes(it.client.status())),
    _route("POST", _NODE, "Drain, resume or change a node", _update_node, {}, body=site.NodeUpdate),
    _route("DELETE", _NODE, "Forget a node that is down", _remove_node, {}),
    *_listing(_CONTROLLER, "partition", site.PARTITION,
              lambda it: site.partitions(it.client.status())),
    *_listing(_CONTROLLER, "reservation", site.RESERVATION,
              lambda it: site.reservations(it.client.status())),
    _route("GET", f"{_CONTROLLER}/licenses/", "Counted resources", _licenses, _LICENSES),
    _route("GET", f"{_CONTROLLER}/shares", "Fair share", _shares, {"shares": _SHARES.type},
           query=accounts.SharesQuery),
    _get(f"{_DATABASE}/ping/", "Whether the server answers", "pings", list[site.Ping],
         lambda it: [site.ping(it, database=True)]),
    _route("GET", f"{_DATABASE}/jobs/", "The history of jobs, by default since midnight",
           _past_jobs, _PAST, query=jobs.PastQuery),
    _route("GET", _DATABASE + "/job/{job_id}", "The record of one job", _past_jobs, _PAST),
    *_listing(_DATABASE, "account", accounts.ACCOUNT, accounts.all_accounts),
    *_listing(_DATABASE, "user", accounts.USER, accounts.users),
    *_listing(_DATABASE, "qos", accounts.QOS, accounts.all_qos),
    *_listing(_DATABASE, "cluster", accounts.CLUSTER,
              lambda it: [accounts.CLUSTER(it.client.status())]),
    _get(f"{_DATABASE}/associations/", "List the associations", "associations",
         accounts.ASSOCIATION.listed, accounts.associations, accounts.AssociationsQuery),
    _get(f"{_DATABASE}/tres/", "What the cluster has in all", "TRES", list[Tres],
         lambda it: accounts.cluster_tres(it.client.status())),
]
# fmt: on


def _spellings(path: str) -> list[str]:
    if NEWEST not in path:
        return [path, "/openapi", "/openapi.json"]
    bare = path.replace(NEWEST, "{version}").removesuffix("/")
    return [bare, f"{bare}/"]


API = Api("qyard as slurmrestd", NEWEST, "/openapi/v3", _ENDPOINTS, Refusal, refusal, _spellings)
