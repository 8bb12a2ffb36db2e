"""Reading the policy files in the cluster's directory: at the start, on SIGHUP and on request."""

import asyncio
import logging
import signal
from contextlib import suppress

from qyard.engine.declarations import declare
from qyard.formats import policy_files
from qyard.local.background import off_loop
from qyard.local.home import Home
from qyard.local.hook import check_ownership
from qyard.model.declared import Declared
from qyard.model.errors import QyardError
from qyard.server.core import Core
from qyard.wire.requests import PolicyRead

_READING_SECONDS = 20
_SUBJECT = "policy files"


class PolicyFiles:
    def __init__(self, core: Core, home: Home, warnings: dict[str, str]) -> None:
        self._core, self._home, self._warnings = core, home, warnings
        self._one_at_a_time = asyncio.Lock()
        self._signalled: set[asyncio.Task[None]] = set()

    async def follow(self) -> None:
        asyncio.get_running_loop().add_signal_handler(signal.SIGHUP, self._hang_up)
        # A head that takes over may have older files, or none.
        if len(self._core.cluster.site.heads) < 2:
            await self._read_for_the_log()

    def _hang_up(self) -> None:
        self._signalled.add(task := asyncio.create_task(self._read_for_the_log()))
        task.add_done_callback(self._signalled.discard)

    async def _read_for_the_log(self) -> None:
        with suppress(QyardError):
            await self.read(dry_run=False)

    async def read(self, dry_run: bool) -> PolicyRead:
        async with self._one_at_a_time:
            try:
                names, declared, remarks = await off_loop(_SUBJECT, self._load, _READING_SECONDS)
                self._check_present(names)
                with self._core.changing() as cluster:
                    changes, more = declare(cluster, declared, dry_run=dry_run)
                await self._core.committed()
            except QyardError as error:
                problem = f"the policy files have faults, so the old policy stays:\n{error}"
                if not dry_run:
                    logging.error("%s", problem)
                    self._warnings[_SUBJECT] = problem
                raise QyardError(problem, error.cause) from None
        if not dry_run:
            self._warnings.pop(_SUBJECT, None)
            for line in (*changes, *remarks, *more, *["all were read"] * bool(names)):
                logging.info("%s: %s", _SUBJECT, line)
        return PolicyRead(names, changes, remarks + more)

    def _check_present(self, names: list[str]) -> None:
        site = self._core.cluster.site
        if len(site.heads) > 1 and not names and site.declared != Declared():
            raise QyardError(f"{site.leader} leads and has none of them: copy them to every head")

    def _load(self) -> tuple[list[str], Declared, list[str]]:
        paths = policy_files.present(self._home.path)
        # Nobody else can reach into a personal cluster's directory.
        for name, path in paths.items() if self._home.is_site else ():
            try:
                check_ownership(path)
            except OSError as error:
                raise QyardError(f"{name}: {error.strerror}") from None
        return list(paths), *policy_files.read(paths)
