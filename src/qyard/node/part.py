"""The main program of an attempt, or one of its steps, as the shepherd sees it."""

import math
import os
import time

from msgspec.structs import replace

from qyard.local.polling import clock
from qyard.model import templates
from qyard.model.settings import Settings
from qyard.model.spec import JobSpec, Payload
from qyard.model.task import Outcome, State, Step, Task
from qyard.node.runner_handle import RunnerHandle
from qyard.wire.shepherd import Ended, Finish
from qyard.wire.stream import Terms

Verdict = tuple[State, str]
"""Why the shepherd ends a part."""

_BREAK_SECONDS = 60
_UNREMARKABLE = (State.COMPLETED, State.FAILED)


def session_terms(spec: JobSpec, payload: Payload, settings: Settings) -> Terms:
    grace = settings.ijs_reconnect_timeout
    if spec.when_detached == "end":
        grace = min(grace, _BREAK_SECONDS) if payload.ticket and payload.ticket.port else 0
    keepalive = settings.ijs_keepalive_interval, settings.ijs_keepalive_count
    return Terms(grace, *keepalive, settings.ijs_escape_char)


class Part:
    def __init__(
        self, runner: RunnerHandle, spec: JobSpec, notices: dict[str, bytes], step: Step | None
    ) -> None:
        self.runner = runner
        self.spec = spec
        self.step = step
        self._notices = notices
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

    def result(self) -> Outcome:
        assert self.ended
        if self.verdict is None:
            return self.ended.outcome
        return replace(self.ended.outcome, state=self.verdict[0], detail=self.verdict[1])

    def finish_order(self, task: Task, tmpdir: bytes | None) -> Finish:
        assert self.outcome
        notice, path = b"", None
        if self.outcome.state not in _UNREMARKABLE:
            known = templates.facts(task)
            known[b"step"], known[b"rank"] = self.step.number if self.step else 0, 0
            known[b"detail"] = os.fsencode(self.outcome.detail)
            known[b"now"] = time.strftime("%Y-%m-%dT%H:%M:%S").encode()
            subject = f"step {task.id}.{self.step.number}" if self.step else f"job {task.id}"
            own_words = b"qyard: %s {detail}" % subject.encode()
            line = templates.expand(self._notices.get(self.outcome.state, own_words), known)
            notice = line and line + b"\n"
            if template := self.spec.stderr or self.spec.stdout:
                path = templates.expand_path(template, self.spec.directory, known)
        return Finish(task.owner, self.outcome, notice, path, tmpdir)
