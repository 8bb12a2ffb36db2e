"""One page of jobs or tasks, which costs no more to send however long the whole list is."""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

from qyard.model.filters import Filter, Tally, Window
from qyard.model.indices import Ref
from qyard.model.task import State, resolve_ref
from qyard.store import queries
from qyard.store.database import Connection, Database
from qyard.store.queries import COLUMNS, Row


class Page(NamedTuple):
    rows: list[Row]
    tallies: list[Tally]
    total: int


def jobs(database: Database, wanted: Filter, window: Window) -> Page:
    """The jobs of which any row is wanted, each as its first row and a tally for each state."""
    with database.snapshot() as db:
        condition, values = _condition(database, wanted, _resolved(db, wanted))
        query = f"SELECT DISTINCT job FROM tasks WHERE {condition} {_within(window, 'job')}"
        numbers = [job for (job,) in db.execute(query, values)]
        total = window.offset + len(numbers)
        if len(numbers) == window.limit or (window.offset and not numbers):  # Else it is the last.
            query = f"SELECT count(DISTINCT job) FROM tasks WHERE {condition}"
            (total,) = db.execute(query, values).fetchone()
        query = (
            "SELECT min(key), job, state, CAST(sum(count) AS BIGINT), max(ended) FROM tasks"
            f" INDEXED BY tasks_by_job WHERE {_among('job', numbers)} GROUP BY job, state"
        )
        groups = list(db.execute(query))
        firsts = _among("key", [group[0] for group in groups])
        rows = list(_select(db, f"{firsts} ORDER BY key", []))
    tallies = [Tally(job, State(state), count, ended) for _, job, state, count, ended in groups]
    return Page(rows, tallies, total)


def tasks(database: Database, wanted: Filter, window: Window) -> Page:
    with database.snapshot() as db:
        refs = _resolved(db, wanted)
        if not any(ref.indices for ref in refs):
            condition, values = _condition(database, wanted, refs)
            (total,) = db.execute(
                f"SELECT count(*) FROM tasks WHERE {condition}", values
            ).fetchone()
            return Page(
                list(_select(db, f"{condition} {_within(window, 'key')}", values)), [], total
            )
    rows = list(queries.tasks(database, wanted))[:: -1 if window.newest_first else 1]
    return Page(rows[window.offset :][: window.limit], [], len(rows))


def _resolved(db: Connection, wanted: Filter) -> list[Ref]:
    row_with_key = partial(queries.row_with_key, db)
    return [found for ref in wanted.refs if (found := resolve_ref(ref, row_with_key))]


def _condition(database: Database, wanted: Filter, refs: list[Ref]) -> tuple[str, list[object]]:
    condition, values = queries.condition_of(database, wanted)
    if wanted.refs:
        condition += f" AND {_among('job', [ref.job for ref in refs])}"
    return condition, values


def _select(db: Connection, condition: str, values: list[object]) -> Iterator[Row]:
    return map(Row._make, db.execute(f"SELECT {COLUMNS} FROM tasks WHERE {condition}", values))


def _among(column: str, numbers: list[int]) -> str:
    """No job or key is 0, which keeps the list from being empty."""
    return f"{column} IN ({', '.join(f'{number:d}' for number in numbers or [0])})"


def _within(window: Window, column: str) -> str:
    order = "DESC" if window.newest_first else "ASC"
    return f"ORDER BY {column} {order} LIMIT {window.limit:d} OFFSET {window.offset:d}"
