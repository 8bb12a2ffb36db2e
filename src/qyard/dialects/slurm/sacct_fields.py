"""The columns of sacct."""

from collections.abc import Callable

from msgspec import Struct

from qyard.dialects.slurm import labels
from qyard.dialects.slurm.hardware import show_constraint, show_tres
from qyard.dialects.slurm.jobs import STATE_NAMES, Job, exit_code
from qyard.dialects.slurm.notation import clock, cpu_clock, size
from qyard.dialects.slurm.report import Item
from qyard.dialects.slurm.steps import JobStep
from qyard.model.task import LIVE, Outcome, State, Usage
from qyard.model.text import printable


class Entry(Struct, frozen=True):
    """The line of a job, or of one of its steps."""

    job: Job
    step: JobStep | None
    unit: str
    """For sizes; empty for whichever suits, and `=` for the one in which Slurm counts."""
    steps: list[JobStep]

    @property
    def cpus(self) -> int:
        return self.step.cpus if self.step else self.job.task.cpus

    @property
    def node_count(self) -> int:
        return len(self.step.hosts) if self.step else self.job.node_count

    @property
    def elapsed(self) -> int:
        return (self.step or self.job).elapsed

    @property
    def usage(self) -> Usage:
        return (self.step or self.job.task).usage

    @property
    def outcome(self) -> Outcome | None:
        return (self.step or self.job.task).outcome

    def size(self, count: int, least: str = "M") -> str:
        return size(count, self.unit.replace("=", least), least)


Value = Callable[[Entry], object]


def job_state(job: Job) -> str:
    """A cancelled job reads so at once, while its processes may still be ending."""
    task = job.task
    cancelled = task.stop and not task.stop.requeue and task.state in LIVE
    return "CANCELLED" if cancelled else STATE_NAMES[task.state]


def _of_job(value: Callable[[Job], object]) -> Value:
    return lambda entry: "" if entry.step else value(entry.job)


def _of_step(value: Value) -> Value:
    """For what is measured, which Slurm shows on the lines of steps alone."""
    return lambda entry: value(entry) if entry.step and entry.usage.peak_memory else ""


def _state(entry: Entry) -> str:
    state, stop = job_state(entry.job), entry.job.task.stop
    if entry.step:
        return entry.step.state
    return f"{state} by {stop.by.uid}" if stop and state == "CANCELLED" else state


def _exit_code(entry: Entry) -> str:
    outcome = entry.outcome
    stopped = outcome and outcome.state in (State.CANCELLED, State.TIMEOUT)
    return exit_code(None if stopped and not entry.step else outcome)


def _derived_exit_code(entry: Entry) -> str:
    outcomes = [step.outcome for step in entry.steps if step.outcome and step.number != "batch"]
    worst = max(outcomes, key=lambda outcome: outcome.exit_code or 0, default=None)
    return "" if entry.step else exit_code(worst)


def _start(entry: Entry) -> str:
    started = (entry.step or entry.job.task).started
    return entry.job.calendar.show(started, "None" if entry.outcome else "Unknown")


def _before_start(moment: Callable[[Job], float | None]) -> Value:
    return lambda entry: _start(entry) if entry.step else entry.job.calendar.show(moment(entry.job))


def _waited(job: Job) -> int:
    until = min(job.start or job.calendar.now, job.calendar.now)
    return max(int(until - (job.eligible or until)), 0)


def _tres(entry: Entry, cpus: int) -> str:
    task, step = entry.job.task, entry.step
    memory = f"mem={entry.size(task.memory)}," if task.memory or step else ""
    billing, gpus = ("", "") if step else (f"billing={cpus},", show_tres(task.gpus))
    return f"{billing}cpu={cpus}{gpus},{memory}node={entry.node_count}"


def _requested_memory(entry: Entry) -> str:
    return "" if entry.step else entry.size(entry.job.spec.total_memory)


def _peak(entry: Entry) -> str:
    return entry.size(entry.usage.peak_memory, "K")


def _mean_cpu(entry: Entry) -> str:
    return clock(entry.usage.cpu_seconds / entry.step.tasks) if entry.step else ""


def _used(entry: Entry) -> str:
    return f"cpu={clock(entry.usage.cpu_seconds)},mem={_peak(entry)}"


def _limit(job: Job, show: Callable[[int], object]) -> object:
    return show(job.spec.time_limit) if job.spec.time_limit else "UNLIMITED"


