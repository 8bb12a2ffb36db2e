"""What the jobs wrote, against what submissions returned and what the rows say."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from msgspec import Struct

from qyard.model.task import LIVE, State


class Submitted(Struct):
    name: str
    tasks: int
    rerunnable: bool
    parent: str = ""
    job: int = 0
    """Zero after an error."""
    error: str = ""


class Row(Struct):
    job: int
    name: str
    index: int
    state: State
    detail: str = ""


class Note(NamedTuple):
    what: str
    task: str
    """`NAME.INDEX`."""
    attempt: str
    node: str


def breaches(
    submitted: Sequence[Submitted],
    rows: Sequence[Row],
    notes: Sequence[Note],
    struck: Collection[str],
) -> Iterator[str]:
    """`struck` are the nodes that lost power, a shepherd or their disk, and so may lose a run."""
    rows_of, notes_of = defaultdict(list), defaultdict(list)
    for row in rows:
        rows_of[row.name].append(row)
    first_note: dict[str, int] = {}
    last_note: dict[str, int] = {}
    for position, note in enumerate(notes):
        notes_of[note.task].append(note)
        first_note.setdefault(name := note.task.partition(".")[0], position)
        last_note[name] = position
    for job, count in Counter(each.job for each in submitted if each.job).items():
        if count > 1:
            yield f"the id {job} was given out {count} times"
    for name in rows_of.keys() - {each.name for each in submitted}:
        yield f"{name} has rows, and was never submitted"
    for task in notes_of.keys() - {f"{row.name}.{row.index}" for row in rows}:
        yield f"lost: {task} ran, and has no row"
    for each in submitted:
        own = rows_of[each.name]
        jobs = {row.job for row in own}
        if len(jobs) > 1:
            yield f"accepted twice: {each.name} is the jobs {sorted(jobs)}"
        elif (each.job or own) and sorted(row.index for row in own) != [*range(each.tasks)]:
            yield f"lost: {each.name} has {len(own)} of its {each.tasks} tasks"
        elif each.job and jobs != {each.job}:
            yield f"lost: {each.name} was accepted as {each.job}, and is {min(jobs)}"
        elif own and each.error and "may have been accepted" not in each.error:
            yield f"accepted though refused: {each.name}, after: {each.error}"
        if first_note.get(each.name, len(notes)) < last_note.get(each.parent, -1):
            yield f"too early: {each.name} began before {each.parent} had ended"
        for row in own:
            yield from _of_task(each, row, notes_of[f"{row.name}.{row.index}"], struck)


def _of_task(
    submitted: Submitted, row: Row, notes: list[Note], struck: Collection[str]
) -> Iterator[str]:
    task = f"{row.name}.{row.index} (job {row.job})"
    starts = [note for note in notes if note.what == "start"]
    if any(note.what == "overlap" for note in notes):
        yield f"overlap: two attempts of {task} ran at once"
    if len({note.attempt for note in starts}) < len(starts):
        yield f"started twice: one attempt of {task}"
    elif len(starts) > 1 and not submitted.rerunnable:
        yield f"started twice: {task}, which is not rerunnable"
    if row.state in LIVE:
        yield f"not ended: {task} is {row.state} ({row.detail})"
    elif row.state is State.COMPLETED:
        if not starts or starts[-1]._replace(what="end") not in notes:
            yield f"never ran: {task} is completed, and its last attempt wrote no end"
    else:
        nodes = {note.node for note in starts} or set(struck)
        is_owed_a_rerun = submitted.rerunnable and "its shepherd died" not in row.detail
        if is_owed_a_rerun or row.state is not State.LOST or nodes.isdisjoint(struck):
            yield f"failed without cause: {task} is {row.state} ({row.detail})"
