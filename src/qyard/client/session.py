"""A job or step whose input and output belong to the process that started it."""

import time
from collections.abc import Callable
from contextlib import suppress
from typing import Self

from msgspec.structs import replace

from qyard.client.api import PATIENCE_SECONDS, Client, JobId
from qyard.model.actions import Cancel, SendSignal
from qyard.model.errors import Cause, QyardError
from qyard.model.filters import Filter
from qyard.model.indices import Ref
from qyard.model.spec import JobSpec, Payload, Submission
from qyard.model.task import Outcome, State, Step, Task
from qyard.stream.command_end import CommandEnd, Sink
from qyard.wire.stream import Exit

_FIRST_LOOK_SECONDS = 0.25
_LONGEST_LOOK_SECONDS = 1
_RECORD_SECONDS = 10
_SIGKILL = 9


class Session:
    """Call `submit` or `start_step`, then `await_start`, then if that gave a task `relay`."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._end: CommandEnd | None = None
        self.ref: Ref | None = None
        self.step: Step | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._end:
            self._end.close()

    def _with_ticket(self, payload: Payload) -> Payload:
        try:
            self._end = CommandEnd(self._client.home)
        except FileNotFoundError:
            self._client.start()
            self._end = CommandEnd(self._client.home)
        return replace(payload, ticket=self._end.ticket)

    def submit(self, job: Submission) -> int:
        spec = replace(job.spec, attached=True)
        self.ref = Ref(
            self._client.submit(replace(job, spec=spec, payload=self._with_ticket(job.payload)))
        )
        return self.ref.job

    def start_step(
        self,
        job: JobId,
        spec: JobSpec,
        payload: Payload,
        *,
        shares_cpus: bool = False,
        on_delay: Callable[[QyardError], None] | None = None,
    ) -> Step:
        """Waits its turn for the job's CPUs. `on_delay` hears of each refusal, and may raise it."""
        self._client.status()  # A step never starts a cluster.
        spec, payload = replace(spec, attached=True), self._with_ticket(payload)
        delay = 0.005
        while True:
            try:
                task, self.step = self._client.start_step(
                    job, spec, payload, shares_cpus=shares_cpus
                )
            except QyardError as error:
                if error.cause is not Cause.BUSY:
                    raise
                if on_delay and delay > _FIRST_LOOK_SECONDS:
                    on_delay(error)
                time.sleep(delay)
                delay = min(delay * 1.5, _LONGEST_LOOK_SECONDS / 2)
            else:
                self.ref = task.ref
                return self.step

    def await_start(self, on_wait: Callable[[Task], None] | None = None) -> Task | Outcome:
        """The task once it runs, or how it ended without. `on_wait` sees it while it is pending."""
        assert self._end and self.ref
        delay, last_heard = _FIRST_LOOK_SECONDS, time.monotonic()
        while not (started := self._end.accept(delay)):
            delay = min(delay * 1.5, _LONGEST_LOOK_SECONDS)
            try:
                task, outcome = self._look()
                last_heard = time.monotonic()
            except QyardError:
                if time.monotonic() - last_heard > PATIENCE_SECONDS:
                    raise
                continue
            if outcome:
                return self._end.accept(0) or outcome
            if on_wait and task.waiting:
                on_wait(task)
        return started

    def relay(self, stdin: int | None, sink: Sink) -> Exit:
        """Carry input and output until the end. A job is then on record as ended, too."""
        assert self._end and self.ref
        result = self._end.relay(stdin, sink)
        if result is None:
            return Exit(self._outcome_without_stream(sink), [])
        if self.step is None:
            with suppress(QyardError):  # The stream has told how it ended, server or no server.
                self._client.wait([self.ref], _RECORD_SECONDS)
        return result

    def signal(self, number: int) -> None:
        assert self.ref
        step = self.step.number if self.step else None
        self._client.control(SendSignal(number, "all", step), [self.ref])

    def cancel(self) -> None:
        """Safe to call from a signal handler."""
        if self.step:
            self.signal(_SIGKILL)
        elif self.ref:
            self._client.control(Cancel(), [self.ref])

    def _look(self) -> tuple[Task, Outcome | None]:
        assert self.ref
        (task,) = self._client.job(self.ref)
        if self.step is None:
            return task, task.outcome
        steps = self._client.steps(Filter(refs=(self.ref,)))
        return task, next(step for step in steps if step.number == self.step.number).outcome

    def _outcome_without_stream(self, sink: Sink) -> Outcome:
        deadline = time.monotonic() + PATIENCE_SECONDS
        outcome = None
        with suppress(QyardError):
            while not (outcome := self._look()[1]) and time.monotonic() < deadline:
                time.sleep(0.05)
        if outcome is None or outcome.state is State.COMPLETED:
            outcome = Outcome(State.LOST, time.time(), detail="lost its stream, and maybe output")
        sink(2, -1, f"qyard: job {self.ref} {outcome.detail}\n".encode())
        return outcome


def exit_status(outcome: Outcome) -> int:
    """What a command should exit with: never 0 unless the job completed."""
    return outcome.exit_code or int(outcome.state is not State.COMPLETED)
