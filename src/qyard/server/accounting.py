"""The daily accounting log. The store is the truth, so the log never holds up or harms a job."""

import asyncio
import atexit
import logging
import os
from collections.abc import Callable
from contextlib import suppress

from qyard.engine.cluster import Effects
from qyard.formats import accounting as records
from qyard.formats.accounting_fields import clock, job_id
from qyard.local.home import Home
from qyard.model.changes import Changes
from qyard.model.events import Event, Happening
from qyard.model.task import Task
from qyard.server.core import Core

_FLUSH_SECONDS = 0.2
_MARKS = {Happening.SUSPENDED: "z", Happening.RESUMED: "r"}


def keep_log(core: Core, home: Home) -> Callable[[], None]:
    """Watch the commits of a server. Returns what writes the last records out."""
    log = _Log(core, home.file("accounting"))
    core.observers.append(log.observe)
    atexit.register(log.flush)
    return log.flush


class _Log:
    def __init__(self, core: Core, directory: str) -> None:
        self._core, self._directory = core, directory
        self._unwritten: list[tuple[int, str]] = []
        self._running: dict[int, tuple[float, str]] = {}
        """By key, when and where a task started: a requeued row no longer says."""
        self._failing = False

    def observe(self, changes: Changes, _: Effects) -> None:
        if not self._core.cluster.settings.accounting_log:
            self._running.clear()
            return
        timer_set = bool(self._unwritten)
        for event, task in changes.events:
            if not task.is_internal and (record := self._record(event, task)):
                kind, text = record
                name = job_id(task, None if kind == "Q" else event.indices)
                self._unwritten.append((int(event.at), f"{kind};{name};{text}"))
        if self._unwritten and not timer_set:
            asyncio.get_running_loop().call_later(_FLUSH_SECONDS, self.flush)

    def _record(self, event: Event, task: Task) -> tuple[str, str] | None:
        """`task` is the row as it is after all the events of this commit."""
        if task.away and event.happening is not Happening.SUBMITTED:  # The other cluster logs it.
            has_left = event.happening is Happening.ROUTED and event.detail.startswith("from queue")
            return ("M", f"destination={records.free_text(task.away.place)}") if has_left else None
        match event.happening:
            case Happening.ROUTED:
                return "Q", records.queued(task)
            case Happening.SUBMITTED:
                if task.array and event.indices and event.indices.first != task.array.first:
                    return None
                return "Q", records.queued(task)
            case Happening.STARTED:
                placed = records.placed(task) if task.allocation else f"start={int(event.at)}"
                self._running[task.key] = event.at, placed
                return "S", f"{records.queued(task)} {placed}"
            case Happening.ENDED:
                return self._end(event, task)
            case Happening.REQUEUED:
                return "R", self._attempt_without_row(event, task)
            case Happening.CANCELLING if task.stop and not task.stop.requeue:
                return "D", _requestor(task)
            case Happening.ALTERED:
                return "a", records.queued(task)
            case Happening.SUSPENDED | Happening.RESUMED:
                return _MARKS[event.happening], ""
        return None

    def _end(self, event: Event, task: Task) -> tuple[str, str]:
        if task.outcome is None:
            return "E", self._attempt_without_row(event, task)
        if task.started is not None:
            self._running.pop(task.key, None)
            ended = records.ended(task, task.outcome)
            return "E", f"{records.queued(task)} {records.placed(task)} {ended}"
        if task.stop:
            return "D", _requestor(task)
        return "A", f"Job {records.free_text(event.detail)}"

    def _attempt_without_row(self, event: Event, task: Task) -> str:
        text = records.queued(task)
        if task.key in self._running:
            started, placed = self._running.pop(task.key)
            text += f" {placed} resources_used.walltime={clock(max(event.at - started, 0))}"
        return f"{text} end={int(event.at)} run_count={task.restarts}"

    def flush(self) -> None:
        unwritten, self._unwritten = self._unwritten, []
        seconds = {at: (records.file_name(at), records.stamp(at)) for at in dict(unwritten)}
        days: dict[str, list[str]] = {}
        for at, record in unwritten:
            day, stamp = seconds[at]
            days.setdefault(day, []).append(f"{stamp};{record}\n")
        for day, lines in days.items():
            try:
                self._append(day, "".join(lines).encode())
                self._failing = False
            except OSError as error:
                if not self._failing:
                    logging.error("the accounting log is losing records: %s", error)
                self._failing = True

    def _append(self, day: str, data: bytes) -> None:
        with suppress(FileExistsError):
            os.mkdir(self._directory)
        with open(os.path.join(self._directory, day), "ab", buffering=0) as file:
            length = file.tell()
            try:
                while data:
                    data = data[file.write(data) :]
            except OSError:
                file.truncate(length)  # Half a record would spoil the next one.
                raise


def _requestor(task: Task) -> str:
    by = task.stop.by if task.stop else task.owner
    return f"requestor={records.free_text(by.name)}@{by.cluster}"
