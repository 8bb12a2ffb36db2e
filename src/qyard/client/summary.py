"""Jobs as qyard shows them: one summary for tables, JSON and the REST API alike."""

import os
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from operator import attrgetter

from qyard.client.job_json import EventView, FileView, JobView, ShareView, StepView
from qyard.formats import hostlist
from qyard.model.delivery import EVENT_NUMBERS, Parcel
from qyard.model.events import Event
from qyard.model.filters import Tally
from qyard.model.indices import Ref
from qyard.model.task import LIVE, ON_NODE, WHOLE_GPU, Share, State, Step, Task
from qyard.model.templates import output_paths
from qyard.model.text import printable
from qyard.model.units import format_duration, format_size

_PROMINENCE = dict.fromkeys(ON_NODE, 1) | {State.RUNNING: 0, State.PENDING: 2, State.COMPLETED: 4}
_LONGEST_NAME = 32


class Summary:
    """A job or one of its rows. An array is shown by its most telling row, and counts."""

    def __init__(self, rows: Iterable[Task], *, whole: bool, tallies: Sequence[Tally] = ()) -> None:
        """With `tallies`, one row of each state stands for the rest."""
        remaining = iter(rows)
        self.task = first = next(remaining)
        self.id = first.job_id() if whole else first.id
        self.counts = {first.state: first.count}
        self.started = first.started
        self.ended = first.outcome.at if first.outcome else None
        for task in remaining:
            self.counts[task.state] = self.counts.get(task.state, 0) + task.count
            if _PROMINENCE.get(task.state, 3) < _PROMINENCE.get(self.task.state, 3):
                self.task = task
            if task.started:
                self.started = min(task.started, self.started or task.started)
            self.ended = max(self.ended, task.outcome.at) if self.ended and task.outcome else None
        if tallies:
            self.counts = {tally.state: tally.tasks for tally in tallies}
            self.ended = self.ended and max(tally.ended or 0 for tally in tallies)
        counted = sum(self.counts.values())
        self.is_many = counted > 1 or (whole and first.array is not None)
        self._size = first.array.size if whole and first.array and first.array.size > counted else 0
        """Of the array, if the rows are only some of it."""

    def elapsed(self, now: float) -> float | None:
        if self.started is None:
            return None
        return (self.ended or now) - self.started if self.is_many else self.task.elapsed(now)

    @property
    def state(self) -> str:
        return "unknown" if self.task.unknown else self.task.state.value

    @property
    def reason(self) -> str:
        """One word, for programs."""
        task = self.task
        if task.waiting:
            return task.waiting.obstacle.value
        if task.unknown:
            return "peer_down" if task.away else "node_down"
        if task.state in LIVE:
            return "stopping" if task.stop else ""
        return "" if task.state is State.COMPLETED else task.state.value

    @property
    def detail(self) -> str:
        """Continues the words "job 12 ..."."""
        task = self.task
        if task.waiting:
            return task.waiting.detail
        if task.outcome and task.delivery and task.delivery.undelivered:
            kinds = " and ".join(dict.fromkeys(each.kind for each in task.delivery.undelivered))
            return f"{task.outcome.detail or 'completed'}, but its {kinds} could not be delivered"
        if task.outcome:
            return task.outcome.detail
        if task.result and task.delivery:
            due = [each for each in task.delivery.parcels if each.state == "due"]
            way = f"; its {due[0].kind} is {due[0].whereabouts}" if due else ""
            return f"{task.result.detail or 'completed'}{way}"
        if task.unknown and task.away:
            return f"was {task.state} on {hosts_of(task)}, and {task.away.peer} is unreachable"
        if task.unknown:
            which = "one of which" if len(task.allocation) > 1 else "which"
            return f"was {task.state} on {hosts_of(task)}, {which} is down"
        if task.stop:
            return f"is being {'requeued' if task.stop.requeue else 'cancelled'}"
        if task.ending:
            return f"is ending on {hostlist.compress(share.node for share in task.held)}"
        return ""

    @property
    def tally(self) -> str:
        parts = [f"{self.counts[state]:,} {state}" for state in State if state in self.counts]
        return ", ".join(parts) + (f" (of {self._size:,})" if self._size else "")

    def to_json(self, now: float) -> JobView:
        task, spec, array = self.task, self.task.spec, self.task.array
        stdout, stderr = (None, None) if self.is_many else output_paths(task)
        return {
            "id": self.id,
            "job": task.job,
            "index": None if self.is_many else task.index,
            "name": os.fsdecode(spec.name),
            "state": self.state,
            "reason": self.reason,
            "detail": self.detail,
            "exit_code": task.result.exit_code if task.result else None,
            "signal": (task.result.signal or None) if task.result else None,
            "array_size": array.size if array else None,
            "tasks": {state.value: count for state, count in self.counts.items()},
            "user": task.owner.name,
            "queue": spec.queue,
            "origin": task.guest.origin if task.guest else None,
            "sent_to": (task.away.place or None) if task.away else None,
            "account": spec.account or None,
            "qos": spec.qos or None,
            "reservation": spec.reservation or None,
            "priority": spec.priority,
            "cpus": task.cpus,
            "gpus": task.gpus,
            "gpu_type": spec.gpu_type or None,
            "memory": spec.memory or None,
            "time_limit": spec.time_limit or None,
            "resources": spec.resources,
            "node": task.node or None,
            "node_names": [share.node for share in task.allocation],
            "allocation": [] if self.is_many else list(map(_share_json, task.allocation)),
            "pid": task.pid or None,
            "submitted": task.submitted,
            "started": self.started,
            "ended": self.ended,
            "elapsed": self.elapsed(now),
            "restarts": task.restarts,
            "cpu_seconds": None if self.is_many else task.usage.cpu_seconds,
            "peak_memory": None if self.is_many else task.usage.peak_memory,
            "directory": os.fsdecode(spec.directory),
            "command": os.fsdecode(spec.command),
            "stdout": os.fsdecode(stdout) if stdout else None,
            "stderr": os.fsdecode(stderr) if stderr else None,
            "files": list(
                map(
                    parcel_json, task.delivery.parcels if task.delivery and not self.is_many else ()
                )
            ),
        }

    def to_cells(self, now: float, *, with_user: bool) -> list[str]:
        task, spec, elapsed = self.task, self.task.spec, self.elapsed(now)
        name = printable(spec.name)
        note = self.detail or (f"on {hosts_of(task)}" if task.state in LIVE else "")
        if task.gpus and task.state in ON_NODE and not self.detail:
            note += f", with {task.gpus:g} GPU{'s' * (task.gpus > 1)}"
        if self.is_many:
            note = self.tally + (f"; {note}" if task.waiting or task.unknown else "")
        return [
            self.id,
            name if len(name) <= _LONGEST_NAME else name[: _LONGEST_NAME - 3] + "...",
            *[printable(task.owner.name)] * with_user,
            (task.away and task.away.place) or spec.queue,
            self.state,
            str(task.cpus or "-"),
            format_size(spec.memory) if spec.memory else "-",
            "-" if elapsed is None else format_duration(elapsed),
            note,
        ]


