"""Jobs that wait for other jobs.

A row stores only that it still awaits its dependencies. Which of them are unmet is worked out
from the other jobs' rows, so meeting one of ten thousand writes nothing.
"""

from collections.abc import Iterable, Sequence
from enum import Enum

from qyard.engine import lifecycle
from qyard.engine.cluster import Cluster
from qyard.model import bounds
from qyard.model.errors import Cause, QyardError
from qyard.model.indices import Indices, Ref
from qyard.model.spec import Condition, Dependency
from qyard.model.task import LIVE, UNSUCCESSFUL, Outcome, State, Task

_SINGLETON = Dependency(Condition.SINGLETON)
_TASK_BY_TASK = {Condition.EACH_OK: Condition.OK, Condition.EACH_ENDED: Condition.ENDED}
"""With what each means unless both jobs are whole arrays."""


class _Verdict(Enum):
    MET = 1
    WAIT = 2
    NEVER = 3


def checked(
    cluster: Cluster, wanted: Sequence[Dependency], for_array: bool
) -> tuple[Dependency, ...]:
    """The dependencies in their plain form, each once. Refuses those on unknown jobs."""
    return tuple(dict.fromkeys(_checked(cluster, each, for_array) for each in wanted))


def _checked(cluster: Cluster, dependency: Dependency, for_array: bool) -> Dependency:
    condition = dependency.condition
    if condition is Condition.SINGLETON:
        return _SINGLETON
    unknown = QyardError(
        f"the dependency {dependency} names a job that does not exist", Cause.BAD_DEPENDENCY
    )
    if not (
        0 < dependency.job < cluster.next_job and 0 <= (dependency.index or 0) <= bounds.ARRAY_INDEX
    ):
        raise unknown
    span = _span(dependency)
    try:
        ref = cluster.resolve(Ref(dependency.job, (span,) if span else ()))
    except QyardError:
        raise unknown from None
    target = cluster.any_row(ref)
    if target is None:
        raise unknown
    if ref.indices or not for_array or not target.array:
        condition = _TASK_BY_TASK.get(condition, condition)
    return Dependency(condition, ref.job, ref.indices[0].first if ref.indices else None)


def check_counterparts(
    cluster: Cluster, wanted: Iterable[Dependency], own: Sequence[Indices]
) -> None:
    """Matching arrays whose steps differ makes a row of every task, all at once."""
    if sum(run.count for run in own) <= bounds.ARRAY_RANGES:
        return
    for each in wanted:
        if each.condition in (Condition.EACH_OK, Condition.EACH_ENDED):
            rows = (*cluster.live_rows(each.job), *cluster.ended_rows(each.job, unsuccessful=True))
            runs = (*own, *(task.indices for task in rows))
            if len({run.step for run in runs if run.count > 1}) > 1:
                raise QyardError(
                    f"an array of over {bounds.ARRAY_RANGES:,} tasks can wait task by task only "
                    "for one with the same step",
                    Cause.BAD_DEPENDENCY,
                )


def check_no_cycle(cluster: Cluster, job: int, wanted: Iterable[Dependency]) -> None:
    reached: set[int] = set()
    frontier = [dependency.job for dependency in wanted]
    while frontier:
        other = frontier.pop()
        if other == job:
            raise QyardError(f"job {job} would wait for itself", Cause.BAD_DEPENDENCY)
        if other not in reached:
            reached.add(other)
            for task in cluster.jobs.get(other, ()):
                frontier += [each.job for each in cluster.unmet.get(task.key, ())]


def settle(cluster: Cluster) -> None:
    """Free or end the waiting rows, and those that wait for these in turn."""
    while cluster.unwatched or cluster.moved or cluster.revived or cluster.renamed:
        if cluster.revived:
            _start_over(cluster)
        unwatched, cluster.unwatched = cluster.unwatched, []
        for job in dict.fromkeys(task.job for task in unwatched):
            _watch(cluster, job)
        touched = set()
        while cluster.moved:
            target = cluster.moved.popleft()
            if target.job in cluster.watchers:
                touched.add(target.job)
                _tell_watchers(cluster, target)
        for job in touched:
            _drop_watchers_if_ended(cluster, job)
        while cluster.renamed:
            if job := cluster.first_named(*cluster.renamed.pop()):
                _judge_singleton(cluster, job)


def _start_over(cluster: Cluster) -> None:
    """What was decided by the end of a job, or by its absence under a name, is open again."""
    revived, cluster.revived = cluster.revived, set()
    if not cluster.unmet:
        return
    for task in cluster.all_live_rows():
        wanted = task.spec.dependencies if task.awaits_dependencies else ()
        if again := {each for each in wanted if each.job in revived or each == _SINGLETON}:
            cluster.unmet[task.key] |= again
            cluster.unwatched.append(task)


