"""Jobs as slurmctld and slurmdbd describe them."""

import math
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from itertools import islice
from typing import Any

import msgspec
from msgspec import Raw, Struct

from qyard.dialects.slurm import jobs, labels, scontrol_jobs, values
from qyard.dialects.slurm.jobs import MIN_JOB_AGE, Job
from qyard.dialects.slurm.notation import NULL, Calendar, mebibytes
from qyard.dialects.slurm.rest import description
from qyard.dialects.slurm.rest.exchange import Exchange
from qyard.dialects.slurm.rest.records import Number, Record, Tres, minutes, text, tres
from qyard.dialects.slurm.sacct import states_between
from qyard.dialects.slurm.sacct_fields import job_state
from qyard.dialects.slurm.steps import JobStep, steps_of
from qyard.formats import hostlist
from qyard.model import actions, bounds
from qyard.model.errors import Cause, QyardError
from qyard.model.filters import Filter
from qyard.model.indices import Ref
from qyard.model.limits import CPUS, GPUS, MEMORY, NODES
from qyard.model.spec import SignalTarget
from qyard.model.task import LIVE, Outcome, Step, Task, Usage
from qyard.model.text import quoted
from qyard.model.units import format_signal, parse_integer, parse_signal

_MOST_JOBS = 100_000
"""In one reply, for Slurm's listings have no pages."""


def _status(outcome: Outcome | None) -> tuple[str, int, int]:
    code, signal = map(int, jobs.exit_code(outcome).split(":"))
    return "SIGNALED" if signal else "ERROR" if code else "SUCCESS", code, signal


_EXIT: Record[tuple[str, int, int]] = Record(
    "exit_code",
    ("status", list[str], lambda it: [it[0]]),
    ("return_code", Number, lambda it: None if it[2] else it[1]),
    ("signal/id", Number, lambda it: it[2] or None),
    ("signal/name", str, lambda it: format_signal(it[2]).removeprefix("SIG") if it[2] else ""),
)


def _label(key: str) -> Callable[[Job], str]:
    return lambda job: text(job.spec.labels.get(key, b""))


def _unless_null(value: str) -> str:
    return "" if value == NULL else value


def _index(job: Job) -> int | None:
    return None if job.collapsed else job.task.index


def _gpus(per: str) -> Callable[[Job], str]:
    return lambda job: job.gpu_requests.get(per, "").replace("gres:", "gres/")


def _memory_per_node(job: Job) -> int | None:
    return None if job.memory_per_cpu else mebibytes(job.memory_per_node)


def _path(position: int) -> Callable[[Job], str]:
    return lambda job: job.paths()[position]


_Field = tuple[str, Any, Callable[[Job], Any]]
_COMMON: tuple[_Field, ...] = (
    ("job_id", int, lambda job: job.number),
    ("name", str, lambda job: text(job.spec.name)),
    ("cluster", str, lambda job: job.task.owner.cluster),
    ("account", str, lambda job: job.account),
    ("partition", str, lambda job: job.spec.queue),
    ("qos", str, lambda job: job.qos),
    ("licenses", str, lambda job: _unless_null(job.licenses)),
    ("hold", bool, lambda job: bool(job.task.holds)),
    ("priority", Number, lambda job: job.priority),
    ("exit_code", _EXIT.type, lambda job: _EXIT(_status(job.task.outcome))),
)

