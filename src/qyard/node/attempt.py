"""One attempt under its shepherd: limits, signals, steps, and the order of its ending.

A part ends in three moves. Its processes get TERM and later KILL; its runner says that none is
left; its runner is told to finish. The main part finishes last, once containment is empty.
"""

import math
import signal
import time
from collections.abc import Callable
from functools import partial
from typing import Protocol

from msgspec.structs import replace

from qyard.local.polling import clock
from qyard.model.reports import (
    Acknowledge,
    Connect,
    Disown,
    LaunchStep,
    Message,
    Order,
    Report,
    Signal,
    Steer,
)
from qyard.model.settings import Settings
from qyard.model.site import Gpu
from qyard.model.spec import Payload, SignalTarget
from qyard.model.task import Outcome, Owner, Place, State, Step, Task, Usage
from qyard.node import limits, processes
from qyard.node.containment import Containment
from qyard.node.freezer import DETACHED, PAUSED, SUSPENDED, Freezer
from qyard.node.hooks import PendingHook
from qyard.node.part import Part, session_terms
from qyard.node.runner_handle import RunnerHandle
from qyard.node.trace import Trace
from qyard.wire.shepherd import (
    Abandoned,
    Attached,
    Ended,
    Finished,
    FromRunner,
    Over,
    Pause,
    Run,
    Started,
)

UNKILLABLE_SECONDS = 60
_LEFTOVER_SECONDS = 2
"""The grace for processes that the job itself left behind."""
_BRIEF_SECONDS = 0.03
_REKILL_SECONDS = 0.05
_FINISH_SECONDS = 600
_REPORT_SECONDS = 30


class Keeper(Protocol):
    """The shepherd, as its attempt sees it."""

    containment: Containment
    home: bytes
    gpus: tuple[Gpu, ...]

    def report(self, report: Report) -> None: ...

    def remember(self, outcome: Outcome) -> None: ...

    def main_runner(self, owner: Owner | None) -> RunnerHandle: ...

    def spool_script(self, script: bytes | None, step: int | None, uid: int) -> bytes: ...


