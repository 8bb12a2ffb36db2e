"""One attempt under its shepherd: orders, steps, reports, and the order of its ending.

A ward ends in three moves. Its processes get TERM and later KILL; its runner says that none is
left; its runner is told to finish. The main ward finishes last, once containment is empty.

Of a job on several nodes this is one part. Its runner gets ready and waits for the server's word
that all have. On all nodes but the first, it then has no program and waits to be released.
"""

import logging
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
from qyard.model.spec import Payload
from qyard.model.task import Outcome, Owner, State, Step, Task, Usage
from qyard.node import limits, processes
from qyard.node.containment import Containment
from qyard.node.freezer import DETACHED, PAUSED, SUSPENDED
from qyard.node.hooks import PendingHook
from qyard.node.runner_handle import RunnerHandle
from qyard.node.scratch import group_directories
from qyard.node.trace import Trace
from qyard.node.ward import Ward, session_terms, verdict_of
from qyard.node.wards import LEFTOVER_SECONDS, Wards
from qyard.wire import shepherd as wire
from qyard.wire.shepherd import Ended, FromRunner

_BRIEF_SECONDS = 0.03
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


def _unstartable(why: str) -> Outcome:
    return Outcome(State.LAUNCH_FAILED, time.time(), detail=f"could not start: {why}")


