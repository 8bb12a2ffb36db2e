"""A job or step whose input and output belong to a command, across breaks in the connection."""

import os
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Self

from msgspec.structs import replace

from qyard.client.api import PATIENCE_SECONDS, Client, JobId, to_ref
from qyard.local.polling import clock
from qyard.model.actions import Cancel, SendSignal
from qyard.model.errors import Cause, QyardError
from qyard.model.filters import Filter
from qyard.model.indices import Ref
from qyard.model.settings import Settings, resolve
from qyard.model.spec import Attachment, AttachMode, JobSpec, Payload, Submission, Ticket
from qyard.model.task import Outcome, State, Step, Task
from qyard.stream.command_end import CommandEnd, Sink
from qyard.stream.listener import Arrival, Listener
from qyard.stream.strand import Break, Strand
from qyard.stream.teamwork import Teamwork
from qyard.wire.stream import STDERR, Exit, Halt, Leave

if TYPE_CHECKING:
    from qyard.stream.x11 import LocalDisplay

_FIRST_LOOK_SECONDS = 0.25
_LONGEST_LOOK_SECONDS = 1
_RECORD_SECONDS = 10
_ARRIVAL_SECONDS = 12
_SIGKILL = 9


def spans_nodes(spec: JobSpec) -> bool:
    """Whether a session runs the job as an idle allocation, with its ranks as the first step."""
    return spec.layout is not None and spec.ranks > 1


