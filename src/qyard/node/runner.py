"""The shepherd's child that acts as the user: it starts a program and is the parent of all of it.

Whatever may block on a user's path or reader blocks here, and never holds up a deadline.
"""

import errno
import math
import os
import resource
import shutil
import signal
import stat
import time
from contextlib import ExitStack, suppress
from functools import partial
from importlib import import_module

from msgspec.structs import replace

from qyard.local import identity, userdb
from qyard.local.home import Home
from qyard.local.polling import READ, clock, wait_ready
from qyard.model.errors import QyardError
from qyard.model.reports import Connect, Message
from qyard.model.task import LIVE, Outcome, Owner, State, Usage
from qyard.model.templates import output_paths, unseen_output_path
from qyard.model.text import printable
from qyard.model.units import format_signal
from qyard.node import errand, facts, processes, program, spool
from qyard.node.binding import Affinity
from qyard.node.program import LaunchError
from qyard.node.scratch import Gauge
from qyard.stream.job_end import JobEnd
from qyard.wire.link import Link
from qyard.wire.shepherd import (
    Begin,
    Ended,
    Exceeded,
    Finish,
    Finished,
    Over,
    Ready,
    Release,
    Run,
    Started,
    ToRunner,
    Warm,
)
from qyard.wire.stream import Exit

_QUIET_SECONDS = 0.01
_FILES_PER_RANK = 4
"""Its input, its two outputs and its PMI socket."""
_OWN_FILES = 128


def signal_pipe(*numbers: int) -> int:
    """A descriptor from which the numbers of these signals can be read as they arrive."""
    reader, writer = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
    signal.set_wakeup_fd(writer, warn_on_full_buffer=False)
    for number in numbers:
        signal.signal(number, lambda *_: None)
    return reader


