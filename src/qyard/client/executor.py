"""Functions as jobs, behind the interface of `concurrent.futures`."""

import concurrent.futures as futures
import logging
import os
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from copy import copy
from itertools import islice
from typing import Any, Literal, ParamSpec, Self, TypeVar, Unpack

import cloudpickle

from qyard.client import call
from qyard.client.api import Client
from qyard.client.call_files import CallFiles
from qyard.client.channel import patiently
from qyard.client.feed import Feed
from qyard.client.options import JobOptions, changes_of
from qyard.model import actions
from qyard.model.errors import Cause, QyardError
from qyard.model.filters import Filter
from qyard.model.indices import Ref
from qyard.model.task import LIVE, State, Task

Value = TypeVar("Value")
Arguments = ParamSpec("Arguments")

_CALLS_PER_REQUEST = 100


class JobFuture(futures.Future[Value]):
    """A future that knows its job."""

    def __init__(self, job: int, keeper: "_Keeper") -> None:
        super().__init__()
        self.job = job
        self._keeper = keeper

    def cancel(self) -> bool:
        """True only if the function never ran. `Client.cancel(future.job)` ends a running one."""
        self._keeper.cancel([self])
        return self.cancelled()


class _Keeper:
    """The jobs of an executor. Its thread and its folder exist only while some have not ended."""

    def __init__(self, client: Client, folder: str) -> None:
        self._client, self._folder = client, folder
        self._lock = threading.RLock()
        """Also guards the client. No future is completed under it, so callbacks may do anything."""
        self._open: dict[int, JobFuture[Any]] = {}
        self._begun: set[int] = set()
        """The jobs whose futures are no longer pending."""
        self._files: CallFiles | None = None
        self._thread: threading.Thread | None = None
        self._watching = False
        self._feed: Feed | None = None
        self.closed = False

    def submit(self, calls: Sequence[bytes], options: dict[str, Any]) -> list[JobFuture[Any]]:
        with self._lock:
            if self.closed:
                raise RuntimeError("cannot schedule new futures after shutdown")
            files = self._files = self._files or CallFiles(self._folder)
            try:
                jobs = self._client.submit_many([files.job_for(each, options) for each in calls])
                made = {job: JobFuture[Any](job, self) for job in jobs}
                self._open |= made
            finally:
                if not self._watching and self._open:
                    self._thread = threading.Thread(
                        target=self._watch, args=(files,), name="qyard-executor", daemon=False
                    )
                    self._thread.start()
                    self._watching = True
                elif not self._watching:
                    self._rest()
        return list(made.values())

    def cancel(self, wanted: Iterable[JobFuture[Any]] | None = None) -> None:
        """Only a pending job can be held, so the server decides the race with its start."""
        held: list[JobFuture[Any]] = []
        with self._lock, suppress(QyardError):
            chosen = self._open if wanted is None else (each.job for each in wanted)
            jobs = [job for job in chosen if job in self._open and job not in self._begun]
            results = self._client.control(actions.PutOnHold(), jobs) if jobs else []
            held += (self._open[each.ref.job] for each in results if each.cause is None)
            self._begun.update(each.job for each in held)
            if held:
                patiently(lambda: self._client.cancel([each.job for each in held]))
        for future in held:
            futures.Future.cancel(future)
            future.set_running_or_notify_cancel()

    def interrupt(self) -> None:
        """End all jobs; if the server is away, at least stop waiting for them."""
        with self._lock:
            try:
                if self._open:
                    self._client.cancel(list(self._open))
            except QyardError:
                self._open.clear()
                if self._feed:
                    self._feed.close()

    def join(self) -> None:
        thread = self._thread
        if thread and thread is not threading.current_thread():
            thread.join()

    def _rest(self) -> None:
        if self._files:
            self._files.remove()
        self._client.close()
        self._files, self._feed, self._watching = None, None, False

    def _watch(self, files: CallFiles) -> None:
        while True:
            with self._lock:
                if not self._open:
                    self._rest()
                    return
                first = next(iter(self._open))
            try:
                self._follow(first, files)
            except QyardError as error:
                if error.cause not in (Cause.UNREACHABLE, Cause.STORE, Cause.BUSY):
                    self._give_up(error)
                elif self._feed:
                    logging.getLogger("qyard").warning("%s; still waiting for its jobs", error)
                self._feed = None
                time.sleep(0.5)

    def _follow(self, first: int, files: CallFiles) -> None:
        """One feed of all the user's jobs serves however many futures there are or will be."""
        with Client(self._client.home) as client:
            user = client.job(first)[0].owner.name
            with client.follow(users=[user]) as feed:
                self._feed = feed
                self._look_at_all(client, files)
                while self._open and (update := next(feed, None)) is not None:
                    if update.missed:
                        self._look_at_all(client, files)
                    else:
                        self._see(update.tasks, files)

    def _look_at_all(self, client: Client, files: CallFiles) -> None:
        with self._lock:
            refs = tuple(map(Ref, self._open))
        self._see(list(client.tasks(Filter(refs=refs))) if refs else [], files)

    def _see(self, rows: Iterable[Task], files: CallFiles) -> None:
        for task in rows:
            if task.state is State.PENDING and not task.restarts:
                continue
            ended = task.state not in LIVE
            with self._lock:  # Held by a submission until its futures are known.
                future = self._open.pop(task.job, None) if ended else self._open.get(task.job)
                if future is None:
                    continue
                begins = task.job not in self._begun
                (self._begun.discard if ended else self._begun.add)(task.job)
            if begins:
                future.set_running_or_notify_cancel()
            if ended:
                self._settle(future, task, files)

    def _settle(self, future: JobFuture[Any], task: Task, files: CallFiles) -> None:
        if not future.running():  # It was cancelled.
            files.forget(task)
            return
        try:
            result, error = files.collect(task)
        except BaseException as failure:
            failure.add_note(f"while reading the answer of job {task.job}")
            result, error = None, failure
        files.forget(task)
        if error is None:
            future.set_result(result)
        else:
            future.set_exception(error)

    def _give_up(self, error: QyardError) -> None:
        with self._lock:
            left, self._open = self._open, {}
            self._begun.clear()
        for future in left.values():
            with suppress(futures.InvalidStateError):
                future.set_exception(error)


