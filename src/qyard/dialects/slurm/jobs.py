"""Rows of qyard's listings as the jobs that Slurm's commands show."""

import re
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Sequence

from msgspec import Struct
from msgspec.structs import replace

from qyard.client.api import Client
from qyard.dialects.slurm import hardware, notation
from qyard.dialects.slurm.limit_reasons import limit_reason
from qyard.dialects.slurm.notation import NULL, Calendar
from qyard.dialects.slurm.shape import Shape, main_step
from qyard.dialects.slurm.values import CONDITIONS, NORMAL_PRIORITY
from qyard.formats import hostlist
from qyard.model.errors import QyardError
from qyard.model.indices import Indices, Ref, parse_ref
from qyard.model.plan import Prospect
from qyard.model.spec import Condition, qos_of
from qyard.model.task import ON_NODE, Obstacle, Outcome, State, Task
from qyard.model.templates import expand_path, facts, output_paths
from qyard.model.text import printable, quoted

MIN_JOB_AGE = 300
"""Seconds for which squeue and scontrol still know a job that has ended."""

STATE_CODES = {
    "PENDING": "PD",
    "RUNNING": "R",
    "SUSPENDED": "S",
    "COMPLETED": "CD",
    "CANCELLED": "CA",
    "FAILED": "F",
    "TIMEOUT": "TO",
    "NODE_FAIL": "NF",
    "PREEMPTED": "PR",
    "BOOT_FAIL": "BF",
    "DEADLINE": "DL",
    "OUT_OF_MEMORY": "OOM",
    "COMPLETING": "CG",
    "CONFIGURING": "CF",
    "RESIZING": "RS",
    "RESV_DEL_HOLD": "RD",
    "REQUEUED": "RQ",
    "REQUEUE_FED": "RF",
    "REQUEUE_HOLD": "RH",
    "REVOKED": "RV",
    "SIGNALING": "SI",
    "SPECIAL_EXIT": "SE",
    "STAGE_OUT": "SO",
    "STOPPED": "ST",
}
STATE_NAMES = {state: state.name for state in State} | {
    State.STARTING: "CONFIGURING",
    State.FINISHING: "COMPLETING",
    State.EXITING: "COMPLETING",
    State.SIGNALLED: "FAILED",
    State.LAUNCH_FAILED: "FAILED",
    State.LOST: "NODE_FAIL",
}
_WHY_WAITING = {
    Obstacle.START_TIME: "BeginTime",
    Obstacle.DEPENDENCY: "Dependency",
    Obstacle.QUEUE_STOPPED: "PartitionDown",
    Obstacle.RUN_LIMIT: "QOSGrpJobsLimit",
    Obstacle.USER_RUN_LIMIT: "QOSMaxJobsPerUserLimit",
    Obstacle.THROTTLE: "JobArrayTaskLimit",
    Obstacle.COUNTED_RESOURCE: "Licenses",
    Obstacle.QUOTA: "AssociationResourceLimit",
    Obstacle.SLOTS: "Resources",
    Obstacle.NODE_RESOURCE: "Resources",
    Obstacle.GPU_LIMIT: "QOSMaxGRESPerUser",
    Obstacle.NODE_HOURS: "AssocGrpNodeRunMinutes",
    Obstacle.CALENDAR: "BeginTime",
    Obstacle.RESERVATION: "ReqNodeNotAvail, May be reserved for other job",
    Obstacle.NO_NODE: "ReqNodeNotAvail",
    Obstacle.PRIORITY: "Priority",
}
_HELD = Obstacle.HELD  # Looking up a member is slow enough to show in a long listing.
_NOT_IN_LINE = (Obstacle.HELD, Obstacle.DEPENDENCY, Obstacle.START_TIME)
_WHY_ENDED = {
    State.FAILED: "NonZeroExitCode",
    State.SIGNALLED: "JobLaunchFailure",
    State.LAUNCH_FAILED: "JobLaunchFailure",
    State.TIMEOUT: "TimeLimit",
    State.OUT_OF_MEMORY: "OutOfMemory",
    State.LOST: "NodeDown",
}
_CONDITION_NAMES = dict.fromkeys(Condition, "afterany") | {c: n for n, c in CONDITIONS.items()}
_LAUNCH_CODES: dict[int | None, str] = {127: "2:0", 126: "13:0"}


