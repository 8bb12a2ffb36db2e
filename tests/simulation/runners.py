"""A model of the runner and of the job's program, which tells the audit what really ran."""

import signal
import time

import msgspec
from simulation.kernel import Process
from simulation.network import Socket

from qyard.model.task import Outcome, State, Usage
from qyard.node.program import MARKER
from qyard.wire import shepherd as wire
from qyard.wire.link import Link

_QUIET_SECONDS = 0.01


class Script(msgspec.Struct):
    """What a job's program does. It travels as the job's one argument."""

    seconds: float
    status: int = 0
    ignores_term: bool = False
    stragglers: int = 0
    """Every task whose index is a multiple of this takes two seconds."""


class Program(Process):
    def __init__(self, runner, run, script):
        super().__init__(runner.host, "program")
        self.parent, self.variable = runner, MARKER + b"=" + run.tmpdir
        self.task, self.share, self.part = run.task, run.share, run.part
        self.status = -signal.SIGKILL
        self._script, self._stopped = script, False
        self.at_exit.append(lambda: runner.call_soon(runner.reap, self))
        if script:
            is_slow = script.stragglers and not run.task.indices.first % script.stragglers
            self.call_later(2 if is_slow else script.seconds, self._complete)
        self.host.audit.began(self)

    def _complete(self):
        if self._stopped:
            self.call_later(0.5, self._complete)
        else:
            self.exit(self._script.status)

    def exit(self, status):
        self.status = status
        self.kill()

    def take(self, number):
        deaf = self._script is None or self._script.ignores_term
        if number == signal.SIGKILL or (number == signal.SIGTERM and not deaf):
            self.exit(-number)
        elif number in (signal.SIGSTOP, signal.SIGCONT):
            self._stopped = number == signal.SIGSTOP


class Runner(Process):
    def __init__(self, shepherd):
        super().__init__(shepherd.host, "runner")
        self.parent = shepherd
        self.far_end, socket = Socket.pair(shepherd, self)
        self._link = Link(socket, wire.ToRunner)
        self._run = self._program = None
        socket.watch(self._read)

    def take(self, number):
        if number == signal.SIGKILL:
            self.kill()

    def _read(self):
        try:
            for order in self._link.arrivals():
                self._obey(order)
        except ConnectionError:
            if self._program:
                self._program.kill()
            self.kill()

    def _say(self, message):
        if not self._link.socket.peer.closed:
            self._link.send(message)

    def _obey(self, order):
        match order:
            case wire.Run() if order.task.parts:
                self._run = order
                self._say(wire.Ready())
            case wire.Run():
                self._start(order)
            case wire.Begin() if self._run:
                self._start(self._run)
            case wire.Release() if self._run:
                self._run = None
                self._say(wire.Ended(Outcome(State.CANCELLED, time.time()), Usage()))
            case wire.Release() if self._program and self._program.part:
                self._program.exit(0)
            case wire.Finish():
                self._say(wire.Finished())

    def _start(self, run):
        """On all nodes but the first, a program without a script stands for the job's steps."""
        script = None if run.payload.idle else msgspec.json.decode(run.payload.argv[0], type=Script)
        self._run, self._program = None, Program(self, run, script)
        self.call_later(_QUIET_SECONDS if script else 0, self._tell_of, self._program)

    def _tell_of(self, program):
        if program.alive:
            self._say(wire.Started([] if program.part else [program.pid]))

    def reap(self, program):
        self._program, status = None, program.status
        state = State.SIGNALLED if status < 0 else State.FAILED if status else State.COMPLETED
        outcome = Outcome(state, time.time(), 128 - status if status < 0 else status)
        self._say(wire.Ended(outcome, Usage(), pids=[program.pid], tidy=not program.part))


class Hook:
    """In place of a prolog or an epilog, which succeeds, but may take longer than a lease."""

    def __init__(self, shepherd):
        self._done, far_end = Socket.pair(shepherd, shepherd)
        self.descriptor = shepherd.adopt(self._done).fileno()
        shepherd.call_later(shepherd.host.dice.choice((0.005, 0.005, 0.2, 1, 8)), far_end.close)

    def finish(self):
        self._done.close()


class Handle:
    """In place of `RunnerHandle`, which forks."""

    def __init__(self, shepherd, containment):
        self._runner, self._containment = Runner(shepherd), containment
        self._link = Link(self._runner.far_end, wire.FromRunner)
        self.pid, self.descriptor, self.alive = self._runner.pid, self._link.fileno(), True
        self._owner = None
        shepherd.adopt(self._runner.far_end)
        containment.runners.add(self.pid)
        if not shepherd.alive:
            self._runner.kill()

    def can_act_as(self, owner):
        return self._owner in (None, owner)

    def assign(self, owner):
        self._owner = owner

    def send(self, order):
        if self._runner.alive:
            self._link.send(order)

    def arrivals(self):
        try:
            return self._link.arrivals()
        except OSError:
            self.dismiss()
            return None

    def kill(self):
        if self._runner.parent.alive:
            self._runner.kill()

    def dismiss(self):
        self.kill()
        self.alive = False
        self._link.close()
        self._containment.forget(self.pid)