LIVE_JOB: Record[Job] = Record(
    "job_info",
    *_COMMON,
    ("job_state", list[str], lambda job: [job.state]),
    ("state_reason", str, lambda job: job.reason.partition(",")[0]),
    ("state_description", str, lambda job: job.task.waiting.detail if job.task.waiting else ""),
    ("array_job_id", Number, lambda job: job.task.job if job.task.array else 0),
    ("array_task_id", Number, _index),
    ("array_task_string", str, lambda job: job.indices if job.collapsed else ""),
    ("array_max_tasks", Number, lambda job: job.spec.throttle),
    ("user_id", int, lambda job: job.task.owner.uid),
    ("user_name", str, lambda job: job.task.owner.name),
    ("group_id", int, lambda job: job.task.owner.gid),
    ("group_name", str, lambda job: job.group),
    ("submit_time", Number, lambda job: job.task.submitted),
    ("eligible_time", Number, lambda job: job.eligible or 0),
    ("accrue_time", Number, lambda job: job.eligible or 0),
    ("start_time", Number, lambda job: job.start or 0),
    ("end_time", Number, lambda job: job.end or 0),
    ("suspend_time", Number, lambda job: job.task.suspended_at or 0),
    ("time_limit", Number, lambda job: minutes(job.spec.time_limit)),
    ("nodes", str, lambda job: job.nodes),
    ("scheduled_nodes", str, lambda job: job.planned_nodes),
    ("required_nodes", str, lambda job: hostlist.compress(job.required_nodes)),
    ("excluded_nodes", str, lambda job: hostlist.compress(job.spec.excluded_nodes)),
    ("allocating_node", str, lambda job: job.task.submit_host),
    ("batch_flag", bool, lambda job: not job.spec.attached),
    ("batch_host", str, lambda job: job.task.node),
    ("node_count", Number, lambda job: job.node_count),
    ("cpus", Number, lambda job: job.task.cpus),
    ("tasks", Number, lambda job: job.ntasks),
    ("tasks_per_node", Number, lambda job: job.shape.tasks_per_node),
    ("cpus_per_task", Number, lambda job: job.cpus_per_task),
    ("memory_per_cpu", Number, lambda job: mebibytes(job.memory_per_cpu) or None),
    ("memory_per_node", Number, _memory_per_node),
    ("tres_req_str", str, lambda job: job.tres()),
    ("tres_alloc_str", str, lambda job: job.tres() if job.task.allocation else ""),
    *((f"tres_per_{per.lower()}", str, _gpus(per)) for per in ("Job", "Node", "Task")),
    ("features", str, lambda job: _unless_null(job.features)),
    ("dependency", str, lambda job: _unless_null(job.dependency)),
    ("resv_name", str, lambda job: job.spec.reservation),
    ("nice", int, lambda job: -job.spec.priority),
    ("requeue", bool, lambda job: job.spec.rerunnable),
    ("restart_cnt", int, lambda job: job.task.restarts),
    ("command", str, lambda job: text(job.spec.command)),
    ("comment", str, _label(labels.COMMENT)),
    ("wckey", str, _label(labels.WCKEY)),
    ("mail_user", str, lambda job: ",".join(job.spec.mail_to) or job.task.owner.name),
    ("current_working_directory", str, lambda job: text(job.spec.directory)),
    ("standard_input", str, _path(0)),
    ("standard_output", str, _path(1)),
    ("standard_error", str, _path(2)),
)


def _cpu_times(usage: Callable[[Any], Usage]) -> Iterable[tuple[str, Any, Callable[[Any], Any]]]:
    def fields(name: str, field: str) -> Iterable[tuple[str, Any, Callable[[Any], Any]]]:
        yield f"time/{name}/seconds", int, lambda it: getattr(usage(it), field)
        yield f"time/{name}/microseconds", int, lambda it: getattr(usage(it), field) % 1 * 1e6

    for name in ("user", "system", "total"):
        yield from fields(name, f"{'cpu' if name == 'total' else name}_seconds")


def _peak(step: JobStep) -> list[Tres]:
    """In bytes, unlike an allocation."""
    return [Tres("mem", "", step.usage.peak_memory, 2)]


_STEP: Record[JobStep] = Record(
    "step",
    ("step/id", str, lambda it: f"{it.job.number}.{it.number}"),
    ("step/name", str, lambda it: it.name),
    ("state", list[str], lambda it: [it.state]),
    ("exit_code", _EXIT.type, lambda it: _EXIT(_status(it.outcome))),
    ("nodes/count", int, lambda it: len(it.hosts)),
    ("nodes/range", str, lambda it: it.nodes),
    ("nodes/list", list[str], lambda it: it.hosts),
    ("tasks/count", int, lambda it: it.tasks),
    ("time/start", Number, lambda it: it.started),
    ("time/end", Number, lambda it: it.outcome.at if it.outcome else 0),
    ("time/elapsed", int, lambda it: it.elapsed),
    *_cpu_times(lambda it: it.usage),
    ("tres/allocated", list[Tres], lambda it: tres({CPUS: it.cpus, NODES: len(it.hosts)})),
    ("tres/requested/max", list[Tres], _peak),
    ("tres/requested/total", list[Tres], _peak),
)