def state_named(word: str) -> str | None:
    """The long name of a state, from that or from its code."""
    return next((name for name, code in STATE_CODES.items() if word.upper() in (name, code)), None)


def exit_code(outcome: Outcome | None) -> str:
    """`status:signal`."""
    if outcome is None:
        return "0:0"
    if outcome.state is State.OUT_OF_MEMORY:
        return "0:125"
    if outcome.state is State.LAUNCH_FAILED:
        return _LAUNCH_CODES.get(outcome.exit_code, "0:53")
    return f"0:{outcome.signal}" if outcome.signal else f"{outcome.exit_code or 0}:0"


class Target(Struct, frozen=True):
    """A job, or one of its steps, as a user names it."""

    ref: Ref
    step: str = ""


def parse_target(text: str) -> Target:
    """`12`, `12_3`, `12_[1-5]`, `12_*`, `12.0` or `12.batch`."""
    if "." not in text and "_" not in text:
        return Target(parse_ref(text))
    match = re.fullmatch(r"(.+)\.([0-9]{1,9}|batch|extern)", text)
    job, step = match.groups() if match else (text, "")
    if (ref := parse_ref(job.removesuffix("_*"))).origin:
        raise QyardError(f"{quoted(text)} is not a job id such as 12, 12_3 or 12.0")
    return Target(ref, step)


def split_ids(texts: Iterable[str]) -> list[str]:
    """At commas and spaces, but not within the brackets of `12_[1,3]`."""
    items = re.compile(r"(?:\[[^\[\]]*+\]|[^,\s])+").findall
    return [item for text in texts for item in items(text)]


