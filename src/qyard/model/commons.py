"""One copy of what many rows have in common. Decoding gives each row a copy of its own."""

from sys import intern

from msgspec.structs import force_setattr

from qyard.model.spec import JobSpec
from qyard.model.task import Owner, Task

_MOST_OWNERS = 100_000


class Commons:
    """A row is most often like its owner's previous one, so only that is remembered."""

    def __init__(self) -> None:
        self._latest: dict[Owner, tuple[Owner, JobSpec, bytes]] = {}

    def share(self, task: Task) -> Task:
        """Changes no value of the row, only which objects hold them."""
        if len(self._latest) > _MOST_OWNERS:
            self._latest.clear()
        task.submit_host = intern(task.submit_host)
        if task.order == task.job:
            task.order = task.job
        if latest := self._latest.get(task.owner):
            task.owner, spec, payload = latest
            if task.payload == payload:
                task.payload = payload
            _share_spec(task, spec)
        self._latest[task.owner] = task.owner, task.spec, task.payload
        return task


def _share_spec(task: Task, earlier: JobSpec) -> None:
    spec = task.spec
    if spec == earlier:
        task.spec = earlier
        return
    for name in ("directory", "queue", "account", "stdout", "stderr", "command", "labels"):
        if (value := getattr(earlier, name)) == getattr(spec, name):
            force_setattr(spec, name, value)
