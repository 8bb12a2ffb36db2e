"""A job in the words of PBS, which its accounting log and its commands share."""

from collections.abc import Mapping
from math import ceil

from msgspec.structs import replace

from qyard.model.indices import Indices
from qyard.model.spec import Chunk, JobSpec
from qyard.model.task import Outcome, State, Task
from qyard.model.text import printable

PROJECT_LABEL = "pbs.project"
MPIPROCS_LABEL = "pbs.mpiprocs"

_KILLED = 256
_NOT_LAUNCHED, _ABORTED = -1, -4


def project(spec: JobSpec) -> bytes:
    return spec.labels.get(PROJECT_LABEL, b"_pbs_project_default")


def job_id(task: Task, indices: Indices | None = None) -> str:
    """`12.server`; for an array `12[].server`, or with `indices` `12[3].server`."""
    brackets = f"[{indices or ''}]" if task.array else ""
    if task.guest:
        return f"{task.guest.job}{brackets}.{task.guest.origin}"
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
        f"({share.node}{_joined(_amounts(share.cpus, share.memory, len(share.gpus)))})"
        for share in task.allocation
    )


def _amounts(cpus: int, memory: int, gpus: int, slots: int = 0) -> dict[str, str | int]:
    amounts: dict[str, str | int] = {
        "ncpus": cpus,
        "mem": memory and size(memory),
        "mpiprocs": slots,
        "ngpus": gpus,
    }
    return {name: amount for name, amount in amounts.items() if amount}


def _joined(amounts: Mapping[str, str | int]) -> str:
    return "".join(f":{name}={value}" for name, value in amounts.items())


def chunks(spec: JobSpec) -> list[Chunk]:
    """With what the job asks of each node. A job on one node is one chunk, perhaps of no slots."""
    mpiprocs = spec.labels.get(MPIPROCS_LABEL, b"")
    slots = int(mpiprocs) if mpiprocs.isdigit() and len(mpiprocs) < 10 else 0
    if spec.layout is None:
        return [Chunk(1, spec.cpus, spec.memory, ceil(spec.gpus), slots, spec.features)]
    return [
        replace(each, slots=each.slots * (each.slots > 1), features=each.features + spec.features)
        for each in spec.layout.chunks
    ]


def _select(chunk: Chunk, spec: JobSpec) -> str:
    amounts = _amounts(chunk.cpus, chunk.memory, chunk.gpus, chunk.slots)
    named = {"gpu_type": spec.gpu_type * bool(chunk.gpus), "host": chunk.node}
    features = ("|".join(choice) for choice in chunk.features)
    return f"{chunk.count}{_joined(amounts | {k: v for k, v in named.items() if v})}" + "".join(
        f":{name}" if "=" in name else f":{name}=True" for name in features
    )


def _place(spec: JobSpec) -> str:
    layout = spec.layout
    arrangement = "pack" if layout is None else "scatter" if layout.most_per_node == 1 else "free"
    return arrangement + ":excl" * spec.exclusive


def resource_list(task: Task) -> dict[str, str | int]:
    spec, pieces = task.spec, chunks(task.spec)
    slots = sum(chunk.count * chunk.slots for chunk in pieces)
    totals = _amounts(spec.cpus, spec.total_memory, ceil(spec.total_gpus), slots)
    listed = {**spec.resources, **totals, "nodect": task.node_count, "place": _place(spec)}
    listed["select"] = printable("+".join(_select(chunk, spec) for chunk in pieces))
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
