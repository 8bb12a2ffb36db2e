"""The prolog and epilog of an attempt."""

import math
import re
from collections.abc import Callable

from qyard.local.hook import Hook, HookError
from qyard.local.polling import clock
from qyard.model.task import Outcome, Share, Task


class PendingHook:
    """Calls `then` with why it failed, or with nothing, once it has ended or its time is up."""

    def __init__(self, share: Share) -> None:
        self._share = share
        self._running: tuple[Hook, Callable[[str], None]] | None = None
        self.due = math.inf

    def __bool__(self) -> bool:
        return self._running is not None

    def start(
        self,
        kind: str,
        path: str,
        timeout: int,
        task: Task,
        outcome: Outcome | None,
        then: Callable[[str], None],
    ) -> None:
        # Only what the user cannot choose freely: no name, path or variable of the job.
        variables = {
            "QYARD_JOB_ID": task.id,
            "QYARD_JOB_USER": task.owner.name,
            "QYARD_JOB_UID": str(task.owner.uid),
            "QYARD_QUEUE": task.spec.queue,
            "QYARD_NODE": self._share.node,
            "QYARD_CPUS": str(self._share.cpus),
        }
        for name, count in task.spec.resources.items():
            variables["QYARD_RESOURCE_" + re.sub(r"\W", "_", name).upper()] = str(count)
        if outcome:
            variables["QYARD_JOB_STATE"] = outcome.state.value
        try:
            self._running, self.due = (Hook(kind, [path], variables), then), clock() + timeout
        except HookError as error:
            then(str(error))

    def handlers(self) -> dict[int, Callable[[], None]]:
        return {self._running[0].descriptor: self.finish} if self._running else {}

    def finish(self) -> None:
        assert self._running
        (hook, then), self._running, self.due = self._running, None, math.inf
        try:
            hook.finish()
        except HookError as error:
            then(str(error))
        else:
            then("")
