"""What a job used against what it asked for, and what to ask for next time."""

from collections.abc import Iterator
from math import ceil

from msgspec import Struct
from msgspec.structs import replace

from qyard.model.task import State, Task
from qyard.model.text import counted
from qyard.model.units import format_duration, format_size

JUDGED_SECONDS = 60
"""Of a shorter run, start-up is too much and the samples of its memory are too few."""

_MIB = 1 << 20
_SPARE_MEMORY = 1024 * _MIB
_SPARE_SECONDS = 3600
_MARGIN = 1.25


class Efficiency(Struct, frozen=True, kw_only=True):
    """Of a task's latest attempt. While it runs, what it used is up to half a minute old."""

    job: str
    state: State
    seconds: float
    time_limit: int
    cpus: int
    cpu_seconds: float
    cpu_share: float
    """Of the time that its CPUs could have given it."""
    memory: int
    """What it was given over all its nodes; 0 if it asked for none."""
    peak_memory: int
    memory_share: float | None
    advice: tuple[str, ...] = ()
    """Each continues the words "job 12 ..."."""


def efficiency(task: Task, now: float) -> Efficiency | None:
    """None if it has not started, or if nothing of it was measured."""
    usage = task.usage
    if task.started is None or task.errand or not (usage.cpu_seconds or usage.peak_memory):
        return None
    seconds = task.elapsed(now)
    found = Efficiency(
        job=task.id,
        state=task.result.state if task.result else task.state,
        seconds=seconds,
        time_limit=task.spec.time_limit,
        cpus=task.cpus,
        cpu_seconds=usage.cpu_seconds,
        cpu_share=usage.cpu_seconds / (seconds * task.cpus) if seconds * task.cpus else 0,
        memory=task.memory,
        peak_memory=usage.peak_memory,
        memory_share=usage.peak_memory / task.memory if task.memory else None,
    )
    return replace(found, advice=tuple(_advice(found, task)))


def _advice(used: Efficiency, task: Task) -> Iterator[str]:
    """Only a run that completed shows all that the job needs, so only that gets a figure."""
    completed = used.state is State.COMPLETED
    if used.state is State.OUT_OF_MEMORY and used.memory:
        yield f"asked for {format_size(used.memory)} of memory and needed more"
    # A running job's figures are late by up to half a minute, which must not pass for idling.
    least = JUDGED_SECONDS if task.result else 5 * JUDGED_SECONDS
    if used.seconds < least or (task.result and not completed and used.state != State.TIMEOUT):
        return
    so_far = "" if task.result else " so far"
    one_node = len(task.allocation) == 1
    if 0 < 2 * used.peak_memory < used.memory >= used.peak_memory + _SPARE_MEMORY:
        asked, peak = format_size(used.memory), format_size(used.peak_memory, round_up=True)
        hint = f"; {_enough_memory(used.peak_memory)} would do" * (completed and one_node)
        yield f"asked for {asked} of memory, used {peak}{so_far}{hint}"
    busy = used.cpu_share * used.cpus
    if used.cpus > 1 and used.cpu_share < 0.55 and not task.gpus:
        yield f"asked for {counted(used.cpus, 'CPU')}, kept {busy:.1f} busy on average{so_far}"
    elif used.cpu_share > 1.5:
        yield f"asked for {counted(used.cpus, 'CPU')}, but kept {busy:.1f} busy{so_far}"
    if completed and 4 * used.seconds < used.time_limit >= used.seconds + _SPARE_SECONDS:
        asked, ran = format_duration(used.time_limit), format_duration(used.seconds)
        yield f"asked for {asked}, ran for {ran}; a closer limit can get it started sooner"


def _enough_memory(peak: int) -> str:
    unit = 1024 * _MIB if peak * _MARGIN > 1024 * _MIB else 128 * _MIB
    return format_size(ceil(peak * _MARGIN / unit) * unit)