class Runner:
    def __init__(self, link: Link[ToRunner]) -> None:
        self._link = link
        self._agent_uid = os.getuid()
        # TERM reaches every process at a shutdown, and this one must see the job out.
        self._signals = signal_pipe(signal.SIGCHLD, signal.SIGTERM)
        self._latest: Run | None = None
        self._stream: JobEnd | None = None
        self._statuses: dict[int, int | None] = {}
        """By the pid of each rank: its exit status, or minus the signal that ended it."""
        self._usage = Usage()
        self._released = False
        self._gauge: Gauge | None = None
        self._affinity = Affinity()
        self._usual_files, self._most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
        processes.set_name(b"qyard-runner")
        processes.adopt_orphans()

    def serve(self) -> None:
        try:
            while True:
                order = self._link.receive()
                if isinstance(order, Run):
                    with ExitStack() as afterwards:
                        self._link.send(self._run(order, afterwards))
                elif isinstance(order, Finish):
                    self._finish(order)
                    self._link.send(Finished())
                elif isinstance(order, Connect) and self._stream:
                    self._stream.attach(order.attachment)
                elif isinstance(order, Warm) and Home(os.fsdecode(order.home)).is_site:
                    import_module("qyard.stream.network")
                    import_module("qyard.auth.tls")
        except ConnectionError:
            # The shepherd has gone, and nothing may run unwatched.
            while self._reap():
                processes.send_signal(processes.descendants(os.getpid()), signal.SIGKILL)
                time.sleep(0.01)

    def _run(self, run: Run, afterwards: ExitStack) -> Ended:
        self._usage, self._statuses, self._latest = Usage(), {}, run
        self._released = False
        self._allow_files(len(run.place.ranks) * _FILES_PER_RANK + _OWN_FILES)
        measured = run.task.spec.limits and run.step is None and not run.task.errand
        self._gauge = Gauge(run) if measured else None
        pids: list[int] = []
        failure, prepared, child = None, False, None
        try:
            _act_as(run.task.owner)
            if run.task.delivery and run.task.delivery.far_from_home:
                directory = spool.working_directory(run.spec.directory, run.home)
                run.spec = replace(run.spec, directory=directory)
            known = facts.of_run(run)
            program.prepare(run, known)
            prepared = True
            if run.spec.stage_in and run.task.delivery and run.step is None and not run.part:
                from qyard.node.staging import stage_in

                stage_in(run, known)
            if run.task.parts and run.step is None and not self._await_other_parts(run):
                return Ended(Outcome(State.CANCELLED, time.time()), self._usage)
            self._connect(run)
            if run.payload.idle:
                with program.first_tmpdir_here(run):
                    return Ended(self._hold(run), self._usage)
            if self._stream and len(run.places) > 1:
                self._stream.await_answer(self._link.fileno())
            if run.task.errand:
                self._affinity.keep_to(())
                child = errand.Child(run, run.task.errand)
                pids.append(child.pid)
            else:
                program.start(run, known, self._stream, self._affinity, pids)
            if self._stream:
                self._affinity.keep_to(())  # Carrying the job's bytes must not take its CPUs.
        except LaunchError as error:
            failure = error
        self._statuses = dict.fromkeys(pids)
        if pids:
            self._watch(run, given_up=failure is not None)
        if failure:
            outcome = Outcome(State.LAUNCH_FAILED, time.time(), failure.exit_code, 0, str(failure))
            # On a shared node, one user's full directory or quota must not hold up everybody.
            alone = os.getuid() == self._agent_uid
            passing = (errno.ENOSPC, errno.EDQUOT) if alone else () if prepared else (errno.ENOSPC,)
            begun = pids or self._stream or run.step is not None
            unstarted = failure.errno in passing and not begun
            return Ended(outcome, self._usage, unstarted=unstarted)
        tidy = False
        if run.step is None and not self._stream:
            with suppress(OSError):
                # While it is open its name goes at once, and the slow freeing of its block waits.
                afterwards.callback(os.close, os.open(run.tmpdir, os.O_PATH | os.O_NOFOLLOW))
            tidy = _remove_if_empty(run.tmpdir)
        outcome = self._dictated() or self._outcome()
        outcome = child.with_its_words(outcome) if child else outcome
        return Ended(outcome, self._usage, pids=pids, tidy=tidy)

    def _allow_files(self, needed: int) -> None:
        """Ranks inherit the limit, so it is raised only where the usual one is too low."""
        allowed = min(max(needed, self._usual_files), self._most_files)
        with suppress(OSError, ValueError):  # An earlier job may have lowered the hard limit.
            resource.setrlimit(resource.RLIMIT_NOFILE, (allowed, self._most_files))

    def _await_other_parts(self, run: Run) -> bool:
        self._link.send(Ready())
        while not isinstance(order := self._link.receive(), Begin):
            if isinstance(order, Release):
                return False
        run.task = order.task
        return True

    def _hold(self, run: Run) -> Outcome:
        """Keep open a part that has no program."""
        self._link.send(Started([]))
        while not (self._released or (self._stream and self._stream.halt)):
            self._turn(run)
        return self._dictated() or Outcome(State.COMPLETED, time.time(), 0)

    def _dictated(self) -> Outcome | None:
        """The outcome that the command has asked for."""
        outcome = self._stream.halt.outcome if self._stream and self._stream.halt else None
        if outcome is None or outcome.state in LIVE:
            return None
        return replace(outcome, at=time.time(), detail=printable(outcome.detail[:1000]))

    def _connect(self, run: Run) -> None:
        if ticket := run.payload.ticket:
            try:
                self._stream = JobEnd(run, self._link.send)
            except (OSError, ValueError, QyardError) as error:
                if not ticket.port and len(run.places) == 1:
                    with suppress(OSError):
                        os.unlink(ticket.address)
                cause = error if isinstance(error, OSError) else OSError(0, "its ticket is bad")
                raise LaunchError("cannot reach the command that waits for it", cause) from None

    def _watch(self, run: Run, *, given_up: bool) -> None:
        """Until no descendant is left."""
        stream, link = self._stream, self._link
        said_over = False
        # The shortest jobs are over before the shepherd needs waking to hear of their start.
        if not stream and wait_ready({self._signals: READ}, _QUIET_SECONDS):
            os.read(self._signals, 4096)
            if not self._reap():
                return
        link.send(Started(list(self._statuses)))
        while True:
            statuses = self._statuses.values()
            failed = run.spec.stop_on_failed_rank and any(statuses)
            halted = stream is not None and stream.halt is not None
            given_up = given_up or failed or halted or None not in statuses
            if given_up and not said_over:
                said_over = True
                link.send(Over())
            if self._turn(run) and not self._reap():
                return

    def _turn(self, run: Run) -> bool:
        """Wait once, and serve the stream and the shepherd. True if a signal has come."""
        stream, link = self._stream, self._link
        watched = {self._signals: READ, link.fileno(): READ}
        orders = link.buffered()
        due = min(stream.due if stream else math.inf, self._gauge.due if self._gauge else math.inf)
        timeout = 0 if orders else None if due == math.inf else due - clock()
        ready = wait_ready(watched | stream.interests() if stream else watched, timeout)
        if stream:
            stream.service(ready)
        if self._gauge and clock() >= self._gauge.due and (detail := self._gauge.excess()):
            link.send(Exceeded(detail))
        for order in orders + link.arrivals() if link.fileno() in ready else orders:
            if isinstance(order, Message):
                self._write(run, order)
            elif isinstance(order, Connect) and stream:
                stream.attach(order.attachment)
            elif isinstance(order, Release):
                self._released = True
        return self._signals in ready and bool(os.read(self._signals, 4096))

    def _reap(self) -> bool:
        """Collect the children that have ended, and say whether any is left."""
        while True:
            try:
                pid, status, used = os.wait4(-1, os.WNOHANG)
            except ChildProcessError:
                return False
            if not pid:
                return True
            if self._statuses.get(pid, 0) is None:
                self._statuses[pid] = os.waitstatus_to_exitcode(status)
            self._count(used)

    def _count(self, used: resource.struct_rusage) -> None:
        # A child's peak starts out at the size of this process, and says nothing until it is more.
        own = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        peak = used.ru_maxrss * 1024 if used.ru_maxrss > own else 0
        self._usage = Usage(
            self._usage.user_seconds + used.ru_utime,
            self._usage.system_seconds + used.ru_stime,
            max(self._usage.peak_memory, peak),
        )

    def _outcome(self) -> Outcome:
        """That of the rank that did worst."""
        statuses = (status or 0 for status in self._statuses.values())
        worst = max(statuses, key=lambda status: 128 - status if status < 0 else status)
        if worst < 0:
            detail = f"was killed by {format_signal(-worst)}"
            return Outcome(State.SIGNALLED, time.time(), 128 - worst, -worst, detail)
        if worst:
            return Outcome(State.FAILED, time.time(), worst, 0, f"failed with exit status {worst}")
        return Outcome(State.COMPLETED, time.time(), 0)

    def _write(self, run: Run, message: Message) -> None:
        if path := output_paths(run.task)[0 if message.to_stdout else 1]:
            program.append_line(path, message.text + b"\n")
        elif self._stream:
            self._stream.say(message.text + b"\n")

    def _finish(self, finish: Finish) -> None:
        try:
            _act_as(finish.owner)
        except LaunchError:
            return  # Nothing was made, and no path of the user's may be touched as anyone else.
        if finish.notice and finish.stderr_path:
            program.append_line(finish.stderr_path, finish.notice)
        self._gauge = None
        for directory in finish.directories:
            if not _remove_if_empty(directory):
                _remove_tree(directory)
        if self._stream and self._latest:
            self._close_stream(self._stream, self._latest, finish)
            self._stream = None

    def _close_stream(self, stream: JobEnd, run: Run, finish: Finish) -> None:
        statuses = [status or 0 for status in self._statuses.values()]
        stream.finish(finish.notice, Exit(finish.outcome, statuses))
        while not stream.done:
            self._turn(run)
        wanted = run.spec.when_detached == "run" and finish.outcome.state is not State.CANCELLED
        stream.close(partial(program.append_line, unseen_output_path(run.task)) if wanted else None)


