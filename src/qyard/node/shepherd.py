"""The small process that looks after one attempt at a time, and outlives agent and server.

It listens on a socket in its directory and talks to one agent: a new connection replaces the old
one, whose unread launches are dropped. With no agent and no running job it exits, and its record
speaks for it: the next shepherd in the same directory starts from there.
"""

import _socket
import logging
import math
import os
import signal
import time
from collections.abc import Callable
from contextlib import suppress

from qyard.local import sockets
from qyard.local.polling import READ, clock, wait_ready
from qyard.model.errors import QyardError
from qyard.model.reports import Acknowledge, Report
from qyard.model.site import Gpu
from qyard.model.task import Outcome, Owner, State
from qyard.node import cgroups, devices, processes, spool
from qyard.node.attempt import Attempt
from qyard.node.containment import Containment
from qyard.node.program import MARKER
from qyard.node.record import Record, RecordFile, unstarted_report
from qyard.node.runner import signal_pipe
from qyard.node.runner_handle import SEND_SECONDS, RunnerHandle
from qyard.node.wards import UNKILLABLE_SECONDS
from qyard.wire.agent import Contact, Launch, ToShepherd
from qyard.wire.link import Link
from qyard.wire.shepherd import Greeting, Hatch

_SYNC_SECONDS = 1
"""An exit record that the server has not stored by then is synced here."""