# A name that is cut short means the first here that it starts.
MEASURED: tuple[Item[Entry], ...] = (
    Item("JobID", -12, lambda entry: (entry.step or entry.job).id),
    Item("JobIDRaw", -12, lambda e: f"{e.job.number}{f'.{e.step.number}' if e.step else ''}"),
    Item("JobName", 10, lambda entry: (entry.step or entry.job).name),
    Item("Partition", 10, _of_job(lambda job: job.spec.queue)),
    Item("Account", 10, lambda entry: entry.job.account),
    Item("QOS", 10, _of_job(lambda job: job.qos)),
    Item("User", 9, _of_job(lambda job: job.user)),
    Item("UID", 6, _of_job(lambda job: job.task.owner.uid)),
    Item("Group", 9, _of_job(lambda job: job.group)),
    Item("GID", 6, _of_job(lambda job: job.task.owner.gid)),
    Item("Cluster", 10, lambda entry: entry.job.task.owner.cluster),
    Item("State", 10, _state),
    Item("ExitCode", 8, _exit_code),
    Item("DerivedExitCode", 15, _derived_exit_code),
    Item("Submit", 19, _before_start(lambda job: job.task.submitted)),
    Item("Start", 19, _start),
    Item("End", 19, lambda e: e.job.calendar.show(e.outcome.at if e.outcome else None)),
    Item("Elapsed", 10, lambda entry: clock(entry.elapsed)),
    Item("ElapsedRaw", 10, lambda entry: entry.elapsed),
    Item("Eligible", 19, _before_start(lambda job: job.eligible)),
    Item("Timelimit", 10, _of_job(lambda job: _limit(job, clock))),
    Item("TimelimitRaw", 10, _of_job(lambda job: _limit(job, lambda limit: -(-limit // 60)))),
    Item("Suspended", 10, lambda entry: clock(entry.job.task.suspended_seconds)),
    Item("Reserved", 10, _of_job(lambda job: clock(_waited(job)))),
    Item("Planned", 10, _of_job(lambda job: clock(_waited(job)))),
    Item("ResvCPU", 10, _of_job(lambda job: clock(_waited(job) * job.spec.cpus))),
    Item("ResvCPURAW", 10, _of_job(lambda job: _waited(job) * job.spec.cpus)),
    Item("AllocCPUS", 10, lambda entry: entry.cpus),
    Item("NCPUS", 10, lambda entry: entry.cpus),
    Item("ReqCPUS", 8, lambda entry: entry.cpus if entry.step else entry.job.spec.cpus),
    Item("NTasks", 8, lambda entry: entry.step.tasks if entry.step else ""),
    Item("NodeList", 15, lambda entry: (entry.step or entry.job).nodes or "None assigned"),
    Item("NNodes", 8, lambda entry: entry.node_count),
    Item("AllocNodes", 10, lambda e: e.node_count if e.job.task.allocation else 0),
    Item("ReqNodes", 8, lambda entry: entry.node_count),
    Item("ReqMem", 10, _requested_memory),
    Item("AllocTRES", 10, lambda e: _tres(e, e.cpus) if e.job.task.allocation else ""),
    Item("ReqTRES", 10, lambda entry: "" if entry.step else _tres(entry, entry.job.spec.cpus)),
    Item("CPUTime", 10, lambda entry: clock(entry.elapsed * entry.cpus)),
    Item("CPUTimeRAW", 10, lambda entry: entry.elapsed * entry.cpus),
    Item("TotalCPU", 10, lambda entry: cpu_clock(entry.usage.cpu_seconds)),
    Item("UserCPU", 10, lambda entry: cpu_clock(entry.usage.user_seconds)),
    Item("SystemCPU", 10, lambda entry: cpu_clock(entry.usage.system_seconds)),
    Item("AveCPU", 10, _mean_cpu),
    Item("MaxRSS", 10, _of_step(_peak)),
    Item("MaxRSSNode", 10, _of_step(lambda entry: entry.step and entry.step.nodes)),
    Item("TRESUsageInTot", 14, _of_step(_used)),
    Item("Priority", 10, _of_job(lambda job: job.priority)),
    Item("Reason", 22, _of_job(lambda job: job.reason if job.task.started is None else "None")),
    Item("Reservation", 20, _of_job(lambda job: printable(job.spec.reservation))),
    Item("Restarts", 8, _of_job(lambda job: job.task.restarts)),
    Item("Comment", 14, _of_job(lambda job: job.label(labels.COMMENT))),
    Item("Constraints", 19, _of_job(lambda job: printable(show_constraint(job.spec.features)))),
    Item("WCKey", 10, _of_job(lambda job: job.label(labels.WCKEY))),
    Item("WorkDir", 20, _of_job(lambda job: printable(job.spec.directory))),
    Item("StdIn", 20, _of_job(lambda job: job.paths()[0])),
    Item("StdOut", 20, _of_job(lambda job: job.paths()[1])),
    Item("StdErr", 20, _of_job(lambda job: job.paths()[2])),
)

_UNKNOWN = """
    AdminComment:15 AssocID:7 AveCPUFreq:10 AveDiskRead:14 AveDiskWrite:14 AvePages:10
    AveRSS:10 AveVMSize:10 BlockID:16 ConsumedEnergy:14 ConsumedEnergyRaw:17
    Container:19 DBIndex:-10 Flags:19 Layout:9 MaxDiskRead:12 MaxDiskReadNode:15 MaxDiskReadTask:15
    MaxDiskWrite:12 MaxDiskWriteNode:16 MaxDiskWriteTask:16 MaxPages:8 MaxPagesNode:12
    MaxPagesTask:14 MaxRSSTask:10 MaxVMSize:10 MaxVMSizeNode:14 MaxVMSizeTask:14 McsLabel:12
    MinCPU:10 MinCPUNode:10 MinCPUTask:10 QOSRAW:6 ReqCPUFreq:10 ReqCPUFreqGov:13
    ReqCPUFreqMax:13 ReqCPUFreqMin:13 ReservationId:8 SubmitLine:20 SystemComment:15
    TRESUsageInAve:14 TRESUsageInMax:14 TRESUsageInMaxNode:18 TRESUsageInMaxTask:18
    TRESUsageInMin:14 TRESUsageInMinNode:18 TRESUsageInMinTask:18 TRESUsageOutAve:15
    TRESUsageOutMax:15 TRESUsageOutMaxNode:19 TRESUsageOutMaxTask:19 TRESUsageOutMin:15
    TRESUsageOutMinNode:19 TRESUsageOutMinTask:19 TRESUsageOutTot:15 WCKeyID:10
"""
EMPTY: tuple[Item[Entry], ...] = tuple(
    Item(name, int(width)) for name, width in (word.split(":") for word in _UNKNOWN.split())
)
"""Tools ask for these, and qyard has nothing to put in them."""
