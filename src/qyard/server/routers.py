"""Answering the engine's questions about a job in a pipe queue: whose it is, and where it goes."""

import asyncio
import os
from contextlib import suppress

from qyard.engine import routing
from qyard.engine.cluster import Effects
from qyard.engine.traffic import Question
from qyard.local.hook import HookError
from qyard.model.access import Caller
from qyard.model.changes import Changes
from qyard.model.errors import QyardError
from qyard.model.task import Task
from qyard.model.text import printable
from qyard.server.core import Core
from qyard.server.directory import Directory
from qyard.server.site_commands import first_line


class Routers:
    def __init__(self, core: Core, directory: Directory) -> None:
        self._core, self._directory = core, directory
        self._asking: set[asyncio.Task[None]] = set()
        core.observers.append(self._observe)

    def _observe(self, _: Changes, effects: Effects) -> None:
        for question in effects.questions:
            self._asking.add(task := asyncio.create_task(self._answer(question)))
            task.add_done_callback(self._asking.discard)

    async def _answer(self, question: Question) -> None:
        caller, choice, problem = None, b"", ""
        try:
            caller = await self._owner(question.task)
            if question.router:
                seconds = self._core.cluster.settings.script_timeout
                choice = await first_line("router", question.router, _facts(question), seconds)
        except (HookError, QyardError) as error:
            problem = str(error)
        with suppress(QyardError), self._core.changing() as cluster:
            routing.answered(cluster, question, caller, printable(choice.expandtabs()), problem)

    async def _owner(self, task: Task) -> Caller:
        uid = task.owner.uid
        entry = self._core.store.payload(task.payload).entry or await self._directory.account(uid)
        groups = frozenset(name for _, name in entry.groups if name) if entry else frozenset()
        return Caller(
            task.owner, "", groups=groups, runs_cluster=uid == os.getuid() and not task.guest
        )


def _facts(question: Question) -> dict[str, str]:
    task, spec = question.task, question.task.spec
    facts = {
        "DESTINATIONS": " ".join(question.destinations),
        "QUEUE": spec.queue,
        "JOB_ID": task.job_id(),
        "JOB_NAME": printable(spec.name),
        "USER": task.owner.name,
        "ACCOUNT": printable(spec.account),
        "TASKS": task.array.size if task.array else 1,
        "CPUS": spec.cpus,
        "NODES": spec.least_nodes,
        "GPUS": f"{spec.total_gpus:g}",
        "MEMORY": spec.total_memory,
        "TIME_LIMIT": spec.time_limit,
    }
    return {f"QYARD_{name}": str(value) for name, value in facts.items()}
