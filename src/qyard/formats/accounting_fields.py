"""A job in the words of PBS, which its accounting log and its commands share."""

from qyard.model.indices import Indices
from qyard.model.task import Outcome, State, Task

MPIPROCS_LABEL = "pbs.mpiprocs"

_KILLED = 256
_NOT_LAUNCHED, _ABORTED = -1, -4


def job_id(task: Task, indices: Indices | None = None) -> str:
    """`12.server`; for an array `12[].server`, or with `indices` `12[3].server`."""
    brackets = f"[{indices or ''}]" if task.array else ""
    return f"{task.job}{brackets}.{task.owner.cluster}"


def clock(seconds: float) -> str:
    minutes, rest = divmod(int(seconds), 60)
    return f"{minutes // 60:02}:{minutes % 60:02}:{rest:02}"


def size(count: int) -> str:
    """In the largest unit that loses nothing."""
    for unit in ("b", "kb", "mb", "gb", "tb"):
        if count % 1024 or not count:
            return f"{count}{unit}"
        count //= 1024
    return f"{count}pb"


def exit_status(outcome: Outcome, *, torque: bool = False) -> int:
    if outcome.state is State.OUT_OF_MEMORY:
        return -10 if torque else -27
    if outcome.state is State.TIMEOUT and "CPU time" in outcome.detail:
        return -12 if torque else -28
    if outcome.state is State.TIMEOUT:
        return -11 if torque else -29
    if outcome.state is State.LAUNCH_FAILED:
        return _NOT_LAUNCHED
    if outcome.state is State.LOST:
        return _ABORTED
    if outcome.signal:
        return _KILLED + outcome.signal
    return _NOT_LAUNCHED if outcome.exit_code is None else outcome.exit_code


def exec_host(task: Task) -> str:
    return "+".join(
        f"{share.node}/0*{share.cpus}" if share.cpus > 1 else f"{share.node}/0"
        for share in task.allocation
    )


def exec_vnode(task: Task) -> str:
    return "+".join(
        f"({share.node}:ncpus={share.cpus}{f':mem={size(share.memory)}' if share.memory else ''})"
        for share in task.allocation
    )


def node_count(task: Task) -> int:
    return len(task.allocation) or 1


def resource_list(task: Task) -> dict[str, str | int]:
    spec = task.spec
    mpiprocs = spec.labels.get(MPIPROCS_LABEL, b"")
    chunk: dict[str, str | int] = {"ncpus": spec.cpus}
    if spec.memory:
        chunk["mem"] = size(spec.memory)
    if mpiprocs.isdigit() and len(mpiprocs) < 10:
        chunk["mpiprocs"] = int(mpiprocs)
    listed = {**spec.resources, **chunk, "nodect": node_count(task)}
    listed["place"] = "pack:excl" if spec.exclusive else "pack"
    listed["select"] = "1" + "".join(f":{name}={value}" for name, value in chunk.items())
    if spec.cpu_time_limit:
        listed["cput"] = clock(spec.cpu_time_limit)
    if spec.time_limit:
        listed["walltime"] = clock(spec.time_limit)
    return dict(sorted(listed.items()))


def resources_used(task: Task, now: float) -> dict[str, str | int]:
    elapsed, cpu = task.elapsed(now), task.usage.cpu_seconds
    return {
        "cpupercent": int(100 * cpu / max(elapsed, 1)),
        "cput": clock(cpu),
        "mem": f"{task.usage.peak_memory // 1024}kb",
        "ncpus": task.cpus,
        "walltime": clock(elapsed),
    }