class Attempt:
    def __init__(
        self,
        keeper: Keeper,
        task: Task,
        part: int,
        settings: Settings,
        tmpdir: bytes,
        notices: dict[str, bytes],
    ) -> None:
        self.task = task
        self.tmpdir = tmpdir
        self.done = False
        self.interrupted = False
        self._keeper = keeper
        self._containment = keeper.containment
        self._part, self._share = part, task.allocation[part]
        self._settings = settings
        self._groups = group_directories(task.spec.limits, settings, tmpdir)
        self._trace = Trace(keeper.home, task, settings.keep_active)
        self._main = Ward(keeper.main_runner(task.owner), task.spec, notices, None, part)
        self._main.follow(task)
        self.wards = Wards(self._main, self._containment, settings.kill_grace, self._trace)
        self._steps: dict[int, Step] = {}
        self._meter = limits.Meter(self._main.began)
        self._report_at = self._main.began
        self._hook = PendingHook(self._share)
        self._ready = False
        self._fault = ""
        self._lease_ends = math.inf
        self._has_orphans = False
        """A runner died. One that lives says `Ended` only when all of its processes are gone."""
        self._deferred: list[Order] = []
        """Orders that came before there was a process to act on."""

    # Beginnings

    def start(self, payload: Payload) -> None:
        if self.task.state in (State.SUSPENDED, State.FINISHING) or self.task.stop:
            self._deferred.append(Steer(self.task.attempt_id, self.task))
        if prolog := self._settings.prolog:
            timeout, then = self._settings.script_timeout, partial(self._after_prolog, payload)
            self._hook.start("prolog", prolog, timeout, self.task, None, then)
        else:
            self._after_prolog(payload, "")

    def _after_prolog(self, payload: Payload, fault: str) -> None:
        if fault or clock() >= self._lease_ends:
            self._fault = fault
            self.write_off(_unstartable(fault or "its lease had run out"), Usage(), unstarted=True)
        else:
            self._main.began, self._main.awaits_others = clock(), bool(self.task.parts)
            self._run(self._main, payload)
            self._catch_up()

    def write_off(self, outcome: Outcome, usage: Usage, *, unstarted: bool = False) -> None:
        """End an attempt that has no processes."""
        self._ended(self._main, Ended(outcome, usage, unstarted))

    def _run(self, ward: Ward, payload: Payload) -> None:
        keeper, step = self._keeper, ward.step.number if ward.step else None
        try:
            script_path = keeper.spool_script(payload.script, step, self.task.owner.uid)
        except OSError as error:
            outcome = _unstartable(f"cannot spool its script: {error.strerror}")
            self._ended(ward, Ended(outcome, Usage(), unstarted=True))
            return
        self._containment.admit(ward.runner.pid)
        data_limit = limits.data_limit(self._share.memory, self._containment)
        if payload.ticket:
            ward.terms = session_terms(ward, payload, self._settings)
            self._trace.note("terms, terminal, X11:", (ward.terms, payload.terminal, payload.x11))
        paths = script_path, self.tmpdir, keeper.home
        run = wire.Run(self.task, ward.spec, payload, step, *paths, data_limit, ward.terms)
        run.gpus, run.part, run.groups = keeper.gpus, self._part, self._groups
        run.places, run.place_index = ward.places(self._share)
        ward.runner.assign(self.task.owner)
        ward.runner.send(run)

    def _got_ready(self) -> None:
        self._ready = True
        self._report()
        if self._main.over:
            return
        try:
            self.wards.spare = RunnerHandle(self._containment)
        except OSError:
            return  # The first step tries again, and tells of the failure.
        self._containment.admit(self.wards.spare.pid)
        self.wards.spare.send(wire.Warm(self._keeper.home))

    def _start_step(self, order: LaunchStep) -> None:
        step = self._steps[order.step.number] = replace(order.step, places=())
        try:
            if self._main.over:
                raise OSError(0, "its job is ending")
            runner = self.wards.step_runner()
        except OSError as error:
            self._steps[step.number] = replace(step, outcome=_unstartable(str(error.strerror)))
            self._report()
            return
        self.wards.all.append(
            Ward(runner, order.spec, order.payload.notices, order.step, self._part)
        )
        self._report()  # On record before it starts, like the attempt itself.
        self._run(self.wards.all[-1], order.payload)

    # Orders

    def obey(self, order: Order) -> None:
        main = self._main
        # Never the order itself, which may hold a ticket or an environment.
        self._trace.note(
            "order:", order.attachment.mode if isinstance(order, Connect) else type(order).__name__
        )
        if isinstance(order, Steer):
            order.task.owner = self.task.owner  # Only the launch has all of it.
        match order:
            case _ if self._hook:
                self._deferred.append(order)
            case Acknowledge(steps=numbers):
                for number in numbers:
                    self._steps.pop(number, None)
            case Disown():
                self.wards.stop(main, State.CANCELLED, "was given up by the server")
            case Steer(task=task) if verdict := verdict_of(task):
                self.wards.stop(main, *verdict)
            case Steer(task=task) if main.awaits_others and task.state is not State.STARTING:
                main.awaits_others, main.began = False, clock()
                main.runner.send(wire.Begin(task))
                self._deferred.append(order)
            case _ if not (main.started or main.ended):
                self._deferred.append(order)
            case Steer(task=task):
                self.task = task
                main.follow(task)
                self.wards.freeze(SUSPENDED, task.state is State.SUSPENDED)
            case Signal(signal=number, target=target, step=step):
                self.wards.signal(number, target, step)
            case Message():
                main.runner.send(order)
            case Connect(attachment=attachment):
                for ward in self.wards.all:
                    if (ward.step.number if ward.step else None) == attachment.step:
                        ward.runner.send(order)
            case LaunchStep():
                self._start_step(order)

    def renew_lease(self, contact: float | None) -> None:
        if self.task.lease:
            self._lease_ends = math.inf if contact is None else contact + self.task.lease

    def _lapse(self) -> None:
        """The server is about to run it elsewhere, so there is no grace."""
        self._lease_ends = math.inf
        self._interrupt(f"outlasted its lease while node {self._share.node} was out of reach")
        if not self._main.outcome:
            self._kill(self._main, clock())

    def interrupt(self) -> None:
        if not self._hook:
            self._interrupt(f"was interrupted by a shutdown of node {self._share.node}")

    def _interrupt(self, detail: str) -> None:
        self.interrupted = not self._main.over or self.interrupted
        self.wards.stop(self._main, State.LOST, detail)

    # What runners say

    def handlers(self) -> dict[int, Callable[[], None]]:
        if self._hook:
            return self._hook.handlers()
        living = (ward for ward in self.wards.all if ward.runner.alive)
        handlers: dict[int, Callable[[], None]] = {
            ward.runner.descriptor: partial(self._listen, ward) for ward in living
        }
        if self.wards.spare:
            handlers[self.wards.spare.descriptor] = self.wards.dismiss_spare
        return handlers

    def _listen(self, ward: Ward) -> None:
        messages = ward.runner.arrivals() if ward.runner.alive else []
        if messages is None:
            self._runner_died(ward)
        for message in messages or ():
            self._hear(ward, message)

    def _hear(self, ward: Ward, message: FromRunner) -> None:
        self._trace.note("runner:", message)
        match message:
            case wire.Ready():
                self._got_ready()
            case wire.Started(pids=pids):
                ward.started, ward.pids = True, pids
                if ward.decided or self._main.decided:
                    processes.send_signal(self.wards.pids(ward), signal.SIGTERM)
                self._catch_up()
            case Ended():
                self._ended(ward, message)
            case wire.Finished():
                self._finished(ward)
            case wire.Over():
                self.wards.end_leftovers(ward)
            case wire.Exceeded(detail=detail):
                self.wards.stop(self._main, State.SIGNALLED, detail)
            case wire.Abandoned(end_job=end_job):
                grace = 0 if end_job else ward.terms.grace
                if grace and not ward.over:
                    logging.info("%s waits %d s for a command", ward.subject(self.task), grace)
                self._set_detached(ward, clock() + grace)
            case wire.Attached():
                logging.info("%s was reconnected to", ward.subject(self.task))
                self._set_detached(ward, math.inf)
            case wire.Pause(frozen=frozen):
                self.wards.freeze(PAUSED, frozen)
                if not self.wards.freezer:
                    processes.send_signal(self.wards.pids(ward), signal.SIGCONT)

    def _set_detached(self, ward: Ward, until: float) -> None:
        ward.abandon_at = until
        if not ward.step:
            self.wards.freeze(DETACHED, until < math.inf and ward.spec.when_detached == "freeze")
            self.wards.freeze(PAUSED, False)
            self._report()

    def _catch_up(self) -> None:
        deferred, self._deferred = self._deferred, []
        for order in deferred:
            self.obey(order)

    def _runner_died(self, ward: Ward) -> None:
        self._has_orphans = True
        if ward.outcome:
            self._finished(ward)
        elif not ward.ended:
            outcome = Outcome(State.LOST, time.time(), detail="was lost: its parent was killed")
            self._ended(ward, Ended(outcome, Usage()))

    # Endings

    def _kill(self, ward: Ward, now: float) -> None:
        self.wards.kill(ward, now)
        self._conclude()

    def _ended(self, ward: Ward, ended: Ended) -> None:
        ward.ended, ward.pids = ended, ward.pids or ended.pids
        self._meter.add(ended.usage)
        if ward.step:
            self._finish(ward)
        else:
            self._catch_up()
            self.wards.freezer.thaw()  # The cgroup may serve the next job.
            self._conclude()

    def _conclude(self) -> None:
        """Finish the main ward, if it has ended and nothing else is left."""
        main, wards = self._main, self.wards
        if main.ended is None or main.outcome:
            return
        if len(wards.all) > 1 or (self._has_orphans and not wards.stuck and self._anything_left()):
            wards.end_leftovers(main)
            return
        wards.dismiss_spare()
        # On the other nodes of a job, being stopped may be the result of having run out.
        if (main.verdict is None or self._part) and self._containment.ran_out_of_memory():
            main.verdict = limits.out_of_memory(self.task, self._share)
        self._finish(main)

    def _anything_left(self) -> bool:
        processes.reap()
        return bool(self._containment.pids())

    def _finish(self, ward: Ward) -> None:
        assert ward.ended
        ward.outcome = ward.result()
        ward.kill_at = math.inf
        order = ward.finish_order(
            self.task, () if ward.step else (self.tmpdir, *self._groups.values())
        )
        if ward.ended.unstarted:
            order.notice = b""
        at_once = ward.ended.tidy and not (order.notice or self._groups)
        lingers = not at_once or self._settings.epilog
        if lingers and not (ward.step or ward.ended.unstarted or self.interrupted):
            self._keeper.remember(ward.outcome)
        if at_once:
            self._finished(ward)
            return
        if not ward.runner.alive:
            owner = self.task.owner
            ward.runner = self.wards.step_runner() if ward.step else self._keeper.main_runner(owner)
        # A reader may take as long as the job itself could have, unless it was told to stop.
        patient = ward.spec.attached and not (ward.verdict or (ward.step and self._main.decided))
        deadline = ward.began + (ward.spec.time_limit or math.inf) if patient else 0
        grace = self._settings.kill_grace if ward.spec.attached else _FINISH_SECONDS
        ward.give_up_at = max(deadline, clock()) + max(grace, LEFTOVER_SECONDS)
        ward.runner.assign(self.task.owner)
        ward.runner.send(order)

    def _finished(self, ward: Ward) -> None:
        assert ward.ended
        self.wards.all.remove(ward)
        if ward.step:
            self.wards.keep_spare(ward.runner)
            step = replace(ward.step, outcome=ward.outcome, usage=ward.ended.usage, places=())
            self._steps[step.number] = step
            self._report()
            self._conclude()
        elif (epilog := self._settings.epilog) and not self._fault:
            timeout = self._settings.script_timeout
            self._hook.start("epilog", epilog, timeout, self.task, ward.outcome, self._close)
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
                ready=self._ready,
                tmpdir=self.tmpdir if self._ready and not self._part else b"",
                outcome=main.outcome if self.done else None,
                interrupted=self.interrupted,
                unstarted=bool(ended and ended.unstarted),
                stuck=self.wards.stuck,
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
        for ward in self.wards.all.copy():
            if ward.outcome:
                if now >= ward.give_up_at:
                    ward.give_up_at = math.inf
                    ward.runner.kill()
                due = min(due, ward.give_up_at)
                continue
            if not ward.decided:
                due = min(due, self.wards.enforce_times(ward, now))
            if now >= ward.kill_at:
                self._kill(ward, now)
            due = min(due, ward.kill_at, ward.give_up_at)
        if not self._main.over:
            if now >= self._meter.due:
                self._measure(now)
            due = min(due, self._meter.due, self._main.kill_at)
        return min(due, self._hook.due)

    def _measure(self, now: float) -> None:
        verdict = self._meter.look(self.task, self._share, self._containment, now)
        if self._containment.limits_memory:
            # Out of the way of the kernel's choice of a victim.
            self._containment.evict(ward.runner.pid for ward in self.wards.all if ward.started)
        if verdict:
            self.wards.stop(self._main, *verdict)
        elif now >= self._report_at and self._main.started:
            self._report_at = now + min(now - self._main.began + 1, _REPORT_SECONDS)
            self._report()
