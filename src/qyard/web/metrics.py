"""`/metrics`, for Prometheus. No label names a job, a user or a node."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import accumulate, product
from operator import attrgetter

from prometheus_client import Metric, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily
from prometheus_client.registry import Collector
from prometheus_client.utils import floatToGoString

from qyard.client.api import Client
from qyard.model.events import Happening
from qyard.model.task import LIVE, WHOLE_GPU, State
from qyard.web.endpoints import Endpoint
from qyard.wire.measures import Histogram, Measures
from qyard.wire.requests import NodeStatus, Status

_NODE_STATES = ("up", "drained", "down")
_Samples = dict[tuple[str, ...], float]


def _family(name: str, about: str, labels: tuple[str, ...], samples: _Samples) -> Metric:
    kind = CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily
    family = kind(f"qyard_{name}", about, labels=labels)
    for values, amount in sorted(samples.items()):
        family.add_metric(values, amount)
    return family


def _histograms(
    name: str, about: str, labels: tuple[str, ...], found: Mapping[tuple[str, ...], Histogram]
) -> Metric:
    family = HistogramMetricFamily(f"qyard_{name}", about, labels=labels)
    for values, each in sorted(found.items()):
        bounds = (*map(floatToGoString, each.bounds), "+Inf")
        family.add_metric(values, list(zip(bounds, accumulate(each.counts), strict=True)), each.sum)
    return family


def _zeros(*choices: Iterable[str]) -> _Samples:
    """A series that appears only with its first event has no rate for that one."""
    return dict.fromkeys(product(*choices), 0)


def _shares(status: Status, amounts: Callable[[NodeStatus], tuple[float, float]]) -> _Samples:
    """From each node's total of its CPUs or the like, and the part in use."""
    samples = _zeros(("allocated", "free", "unavailable"))
    for node in status.nodes:
        total, used = amounts(node)
        samples["allocated",] += used
        samples["free" if node.state == "up" else "unavailable",] += max(total - used, 0)
    return samples


def _gpus(node: NodeStatus) -> tuple[float, float]:
    return len(node.gpus), sum(each.part for gpu in node.gpus for each in gpu.holders) / WHOLE_GPU


def _of_the_cluster(status: Status) -> Iterator[Metric]:
    name = status.settings.cluster_name
    yield _family("info", "Always 1", ("cluster", "version"), {(name, status.version): 1})
    yield _family("accepting", "0 while the store takes no jobs", (), {(): not status.problem})
    nodes = Counter[tuple[str, ...]]((node.state,) for node in status.nodes)
    yield _family("nodes", "Nodes", ("state",), {**_zeros(_NODE_STATES), **nodes})
    for family, about, amounts in (
        ("cpus", "CPUs", attrgetter("cpus", "used_cpus")),
        ("memory_bytes", "Memory", attrgetter("memory", "used_memory")),
    ):
        yield _family(family, about, ("state",), _shares(status, amounts))
    yield _family("gpus", "GPUs", ("state",), _shares(status, _gpus))
    resources: _Samples = {}
    for each, total in status.settings.resource.items():
        free = resources[each, "free"] = status.free_resources[each]
        resources[each, "allocated"] = total - free
    yield _family("resources", "Counted resources", ("resource", "state"), resources)


def _of_the_server(measures: Measures, queues: list[str]) -> Iterator[Metric]:
    yield _family("start_time_seconds", "When the server started", (), {(): measures.since})
    for what in (Happening.SUBMITTED, Happening.STARTED, Happening.REQUEUED):
        counts: _Samples = {(it.queue,): it.tasks for it in measures.events if it.happening is what}
        samples = {**_zeros(queues), **counts}
        yield _family(f"jobs_{what}_total", f"Tasks that were {what}", ("queue",), samples)
    ends: _Samples = {
        (it.queue, it.outcome.value): it.tasks for it in measures.events if it.outcome
    }
    samples = {**_zeros(queues, (state.value for state in State if state not in LIVE)), **ends}
    yield _family("jobs_ended_total", "Tasks that ended", ("queue", "state"), samples)
    waits: dict[tuple[str, ...], Histogram] = {(q,): each for q, each in measures.waits.items()}
    yield _histograms("job_wait_seconds", "From eligible to first start", ("queue",), waits)
    yield _histograms("pass_seconds", "Passes of the scheduler", (), {(): measures.passes})
    yield _histograms("commit_seconds", "Commits to the store", (), {(): measures.commits})


class _Scrape(Collector):
    def __init__(self, client: Client) -> None:
        self._client = client

    def collect(self) -> Iterator[Metric]:
        status = self._client.status()
        queues = [queue.name for queue in status.job_queues]
        measures = self._client.measures()
        jobs: _Samples = {(each.queue, each.state.value): each.tasks for each in measures.live}
        samples = {**_zeros(queues, (state.value for state in LIVE)), **jobs}
        yield _family("jobs", "Tasks that have not ended", ("queue", "state"), samples)
        yield from _of_the_cluster(status)
        yield from _of_the_server(measures, queues)


ENDPOINTS = [
    Endpoint(
        "GET",
        "/metrics",
        lambda call: generate_latest(_Scrape(call.client)),
        "Metrics for Prometheus",
        str,
        media_type="text/plain; version=0.0.4",
    )
]
