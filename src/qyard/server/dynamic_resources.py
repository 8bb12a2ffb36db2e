"""Counted resources whose free amount a command tells: `server_dyn_res.NAME`."""

import asyncio
import logging
import re
from contextlib import suppress

from qyard.engine.cluster import Effects
from qyard.local.hook import HookError
from qyard.model.changes import Changes
from qyard.model.errors import QyardError
from qyard.model.events import Happening
from qyard.model.text import quoted
from qyard.server.core import Core
from qyard.server.site_commands import first_line

_LEAST_SECONDS = 0.5
"""Between two runs of a command, however quickly jobs end."""
_RELEASES = (Happening.ENDED, Happening.REQUEUED)


class DynamicResources:
    def __init__(self, core: Core, warnings: dict[str, str]) -> None:
        self._core, self._warnings = core, warnings
        self._gauges: dict[str, _Gauge] = {}
        core.observers.append(self._follow)

    def _follow(self, changes: Changes, effects: Effects) -> None:
        cluster = self._core.cluster
        commands = cluster.settings.server_dyn_res
        if not (commands or self._gauges):
            return
        for name, gauge in list(self._gauges.items()):
            if commands.get(name) != gauge.command:
                self._gauges.pop(name).stop()
        awaited = cluster.scheduler.awaited_resources()
        for name, command in commands.items():
            if name not in self._gauges:
                self._gauges[name] = _Gauge(self._core, name, command, self._warnings)
            gauge = self._gauges[name]
            gauge.taken += sum(task.spec.resources.get(name, 0) for task in effects.launches)
            freed = (task for event, task in changes.events if event.happening in _RELEASES)
            gauge.outdated |= any(name in task.spec.resources for task in freed)
            if gauge.outdated and name in awaited:
                gauge.wanted.set()


class _Gauge:
    """A reading holds for one interval. After that there is none, until a job wants some."""

    def __init__(self, core: Core, name: str, command: str, warnings: dict[str, str]) -> None:
        self._core, self._name, self.command, self._warnings = core, name, command, warnings
        self._subject = f"server_dyn_res.{name}"
        self.wanted = asyncio.Event()
        self.outdated = True
        self.taken = 0
        """By the jobs that started while the command ran, which it may not have seen."""
        self._task = asyncio.create_task(self._keep_up())

    def stop(self) -> None:
        self._task.cancel()
        self._warnings.pop(self._subject, None)

    async def _keep_up(self) -> None:
        while True:
            await self.wanted.wait()
            self.wanted.clear()
            self.outdated, self.taken = False, 0
            self._tell(max(await self._measure() - self.taken, 0))
            await asyncio.sleep(_LEAST_SECONDS)
            interval = self._core.cluster.settings.server_dyn_res_interval
            try:
                await asyncio.wait_for(self.wanted.wait(), interval - _LEAST_SECONDS)
            except TimeoutError:
                self.outdated = True
                self._tell(0)

    def _tell(self, count: int) -> None:
        with suppress(QyardError), self._core.changing() as cluster:
            cluster.scheduler.set_available(self._name, count)

    async def _measure(self) -> int:
        seconds = self._core.cluster.settings.server_dyn_res_alarm
        try:
            answer = await first_line("command", self.command, {}, seconds)
            if not (count := re.fullmatch(rb"\+?([0-9]{1,15})(\.[0-9]*)?", answer)):
                raise HookError(f"the command printed {quoted(answer)}, which is no count")
        except (HookError, QyardError) as error:
            problem = f"{self._subject} counts as 0: {error}"
            if self._warnings.get(self._subject) != problem:
                logging.warning("%s", problem)
            self._warnings[self._subject] = problem
            return 0
        self._warnings.pop(self._subject, None)
        return int(count[1])
