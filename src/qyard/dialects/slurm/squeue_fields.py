"""The columns of squeue."""

import math
from collections.abc import Callable
from operator import attrgetter

from qyard.dialects.slurm import labels
from qyard.dialects.slurm.jobs import STATE_CODES, Job, exit_code
from qyard.dialects.slurm.layout import Field, constant
from qyard.dialects.slurm.notation import NULL, short_clock, size
from qyard.dialects.slurm.steps import JobStep
from qyard.formats import hostlist
from qyard.model.bounds import PRIORITY
from qyard.model.task import State
from qyard.model.text import printable

_NOT_APPLICABLE = "N/A"


def _time_limit(job: Job, used: int = 0) -> str:
    limit = job.spec.time_limit
    return short_clock(max(limit - used, 0)) if limit else "UNLIMITED"


def _place_or_reason(job: Job) -> str:
    reason = job.reason
    return f"({reason})" if reason != "None" or job.task.state is State.PENDING else job.nodes


def _time_used(job: Job) -> str:
    return "0:00" if job.task.started is None else short_clock(job.elapsed)


def _end(job: Job) -> str:
    return job.calendar.show(job.end, "NONE" if job.start else _NOT_APPLICABLE)


def _memory(job: Job) -> str:
    return size(job.memory_per_cpu or job.memory_per_node)


def _pending_time(job: Job) -> int:
    return int(min(job.start or math.inf, job.calendar.now) - job.task.submitted)


def _gpus_for(each: str) -> Callable[[Job], str]:
    return lambda job: job.gpu_requests.get(each, _NOT_APPLICABLE)


JOB_FIELDS: tuple[Field[Job], ...] = (
    Field("i", "JobArrayID", "JOBID", attrgetter("id")),
    Field("A", "JobID", "JOBID", attrgetter("number")),
    Field("F", "ArrayJobID", "ARRAY_JOB_ID", attrgetter("task.job")),
    Field("K", "ArrayTaskID", "ARRAY_TASK_ID", attrgetter("indices")),
    Field("j", "Name", "NAME", attrgetter("name")),
    Field("u", "UserName", "USER", attrgetter("user")),
    Field("U", "UserID", "UID", attrgetter("task.owner.uid")),
    Field("g", "GroupName", "GROUP", attrgetter("group")),
    Field("G", "GroupID", "GROUP", attrgetter("task.owner.gid")),
    Field("P", "Partition", "PARTITION", attrgetter("spec.queue")),
    Field("T", "State", "STATE", attrgetter("state")),
    Field("t", "StateCompact", "ST", lambda job: STATE_CODES[job.state]),
    Field("r", "Reason", "REASON", attrgetter("reason")),
    Field("R", "ReasonList", "NODELIST(REASON)", _place_or_reason),
    Field("N", "NodeList", "NODELIST", attrgetter("nodes")),
    Field("B", "BatchHost", "EXEC_HOST", lambda job: job.task.node or "n/a"),
    Field("n", "ReqNodes", "REQ_NODES", lambda job: hostlist.compress(job.required_nodes)),
    Field(
        "x",
        "ExcNodes",
        "EXC_NODES",
        lambda job: printable(hostlist.compress(job.spec.excluded_nodes)),
    ),
    Field("D", "NumNodes", "NODES", attrgetter("node_count")),
    Field("C", "NumCPUs", "CPUS", attrgetter("task.cpus")),
    Field("c", "MinCpus", "MIN_CPUS", attrgetter("cpus_per_task")),
    Field("m", "MinMemory", "MIN_MEMORY", _memory),
    Field("W", "Licenses", "LICENSES", attrgetter("licenses")),
    Field("h", "OverSubscribe", "OVER_SUBSCRIBE", lambda job: "NO" if job.spec.exclusive else "OK"),
    Field("M", "TimeUsed", "TIME", _time_used, whole=True),
    Field("l", "TimeLimit", "TIME_LIMIT", _time_limit, whole=True),
    Field("L", "TimeLeft", "TIME_LEFT", lambda job: _time_limit(job, job.elapsed), whole=True),
    Field("V", "SubmitTime", "SUBMIT_TIME", lambda job: job.calendar.show(job.task.submitted)),
    Field("S", "StartTime", "START_TIME", lambda job: job.calendar.show(job.start, "N/A")),
    Field("e", "EndTime", "END_TIME", _end),
    Field("E", "Dependency", "DEPENDENCY", attrgetter("dependency")),
    Field("Q", "PriorityLong", "PRIORITY", attrgetter("priority")),
    Field("p", "Priority", "PRIORITY", lambda job: f"{job.priority / (2 * PRIORITY + 1):.14f}"),
    Field("y", "Nice", "NICE", lambda job: -job.spec.priority),
    Field("k", "Comment", "COMMENT", lambda job: job.label(labels.COMMENT) or NULL),
    Field("w", "WCKey", "WCKEY", lambda job: job.label(labels.WCKEY) or NULL),
    Field("o", "Command", "COMMAND", attrgetter("command")),
    Field("Z", "WorkDir", "WORK_DIR", lambda job: printable(job.spec.directory)),
    Field("", "StdIn", "STDIN", lambda job: job.paths()[0]),
    Field("", "StdOut", "STDOUT", lambda job: job.paths()[1]),
    Field("", "StdErr", "STDERR", lambda job: job.paths()[2]),
    Field("", "NumTasks", "TASKS", attrgetter("ntasks")),
    Field("", "cpus-per-task", "CPUS_PER_TASK", attrgetter("cpus_per_task")),
    Field("", "MaxCPUs", "MAX_CPUS", attrgetter("task.cpus")),
    Field("", "MaxNodes", "MAX_NODES", attrgetter("node_count")),
    Field("", "tres-alloc", "TRES_ALLOC", lambda job: job.tres()),
    Field("", "tres", "TRES_ALLOC", lambda job: job.tres()),
    Field("", "exit_code", "EXIT_CODE", lambda job: _wait_status(job)),
    Field("", "RestartCnt", "RESTART_COUNT", attrgetter("task.restarts")),
    Field("", "Requeue", "REQUEUE", lambda job: int(job.spec.rerunnable)),
    Field("", "BatchFlag", "BATCH_FLAG", lambda job: int(not job.spec.attached)),
    Field("", "Cluster", "CLUSTER", attrgetter("task.owner.cluster")),
    Field("", "EligibleTime", "ELIGIBLE_TIME", lambda job: job.calendar.show(job.eligible, "N/A")),
    Field("", "PendingTime", "PENDING_TIME", _pending_time),
    Field("f", "Feature", "FEATURES", attrgetter("features")),
    Field("b", "tres-per-node", "TRES_PER_NODE", _gpus_for("Node")),
    Field("", "Gres", "GRES", _gpus_for("Node")),
    Field("", "tres-per-job", "TRES_PER_JOB", _gpus_for("Job")),
    Field("", "tres-per-task", "TRES_PER_TASK", _gpus_for("Task")),
    Field("v", "Reservation", "RESERVATION", lambda job: printable(job.spec.reservation) or NULL),
    Field("Y", "SchedNodes", "SCHEDNODES", lambda job: job.planned_nodes or NULL),
    Field("a", "Account", "ACCOUNT", lambda job: job.account or NULL),
    Field("q", "QOS", "QOS", lambda job: job.qos or NULL),
    Field("", "Deadline", "DEADLINE", constant(_NOT_APPLICABLE)),
    Field("X", "CoreSpec", "CORE_SPEC", constant(_NOT_APPLICABLE)),
    Field("d", "MinTmpDisk", "MIN_TMP_DISK", constant(0)),
    Field("O", "Contiguous", "CONTIGUOUS", constant(0)),
    Field("H", "Sockets", "SOCKETS_PER_NODE", constant("*")),
    Field("I", "Cores", "CORES_PER_SOCKET", constant("*")),
    Field("J", "Threads", "THREADS_PER_CORE", constant("*")),
    Field("z", "SCT", "S:C:T", constant("*:*:*")),
)


