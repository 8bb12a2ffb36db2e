"""What squeue and sacct say of a user's jobs."""

import os
from collections.abc import Collection, Iterator
from typing import NamedTuple

from qyard.model.errors import QyardError
from qyard.model.indices import parse_array
from qyard.model.task import LIVE, State
from qyard.model.units import format_signal
from qyard.node.slurm.shell import OutOfReach, Shell

_PLAINLY = b"SLURM_TIME_FORMAT=%s SLURM_BITSTR_LEN=0"
_SQUEUE = "Name,ArrayJobID,ArrayTaskID,State,Partition,NodeList,NumCPUs,StartTime,EndTime,exit_code"
_SACCT = "JobName,JobID,State,Partition,NodeList,AllocCPUS,Start,End,ExitCode"

_ENDINGS = {
    "COMPLETED": (State.COMPLETED, ""),
    "FAILED": (State.FAILED, "failed"),
    "CANCELLED": (State.CANCELLED, "was cancelled in Slurm"),
    "TIMEOUT": (State.TIMEOUT, "reached its time limit in Slurm"),
    "DEADLINE": (State.TIMEOUT, "reached its deadline in Slurm"),
    "OUT_OF_MEMORY": (State.OUT_OF_MEMORY, "ran out of memory in Slurm"),
    "NODE_FAIL": (State.LOST, "was lost with a node of Slurm"),
    "PREEMPTED": (State.LOST, "was preempted in Slurm"),
    "BOOT_FAIL": (State.LAUNCH_FAILED, "could not start: its node in Slurm did not boot"),
}
_ON_NODE = dict.fromkeys(
    ("RUNNING", "CONFIGURING", "COMPLETING", "RESIZING", "SIGNALING", "STAGE_OUT"), State.RUNNING
) | dict.fromkeys(("SUSPENDED", "STOPPED"), State.SUSPENDED)


class Record(NamedTuple):
    job: int
    state: State
    detail: str = ""
    partition: str = ""
    nodes: str = ""
    cpus: int = 0
    started: float | None = None
    ended: float | None = None
    exit_code: int | None = None
    signal: int = 0

    @property
    def seen(self) -> str:
        """Changes when there is something to tell of one that is live."""
        return f"{self.state} {self.partition} {self.detail or self.started}"


Records = dict[tuple[str, int], Record]
"""By the name of the job and the index of the task."""


def in_queue(shell: Shell, tags: Collection[str]) -> Records:
    """It has the jobs that ended in the last minutes too."""
    layout = f"{_SQUEUE},Reason".replace(",", ":0|,") + ":0"
    words = ("--noheader", "--all", "--me", "--states=all", f"--Format={layout}")
    reply = shell.call("squeue", *words, before=_PLAINLY)
    if reply.status:
        raise OutOfReach(reply.complaint or "squeue failed")
    found: Records = {}
    for tag, job, tasks, *rest in _lines(reply.output, 11, tags):
        found |= _spread(tag, tasks, _record(job, *rest))
    return found


def in_accounting(shell: Shell, tags: Collection[str], *selection: str) -> Records | None:
    """None if it cannot be asked now."""
    words = ("--noheader", "--allocations", "--parsable2", f"--format={_SACCT}", *selection)
    reply = shell.call("sacct", *words, before=_PLAINLY)
    if "storage is disabled" in reply.complaint or reply.status == 127:
        return {}
    found: Records = {}
    for tag, name, *rest in _lines(reply.output, 9, tags):
        job, _, tasks = name.partition("_")
        found |= _spread(tag, tasks.strip("[]"), _record(job, *rest))
    return None if reply.status else found


def _lines(output: bytes, width: int, tags: Collection[str]) -> Iterator[list[str]]:
    for line in os.fsdecode(output).split("\n"):
        fields = [field.strip() for field in line.split("|", width - 1)]
        if fields[0] in tags:
            if len(fields) < width or not fields[1].partition("_")[0].isdecimal():
                raise QyardError(f"cannot read this line of Slurm's: {line[:200]}")
            yield fields


def _spread(tag: str, tasks: str, record: Record) -> Records:
    if tasks in ("", "N/A"):
        return {(tag, 0): record}
    if not tasks[0].isdecimal():  # What is left of an array all of whose tasks have their own.
        return {}
    return {(tag, index): record for run in parse_array(tasks)[0] for index in run.expand()}


def _record(job: str, word: str, partition: str, nodes: str, *numbers: str) -> Record:
    cpus, started, ended = (int(each) if each.isdecimal() else None for each in numbers[:3])
    word, reason = word.partition(" ")[0], "".join(numbers[4:])
    nodes = "" if nodes in ("None assigned", "(null)") else nodes
    state, detail = _ENDINGS.get(word) or (_ON_NODE.get(word, State.PENDING), "")
    if state is State.PENDING:
        return Record(int(job), state, "" if reason == "None" else reason, partition)
    record = Record(int(job), state, detail, partition, nodes, cpus or 0, started)
    if state in LIVE:
        return record
    code, signal = _status(numbers[3])
    if state is State.FAILED and 0 < signal <= 64 and signal != 53:
        state, detail = State.SIGNALLED, f"was killed by {format_signal(signal)}"
    elif state is State.FAILED and signal:  # Slurm's mark of a launch that failed.
        state, detail = State.LAUNCH_FAILED, f"could not start in Slurm ({reason or 'no reason'})"
        code = signal = 0
    elif state is State.FAILED:
        detail = f"failed with exit status {code}"
    signal *= signal <= 64
    has_code = state is State.COMPLETED or code or signal
    exit_code = (128 + signal if signal else code) if has_code else None
    return record._replace(
        state=state, detail=detail, ended=ended, exit_code=exit_code, signal=signal
    )


def _status(text: str) -> tuple[int, int]:
    """`code:signal`, or what wait(2) gave, as squeue has it."""
    code, colon, signal = text.partition(":")
    if not (code + signal).isdecimal():
        return 0, 0
    return (int(code), int(signal)) if colon else (int(code) >> 8 & 255, int(code) & 127)
