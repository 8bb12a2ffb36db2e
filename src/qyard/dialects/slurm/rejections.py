"""Slurm's words for a job that is not accepted."""

from qyard.command.context import Context
from qyard.dialects.slurm.frontend import Failure
from qyard.dialects.slurm.limit_reasons import limit_reason
from qyard.model.errors import Cause, QyardError
from qyard.model.spec import JobSpec
from qyard.model.text import printable

UNAVAILABLE = "Requested node configuration is not available"
BAD_GRES = "Invalid generic resource (gres) specification"
WORDS = {
    Cause.DENIED: "Access/permission denied",
    Cause.UNREACHABLE: "Unable to contact slurm controller (connect failure)",
    Cause.UNKNOWN_JOB: "Invalid job id specified",
    Cause.ENDED: "Job has already finished",
    Cause.BAD_DEPENDENCY: "Job dependency problem",
    Cause.UNKNOWN_QUEUE: "Invalid partition name specified",
    Cause.QUEUE_DISABLED: "Required partition not available (inactive or drain)",
    Cause.BAD_ACCOUNT: "Invalid account or account/partition combination specified",
    Cause.BAD_QOS: "Invalid qos specification",
    Cause.GROUP_DENIED: "User's group not permitted to use this partition",
    Cause.OVER_LIMIT: (
        "Job violates accounting/QOS policy (job submit limit, user's size and/or time limits)"
    ),
    Cause.UNKNOWN_NODE: "Invalid node name specified",
    Cause.UNKNOWN_RESOURCE: "Invalid license specification",
    Cause.UNKNOWN_RESERVATION: "Requested reservation is invalid",
    Cause.OVERLAP: "Requested reservation overlaps with another reservation",
    Cause.UNKNOWN_FEATURE: "Invalid feature specification",
    Cause.TOO_MANY_NODES: "Node count specification invalid",
    Cause.TOO_MANY_GPUS: BAD_GRES,
    Cause.TOO_MANY_CPUS: UNAVAILABLE,
    Cause.TOO_MUCH_MEMORY: UNAVAILABLE,
    Cause.TOO_MUCH_TIME: "Requested time limit is invalid (missing or exceeds some limit)",
    Cause.TOO_MUCH_RESOURCE: "Invalid license specification",
}


class Rejection(Failure):
    """Each submitting command has its own way to introduce the reason."""

    def __init__(self, reason: str, hint: str, *before: str) -> None:
        super().__init__(*before, hint=hint)
        self._reason = reason

    def tell(self, context: Context) -> None:
        batch = context.command == "sbatch"
        opening = "Batch job submission failed" if batch else "Unable to allocate resources"
        if context.command == "salloc":
            opening = "Job submit/allocate failed"
        Failure(*self.lines, f"{opening}: {self._reason}", hint=self.hint).tell(context)


def rejection(error: QyardError, spec: JobSpec, *, gres: bool) -> Failure:
    if error.cause is Cause.TOO_MANY_GPUS:
        return Failure(BAD_GRES, hint=str(error))
    if error.cause not in WORDS:
        return Rejection(str(error), "")
    before = {
        Cause.UNKNOWN_QUEUE: [f"invalid partition specified: {printable(spec.queue[:200])}"],
        Cause.TOO_MUCH_MEMORY: ["Memory specification can not be satisfied"],
        Cause.TOO_MANY_CPUS: ["CPU count per node can not be satisfied"],
    }
    if error.cause is Cause.OVER_LIMIT:
        limit = str(error).rpartition("(")[2].removesuffix(")")
        before[error.cause] = [limit_reason(limit, of_qos="QOS " in str(error))]
    about_gres = gres and error.cause in (Cause.UNKNOWN_RESOURCE, Cause.TOO_MUCH_RESOURCE)
    reason = BAD_GRES if about_gres else WORDS[error.cause]
    return Rejection(reason, str(error), *before.get(error.cause, ()))