def _act_as(owner: Owner) -> None:
    if owner.uid == os.getuid():
        return
    try:
        if owner.entry:
            userdb.become(owner.entry, owner.gid)
            return
        user = identity.account(owner.name)
        if user.pw_uid != owner.uid:
            raise QyardError(f"the uid is {user.pw_uid} on this host and {owner.uid} on the server")
        identity.become(user, owner.gid)
    except (QyardError, OSError) as error:
        cause = error if isinstance(error, OSError) else OSError(0, str(error))
        raise LaunchError(f"cannot become {owner.name}", cause) from None


def _remove_if_empty(directory: bytes) -> bool:
    try:
        os.rmdir(directory)
    except OSError as error:
        return isinstance(error, FileNotFoundError)
    return True


def _remove_tree(top: bytes) -> None:
    """Follows no link, and opens up the directories that the job made read-only."""
    with suppress(OSError):
        if not stat.S_ISDIR(os.lstat(top).st_mode):
            os.unlink(top)
            return
    pending = [top]
    while pending:
        directory = pending.pop()
        with suppress(OSError):
            os.chmod(directory, 0o700)
            with os.scandir(directory) as entries:
                pending += [each.path for each in entries if each.is_dir(follow_symlinks=False)]
    with suppress(RecursionError):
        shutil.rmtree(top, ignore_errors=True)