def _held(task: Task) -> list[Tres]:
    amounts = {CPUS: task.cpus, MEMORY: task.memory, NODES: task.node_count, GPUS: task.gpus}
    return tres({name: n for name, n in (amounts | task.spec.resources).items() if n})


PAST_JOB: Record[Job] = Record(
    "job",
    *_COMMON,
    ("state/current", list[str], lambda job: [job_state(job)]),
    ("state/reason", str, lambda job: job.reason.partition(",")[0] if job.task.waiting else "None"),
    ("array/job_id", int, lambda job: job.task.job if job.task.array else 0),
    ("array/task_id", Number, _index),
    ("array/task", str, lambda job: job.indices if job.collapsed else ""),
    ("user", str, lambda job: job.task.owner.name),
    ("group", str, lambda job: job.group),
    ("association/account", str, lambda job: job.account),
    ("association/cluster", str, lambda job: job.task.owner.cluster),
    ("association/user", str, lambda job: job.task.owner.name),
    ("time/submission", int, lambda job: job.task.submitted),
    ("time/eligible", int, lambda job: job.eligible),
    ("time/start", int, lambda job: job.task.started),
    ("time/end", int, lambda job: job.task.outcome and job.task.outcome.at),
    ("time/elapsed", int, lambda job: job.elapsed),
    ("time/suspended", int, lambda job: job.task.suspended_seconds),
    ("time/limit", Number, lambda job: minutes(job.spec.time_limit)),
    *_cpu_times(lambda job: job.task.usage),
    ("nodes", str, lambda job: job.nodes or "None assigned"),
    ("allocation_nodes", int, lambda job: len(job.task.allocation)),
    ("required/CPUs", int, lambda job: job.spec.cpus),
    ("required/memory_per_cpu", Number, lambda job: mebibytes(job.memory_per_cpu) or None),
    ("required/memory_per_node", Number, _memory_per_node),
    ("tres/requested", list[Tres], lambda job: _held(job.task)),
    ("tres/allocated", list[Tres], lambda job: _held(job.task) if job.task.allocation else []),
    ("constraints", str, lambda job: _unless_null(job.features)),
    ("reservation/name", str, lambda job: job.spec.reservation),
    ("comment/job", str, _label(labels.COMMENT)),
    ("working_directory", str, lambda job: text(job.spec.directory)),
    ("stdout_expanded", str, _path(1)),
    ("stderr_expanded", str, _path(2)),
    ("steps", _STEP.listed, lambda job: []),
)


class PastQuery(Struct, forbid_unknown_fields=True):
    start_time: str = ""
    end_time: str = ""
    users: tuple[str, ...] = ()
    account: tuple[str, ...] = ()
    partition: tuple[str, ...] = ()
    qos: tuple[str, ...] = ()
    cluster: tuple[str, ...] = ()
    job_name: tuple[str, ...] = ()
    reservation: tuple[str, ...] = ()
    state: tuple[str, ...] = ()
    step: tuple[str, ...] = ()
    node: str = ""
    skip_steps: bool = False


class Kill(Struct, forbid_unknown_fields=True):
    signal: str = "KILL"
    flags: tuple[str, ...] = ()


def ref_of(given: str) -> Ref:
    target = jobs.parse_target(given)
    if target.step:
        raise QyardError(f"{quoted(given)} names a step; give the id of a job")
    return target.ref


def _found(exchange: Exchange, wanted: Filter) -> list[Job]:
    rows = list(islice(exchange.client.tasks(wanted), _MOST_JOBS + 1))
    if len(rows) > _MOST_JOBS:
        raise QyardError(
            f"more than {_MOST_JOBS:,} jobs match; ask for fewer, or page /api/v1/jobs"
        )
    return jobs.collapsed(rows, Calendar({}), wanted.refs)


def _encoded(records: Iterable[dict[str, Any]]) -> list[Raw]:
    """One by one, because as objects they take ten times the memory."""
    return [Raw(msgspec.json.encode(each)) for each in records]


