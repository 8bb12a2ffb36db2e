"""Finding the output of a job that is still on its node."""

from typing import TYPE_CHECKING

from qyard.command.context import Context
from qyard.model.delivery import Parcel
from qyard.model.errors import QyardError
from qyard.model.task import Task
from qyard.model.templates import output_paths

if TYPE_CHECKING:
    from qyard.client.spool import Spool

STREAMS = ("stdout", "stderr")


def open_spool(context: Context, task: Task) -> "Spool | None":
    if task.delivery is None or not task.delivery.spooled:
        return None
    from qyard.client.spool import Spool

    try:
        return Spool(context.client, task)
    except QyardError:
        (now,) = context.client.job(task.ref)
        if now.delivery and now.delivery.spooled:
            raise
        return None  # It was delivered just now.


def wanted_parcels(spool: "Spool", task: Task, only: int | None) -> list[tuple[int, Parcel]]:
    joined = len(set(output_paths(task))) == 1
    kinds = STREAMS if only is None or joined else [STREAMS[only]]
    return [(position, each) for position, each in spool.parcels.items() if each.kind in kinds]