class Executor(futures.Executor):
    """Runs each call as a job, with these options unless `with_options` gives others.

    The nodes need this Python, with the same packages, at the same path. Calls and answers pass
    through a private folder inside `folder`, which the nodes must share unless the cluster
    delivers output; by default that is the user's home directory.
    """

    def __init__(
        self,
        home: str | os.PathLike[str] | None = None,
        *,
        folder: str | os.PathLike[str] | None = None,
        environment: Mapping[str, str] | None = None,
        **options: Unpack[JobOptions],
    ) -> None:
        self._options = _checked(environment, options)
        self._keeper = _Keeper(Client(home), os.fspath(folder or os.path.expanduser("~")))

    def with_options(
        self, *, environment: Mapping[str, str] | None = None, **options: Unpack[JobOptions]
    ) -> Self:
        """The same executor, whose calls through this object have these options too."""
        view = copy(self)
        view._options = self._options | _checked(environment, options)
        return view

    def submit(
        self, fn: Callable[Arguments, Value], /, *args: Arguments.args, **kwargs: Arguments.kwargs
    ) -> JobFuture[Value]:
        """Once it returns, the job is on the disk. A refusal is raised here."""
        return self._keeper.submit([cloudpickle.dumps((fn, args, kwargs))], self._named(fn))[0]

    def map(
        self,
        fn: Callable[..., Value],
        *iterables: Iterable[Any],
        timeout: float | None = None,
        chunksize: int = 1,
    ) -> Iterator[Value]:
        """Queues all calls at once, `chunksize` of them to a job."""
        if chunksize < 1:
            raise ValueError("chunksize must be at least 1")
        deadline = None if timeout is None else time.monotonic() + timeout
        chunks = _batches(zip(*iterables, strict=False), chunksize)
        calls = (cloudpickle.dumps((call.each, (fn, chunk), {})) for chunk in chunks)
        made: list[JobFuture[list[Value]]] = []
        try:
            for batch in _batches(calls, _CALLS_PER_REQUEST):
                made += self._keeper.submit(batch, self._named(fn))
        except BaseException:
            self._keeper.cancel(made)
            raise
        return self._in_turn(made[::-1], deadline)

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        self._keeper.closed = True
        if cancel_futures:
            self._keeper.cancel()
        try:
            if wait:
                self._keeper.join()
        except KeyboardInterrupt:
            self._keeper.interrupt()
            raise

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> Literal[False]:
        """Ctrl-C ends the jobs, as it would the processes of a pool."""
        if kind is KeyboardInterrupt:
            self._keeper.interrupt()
        self.shutdown()
        return False

    def _named(self, function: Callable[..., object]) -> dict[str, Any]:
        name = getattr(getattr(function, "func", function), "__name__", "call")
        return {"name": str(name)[:200] or "call"} | self._options

    def _in_turn(self, left: list[JobFuture[list[Value]]], until: float | None) -> Iterator[Value]:
        try:
            while left:
                values = left[-1].result(None if until is None else until - time.monotonic())
                left.pop()
                yield from values
        finally:
            self._keeper.cancel(left)


def _checked(environment: Mapping[str, str] | None, options: Mapping[str, Any]) -> dict[str, Any]:
    changes_of(options)
    given = {"environment": environment, **options}
    if given.get("stderr") is not None:
        raise QyardError("a function's stderr goes with its stdout: give only stdout")
    return {name: value for name, value in given.items() if value is not None}


def _batches(items: Iterator[Value], size: int) -> Iterator[list[Value]]:
    return iter(lambda: list(islice(items, size)), [])