class Session:
    """Call `submit` or `start_step` and then `await_start`, or `attach`; then `relay`."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._listener: Listener | None = None
        self._end: CommandEnd | None = None
        self._settings: Settings | None = None
        self._teamwork = Teamwork()
        self._own_step: Submission | None = None
        self._leaving = False
        self.ref: Ref | None = None
        self.step: Step | None = None
        self.watching = False
        self.parted = False
        """The command has left the job to its grace period, so no later mishap may cancel it."""
        self.display: LocalDisplay | None = None
        self.on_link: Callable[[bool], None] = lambda up: None
        """Told when the connection is lost, and when it is back."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._listener:
            self._listener.close()
        if self._end:
            self._end.close()

    @property
    def end(self) -> CommandEnd:
        assert self._end
        return self._end

    @property
    def _subject(self) -> str:
        return f"step {self.ref}.{self.step.number}" if self.step else f"job {self.ref}"

    # Beginning

    def _listen(self) -> Ticket:
        if self._listener:
            self._listener.close()
        home = self._client.home
        if home.is_site:
            from qyard.local import site

            config = site.load(home)
        if home.is_site and config.server:
            if self._settings is None:
                self._settings = resolve(self._client.status().assignments, config.host_name)
            self._listener = Listener.on_network(home, config, self._settings)
        else:
            if not os.path.isdir(home.path):
                self._client.start()
            self._listener = Listener.local(home)
        return self._listener.ticket

    def _for_stream(self, spec: JobSpec, payload: Payload) -> tuple[JobSpec, Payload]:
        payload = replace(payload, ticket=self._listen(), x11=self.display is not None)
        return replace(spec, attached=True), payload

    def submit(self, job: Submission) -> int:
        spec, payload = self._for_stream(job.spec, job.payload)
        self._teamwork = Teamwork.of(spec, payload)
        if spans_nodes(spec):
            self._own_step, silence = job, dict.fromkeys(map(str, State), b"")
            spec = replace(spec, when_detached="end")
            payload = Payload(
                files=payload.files, notices=silence, ticket=payload.ticket, idle=True
            )
        self.ref = Ref(self._client.submit(replace(job, spec=spec, payload=payload)))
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
        self._client.wait([job], 0)  # A step never starts a cluster.
        spec, payload = self._for_stream(spec, payload)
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
                assert self._listener
                self.ref, self._listener.awaited = task.ref, set(range(len(self.step.places)))
                self._teamwork = Teamwork.of(spec, payload, self.step.places)
                return self.step

    def await_start(self, on_wait: Callable[[Task], None] | None = None) -> Task | Outcome:
        """The task once it runs, or how it ended without. `on_wait` sees it while it is pending."""
        arrivals = self._await_runners(on_wait)
        if isinstance(arrivals, Outcome):
            return arrivals
        self._end = first = CommandEnd(arrivals, teamwork=self._teamwork)
        if self._own_step:
            arrivals = self._start_own_step(self._own_step, first.opening.task)
            if isinstance(arrivals, Outcome):
                first.strands[0].halt(Halt(arrivals))
                first.relay(None, lambda *_: None)
                return arrivals
            first.enlist(arrivals, self._teamwork)
        elif self.step and self._leaving:
            first.halt(None)
        return first.opening.task

    def _start_own_step(self, job: Submission, task: Task) -> list[Arrival] | Outcome:
        # What is asked for and limited is the job's affair.
        spec = replace(
            job.spec, layout=None, cpus=task.spec.cpus, gpus=0, time_limit=0, warning_signal=None
        )
        # The step's ranks follow the slots, and none of the job's nodes goes without.
        spread = replace(job.payload.spread, least_nodes=min(len(task.allocation), spec.ranks))
        try:
            self.start_step(task.ref, spec, replace(job.payload, files={}, spread=spread))
        except QyardError as error:
            return Outcome(State.LAUNCH_FAILED, time.time(), detail=f"could not start: {error}")
        return self._await_runners(None)

    def _await_runners(self, on_wait: Callable[[Task], None] | None) -> list[Arrival] | Outcome:
        listener = self._listener
        assert listener
        arrivals: list[Arrival] = []
        delay, last_heard = _FIRST_LOOK_SECONDS, time.monotonic()
        outcome = None
        while listener.awaited:
            if arrival := listener.accept(0 if outcome else delay):
                arrivals.append(arrival)
                continue
            if outcome:
                for arrival in arrivals:
                    arrival.conduit.send(Halt(outcome), Leave(end_job=True))
                    arrival.conduit.close()
                return outcome
            delay = min(delay * 1.5, _LONGEST_LOOK_SECONDS)
            try:
                task, outcome = self._look(listener.awaited)
                last_heard = time.monotonic()
            except QyardError:
                if time.monotonic() - last_heard > PATIENCE_SECONDS:
                    raise
                continue
            if on_wait and task.waiting:
                on_wait(task)
        return sorted(arrivals, key=lambda arrival: arrival.opening.place)

    def attach(self, job: JobId, mode: AttachMode = "attach") -> Task:
        """Join a session that another command began."""
        self.ref, self.watching = to_ref(job), mode == "watch"
        self._client.wait([job], 0)  # Nor does this start a cluster.
        arrival = self._ask_for_stream(Attachment(self._listen(), mode))
        if arrival is None:
            raise QyardError(
                f"the node of job {self.ref} did not connect to this host", Cause.UNREACHABLE
            )
        self._end = CommandEnd([arrival], watching=self.watching)
        return arrival.opening.task

    def _ask_for_stream(self, request: Attachment) -> Arrival | None:
        assert self.ref and self._listener
        self._listener.awaited = {request.place}
        self._client.attach(self.ref, request)
        deadline = clock() + _ARRIVAL_SECONDS
        while not (arrival := self._listener.accept(_FIRST_LOOK_SECONDS)):
            if self._leaving or clock() > deadline:
                return None
        if arrival.opening.refusal:
            arrival.conduit.close()
            raise QyardError(f"job {self.ref} {arrival.opening.refusal}", Cause.WRONG_STATE)
        return arrival

    # Carrying

    def carry(self, stdin: int | None, sink: Sink) -> Exit | Break:
        """Input and output, until the job ends and is on record so, or the stream is over."""
        assert self.ref
        end = self.end
        end.display = self.display
        while (result := end.relay(stdin, sink)) in (Break.CLOSED, Break.SILENT):
            strand = end.broken[0]
            if end.networked and self._resume(strand):
                continue
            outcome = self._outcome_without_stream(strand) if result is Break.CLOSED else None
            if outcome is None and len(end.strands) == 1 and not end.holder:
                return result
            detail = f"lost its stream: {result.value}"
            outcome = outcome or Outcome(State.LOST, time.time(), detail=detail)
            sink(STDERR, -1, f"qyard: {self._subject} {outcome.detail}\n".encode())
            end.write_off(strand, outcome)
        if isinstance(result, Exit) and (self.step is None or self._own_step):
            with suppress(QyardError):  # The stream has told how it ended, server or no server.
                self._client.wait([self.ref], _RECORD_SECONDS)
        return result

    def relay(self, stdin: int | None, sink: Sink) -> Exit:
        """As `carry`, for a command to which losing the stream is a failure."""
        result = self.carry(stdin, sink)
        if isinstance(result, Exit):
            return result
        detail = f"lost its stream: {result.value}"
        sink(STDERR, -1, f"qyard: {self._subject} {detail}\n".encode())
        return Exit(Outcome(State.LOST, time.time(), detail=detail), [])

    def _resume(self, strand: Strand) -> bool:
        """For as long as the job may be waiting."""
        opening = strand.opening
        if not opening.terms.grace or self.watching:
            return False
        step = self.step.number if self.step and strand is not self.end.holder else None
        since = opening.token, strand.ledger.received, opening.place
        self.on_link(False)
        deadline = clock() + opening.terms.grace
        while not self._leaving and clock() < deadline:
            try:
                request = Attachment(self._listen(), "resume", step, *since)
                if arrival := self._ask_for_stream(request):
                    strand.use(arrival)
                    self.on_link(True)
                    return True
            except (QyardError, OSError) as error:
                if isinstance(error, QyardError) and error.cause in (
                    Cause.ENDED,
                    Cause.WRONG_STATE,
                ):
                    return False
                time.sleep(_FIRST_LOOK_SECONDS)
        return False

    def _outcome_without_stream(self, strand: Strand) -> Outcome | None:
        """What broke the stream has usually ended the job too."""
        deadline = time.monotonic() + _RECORD_SECONDS
        with suppress(QyardError):
            while not self._leaving and time.monotonic() < deadline:
                if outcome := self._look({strand.opening.place})[1]:
                    lost = Outcome(State.LOST, outcome.at, detail="ended while its stream was cut")
                    return lost if outcome.state is State.COMPLETED else outcome
                time.sleep(0.05)
        return None

    def _look(self, places: set[int]) -> tuple[Task, Outcome | None]:
        """The task, and how the job or any of these places of the step has ended."""
        assert self.ref
        (task,) = self._client.job(self.ref)
        if self.step is None:
            return task, task.outcome
        steps = (*task.steps, *self._client.steps(Filter(refs=(self.ref,))))
        step = next(step for step in steps if step.number == self.step.number)
        outcomes = (step.places[place].outcome for place in places)
        return task, next(filter(None, outcomes), step.outcome)

    # Ending. All of these may be called from a signal handler.

    def signal(self, number: int) -> None:
        assert self.ref
        step = self.step.number if self.step else None
        self._client.control(SendSignal(number, "all", step), [self.ref])

    def cancel(self) -> None:
        """The job's last output still arrives. Without a server, the stream carries the wish."""
        self._leaving = True
        try:
            if self.watching:
                self.leave()
            elif self.step and not self._own_step:
                self.signal(_SIGKILL)
                if self._end:  # The signal misses ranks that have yet to start.
                    self._end.soon(partial(self._end.halt, None))
            elif self.ref:
                self._client.control(Cancel(), [self.ref])
        except QyardError:
            if self._end is None:
                raise
            self._end.soon(partial(self._end.leave, end_job=True))

    def leave(self) -> None:
        """Have `carry` return, and leave the job to its grace period."""
        self._leaving = True
        self.end.soon(self.end.leave)


def exit_status(outcome: Outcome) -> int:
    """What a command should exit with: never 0 unless the job completed."""
    return outcome.exit_code or int(outcome.state is not State.COMPLETED)
