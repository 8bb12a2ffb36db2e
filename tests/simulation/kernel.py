"""Virtual time, and hosts whose processes can be frozen or killed between any two of their acts."""

import asyncio
import hashlib
import heapq
from contextlib import suppress
from itertools import count
from random import Random

_FIRST_PID = 1 << 23
"""Above the highest that Linux gives out, so that none can name a real process."""
_EPOCH = 1_800_000_000
_MOST_EVENTS = 400_000


class Violation(AssertionError):
    def __init__(self, kind, detail):
        super().__init__(f"{kind}: {detail}")
        self.kind = kind


class Event:
    __slots__ = ("arguments", "call", "process", "time")

    def __init__(self, time, process, call, arguments):
        self.time, self.process, self.call, self.arguments = time, process, call, arguments

    def cancel(self):
        self.call = None

    def cancelled(self):
        return self.call is None

    def when(self):
        return self.time + self.process.host.uptime_offset


class Kernel:
    def __init__(self, seed, show=None):
        self.seed = seed
        self.now = 0.0
        self.current = None
        self.processes = []
        self.pids = count(_FIRST_PID)
        self.violation = None
        self.digest = hashlib.sha256()
        """Of all that happened, and when."""
        self.show = show
        self._events = []
        self._serial = count()

    def dice(self, *purpose):
        """Each purpose has its own, so the order in which a set is walked changes no throw."""
        return Random(repr((self.seed, *purpose)))

    def note(self, what):
        line = f"{self.now:11.6f} {what}"
        self.digest.update(line.encode())
        if self.show:
            self.show(line)

    def fail(self, kind, detail):
        """Raises nothing here, where the product might catch it."""
        self.note(f"VIOLATION {kind}: {detail}")
        self.violation = self.violation or Violation(kind, detail)

    def after(self, delay, call, *arguments, process=None):
        event = Event(self.now + max(delay, 0), process, call, arguments)
        heapq.heappush(self._events, (event.time, next(self._serial), event))
        return event

    def run(self, seconds):
        end, events = self.now + seconds, self._events
        while events and events[0][0] <= end and not self.violation:
            self.now, serial, event = heapq.heappop(events)
            if serial > _MOST_EVENTS:
                self.fail("never ends", "the cluster is busy without end")
            self.perform(event)
        if self.violation:
            raise self.violation
        self.now = end

    def perform(self, event):
        process = event.process
        if event.call is None or (process and not process.alive):
            return
        if process and process.frozen:
            process.backlog.append(event)
            return
        self.current = process
        asyncio._set_running_loop(process)
        try:
            event.call(*event.arguments)
        except Exception as error:
            self.crashed(error)
        finally:
            asyncio._set_running_loop(None)

    def crashed(self, error):
        if self.violation is None and (self.current is None or self.current.alive):
            self.fail("crash", f"{self.current}: {error!r}")
            self.violation.__cause__ = error

    def dismantle(self):
        """Coroutines are unwound here, and not whenever the collector gets to them."""
        for process in self.processes:
            process.alive = False
        for process in self.processes:
            self.current = process
            asyncio._set_running_loop(process)
            while process.tasks:
                task, _ = process.tasks.popitem()
                task._log_destroy_pending = False
                with suppress(Exception):
                    task.get_coro().close()
        asyncio._set_running_loop(None)

    # In place of the functions of `time`

    def uptime(self, _clock=None):
        return self.now + self.current.host.uptime_offset if self.current else self.now

    def wall_time(self):
        return _EPOCH + self.now + (self.current.host.wall_offset if self.current else 0)


class Host:
    def __init__(self, kernel, name):
        self.kernel, self.name = kernel, name
        self.dice = kernel.dice(name)
        self.uptime_offset = self.dice.uniform(10, 10_000)
        self.wall_offset = 0.0
        self.powered = True
        self.cut_until = 0.0
        self.listeners = {}
        self.processes = {}
        """The living ones, by pid."""

    def cut_power(self):
        self.powered = False
        for process in list(self.processes.values()):
            process.kill()

    def boot(self):
        self.powered = True
        self.uptime_offset = 5 - self.kernel.now


class Process(asyncio.AbstractEventLoop):
    """Also its event loop. Killed in the middle of a callback, it runs on, but to no effect."""

    def __init__(self, host, name):
        self.host, self.kernel, self.name = host, host.kernel, name
        self.pid = next(self.kernel.pids)
        self.alive, self.frozen = True, False
        self.backlog = []
        self.tasks = {}
        self.at_exit = []
        host.processes[self.pid] = self
        self.kernel.processes.append(self)

    def __repr__(self):
        return f"{self.name} on {self.host.name}"

    def kill(self):
        if self.alive:
            self.alive = False
            del self.host.processes[self.pid]
            for release in self.at_exit:
                release()

    def freeze(self, seconds):
        if not self.frozen:
            self.frozen = True
            self.kernel.after(seconds, self._thaw)

    def _thaw(self):
        self.frozen = False
        backlog, self.backlog = self.backlog, []
        for event in backlog:
            self.kernel.perform(event)

    def time(self):
        return self.kernel.now + self.host.uptime_offset

    def call_soon(self, callback, *arguments, context=None):
        call = (callback,) if context is None else (context.run, callback)
        return self.kernel.after(0, *call, *arguments, process=self)

    def call_later(self, delay, callback, *arguments, context=None):
        # No timer is exact, and one that fired on the dot could find its time not yet come.
        return self.kernel.after(max(delay, 0) + 1e-5, callback, *arguments, process=self)

    def call_at(self, when, callback, *arguments, context=None):
        return self.call_later(when - self.time(), callback, *arguments)

    def create_future(self):
        return asyncio.Future(loop=self)

    def create_task(self, coro, **options):
        task = asyncio.Task(coro, loop=self, **options)
        self.tasks[task] = None
        task.add_done_callback(self._finished)
        return task

    def _finished(self, task):
        del self.tasks[task]
        if task._log_traceback:
            self.call_later(0, self._check_that_it_was_heard, task)

    def _check_that_it_was_heard(self, task):
        if task._log_traceback:
            self.kernel.crashed(task.exception())

    def run_in_executor(self, executor, call, *arguments):
        future = self.create_future()
        future.set_result(call(*arguments))
        return future

    def get_debug(self):
        return False

    def call_exception_handler(self, context):
        """Only the collector calls it, for what a killed process left."""

    def add_reader(self, socket, callback):
        socket.watch(callback)

    def remove_reader(self, socket):
        socket.watch(None)

    def remove_writer(self, socket):
        """A socket here always has room."""