class Shepherd:
    def __init__(self, hatch: Hatch, listener: _socket.socket, home: bytes) -> None:
        os.setsid()
        processes.set_name(b"qyard-shepherd")
        processes.adopt_orphans()
        self.home = home
        self.gpus: tuple[Gpu, ...] = ()
        self._directory = hatch.directory
        self._listener = listener
        self._signals = signal_pipe(signal.SIGTERM)
        self._agent: Link[ToShepherd] | None = None
        self._needed = True
        self._file = RecordFile(hatch.directory)
        self._runner: RunnerHandle | None = None
        self._attempt: Attempt | None = None
        self._script: tuple[bytes, int, tuple[int, ...]] | None = None
        self._sync_at = math.inf
        name = f"qyard-{os.urandom(6).hex()}"
        self.containment = Containment(hatch.layout, name)

        self._record = self._file.read()
        stuck = _clear_up_after(self._record)
        self._record.cgroups = cgroups.directories(hatch.layout, name)
        self._save()
        self._take_over(hatch.after_restart, stuck)

    def _take_over(self, after_restart: bool, stuck: bool) -> None:
        report, task = self._record.report, self._record.task
        if report and task and not report.outcome:
            part, settings = self._record.part, self._record.settings
            cause = f"interrupted by a restart of node {task.allocation[part].node}"
            detail = f"was {cause}" if after_restart else "was lost: its shepherd died"
            self._attempt = Attempt(self, task, part, settings, self._record.tmpdir, {})
            known = self._record.outcome
            self._attempt.interrupted, self._attempt.wards.stuck = (
                after_restart and not known,
                stuck,
            )
            lost = Outcome(State.LOST, time.time(), detail=detail)
            self._attempt.write_off(known or lost, report.usage)
        elif not report:
            self.containment.prepare(0, None, use_cgroups=True)
            self.containment.admit(self.main_runner(None).pid)

    def serve(self) -> None:
        while True:
            due = self._attempt.tick() if self._attempt else self._sync_at
            if self._attempt and self._attempt.done:
                self._attempt = None
                continue
            if not self._attempt and not self._needed and self._leave():
                return
            handlers = self._handlers()
            timeout = None if due == math.inf else due - clock()
            for descriptor in wait_ready(dict.fromkeys(handlers, READ), timeout):
                handlers[descriptor]()
                break  # A handler may have closed descriptors, and new ones reuse their numbers.
            if clock() >= self._sync_at:
                self._sync()

    def _handlers(self) -> dict[int, Callable[[], None]]:
        handlers: dict[int, Callable[[], None]] = {self._signals: self._on_shutdown}
        if self._attempt:
            handlers |= self._attempt.handlers()
        elif self._runner and self._runner.alive:
            handlers[self._runner.descriptor] = self._runner.dismiss
        handlers[self._listener.fileno()] = self._on_connection
        if self._agent:
            handlers[self._agent.fileno()] = self._on_orders
        return handlers

    def _on_shutdown(self) -> None:
        os.read(self._signals, 4096)
        self._needed = False
        if self._attempt:
            self._attempt.interrupt()

    def _on_connection(self) -> None:
        self._drop_agent()
        connection = sockets.accept(self._listener)
        sockets.limit_sends(connection, SEND_SECONDS)
        self._agent, self._needed = Link(connection, ToShepherd), True
        self._tell_agent(Greeting(self._record.report, self._record.earlier))

    def _on_orders(self) -> None:
        assert self._agent
        try:
            orders = self._agent.arrivals()
        except (OSError, QyardError):
            self._drop_agent()
            return
        for order in orders:
            report = self._record.report
            if isinstance(order, Launch):
                if report is None or order.attempt != report.attempt:
                    self._launch(order)
            elif report is None or order.attempt != report.attempt:
                if isinstance(order, Acknowledge) and not order.steps:
                    earlier = self._record.earlier
                    earlier[:] = (each for each in earlier if each.attempt != order.attempt)
            elif not report.outcome and self._attempt:
                if isinstance(order, Contact):
                    self._attempt.renew_lease(order.at)
                else:
                    self._attempt.obey(order)
            elif isinstance(order, Acknowledge) and not order.steps:
                # The file may go on saying so: the server knows a repeated report for what it is.
                self._record.report, self._sync_at = None, math.inf

    def _launch(self, launch: Launch) -> None:
        task, settings, self.gpus = launch.task, launch.settings, launch.gpus
        name = b"qyard-%d-%s" % (task.job, os.urandom(8).hex().encode())
        tmpdir = os.path.join(os.fsencode(settings.tmpdir), name)
        last = self._record
        earlier = [*last.earlier, last.report] if last.report else last.earlier
        self._record = Record(last.cgroups, Report(launch.attempt), earlier, task, tmpdir, settings)
        self._record.part, share = launch.part, task.allocation[launch.part]
        self._sync_at = math.inf
        try:
            if task.delivery or task.errand:
                spool.provide(self.home, task.owner.uid)
            notices = launch.payload.notices
            self._attempt = Attempt(self, task, launch.part, settings, tmpdir, notices)
            self._attempt.renew_lease(launch.contact)
            self._file.write(self._record)
        except OSError as error:
            self._attempt = None
            self.report(unstarted_report(launch.attempt, error))
            return
        gpus = devices.allowed_minors(launch.gpus, share.gpus)
        self.containment.prepare(share.memory, gpus, use_cgroups=settings.containment == "auto")
        self._attempt.start(launch.payload)

    def main_runner(self, owner: Owner | None) -> RunnerHandle:
        if self._runner and self._runner.alive and owner and not self._runner.can_act_as(owner):
            self._runner.dismiss()
        if not (self._runner and self._runner.alive):
            processes.reap()
            self._runner = RunnerHandle(self.containment)
        return self._runner

    def spool_script(self, script: bytes | None, step: int | None, uid: int) -> bytes:
        """The tasks of an array share one copy, for as long as none of them touches it."""
        if script is None:
            return b""
        path = b"%s/script%s" % (self._directory, b"" if step is None else b".%d" % step)
        with suppress(FileNotFoundError):
            if step is None and self._script == (script, uid, _fingerprint(path)):
                return path
            os.unlink(path)
        with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o500), "wb") as file:
            file.write(script)
            os.fchown(file.fileno(), uid, -1)
        if step is None:
            os.utime(path, (0, time.time() - 1))  # So that a change in the same clock tick shows.
            self._script = script, uid, _fingerprint(path)
        return path

    def remember(self, outcome: Outcome) -> None:
        self._record.outcome = outcome
        self._save()

    def report(self, report: Report) -> None:
        self._record.report = report
        if report.outcome:
            self._record.task = None
            self._sync_at = clock() + _SYNC_SECONDS
        self._save()
        self._tell_agent(report)
        if report.steps:
            processes.reap()

    def _save(self) -> bool:
        try:
            self._file.write(self._record)
        except OSError as error:
            logging.warning("a shepherd cannot write its record: %s", error)
            return False
        return True

    def _sync(self) -> None:
        self._sync_at = math.inf
        with suppress(OSError):
            self._file.sync()

    def _tell_agent(self, message: Greeting | Report) -> None:
        try:
            if self._agent:
                self._agent.send(message)
        except OSError:
            self._drop_agent()

    def _drop_agent(self) -> None:
        if self._agent:
            self._agent.close()
            self._agent, self._needed = None, False

    def _leave(self) -> bool:
        """Stay rather than take along an outcome that is nowhere else."""
        if not self._save() and self._record.report:
            return False
        if self._record.report:
            self._sync()
        self.containment.dismantle()
        if self._runner and self._runner.alive:
            self._runner.dismiss()
            with suppress(ChildProcessError):
                os.waitpid(self._runner.pid, 0)
        return True


def _fingerprint(path: bytes) -> tuple[int, ...]:
    status = os.stat(path)
    return status.st_ino, status.st_mtime_ns, status.st_mode


def _clear_up_after(record: Record) -> bool:
    """End what a dead shepherd left running and remove its groups. True if something stays."""
    deadline = clock() + UNKILLABLE_SECONDS
    while True:
        strays = set[int]().union(*map(cgroups.members, record.cgroups))
        if record.task:
            strays |= processes.with_variable(MARKER + b"=" + record.tmpdir)
        if not strays or clock() > deadline:
            break
        processes.send_signal(strays, signal.SIGKILL)
        time.sleep(0.01)
    for group in record.cgroups:
        cgroups.remove(group)
    return bool(strays)