class Job:
    """One line of a listing: a job, a task, or the tasks of an array that wait together."""

    __slots__ = ("calendar", "collapsed", "prospect", "rows", "spec", "state", "task")

    def __init__(self, task: Task, calendar: Calendar, *, collapsed: bool = False) -> None:
        self.task, self.spec, self.calendar = task, task.spec, calendar
        self.rows = [task]
        self.collapsed = collapsed
        stopping = task.stop and task.state in ON_NODE
        self.state = "COMPLETING" if stopping else STATE_NAMES[task.state]
        self.prospect: Prospect | None = None
        """Only after `foresee`."""

    @property
    def id(self) -> str:
        task = self.task
        if not task.array:
            return str(task.job)
        return f"{task.job}_[{self.indices}]" if self.collapsed else f"{task.job}_{task.index}"

    @property
    def number(self) -> int:
        last = self.rows[-1]
        has_last = self.collapsed and last.array and last.indices.last == last.array.last
        return last.job if has_last else self.task.number

    @property
    def indices(self) -> str:
        if not self.collapsed:
            return str(self.task.index) if self.task.array else "N/A"
        runs = _joined([row.indices for row in self.rows])
        numbers = [text for run in runs for text in _spelled(run)]
        return ",".join(numbers) + (f"%{self.spec.throttle}" if self.spec.throttle else "")

    @property
    def name(self) -> str:
        return printable(self.spec.name)

    @property
    def user(self) -> str:
        return printable(self.task.owner.name)

    @property
    def group(self) -> str:
        return printable(notation.group_name(self.task.owner.gid))

    @property
    def reason(self) -> str:
        task = self.task
        if waiting := task.waiting:
            obstacle = waiting.obstacle
            if obstacle is _HELD:
                return "JobHeldUser" if task.holds == ("user",) else "JobHeldAdmin"
            if self.spec.reservation and obstacle is Obstacle.RESERVATION:
                return "Reservation"
            if waiting.limit:
                return limit_reason(waiting.limit, of_qos=obstacle is Obstacle.QOS_LIMIT)
            return _WHY_WAITING.get(obstacle, "Resources")
        if task.state is State.CANCELLED and task.awaits_dependencies and not task.stop:
            return "DependencyNeverSatisfied"
        return _WHY_ENDED.get(task.state, "None")

    @property
    def account(self) -> str:
        return printable(self.spec.account)

    @property
    def qos(self) -> str:
        return printable(qos_of(self.spec))

    @property
    def nodes(self) -> str:
        return hostlist.compress(share.node for share in self.task.allocation)

    @property
    def node_count(self) -> int:
        return self.task.node_count

    @property
    def priority(self) -> int:
        """One that was set stays as it is. Else a point is a minute of the job's head start."""
        if self.task.holds:
            return 0
        if self.spec.priority or not (prospect := self.prospect):
            return max(NORMAL_PRIORITY + self.spec.priority, 1)
        parts = prospect.age, prospect.size, prospect.fair_share
        return max(NORMAL_PRIORITY + prospect.job_priority + sum(map(points, parts)), 1)

    @property
    def planned_nodes(self) -> str:
        return hostlist.compress(self.prospect.nodes) if self.prospect else ""

    @property
    def elapsed(self) -> int:
        return int(self.task.elapsed(self.calendar.now))

    @property
    def eligible(self) -> float | None:
        task = self.task
        if task.holds or task.awaits_dependencies:
            return None
        return max(task.submitted, self.spec.start_after)

    @property
    def start(self) -> float | None:
        """Before the start, the estimate, or else the time that it waits for."""
        task = self.task
        if task.started is None and task.outcome:
            return task.outcome.at
        awaited = self.spec.start_after if self.spec.start_after > self.calendar.now else None
        return task.started or (self.prospect.start if self.prospect else None) or awaited

    @property
    def end(self) -> float | None:
        """Before the end, the latest that it can be."""
        task, start = self.task, self.start
        if task.outcome:
            return task.outcome.at
        limit = self.spec.time_limit
        return start + task.suspended_seconds + limit if start and limit else None

    @property
    def dependency(self) -> str:
        if not self.task.awaits_dependencies:
            return NULL
        verdict = "failed" if self.reason == "DependencyNeverSatisfied" else "unfulfilled"
        return ("?" if self.spec.any_dependency else ",").join(
            f"{_CONDITION_NAMES[each.condition]}{f':{each.target}' if each.job else ''}({verdict})"
            for each in self.spec.dependencies
        )

    @property
    def shape(self) -> Shape:
        return Shape.of(self.spec)

    @property
    def ntasks(self) -> int:
        return self.shape.task_count

    @property
    def cpus_per_task(self) -> int:
        return self.shape.cpus_per_task or 1

    @property
    def memory_per_cpu(self) -> int:
        """0 unless the request was made that way, and no other command has changed it."""
        each = self.shape.memory_per_cpu
        return each if each * self.spec.cpus == self.spec.total_memory else 0

    @property
    def memory_per_node(self) -> int:
        return self.spec.total_memory // self.spec.least_nodes

    @property
    def required_nodes(self) -> tuple[str, ...]:
        return self.spec.nodes or (self.spec.layout.required_nodes if self.spec.layout else ())

    @property
    def features(self) -> str:
        return printable(hardware.show_constraint(self.spec.features)) or NULL

    @property
    def gpu_requests(self) -> dict[str, str]:
        """By what they are for: Job, Node or Task."""
        shape = self.shape
        asked = {"Job": shape.gpus, "Node": shape.gpus_per_node, "Task": shape.gpus_per_task}
        shown = {per: hardware.show_gres(count, shape.gpu_type) for per, count in asked.items()}
        return {per: printable(f"gres:{text}") for per, text in shown.items() if text}

    @property
    def licenses(self) -> str:
        return ",".join(f"{name}:{n}" for name, n in self.spec.resources.items()) or NULL

    @property
    def command(self) -> str:
        return printable(self.spec.command) or NULL

    @property
    def main_step(self) -> str:
        return main_step(self.spec)

    def label(self, key: str) -> str:
        return printable(self.spec.labels.get(key, b""))

    def tres(self, unit: str = "") -> str:
        task = self.task
        memory = f"mem={notation.size(task.memory, unit)}," if task.memory else ""
        gpus = hardware.show_tres(task.gpus)
        return f"cpu={task.cpus},{memory}node={task.node_count},billing={task.cpus}{gpus}"

    def paths(self) -> tuple[str, str, str]:
        """Of stdin, stdout and stderr."""
        spec = self.spec
        stdin = spec.stdin and expand_path(spec.stdin, spec.directory, facts(self.task))
        stdout, stderr = (printable(path or b"/dev/null") for path in output_paths(self.task))
        return printable(stdin or b"/dev/null"), stdout, stderr


