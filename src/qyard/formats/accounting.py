"""The records of PBS's accounting log: `MM/DD/YYYY HH:MM:SS;TYPE;ID;key=value key=value...`."""

import time
from collections.abc import Mapping

from qyard.formats import accounting_fields as fields
from qyard.model.task import Outcome, Task
from qyard.model.text import printable

_SEPARATORS = str.maketrans({";": "\\x3b", '"': "\\x22"})


def file_name(at: float) -> str:
    return time.strftime("%Y%m%d", time.localtime(at))


def stamp(at: float) -> str:
    return time.strftime("%m/%d/%Y %H:%M:%S", time.localtime(at))


def free_text(text: bytes | str) -> str:
    """Users' text, which must not end its field or its record."""
    return printable(text).translate(_SEPARATORS)


def pairs(prefix: str, values: Mapping[str, str | int]) -> str:
    words = (free_text(f"{prefix}.{name}={value}") for name, value in values.items())
    return " ".join(word.replace(" ", "\\x20") for word in words)


def _word(value: bytes) -> str:
    text = free_text(value)
    return f'"{text}"' if " " in text or "=" in text or "'" in text else text


def queued(task: Task) -> str:
    """The text of a Q record, with which S, E and R begin too."""
    spec, submitted = task.spec, int(task.submitted)
    account = spec.account and f'account="{free_text(spec.account)}" '
    return (
        f"user={free_text(task.owner.name)} group={task.owner.gid} {account}"
        f"project={_word(fields.project(spec))} jobname={_word(spec.name)} "
        f"queue={spec.queue} ctime={submitted} qtime={submitted} "
        f"etime={max(submitted, int(spec.start_after))} "
        f"{pairs('Resource_List', fields.resource_list(task))}"
    )


def placed(task: Task) -> str:
    """What an S record adds, for a row that has started."""
    return (
        f"start={int(task.started or 0)} exec_host={fields.exec_host(task)} "
        f"exec_vnode={fields.exec_vnode(task)}"
    )


def ended(task: Task, outcome: Outcome) -> str:
    """What an E record adds to those two."""
    return (
        f"session={task.pid} end={int(outcome.at)} Exit_status={fields.exit_status(outcome)} "
        f"{pairs('resources_used', fields.resources_used(task, outcome.at))} "
        f"run_count={task.restarts + 1}"
    )
