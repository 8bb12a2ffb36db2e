"""The records of PBS's accounting log: `MM/DD/YYYY HH:MM:SS;TYPE;ID;key=value key=value...`."""

import time
from collections.abc import Mapping

from msgspec.structs import replace

from qyard.formats import accounting_fields as fields
from qyard.model.task import Outcome, Task
from qyard.model.text import printable

_last_request: tuple[object, str] = None, ""
_last_queued: tuple[object, str] = None, ""
_last_placed: tuple[object, str] = None, ""


def file_name(at: float) -> str:
    return time.strftime("%Y%m%d", time.localtime(at))


def stamp(at: float) -> str:
    return time.strftime("%m/%d/%Y %H:%M:%S", time.localtime(at))


def free_text(text: bytes | str) -> str:
    """Users' text, which must not end its field or its record."""
    return printable(text).replace(";", "\\x3b").replace('"', "\\x22")


def pairs(prefix: str, values: Mapping[str, str | int]) -> str:
    words = (free_text(f"{prefix}.{name}={value}") for name, value in values.items())
    return " ".join(word.replace(" ", "\\x20") for word in words)


def _word(value: bytes) -> str:
    text = free_text(value)
    return f'"{text}"' if " " in text or "=" in text or "'" in text else text


def _resource_list(task: Task) -> str:
    """Jobs that follow each other mostly ask for the same."""
    global _last_request
    request = replace(task.spec, name=b"", command=b"", stdout=b"", stderr=b""), task.node_count
    if request != (last := _last_request)[0]:
        last = _last_request = request, pairs("Resource_List", fields.resource_list(task))
    return last[1]


def queued(task: Task) -> str:
    """The text of a Q record, with which S, E and R begin too. An array's tasks share it."""
    global _last_queued
    job = task.spec, task.owner, task.submitted, len(task.allocation)
    if job != (last := _last_queued)[0]:
        last = _last_queued = job, _queued(task)
    return last[1]


def _queued(task: Task) -> str:
    spec, submitted = task.spec, int(task.submitted)
    account = spec.account and f'account="{free_text(spec.account)}" '
    return (
        f"user={free_text(task.owner.name)} group={task.owner.gid} {account}"
        f"project={_word(fields.project(spec))} jobname={_word(spec.name)} "
        f"queue={spec.queue} ctime={submitted} qtime={submitted} "
        f"etime={max(submitted, int(spec.start_after))} "
        f"{_resource_list(task)}"
    )


def placed(task: Task) -> str:
    """What an S record adds, for a row that has started."""
    global _last_placed
    sizes = [(each.node, each.cpus, each.memory, len(each.gpus)) for each in task.allocation]
    if sizes != (last := _last_placed)[0]:
        where = f"exec_host={fields.exec_host(task)} exec_vnode={fields.exec_vnode(task)}"
        last = _last_placed = sizes, where
    return f"start={int(task.started or 0)} {last[1]}"


def ended(task: Task, outcome: Outcome) -> str:
    """What an E record adds to those two."""
    used = fields.resources_used(task, outcome.at).items()
    return (
        f"session={task.pid} end={int(outcome.at)} Exit_status={fields.exit_status(outcome)} "
        f"{' '.join([f'resources_used.{name}={value}' for name, value in used])} "
        f"run_count={task.restarts + 1}"
    )