def foresee(found: Iterable[Job], client: Client, *, if_quick: bool = False) -> None:
    """Give those that are in line their `prospect`. Of a row's tasks only the first has a start."""
    waiting = [
        job for job in found if job.task.waiting and job.task.waiting.obstacle not in _NOT_IN_LINE
    ]
    prospects = client.prospects((job.task.job for job in waiting), if_quick=if_quick)
    keys = sorted(prospects)
    for job in waiting:
        task, at = job.task, bisect_left(keys, job.task.key)
        if at < len(keys) and keys[at] < task.job + (task.array.size if task.array else 1):
            job.prospect = prospects[keys[at]]
            prospects[keys[at]] = replace(job.prospect, start=None, nodes=())


def points(seconds: float) -> int:
    return int(seconds / 60)


def _joined(runs: Sequence[Indices]) -> list[Indices]:
    joined = [runs[0]]
    for run in runs[1:]:
        last = joined[-1]
        dense = all(each.step == 1 or each.count == 1 for each in (last, run))
        if dense and last.last + 1 == run.first:
            joined[-1] = Indices(last.first, run.last)
        else:
            joined.append(run)
    return joined


def _spelled(run: Indices) -> Iterable[str]:
    """Slurm writes out a short range with a step, and some tools read no other form."""
    return map(str, run.expand()) if run.step > 1 and run.count <= 5 else [str(run)]


def _alike(job: Job, task: Task) -> bool:
    first = job.task
    return (
        first.spec == task.spec
        and first.holds == task.holds
        and first.outcome == task.outcome
        and (first.waiting and first.waiting.obstacle) == (task.waiting and task.waiting.obstacle)
    )


def collapsed(rows: Iterable[Task], calendar: Calendar, named: Sequence[Ref] = ()) -> list[Job]:
    """The tasks of an array that have not run share a line, unless they were named one by one."""
    alone = {(ref.job, run) for ref in named for run in ref.indices if run.count == 1}
    numbers = {ref.job for ref in named}
    jobs: list[Job] = []
    open_lines: list[Job] = []
    for task in rows:
        if (
            not task.array
            or task.attempt
            or (task.count == 1 and task.job not in numbers and task.number in numbers)
            or (task.job, Indices(task.indices.first, task.indices.last)) in alone
        ):
            jobs.append(Job(task, calendar))
            continue
        # Only the latest few are tried, so that an array of many odd rows stays cheap.
        open_lines = [job for job in open_lines[-8:] if job.task.job == task.job]
        if line := next((job for job in open_lines if _alike(job, task)), None):
            line.rows.append(task)
            line.collapsed = True
        else:
            jobs.append(Job(task, calendar, collapsed=task.count > 1 or not task.outcome))
            open_lines.append(jobs[-1])
    return jobs


def one_by_one(rows: Iterable[Task], calendar: Calendar) -> Iterator[Job]:
    for task in rows:
        for offset, index in enumerate(task.indices.expand()):
            single = replace(task, indices=Indices(index, index), position=task.position + offset)
            yield Job(single, calendar)
