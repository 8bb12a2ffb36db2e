"""What every front door says about a reservation that it has made or changed."""

from qyard.command.context import Context
from qyard.model.text import counted
from qyard.wire.requests import Reserved

_NAMED_JOBS = 10


def warn_of_jobs(context: Context, reserved: Reserved) -> None:
    if jobs := reserved.jobs_in_the_way:
        ids = " ".join(map(str, jobs[:_NAMED_JOBS])) + " ..." * (len(jobs) > _NAMED_JOBS)
        context.warn(
            f"{context.command}: warning: {counted(len(jobs), 'running job')} may last into "
            f"reservation {reserved.reservation.name}, and will not be stopped: {ids}"
        )
