"""The processes of an attempt on this node: signalling, freezing and ending them."""

import math
import os
import signal
from contextlib import suppress

from qyard.local.polling import clock
from qyard.model.spec import SignalTarget
from qyard.model.task import State
from qyard.node import processes
from qyard.node.containment import Containment
from qyard.node.freezer import SUSPENDED, Freezer
from qyard.node.runner_handle import RunnerHandle
from qyard.node.trace import Trace
from qyard.node.ward import Ward
from qyard.wire.shepherd import Release

UNKILLABLE_SECONDS = 60
LEFTOVER_SECONDS = 2
"""The grace for processes that the job itself left behind."""
_REKILL_SECONDS = 0.05


class Wards:
    def __init__(self, main: Ward, containment: Containment, kill_grace: int, trace: Trace) -> None:
        self.main = main
        self.all = [main]
        """The main one first, for as long as it is there."""
        self.stuck = False
        self.freezer = Freezer(containment)
        self.spare: RunnerHandle | None = None
        """Kept for the next step, which then costs no fork and no import."""
        self._containment = containment
        self._kill_grace = kill_grace
        self._trace = trace

    def step_runner(self) -> RunnerHandle:
        spare, self.spare = self.spare, None
        return spare or RunnerHandle(self._containment)

    def keep_spare(self, runner: RunnerHandle) -> None:
        if runner.alive and self.spare:
            runner.dismiss()
        elif runner.alive:
            self.spare = runner

    def dismiss_spare(self) -> None:
        spare, self.spare = self.spare, None
        if spare:
            spare.dismiss()
            with suppress(ChildProcessError):
                os.waitpid(spare.pid, 0)

    def pids(self, ward: Ward) -> set[int]:
        return processes.descendants(ward.runner.pid) if ward.step else self._containment.pids()

    def signal(self, number: int, target: SignalTarget, step: int | None = None) -> None:
        if step is None and target == "all":
            pids = self._containment.pids()
        elif step is None and target == "main":
            pids = self._containment.pids().intersection(self.main.pids)
        else:
            wards = (ward for ward in self.all if ward.step and step in (None, ward.step.number))
            pids = set().union(*map(self.pids, wards))
        processes.send_signal(pids, number)

    def freeze(self, reason: str, holds: bool) -> None:
        """Only a suspension stops the clock of the time limit."""
        lasted = self.freezer.set(reason, holds and not self.main.over)
        for ward in self.all if reason == SUSPENDED else ():
            ward.began += lasted

    def enforce_times(self, ward: Ward, now: float) -> float:
        suspended = SUSPENDED in self.freezer
        if now >= ward.warning_due(suspended=suspended) and ward.spec.warning_signal:
            ward.warned = True
            self.signal(ward.spec.warning_signal.signal, ward.spec.warning_signal.target)
        deadline, verdict = ward.next_deadline(suspended=suspended)
        if now >= deadline:
            self.stop(ward, *verdict)
            return math.inf
        return min(deadline, ward.warning_due(suspended=suspended))

    def stop(self, ward: Ward, state: State, detail: str) -> None:
        if ward.outcome and ward.spec.attached:
            ward.give_up_at = min(ward.give_up_at, clock() + self._kill_grace)
        if not ward.over:
            ward.verdict = state, detail
            grace = 0 if state is State.OUT_OF_MEMORY else self._kill_grace
            self._terminate(ward, grace, ward.spec.stop_signal)

    def end_leftovers(self, ward: Ward) -> None:
        self._terminate(ward, min(LEFTOVER_SECONDS, self._kill_grace), signal.SIGTERM)

    def _terminate(self, ward: Ward, grace: float, number: int) -> None:
        if ward.decided:
            return
        ward.decided = True
        ward.kill_at = clock() + grace
        ward.give_up_at = ward.kill_at + UNKILLABLE_SECONDS
        pids = self.pids(ward)
        self._trace.note("ending, with signal", number)
        processes.send_signal(pids, number)
        if not (ward.pids or ward.ended):
            ward.runner.send(Release())
        if not ward.step:
            self.freezer.thaw()
            for step in self.all[1:]:
                if not step.over:
                    step.verdict = ward.verdict or (State.CANCELLED, "ended with its job")
                    step.decided = True
                elif step.outcome:
                    step.give_up_at = min(step.give_up_at, ward.kill_at + LEFTOVER_SECONDS)
        if not self.freezer:
            processes.send_signal(pids, signal.SIGCONT)

    def kill(self, ward: Ward, now: float) -> None:
        ward.kill_at = now + _REKILL_SECONDS
        for each in [ward] if ward.step else self.all:
            if not (each.started or each.ended):
                each.runner.kill()  # It is stuck before the start, for example opening a FIFO.
        if ward.step:
            processes.send_signal(self.pids(ward), signal.SIGKILL)
        else:
            self._containment.kill()
        # A job may have stopped its parent, which could then never say that it has ended.
        processes.send_signal(self._containment.runners, signal.SIGCONT)
        if now >= ward.give_up_at:
            self.stuck = True
            ward.kill_at = math.inf
            for each in [ward] if ward.step else self.all:
                each.runner.kill()
