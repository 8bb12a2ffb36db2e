"""Clients that wait for jobs to end."""

import asyncio

from qyard.engine.cluster import Cluster, Effects
from qyard.model.changes import Changes
from qyard.model.indices import Ref
from qyard.server.core import Core


def is_live(cluster: Cluster, ref: Ref) -> bool:
    if not ref.indices:
        return ref.job in cluster.jobs
    return any(cluster.live_rows(ref.job, span) for span in reversed(ref.indices))


class Waiters:
    def __init__(self, core: Core) -> None:
        self._core = core
        self._by_job: dict[int, dict[asyncio.Future[None], Ref]] = {}
        core.observers.append(self._wake)

    async def until_ended(self, ref: Ref) -> None:
        """For a resolved reference."""
        while is_live(self._core.cluster, ref):
            future = asyncio.get_running_loop().create_future()
            waiting = self._by_job.setdefault(ref.job, {})
            waiting[future] = ref
            try:
                await future
            finally:
                del waiting[future]
                if not waiting:
                    del self._by_job[ref.job]

    def _wake(self, changes: Changes, _: Effects) -> None:
        for job in changes.tasks if self._by_job else ():
            for future, ref in self._by_job.get(job, {}).items():
                if not future.done() and not is_live(self._core.cluster, ref):
                    future.set_result(None)