class Attempt:
    def __init__(
        self,
        keeper: Keeper,
        task: Task,
        settings: Settings,
        tmpdir: bytes,
        notices: dict[str, bytes],
    ) -> None:
        self.task = task
        self.tmpdir = tmpdir
        self.done = False
        self.interrupted = False
        self.stuck = False
        self._keeper = keeper
        self._containment = keeper.containment
        self._settings = settings
        self._main = Part(keeper.main_runner(task.owner), task.spec, notices, None)
        self._parts = [self._main]
        self._steps: dict[int, Step] = {}
        self._meter = limits.Meter(self._main.began)
        self._report_at = self._main.began
        self._freezer = Freezer(self._containment)
        self._hook = PendingHook()
        self._trace = Trace(keeper.home, task, settings.keep_active)
        self._fault = ""
        self._lease_ends = math.inf
        self._has_orphans = False
        """A runner died. One that lives says `Ended` only when all of its processes are gone."""
        self._deferred: list[Order] = []
        """Orders that came before there was a process to act on."""

    # Beginnings

    def start(self, payload: Payload) -> None:
        if self.task.state is State.SUSPENDED or self.task.stop:
            self._deferred.append(Steer(self.task.attempt_id, self.task))
        if prolog := self._settings.prolog:
            timeout, then = self._settings.script_timeout, partial(self._after_prolog, payload)
            self._hook.start("prolog", prolog, timeout, self.task, None, then)
        else:
            self._after_prolog(payload, "")

    def _after_prolog(self, payload: Payload, fault: str) -> None:
        if fault or clock() >= self._lease_ends:
            self._fault = fault
            detail = f"could not start: {fault or 'its lease had run out'}"
            outcome = Outcome(State.LAUNCH_FAILED, time.time(), detail=detail)
            self.write_off(outcome, Usage(), unstarted=True)
        else:
            self._main.began = clock()
            self._run(self._main, payload)
            self._catch_up()

    def write_off(self, outcome: Outcome, usage: Usage, *, unstarted: bool = False) -> None:
        """End an attempt that has no processes."""
        self._ended(self._main, Ended(outcome, usage, unstarted))

    def _run(self, part: Part, payload: Payload) -> None:
        step = part.step.number if part.step else None
        try:
            script_path = self._keeper.spool_script(payload.script, step, self.task.owner.uid)
        except OSError as error:
            detail = f"could not start: cannot spool its script: {error.strerror}"
            outcome = Outcome(State.LAUNCH_FAILED, time.time(), detail=detail)
            self._ended(part, Ended(outcome, Usage(), unstarted=True))
            return
        self._containment.admit(part.runner.pid)
        home, data_limit = self._keeper.home, limits.data_limit(self.task.spec, self._containment)
        if payload.ticket:
            part.terms = session_terms(part.spec, payload, self._settings)
            self._trace.note("terms, terminal, X11:", (part.terms, payload.terminal, payload.x11))
        places = (Place(self.task.node, tuple(range(part.spec.ranks)), self.task.cpus),)
        paths = script_path, self.tmpdir, home
        run = Run(
            self.task, part.spec, payload, step, *paths, data_limit, part.terms, self._keeper.gpus
        )
        part.runner.assign(self.task.owner)
        part.runner.send(replace(run, places=places))

    def _start_step(self, order: LaunchStep) -> None:
        step = self._steps[order.step.number] = order.step
        try:
            if self._main.decided or self._main.ended:
                raise OSError(0, "its job is ending")
            runner = RunnerHandle(self._containment)
        except OSError as error:
            detail = f"could not start: {error.strerror}"
            outcome = Outcome(State.LAUNCH_FAILED, time.time(), detail=detail)
            self._steps[step.number] = replace(step, outcome=outcome)
            self._report()
            return
        self._parts.append(Part(runner, order.spec, order.payload.notices, step))
        self._report()  # On record before it starts, like the attempt itself.
        self._run(self._parts[-1], order.payload)

    # Orders

    def obey(self, order: Order) -> None:
        main = self._main
        # Never the order itself, which may hold a ticket or an environment.
        self._trace.note(
            "order:", order.attachment.mode if isinstance(order, Connect) else type(order).__name__
        )
        match order:
            case _ if self._hook:
                self._deferred.append(order)
            case Acknowledge(steps=numbers):
                for number in numbers:
                    self._steps.pop(number, None)
            case Disown():
                self._stop(main, State.CANCELLED, "was given up by the server")
            case Steer(task=Task(stop=stop)) if stop:
                verb = "requeued" if stop.requeue else "cancelled"
                self._stop(main, State.CANCELLED, f"was {verb} by {stop.by.name}")
            case _ if not (main.pids or main.ended):
                self._deferred.append(order)
            case Steer(task=task):
                main.warned = main.warned and task.spec.time_limit == main.spec.time_limit
                task.owner = self.task.owner  # Only the launch had the owner's entries.
                self.task, main.spec = task, task.spec
                self._freeze(SUSPENDED, task.state is State.SUSPENDED)
            case Signal(signal=number, target=target, step=step):
                self._signal(number, target, step)
            case Message():
                main.runner.send(order)
            case Connect(attachment=attachment):
                for part in self._parts:
                    if (part.step.number if part.step else None) == attachment.step:
                        part.runner.send(order)
            case LaunchStep():
                self._start_step(order)

    def renew_lease(self, contact: float | None) -> None:
        if self.task.lease:
            self._lease_ends = math.inf if contact is None else contact + self.task.lease

    def _lapse(self) -> None:
        """The server is about to run it elsewhere, so there is no grace."""
        self._lease_ends = math.inf
        self._interrupt(f"outlasted its lease while node {self.task.node} was out of reach")
        if not self._main.outcome:
            self._kill(self._main, clock())

    def interrupt(self) -> None:
        if not self._hook:
            self._interrupt(f"was interrupted by a shutdown of node {self.task.node}")

    def _interrupt(self, detail: str) -> None:
        self.interrupted = not (self._main.decided or self._main.ended) or self.interrupted
        self._stop(self._main, State.LOST, detail)

    def _signal(self, number: int, target: SignalTarget, step: int | None = None) -> None:
        if step is None and target == "all":
            pids = self._containment.pids()
        elif step is None and target == "main":
            pids = self._containment.pids().intersection(self._main.pids)
        else:
            parts = (part for part in self._parts if part.step and step in (None, part.step.number))
            pids = set().union(*map(self._pids, parts))
        processes.send_signal(pids, number)

    def _freeze(self, reason: str, holds: bool) -> None:
        """Only a suspension stops the clock of the time limit."""
        lasted = self._freezer.set(reason, holds and not (self._main.decided or self._main.ended))
        for part in self._parts if reason == SUSPENDED else ():
            part.began += lasted

    def _pids(self, part: Part) -> set[int]:
        return processes.descendants(part.runner.pid) if part.step else self._containment.pids()

    # What runners say

    def handlers(self) -> dict[int, Callable[[], None]]:
        if self._hook:
            return self._hook.handlers()
        living = (part for part in self._parts if part.runner.alive)
        return {part.runner.descriptor: partial(self._listen, part) for part in living}

    def _listen(self, part: Part) -> None:
        messages = part.runner.arrivals() if part.runner.alive else []
        if messages is None:
            self._runner_died(part)
        for message in messages or ():
            self._hear(part, message)

    def _hear(self, part: Part, message: FromRunner) -> None:
        self._trace.note("runner:", message)
        match message:
            case Started(pids=pids):
                part.pids = pids
                if part.decided or self._main.decided:
                    processes.send_signal(self._pids(part), signal.SIGTERM)
                self._catch_up()
            case Ended():
                self._ended(part, message)
            case Finished():
                self._finished(part)
            case Over():
                self._terminate(part, min(_LEFTOVER_SECONDS, self._settings.kill_grace))
            case Abandoned(end_job=end_job):
                self._set_detached(part, clock() + (0 if end_job else part.terms.grace))
            case Attached():
                self._set_detached(part, math.inf)
            case Pause(frozen=frozen):
                self._freeze(PAUSED, frozen)
                if not self._freezer:
                    processes.send_signal(self._pids(part), signal.SIGCONT)

    def _set_detached(self, part: Part, until: float) -> None:
        part.abandon_at = until
        if not part.step:
            self._freeze(DETACHED, until < math.inf and part.spec.when_detached == "freeze")
            self._freeze(PAUSED, False)
            self._report()

    def _catch_up(self) -> None:
        deferred, self._deferred = self._deferred, []
        for order in deferred:
            self.obey(order)

    def _runner_died(self, part: Part) -> None:
        self._has_orphans = True
        if part.outcome:
            self._finished(part)
        elif not part.ended:
            outcome = Outcome(State.LOST, time.time(), detail="was lost: its parent was killed")
            self._ended(part, Ended(outcome, Usage()))

    # Endings

    def _stop(self, part: Part, state: State, detail: str) -> None:
        if part.outcome and part.spec.attached:
            part.give_up_at = min(part.give_up_at, clock() + self._settings.kill_grace)
        if not (part.decided or part.ended):
            part.verdict = state, detail
            grace = 0 if state is State.OUT_OF_MEMORY else self._settings.kill_grace
            self._terminate(part, grace, part.spec.stop_signal)

    def _terminate(self, part: Part, grace: float, number: int = signal.SIGTERM) -> None:
        if part.decided:
            return
        part.decided = True
        part.kill_at = clock() + grace
        part.give_up_at = part.kill_at + UNKILLABLE_SECONDS
        pids = self._pids(part)
        self._trace.note("ending, with signal", number)
        processes.send_signal(pids, number)
        if not part.step:
            self._freezer.thaw()
            for step in self._parts[1:]:
                if not (step.decided or step.ended):
                    step.verdict = part.verdict or (State.CANCELLED, "ended with its job")
                    step.decided = True
                elif step.outcome:
                    step.give_up_at = min(step.give_up_at, part.kill_at + _LEFTOVER_SECONDS)
        if not self._freezer:
            processes.send_signal(pids, signal.SIGCONT)

    def _kill(self, part: Part, now: float) -> None:
        part.kill_at = now + _REKILL_SECONDS
        for each in [part] if part.step else self._parts:
            if not (each.pids or each.ended):
                each.runner.kill()  # It is stuck before the start, for example opening a FIFO.
        if part.step:
            processes.send_signal(self._pids(part), signal.SIGKILL)
        else:
            self._containment.kill()
        # A job may have stopped its parent, which could then never say that it has ended.
        processes.send_signal(self._containment.runners, signal.SIGCONT)
        if now >= part.give_up_at:
            self.stuck = True
            part.kill_at = math.inf
            for each in [part] if part.step else self._parts:
                each.runner.kill()
        self._conclude()

    def _ended(self, part: Part, ended: Ended) -> None:
        part.ended, part.pids = ended, part.pids or ended.pids
        self._meter.add(ended.usage)
        if part.step:
            self._finish(part)
        else:
            self._catch_up()
            self._freezer.thaw()  # The cgroup may serve the next job.
            self._conclude()

    def _conclude(self) -> None:
        """Finish the main part, if it has ended and nothing else is left."""
        main = self._main
        if main.ended is None or main.outcome:
            return
        if len(self._parts) > 1 or (self._has_orphans and not self.stuck and self._anything_left()):
            self._terminate(main, min(_LEFTOVER_SECONDS, self._settings.kill_grace))
            return
        if main.verdict is None and self._containment.ran_out_of_memory():
            main.verdict = limits.out_of_memory(self.task.spec)
        self._finish(main)

    def _anything_left(self) -> bool:
        processes.reap()
        return bool(self._containment.pids())

    def _finish(self, part: Part) -> None:
        assert part.ended
        part.outcome = part.result()
        part.kill_at = math.inf
        order = part.finish_order(self.task, None if part.step else self.tmpdir)
        if part.ended.unstarted:
            order.notice = b""
        at_once = part.ended.tidy and not order.notice
        lingers = not at_once or self._settings.epilog
        if lingers and not (part.step or part.ended.unstarted or self.interrupted):
            self._keeper.remember(part.outcome)
        if at_once:
            self._finished(part)
            return
        if not part.runner.alive:
            part.runner = (
                RunnerHandle(self._containment)
                if part.step
                else self._keeper.main_runner(self.task.owner)
            )
        # A reader may take as long as the job itself could have, unless it was told to stop.
        patient = part.spec.attached and not (part.verdict or (part.step and self._main.decided))
        deadline = part.began + (part.spec.time_limit or math.inf) if patient else 0
        grace = self._settings.kill_grace if part.spec.attached else _FINISH_SECONDS
        part.give_up_at = max(deadline, clock()) + max(grace, _LEFTOVER_SECONDS)
        part.runner.assign(self.task.owner)
        part.runner.send(order)

    def _finished(self, part: Part) -> None:
        assert part.ended
        self._parts.remove(part)
        if part.step:
            if part.runner.alive:
                part.runner.dismiss()
            step = replace(part.step, outcome=part.outcome, usage=part.ended.usage)
            self._steps[step.number] = step
            self._report()
            self._conclude()
        elif (epilog := self._settings.epilog) and not self._fault:
            timeout = self._settings.script_timeout
            self._hook.start("epilog", epilog, timeout, self.task, part.outcome, self._close)
        else:
            self._close(self._fault)

    def _close(self, fault: str) -> None:
        self.done, self._fault = True, fault
        self._trace.close(self._main.outcome)
        self._report()

    def _report(self) -> None:
        main = self._main
        ended = main.ended if self.done else None
        self._keeper.report(
            Report(
                self.task.attempt_id,
                pid=main.pids[0] if main.pids else 0,
                usage=self._meter.usage,
                steps=tuple(self._steps.values()),
                outcome=main.outcome if self.done else None,
                interrupted=self.interrupted,
                unstarted=bool(ended and ended.unstarted),
                stuck=self.stuck,
                brief=self.done and clock() - main.began < _BRIEF_SECONDS,
                detached=main.abandon_at < math.inf and not self.done,
                fault=self._fault,
            )
        )

    # Time

    def tick(self) -> float:
        """Do what is due, and return when to be called again."""
        now = clock()
        if now >= self._hook.due:
            self._hook.finish()
        if self._hook or self.done:
            return self._hook.due
        if now >= self._lease_ends:
            self._lapse()
        due = self._lease_ends
        for part in self._parts.copy():
            if part.outcome:
                if now >= part.give_up_at:
                    part.give_up_at = math.inf
                    part.runner.kill()
                due = min(due, part.give_up_at)
                continue
            if not part.decided:
                due = min(due, self._enforce_times(part, now))
            if now >= part.kill_at:
                self._kill(part, now)
            due = min(due, part.kill_at, part.give_up_at)
        if not (self._main.ended or self._main.decided):
            if now >= self._meter.due:
                self._measure(now)
            due = min(due, self._meter.due, self._main.kill_at)
        return min(due, self._hook.due)

    def _enforce_times(self, part: Part, now: float) -> float:
        suspended = SUSPENDED in self._freezer
        if now >= limits.warning_due(part, suspended=suspended) and part.spec.warning_signal:
            part.warned = True
            self._signal(part.spec.warning_signal.signal, part.spec.warning_signal.target)
        deadline, verdict = limits.next_deadline(part, suspended=suspended)
        if now >= deadline:
            self._stop(part, *verdict)
            return math.inf
        return min(deadline, limits.warning_due(part, suspended=suspended))

    def _measure(self, now: float) -> None:
        verdict = self._meter.look(self.task.spec, self._containment, now)
        if self._containment.limits_memory:
            # Out of the way of the kernel's choice of a victim.
            self._containment.evict(part.runner.pid for part in self._parts if part.pids)
        if verdict:
            self._stop(self._main, *verdict)
        elif now >= self._report_at and self._main.pids:
            self._report_at = now + min(now - self._main.began + 1, _REPORT_SECONDS)
            self._report()
