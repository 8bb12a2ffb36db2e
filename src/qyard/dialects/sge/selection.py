"""Finding the jobs and tasks that a command line names."""

import os
import re
from collections.abc import Iterable, Sequence

from msgspec import Struct

from qyard.client.api import Client
from qyard.dialects.options import Options
from qyard.dialects.sge.frontend import Rejection, is_pattern, items, matches, matches_any
from qyard.model.errors import QyardError
from qyard.model.filters import Filter
from qyard.model.indices import Indices, Ref, parse_indices
from qyard.model.task import LIVE, Task
from qyard.model.text import printable, quoted


class Target(Struct):
    """One item of a list of jobs: an id, perhaps with tasks, or a name or pattern."""

    word: str
    job: int | None = None
    tasks: tuple[Indices, ...] = ()


def parse_target(word: str, tasks: str = "") -> Target:
    match = re.fullmatch(r"([0-9]{1,15})(?:\.(.*))?", word)
    if not match:
        return Target(printable(word), None, parse_indices(tasks) if tasks else ())
    try:
        text = match[2] or tasks
        return Target(match[1], int(match[1]), parse_indices(text) if text else ())
    except QyardError:
        original = f'error: ERROR! "{printable(word)}" is an invalid job-task identifier'
        raise Rejection(f"{quoted(word)} is not like 12, 12.3 or 12.1-9:2", original) from None


def targets(options: Options) -> list[Target]:
    """The operands. `-t` goes for those that name no tasks of their own."""
    words = [word for operand in options.operands for word in items(operand)]
    return [parse_target(word, options.text("-t")) for word in words]


def live_rows(client: Client, users: Sequence[str]) -> list[Task]:
    """Of the users that these names or patterns match."""
    if not any(map(is_pattern, users)):
        return list(client.tasks(Filter(states=LIVE, users=tuple(map(printable, users)))))
    rows = client.tasks(Filter(states=LIVE))
    return list(rows) if "*" in users else [r for r in rows if matches_any(r.owner.name, users)]


def find(client: Client, wanted: Sequence[Target], users: Sequence[str]) -> list[list[Task]]:
    """The live rows of each target's jobs, whole. A name stands only for jobs of these users."""
    refs = tuple(Ref(target.job) for target in wanted if target.job is not None)
    # Grouped by job, so the number that Slurm's commands give to a single task finds nothing.
    numbered = by_job(client.tasks(Filter(refs=refs, states=LIVE))) if refs else {}
    named = live_rows(client, users) if len(refs) < len(wanted) else []
    return [
        [row for row in named if matches(printable(os.fsdecode(row.spec.name)), target.word)]
        if target.job is None
        else numbered.get(target.job, [])
        for target in wanted
    ]


def by_job(rows: Iterable[Task]) -> dict[int, list[Task]]:
    jobs: dict[int, list[Task]] = {}
    for row in rows:
        jobs.setdefault(row.job, []).append(row)
    return jobs


def chosen(row: Task, target: Target) -> list[Indices]:
    """The tasks of a row that a target names. A plain job is its own task 1."""
    if not target.tasks:
        return [row.indices]
    if not row.array:
        return [row.indices] if any(run.first == 1 for run in target.tasks) else []
    return [part for run in target.tasks if (part := row.indices.overlap(run))]


def ref_of(row: Task, target: Target) -> Ref:
    return Ref(row.job, target.tasks if row.array else ())


def live_ids(client: Client, words: Sequence[str], user: str) -> list[int]:
    """There is no waiting for a job that has ended or never was."""
    found = find(client, [parse_target(word) for word in words], [user])
    return list(dict.fromkeys(row.job for rows in found for row in rows))
