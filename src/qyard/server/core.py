"""The engine joined to the store: group commit, and the effects that follow it."""

import asyncio
import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from copy import copy
from typing import NamedTuple, NoReturn, Protocol

from msgspec.structs import replace

from qyard.engine import attempts, progress
from qyard.engine.cluster import Cluster, Effects
from qyard.model.changes import Changes
from qyard.model.errors import Cause, QyardError
from qyard.model.reports import Report
from qyard.model.spec import Payload
from qyard.model.task import ON_NODE, Outcome, Part, State, Task
from qyard.server import meetings
from qyard.server.measuring import Measuring
from qyard.store.errors import Deposed, StoreError, Unreachable
from qyard.store.writer import Intake, Store
from qyard.wire.agent import ForShepherd, Launch

_LONGEST_SLEEP = 60
"""Timers are in wall-clock time, which may jump, for example when a laptop wakes."""


class AgentLink(NamedTuple):
    pid: int
    send: Callable[..., None]
    drop: Callable[[], None]


Observer = Callable[[Changes, Effects], None]


class Office(Protocol):
    """Of a server that was elected."""

    def check(self) -> None: ...

    def step_down(self, why: str) -> NoReturn: ...


class Core:
    """Whatever arrives in one turn of the loop is committed together at the start of the next.

    The sync itself blocks the loop. Nothing could be answered during it anyway, and all that
    arrives meanwhile shares the next one.
    """

    def __init__(self, store: Store, office: Office | None = None) -> None:
        self.store, self._office = store, office
        self.cluster = Cluster(store.load(), store, time.time())
        self.intake = Intake()
        self.encrypted = False
        """Whether the site speaks TLS."""
        self.agents: dict[str, AgentLink] = {}
        self.measuring = Measuring()
        self.observers: list[Observer] = [self.measuring.observe]
        """Called after each commit."""
        self._loop = asyncio.get_running_loop()
        self.failed: asyncio.Future[None] = self._loop.create_future()
        """Gets an exception when the server cannot go on."""
        self._commit_due = False
        self._committed: list[asyncio.Future[None]] = []
        self._timer: asyncio.TimerHandle | None = None
        self._schedule_commit()

    def check_office(self) -> None:
        """Returns only if no other server can have taken over."""
        if self._office:
            self._office.check()

    def keep_in_touch(self, patience: float) -> None:
        try:
            self.store.keep_in_touch(patience)
        except StoreError as error:
            self._leave_office_after(error)
            logging.error("%s", error)

    def _leave_office_after(self, error: QyardError) -> None:
        """Only a new epoch and a new load settle what became of a commit that went unanswered."""
        if self._office and isinstance(error, Unreachable | Deposed):
            self._office.step_down(str(error))

    @contextmanager
    def changing(self) -> Iterator[Cluster]:
        """Around every call of the engine. A refusal has changed nothing; a bug may have."""
        self.cluster.now = time.time()
        self._schedule_commit()
        try:
            yield self.cluster
        except QyardError as error:
            self._leave_office_after(error)
            raise
        except Exception:
            logging.exception("the engine failed")
            failure = QyardError("the server failed on this request; see its log", Cause.STORE)
            self._reload(failure)
            raise failure from None

    async def committed(self) -> None:
        """Wait until all that has been changed so far is on the disk."""
        if self._commit_due:
            self._committed.append(self._loop.create_future())
            await self._committed[-1]

    def _schedule_commit(self) -> None:
        if not self._commit_due:
            self._commit_due = True
            self._loop.call_soon(self._commit)

    def _commit(self) -> None:
        cluster = self.cluster
        cluster.now = time.time()
        self._commit_due = False
        try:
            began = time.perf_counter()
            progress.advance(cluster)
            passed = time.perf_counter()
            self.measuring.passes.add(passed - began)
            changes, effects = cluster.take()
            intake, self.intake = self.intake, Intake()
            if changes.any:
                self.store.commit(changes, intake, cluster.now)
                self.measuring.commits.add(time.perf_counter() - passed)
        except StoreError as error:
            self._leave_office_after(error)
            logging.error("%s", error)
            self._reload(error)
            return
        except Exception as error:
            # It would fail again on the same rows, so stop loudly rather than spin.
            self.failed.set_exception(error)
            return
        self._carry_out(effects)
        self._answer(None)
        for observe in self.observers:
            observe(changes, effects)
        self._set_timer()

    def _answer(self, failure: QyardError | None) -> None:
        waiting, self._committed = self._committed, []
        for future in waiting:
            if future.cancelled():
                continue
            if failure:
                future.set_exception(failure)
            else:
                future.set_result(None)

    def _reload(self, failure: QyardError) -> None:
        """Memory is ahead of the disk. Agents reconnect and repeat what was not stored."""
        self.intake = Intake()
        self._answer(failure)
        agents, self.agents = self.agents, {}
        for agent in agents.values():
            agent.drop()
        try:
            self.cluster = Cluster(self.store.load(), self.store, time.time())
        except StoreError as error:
            self._leave_office_after(error)
            self.failed.set_exception(error)

    def _set_timer(self) -> None:
        if self._timer:
            self._timer.cancel()
            self._timer = None
        if (due := progress.next_advance(self.cluster)) is not None:
            delay = min(due - time.time(), _LONGEST_SLEEP)
            self._timer = self._loop.call_later(delay, self._schedule_commit)

    def _carry_out(self, effects: Effects) -> None:
        # Acknowledgements go first, so that a shepherd is free for the launch that follows.
        outgoing: dict[str, list[ForShepherd]] = {}
        for node, order in effects.orders:
            outgoing.setdefault(node, []).append(order)
        for task in effects.launches:
            for launch in self._launches(task) if task.state in ON_NODE else ():
                outgoing.setdefault(task.allocation[launch.part].node, []).append(launch)
        for node, messages in outgoing.items():
            if agent := self.agents.get(node):
                agent.send(*messages)

    def _launches(self, task: Task) -> list[Launch]:
        """For each node that has not been heard from. An agent drops one that it has already."""
        try:
            payload = self.store.payload(task.payload)
        except StoreError as error:
            self._leave_office_after(error)
            outcome = Outcome(State.LAUNCH_FAILED, time.time(), detail=f"could not start: {error}")
            with self.changing() as cluster:
                for share in task.held:
                    attempts.reported(cluster, share.node, Report(task.attempt_id, outcome=outcome))
            return []
        if payload.entry:
            task = copy(task)
            task.owner = replace(task.owner, entry=payload.entry)
        if task.delivery or task.errand:
            payload = meetings.for_launch(self.cluster, task, payload, encrypted=self.encrypted)
        if task.spec.dependencies:
            task = copy(task)
            task.spec = replace(task.spec, dependencies=())
        launches = []
        for index, part in enumerate(task.parts or [Part()]):
            if not (part.ready or part.ended):
                settings = self.cluster.hosts[task.allocation[index].node].settings
                if task.errand:
                    settings = replace(settings, prolog="", epilog="")
                own = Payload(files=payload.files, idle=True) if index else payload
                launches.append(Launch(task.attempt_id, task, own, settings, part=index))
        return launches