def _watch(cluster: Cluster, job: int) -> None:
    waiting = (cluster.unmet.get(task.key, ()) for task in cluster.live_rows(job))
    wanted = {dependency for unmet in waiting for dependency in unmet}
    for dependency in sorted(wanted, key=str):
        if dependency == _SINGLETON:
            _judge_singleton(cluster, job)
            continue
        if dependency.condition in _TASK_BY_TASK:
            for target in cluster.ended_rows(dependency.job):
                _judge_counterparts(cluster, job, dependency, target)
            verdict = _Verdict.WAIT if dependency.job in cluster.jobs else _Verdict.MET
        else:
            verdict = _verdict(cluster, dependency)
        if verdict is _Verdict.WAIT:
            cluster.watchers.setdefault(dependency.job, {}).setdefault(dependency, set()).add(job)
        else:
            _apply(cluster, cluster.live_rows(job), dependency, verdict)


def _tell_watchers(cluster: Cluster, target: Task) -> None:
    watches = cluster.watchers[target.job]
    if target.count > 1:
        concerned = list(watches)
    else:
        named = (
            Dependency(condition, target.job, index)
            for condition in Condition
            for index in dict.fromkeys((None, target.index))
        )
        concerned = [dependency for dependency in named if dependency in watches]
    for dependency in concerned:
        if dependency.condition in _TASK_BY_TASK:
            for job in watches[dependency] if target.state not in LIVE else ():
                _judge_counterparts(cluster, job, dependency, target)
        elif _could_decide(cluster, target, dependency):
            verdict = _verdict(cluster, dependency)
            if verdict is not _Verdict.WAIT:
                for job in sorted(watches.pop(dependency)):
                    _apply(cluster, cluster.live_rows(job), dependency, verdict)


def _could_decide(cluster: Cluster, target: Task, dependency: Dependency) -> bool:
    """Spares the archive a question for every task of an array that goes well."""
    return (
        dependency.condition is not Condition.OK
        or dependency.index is not None
        or target.state in UNSUCCESSFUL
        or target.job not in cluster.jobs
    )


def _drop_watchers_if_ended(cluster: Cluster, job: int) -> None:
    """Only tasks without a counterpart can still be waiting for a job that has ended."""
    if job not in cluster.jobs:
        for dependency, waiting in cluster.watchers.pop(job).items():
            for other in waiting:
                _apply(cluster, cluster.live_rows(other), dependency, _Verdict.MET)


def _judge_counterparts(cluster: Cluster, job: int, dependency: Dependency, target: Task) -> None:
    met = target.state is State.COMPLETED or dependency.condition is Condition.EACH_ENDED
    verdict = _Verdict.MET if met else _Verdict.NEVER
    for task in cluster.live_rows(job, target.indices):
        if dependency in cluster.unmet.get(task.key, ()):
            _apply(cluster, cluster.carve(task, target.indices), dependency, verdict)


def _judge_singleton(cluster: Cluster, job: int) -> None:
    first = [
        task
        for task in cluster.jobs.get(job, ())
        if task.awaits_dependencies and earlier_namesake(cluster, task) is None
    ]
    _apply(cluster, first, _SINGLETON, _Verdict.MET)


def earlier_namesake(cluster: Cluster, task: Task) -> int | None:
    first_job = cluster.first_named(task.owner.uid, task.spec.name)
    return first_job if first_job < task.job else None


def _span(dependency: Dependency) -> Indices | None:
    return None if dependency.index is None else Indices(dependency.index, dependency.index)


def _verdict(cluster: Cluster, dependency: Dependency) -> _Verdict:
    span, condition = _span(dependency), dependency.condition
    live = cluster.live_rows(dependency.job, span) if span else cluster.jobs.get(dependency.job, [])
    if condition is Condition.STARTED:
        return _Verdict.MET if all(task.attempt for task in reversed(live)) else _Verdict.WAIT
    if live and condition is not Condition.OK:
        return _Verdict.WAIT
    if condition is Condition.ENDED:
        return _Verdict.MET
    if cluster.ended_rows(dependency.job, span, unsuccessful=True):
        return _Verdict.NEVER if condition is Condition.OK else _Verdict.MET
    if live:
        return _Verdict.WAIT
    return _Verdict.MET if condition is Condition.OK else _Verdict.NEVER


def _apply(cluster: Cluster, rows: list[Task], dependency: Dependency, verdict: _Verdict) -> None:
    for task in rows:
        unmet = cluster.unmet.get(task.key)
        if unmet is None or dependency not in unmet:
            continue
        unmet.remove(dependency)
        if unmet and task.spec.any_dependency != (verdict is _Verdict.MET):
            continue
        if verdict is _Verdict.MET:
            del cluster.unmet[task.key]
            with cluster.changing(task):
                task.awaits_dependencies = False
        else:
            result = "completed" if dependency.condition is Condition.NOT_OK else "did not complete"
            detail = (
                f"was cancelled because its dependency {dependency} can never be met: "
                f"job {dependency.target} {result}"
            )
            lifecycle.end(cluster, task, Outcome(State.CANCELLED, cluster.now, detail=detail))