def parcel_json(parcel: Parcel) -> FileView:
    return {
        "kind": parcel.kind,
        "event": EVENT_NUMBERS.get(parcel.kind),
        "state": parcel.state,
        "problem": parcel.problem or None,
        "node": parcel.node,
        "path_on_node": os.fsdecode(parcel.local) or None,
        "host": None if parcel.shared else parcel.host,
        "path": os.fsdecode(parcel.path),
    }


def _share_json(share: Share) -> ShareView:
    return {
        "node": share.node,
        "cpus": share.cpus,
        "memory": share.memory,
        "slots": share.slots,
        "cores": share.cores,
        "gpus": share.gpus,
        "gpu_part": share.gpu_part / WHOLE_GPU if share.gpus else None,
    }


def hosts_of(task: Task) -> str:
    return hostlist.compress(share.node for share in task.allocation)


def headings(*, with_user: bool) -> list[str]:
    return ["ID", "NAME", *["USER"] * with_user, "QUEUE", "STATE", "CPUS", "MEMORY", "TIME", "NOTE"]


def summaries(rows: Iterable[Task], *, by_task: bool) -> Iterator[Summary]:
    if by_task:
        return (Summary([task], whole=False) for task in rows)
    return (Summary(job, whole=True) for _, job in groupby(rows, attrgetter("job")))


def summary_of(rows: list[Task], ref: Ref) -> Summary:
    """Of the rows that were listed for `ref`."""
    number = rows[0].guest.job if ref.origin and rows[0].guest else rows[0].job
    return Summary(rows, whole=number == ref.job and (not ref.indices or len(rows) > 1))


def event_json(event: Event, named: Ref | None = None) -> EventView:
    """A job that was `named` by the id that it has at its origin keeps that one."""
    job, origin = (named.job, named.origin) if named and named.origin else (event.job, "")
    ref = Ref(job, (event.indices,) if event.indices else (), origin)
    return {"id": str(ref), "time": event.at, "event": event.happening, "detail": event.detail}


def step_json(step: Step) -> StepView:
    outcome = step.outcome
    return {
        "number": step.number,
        "name": os.fsdecode(step.name),
        "state": outcome.state.value if outcome else "running",
        "exit_code": outcome.exit_code if outcome else None,
        "ranks": {place.node: place.ranks for place in step.places},
        "cpus": step.cpus,
        "started": step.started,
        "ended": outcome.at if outcome else None,
        "cpu_seconds": step.usage.cpu_seconds,
        "peak_memory": step.usage.peak_memory,
    }
