"""Queues as NQS shows them, with their requests."""

from collections import Counter
from collections.abc import Iterator, Sequence

from qyard.client.cluster_json import queue_load
from qyard.command.columns import table
from qyard.command.context import Context
from qyard.dialects.nqs import limits, requests
from qyard.model.ceilings import CEILINGS
from qyard.model.errors import Cause, QyardError
from qyard.model.filters import Count, Filter
from qyard.model.site import Queue
from qyard.model.task import LIVE, ON_NODE, Task
from qyard.model.text import printable, unknown
from qyard.model.units import format_duration

FLAGS = {
    "pipeonly": "pipe_only",
    "check": "check",
    "staywait": "stay_wait",
    "transparent": "transparent",
    "demand": "on_demand",
    "slave": "slave",
}
"""NQS's words for fields of `Queue`."""


class Queues:
    """Those of this cluster, and those of others that have requests from here."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._far: dict[str, tuple[Queue, list[Count]]] = {}
        """Those of the peers that were named, by `queue@cluster`."""
        self.stopped: QyardError | None = None
        """Why the server cannot be asked. The queues are then as it left them."""
        self.rows: dict[str, list[Task]] = {}
        try:
            status = context.client.status()
            self.cluster, own = status.settings.cluster_name, status.queues
        except QyardError as error:
            if error.cause is not Cause.UNREACHABLE:
                raise
            try:
                self.stopped, (self.cluster, own) = error, context.client.last_queues()
            except QyardError:
                raise error from None
        self.own = {queue.name: queue for queue in own}
        for task in () if self.stopped else context.client.tasks(Filter(states=LIVE, errands=True)):
            queue = self.own.get(task.spec.queue)
            if not task.is_internal or (queue and queue.kind == "network"):
                self.rows.setdefault(requests.queue_of(task), []).append(task)

    def named(self, operands: Sequence[str]) -> list[str]:
        """From `queue`, `queue@host` and `@host`; without any, all."""
        everywhere = [*self.own, *(name for name in self.rows if name not in self.own)]
        found = [] if operands else everywhere
        for operand in operands:
            name, _, host = operand.partition("@")
            if host not in ("", self.cluster):
                found += self._named_on(printable(host), printable(name))
            elif name and name not in self.own:
                raise unknown("queue", name, self.own, Cause.UNKNOWN_QUEUE)
            else:
                found += [name] if name else self.own
        return list(dict.fromkeys(found))

    def _named_on(self, host: str, name: str) -> list[str]:
        """Of a cluster that does not tell, only the requests from here are known."""
        wanted = f"{name}@{host}"
        used = [
            each for each in self.rows if each == wanted or (not name and each.endswith(wanted))
        ]
        try:
            there = self._context.client.peers.survey(host)
        except QyardError as error:
            if not used:
                raise
            self._context.advise([f"only the requests from here are shown: {error}"])
            return used
        queues = {f"{each.name}@{host}": each for each in there.queues}
        for full, queue in queues.items():
            self._far[full] = queue, [each for each in there.counts if each.queue == queue.name]
        if name and wanted not in queues and not used:
            raise unknown("queue", wanted, queues, Cause.UNKNOWN_QUEUE)
        return [wanted] if name else [*queues, *used]

    def find(self, name: str) -> Queue | None:
        return self._far[name][0] if name in self._far else self.own.get(name)

    def counts(self, name: str) -> Counter[str]:
        counts: Counter[str] = Counter()
        for task in self.rows.get(name, ()):
            counts[requests.state(task)] += task.count
        return counts

    def status(self, name: str, queue: Queue) -> tuple[str, str]:
        """Its two properties."""
        if self.stopped:
            return "CLOSED" if queue.enabled else "DISABLED", "SHUTDOWN"
        busy = bool(self._in_all(name)[0]) if name in self._far else self._is_busy(queue)
        second = (("STOPPED", "STOPPING"), ("INACTIVE", "RUNNING"))[queue.started][busy]
        return "ENABLED" if queue.enabled else "DISABLED", second

    def _in_all(self, name: str) -> tuple[int, int]:
        """How many requests run and wait in a peer's queue."""
        return queue_load(*self._far[name])

    def _is_busy(self, queue: Queue) -> bool:
        busy = any(
            task.state in ON_NODE or requests.state(task) == "ROUTING"
            for task in self.rows.get(queue.name, ())
        )
        if queue.slave:
            masters = (each.name for each in self.own.values() if each.slave_queue == queue.name)
            rows = (task for name in masters for task in self.rows.get(name, ()))
            busy = any(task.state in ON_NODE and task.spec.layout for task in rows)
        return busy

    def heading(self, name: str) -> list[str]:
        counts = self.counts(name)
        tally = [f"{counts[s]} {s.lower()};" for s in requests.STATES if counts[s]] or [
            "no requests;"
        ]
        if (queue := self.find(name)) is None:
            return [f"{name};  type=REMOTE;  from here:", "  " + "  ".join(tally)]
        if name in self._far:
            running, waiting = self._in_all(name)
            tally = [f"in all: {running} running;  {waiting} not started;  from here:", *tally]
        parts = [
            name if name in self._far else f"{name}@{self.cluster}",
            f"type={queue.kind.upper()}",
            f"[{', '.join(self.status(name, queue))}]",
            *(word.upper() for word, field in FLAGS.items() if getattr(queue, field)),
            f"pri={queue.priority}",
        ]
        return [";  ".join(parts), *([] if self.stopped else ["  " + "  ".join(tally)])]

    def in_full(self, name: str) -> list[str]:
        lines = self.heading(name)
        if queue := self.find(name):
            lines += (
                f"  {title} = {printable(text)}" for title, text in _attributes(queue) if text
            )
            if bounded := list(_limits(queue)):
                lines += (
                    f"  {line}" for line in table([("LIMIT", "MAXIMUM", "STANDARD"), *bounded])
                )
        return lines


def _attributes(queue: Queue) -> Iterator[tuple[str, str]]:
    yield "Run_limit", str(queue.run_limit or "unlimited")
    yield "User_limit", str(queue.user_run_limit or "")
    yield "Access", "restricted" if queue.users or queue.groups else "unrestricted"
    yield "Users", ", ".join(queue.users)
    yield "Groups", ", ".join(queue.groups)
    yield "Destinations", ", ".join(queue.destinations)
    yield "Server", queue.router
    yield "Retry wait", format_duration(queue.retry_wait) if queue.retry_wait else ""
    yield "Retry time", format_duration(queue.retry_time) if queue.retry_time else ""
    yield "Slave queue", queue.slave_queue
    yield "Nodes", ", ".join(queue.nodes)
    yield "Devices", ", ".join(queue.devices)
    yield "Destination", queue.host
    yield "Elapsed time limit", format_duration(queue.max_time) if queue.max_time else ""


def _limits(queue: Queue) -> Iterator[tuple[str, ...]]:
    for ceiling in CEILINGS.values():
        pair = [ceiling.of_queue(queue, kind) for kind in ("max", "default")]
        if pair != [None, None]:
            yield limits.title(ceiling), *("-" if n is None else ceiling.unit.show(n) for n in pair)
