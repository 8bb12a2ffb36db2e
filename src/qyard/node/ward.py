"""The main program of an attempt, or one of its steps, as the shepherd sees it."""

import math
import os
import time

from msgspec.structs import replace

from qyard.local.polling import clock
from qyard.model import templates
from qyard.model.settings import Settings
from qyard.model.spec import JobSpec, Payload
from qyard.model.task import BY_ITSELF, Outcome, Place, Share, State, Step, Task
from qyard.model.units import format_duration
from qyard.node.runner_handle import RunnerHandle
from qyard.wire.shepherd import Ended, Finish
from qyard.wire.stream import Terms

Verdict = tuple[State, str]
"""Why the shepherd ends a ward."""

_BREAK_SECONDS = 60
_SLACK_SECONDS = 2
"""A job's first node is to reach the time limit first, and the server to stop the others."""
_UNREMARKABLE = (State.COMPLETED, State.FAILED)


def verdict_of(task: Task) -> Verdict | None:
    """Why the server wants it stopped, if it does."""
    if task.stop:
        return task.stop.state, task.stop.detail
    if task.ending is None:
        return None
    outcome = task.ending.outcome
    if outcome.state in BY_ITSELF:
        return State.CANCELLED, "ended with its job"
    return outcome.state, outcome.detail


def session_terms(ward: "Ward", payload: Payload, settings: Settings) -> Terms:
    grace = settings.ijs_reconnect_timeout
    if ward.spec.when_detached == "end":
        grace = min(grace, _BREAK_SECONDS) if payload.ticket and payload.ticket.port else 0
    if ward.step and not payload.terminal:
        # Its command is frozen when the job is suspended. The kernel still answers TCP's probes.
        return Terms(grace)
    keepalive = settings.ijs_keepalive_interval, settings.ijs_keepalive_count
    return Terms(grace, *keepalive, settings.ijs_escape_char)


class Ward:
    def __init__(
        self,
        runner: RunnerHandle,
        spec: JobSpec,
        notices: dict[str, bytes],
        step: Step | None,
        part: int,
    ) -> None:
        self.runner = runner
        self.spec = spec
        self.step = step
        self._notices = notices
        self._part = part
        self.awaits_others = False
        """The other parts of its job may not be ready."""
        self.started = False
        self.slack = 0.0
        """How long it may run beyond its time limit."""
        self.began = clock()
        """Moved forward by the length of each suspension."""
        self.pids: list[int] = []
        """Of its ranks, once they have started."""
        self.verdict: Verdict | None = None
        self.warned = False
        self.decided = False
        """It is on its way out, so no later reason counts."""
        self.kill_at = math.inf
        self.terms = Terms()
        self.abandon_at = math.inf
        """When its grace period ends; infinite while a command has its stream."""
        self.give_up_at = math.inf
        self.ended: Ended | None = None
        self.outcome: Outcome | None = None
        """Set when its runner is told to finish."""

    @property
    def over(self) -> bool:
        return self.decided or self.ended is not None

    def subject(self, task: Task) -> str:
        return f"step {task.id}.{self.step.number}" if self.step else f"job {task.id}"

    def follow(self, task: Task) -> None:
        """For the main ward: take on the limits of the row."""
        self.warned = self.warned and task.spec.time_limit == self.spec.time_limit
        self.spec = task.spec
        self.slack = math.inf if task.lenient else _SLACK_SECONDS if self._part else 0

    def next_deadline(self, *, suspended: bool) -> tuple[float, Verdict]:
        """When it must be stopped, and as what."""
        limit = self.spec.time_limit
        ticks = limit and not (suspended or self.awaits_others)
        deadline = self.began + limit + self.slack if ticks else math.inf
        if deadline < self.abandon_at:
            detail = f"was stopped at its time limit of {format_duration(limit)}"
            return deadline, (State.TIMEOUT, detail)
        detail = "was cancelled: the command that waited for it is gone"
        return self.abandon_at, (State.CANCELLED, detail)

    def warning_due(self, *, suspended: bool) -> float:
        limit, warning = self.spec.time_limit, self.spec.warning_signal
        if not (limit and warning and self.started) or self.step or self.warned or suspended:
            return math.inf
        return self.began + limit - warning.seconds_before

    def places(self, share: Share) -> tuple[tuple[Place, ...], int]:
        """Where all of its ranks are, and which of those places is this one."""
        if self.step:
            return self.step.places, [place.node for place in self.step.places].index(share.node)
        ranks = self.spec.ranks
        place = Place(share.node, tuple(range(ranks)), share.cpus, share.cores, pinned=ranks > 1)
        return (place,), 0

    def _speaks(self, task: Task, state: State) -> bool:
        """What befalls all nodes alike is told by the first alone."""
        if self.step is None:
            return self._part == 0 and (not self.awaits_others or self.verdict is None)
        first = self.step.places[0].node == task.allocation[self._part].node
        return first or state not in (State.CANCELLED, State.TIMEOUT, State.SIGNALLED)

    def result(self) -> Outcome:
        assert self.ended
        if self.verdict is None:
            return self.ended.outcome
        return replace(self.ended.outcome, state=self.verdict[0], detail=self.verdict[1])

    def finish_order(self, task: Task, directories: tuple[bytes, ...]) -> Finish:
        assert self.outcome
        notice, path = b"", None
        if self.outcome.state not in _UNREMARKABLE and self._speaks(task, self.outcome.state):
            known = templates.facts(task, self._part)
            known[b"step"], known[b"rank"] = self.step.number if self.step else 0, 0
            known[b"detail"] = os.fsencode(self.outcome.detail)
            known[b"now"] = time.strftime("%Y-%m-%dT%H:%M:%S").encode()
            own_words = b"qyard: %s {detail}" % self.subject(task).encode()
            line = templates.expand(self._notices.get(self.outcome.state, own_words), known)
            notice = line and line + b"\n"
            if template := self.spec.stderr or self.spec.stdout:
                path = templates.expand_path(template, self.spec.directory, known)
        return Finish(task.owner, self.outcome, notice, path, directories)
