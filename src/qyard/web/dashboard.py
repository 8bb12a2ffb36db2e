"""The routes that give each page of the dashboard what it draws, and no more."""

import time
from typing import Annotated

from msgspec import Meta, Struct

from qyard.client import shares
from qyard.client.job_json import JobView
from qyard.client.overview import NodeLoad, Overview, node_load, overview
from qyard.client.summary import hosts_of
from qyard.client.timeline import Timeline, timeline, timeline_of
from qyard.model import bounds
from qyard.model.efficiency import Efficiency, efficiency
from qyard.model.errors import Cause
from qyard.model.plan import Prospect
from qyard.model.text import printable, unknown
from qyard.web.endpoints import Call, Endpoint
from qyard.web.jobs import ref_of
from qyard.web.shapes import Count, Given

_JOBS_OF_A_NODE = 128


class Lanes(Given):
    search: Annotated[str, Meta(description="A part of the nodes' names")] = ""
    offset: Count = 0
    limit: Annotated[int, Meta(ge=1, le=bounds.PAGE_NODES)] = 40


class Days(Given):
    days: Annotated[int, Meta(ge=1, le=3660)] = 30


class GpuUse(Struct):
    position: int
    type: str
    jobs: list[str]
    busy_outside: bool


class NodeOverview(Struct):
    node: NodeLoad
    features: list[str]
    gpus: list[GpuUse]
    timeline: Timeline


class JobOverview(Struct):
    job: JobView
    hosts: str
    used: Efficiency | None
    plan: Prospect | None


class ShareTree(Struct):
    rows: list[shares.FairShareLine]


class TotalTree(Struct):
    rows: list[shares.TotalLine]


def _timeline(call: Call) -> Timeline:
    return timeline(call.client, call.query.search, call.query.offset, call.query.limit)


def _node(call: Call) -> NodeOverview:
    status = call.client.status()
    nodes = {node.name: node for node in status.nodes}
    if (node := nodes.get(call.path["name"])) is None:
        raise unknown("node", call.path["name"], nodes, Cause.UNKNOWN_NODE)
    gpus = [
        GpuUse(position, printable(gpu.device.type), [it.job for it in gpu.holders], gpu.foreign)
        for position, gpu in enumerate(node.gpus)
    ]
    lanes = timeline_of(call.client, status, [node], _JOBS_OF_A_NODE)
    return NodeOverview(node_load(node), list(node.settings.features), gpus, lanes)


def _job(call: Call) -> JobOverview:
    job, now = call.client.job_summary(ref_of(call)), time.time()
    task = job.task
    in_line = [task.job] if task.waiting and not (task.holds or task.awaits_dependencies) else []
    plan = call.client.prospects(in_line, if_quick=True).get(task.key)
    used = None if job.is_many else efficiency(task, now)
    return JobOverview(job.to_json(now), hosts_of(task), used, plan)


_PATH = "/api/v1/overview"

ENDPOINTS = [
    Endpoint("GET", _PATH, lambda call: overview(call.client), "The cluster at a glance", Overview),
    Endpoint(
        "GET",
        f"{_PATH}/timeline",
        _timeline,
        "What runs, is planned and is reserved on some nodes",
        Timeline,
        Lanes,
    ),
    Endpoint("GET", _PATH + "/nodes/{name}", _node, "A node with its jobs", NodeOverview),
    Endpoint("GET", _PATH + "/jobs/{id}", _job, "A job with its use and its plan", JobOverview),
    Endpoint(
        "GET",
        f"{_PATH}/shares",
        lambda call: ShareTree(shares.fair_shares(call.client)),
        "Fair share down the tree of accounts",
        ShareTree,
    ),
    Endpoint(
        "GET",
        f"{_PATH}/totals",
        lambda call: TotalTree(shares.totals(call.client, 86400 * call.query.days)),
        "What jobs held in the last days, down the tree of accounts",
        TotalTree,
        Days,
    ),
]