def _wait_status(job: Job) -> int:
    status, signal = exit_code(job.task.outcome).split(":")
    return int(status) << 8 | int(signal)


def _unconverted(job: Job) -> str:
    memory = job.memory_per_cpu or job.memory_per_node
    return size(memory, "M")


UNCONVERTED: tuple[Field[Job], ...] = (
    Field("m", "MinMemory", "MIN_MEMORY", _unconverted),
    Field("", "tres-alloc", "TRES_ALLOC", lambda job: job.tres("M")),
)
"""These replace their namesakes for --noconvert."""


def _rank(job: Job) -> tuple[int, ...]:
    """Queues and QOS rank jobs ahead of their priorities, which only the plan tells of."""
    return (1, -job.prospect.place) if job.prospect else (0, job.priority, -job.task.order)


JOB_ORDERS: dict[str, Callable[[Job], object]] = {
    **{field.letter: field.value for field in JOB_FIELDS if field.letter},
    "i": lambda job: (job.task.job, job.task.indices.first),
    "p": _rank,
    "Q": _rank,
    "P": lambda job: (job.spec.queue,),
    "t": lambda job: (STATE_CODES[job.state],),
    "m": lambda job: job.spec.memory,
    "M": lambda job: job.elapsed,
    "l": lambda job: job.spec.time_limit or math.inf,
    "L": lambda job: (job.spec.time_limit or math.inf) - job.elapsed,
    "V": lambda job: job.task.submitted,
    "S": lambda job: job.start or math.inf,
    "e": lambda job: job.end or math.inf,
}

STEP_FIELDS: tuple[Field[JobStep], ...] = (
    Field("i", "StepID", "STEPID", lambda step: step.id),
    Field("j", "StepName", "NAME", lambda step: step.name),
    Field("P", "Partition", "PARTITION", lambda step: step.job.spec.queue),
    Field("u", "UserName", "USER", lambda step: step.job.user),
    Field("U", "UserID", "UID", lambda step: step.job.task.owner.uid),
    Field("M", "TimeUsed", "TIME", lambda step: short_clock(step.elapsed)),
    Field("S", "StartTime", "START_TIME", lambda step: step.job.calendar.show(step.started)),
    Field("N", "Nodes", "NODELIST", lambda step: step.nodes),
    Field("A", "NumTasks", "TASKS", lambda step: step.tasks),
    Field("", "NumCPUs", "CPUS", lambda step: step.cpus),
    Field("", "JobID", "JOBID", lambda step: step.job.number),
)