def live(exchange: Exchange, refs: Sequence[Ref] = ()) -> list[Raw]:
    """One that is asked for by its id is known however long ago it ended."""
    since = None if refs else time.time() - MIN_JOB_AGE
    found = _found(exchange, Filter(refs=tuple(refs), ended_after=since))
    if refs and not found:
        raise QyardError(f"there is no job {refs[0]}", Cause.UNKNOWN_JOB)
    jobs.foresee(found, exchange.client, if_quick=True)
    return _encoded(map(LIVE_JOB, found))


def _moment(given: str) -> float:
    if given.isdecimal():
        return parse_integer(given, 0, bounds.EPOCH_SECONDS)
    return values.moment(given, past=True)


def _state(word: str) -> str:
    if (name := jobs.state_named(word)) is None:
        raise QyardError(f"{quoted(word)} is not the state of a job")
    return name


def past(exchange: Exchange, query: PastQuery) -> list[Raw]:
    """Unless jobs or a start are named, since midnight."""
    since = _moment(query.start_time) if query.start_time else None
    until = _moment(query.end_time) if query.end_time else math.inf
    states, nodes = set(map(_state, query.state)), set(hostlist.expand(query.node))
    by_name = not any(map(str.isdecimal, query.users))
    wanted = Filter(
        refs=tuple(map(ref_of, query.step)),
        users=query.users if by_name else (),
        queues=query.partition,
        names=tuple(map(str.encode, query.job_name)),
        ended_after=_moment("00:00") if since is None and not query.step else since,
    )

    def is_wanted(job: Job) -> bool:
        task, owner = job.task, job.task.owner
        tests: tuple[tuple[Iterable[str], Iterable[str]], ...] = (
            (query.users, (owner.name, str(owner.uid))),
            (query.account, (job.account,)),
            (query.qos, (job.qos,)),
            (query.cluster, (exchange.user.cluster,)),
            (query.reservation, (job.spec.reservation,)),
            (states, states_between(job, since, until)),
            (nodes, (share.node for share in task.allocation)),
        )
        matches = all(not asked or not set(own).isdisjoint(asked) for asked, own in tests)
        return matches and int(task.submitted) <= until

    found = list(filter(is_wanted, _found(exchange, wanted)))
    if query.skip_steps:
        return _encoded(map(PAST_JOB, found))
    steps: dict[int, list[Step]] = defaultdict(list)
    for step in exchange.client.steps(wanted) if any(j.task.steps_started for j in found) else ():
        steps[step.task].append(step)
    return _encoded(
        PAST_JOB(job) | {"steps": list(map(_STEP, steps_of(job, steps.get(job.task.key, ()))))}
        for job in found
    )


def _control(exchange: Exchange, action: actions.Action, ref: Ref, harmless: Cause | None) -> None:
    (result,) = exchange.client.control(action, [ref])
    if result.cause and result.cause is not harmless:
        raise QyardError(result.message, result.cause)
    exchange.advise([result.message] * bool(result.cause))


def kill(exchange: Exchange, ref: Ref, how: Kill) -> None:
    targets: dict[str, SignalTarget] = {"BATCH_JOB": "main", "FULL_JOB": "all"}
    flags = [flag.upper() for flag in how.flags]
    exchange.advise(f"flags: {quoted(flag)} is ignored" for flag in flags if flag not in targets)
    target: SignalTarget = next((targets[flag] for flag in flags if flag in targets), "steps")
    signal = parse_signal(how.signal)
    is_kill = signal == parse_signal("KILL")
    action = actions.Cancel() if is_kill else actions.SendSignal(signal, target)
    _control(exchange, action, ref, Cause.ENDED)


def update(exchange: Exchange, ref: Ref, given: Struct) -> None:
    settings, hold = description.update(given, exchange)
    if not settings and hold is None:
        raise QyardError("nothing to change: give a field, such as time_limit")
    if settings:
        rows = list(exchange.client.tasks(Filter(refs=(ref,), states=LIVE)))
        changes = scontrol_jobs.changes_of(settings, Job(rows[0], Calendar({}))) if rows else {}
        _control(exchange, actions.Alter(changes), ref, None)
    if hold is not None:
        action = actions.PutOnHold() if hold else actions.Release()
        _control(exchange, action, ref, Cause.WRONG_STATE)
