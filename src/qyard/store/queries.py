"""Listings and history. Each reads one snapshot on a connection of its own, in any thread."""

from collections import Counter
from collections.abc import Generator, Iterable, Iterator
from functools import partial
from typing import NamedTuple

import msgspec

from qyard.model.events import Event
from qyard.model.filters import Count, Filter
from qyard.model.indices import Indices, Ref
from qyard.model.task import LIVE, State, Task, resolve_ref
from qyard.store.database import Connection, Database, decode_task

_decode_event = msgspec.msgpack.Decoder(Event).decode


class Row(NamedTuple):
    """A task as it is stored, which a listing passes on without decoding it."""

    key: int
    job: int
    last_index: int
    size: int
    state: str
    queue: str
    data: bytes


COLUMNS = "key, job, last_index, count, state, queue, data"


def tasks(database: Database, wanted: Filter) -> Generator[Row, None, None]:
    """By job and index. A row that is only partly selected is cut down to that part."""
    with database.snapshot() as db:
        yield from _rows(database, db, wanted)


def steps(database: Database, wanted: Filter) -> Generator[bytes, None, None]:
    with database.snapshot() as db:
        for row in _rows(database, db, wanted):
            query = "SELECT data FROM steps WHERE task = ? ORDER BY number"
            yield from (data for (data,) in db.execute(query, (row.key,)))


def events(database: Database, ref: Ref) -> Generator[bytes, None, None]:
    """Of a resolved reference, oldest first."""
    with database.snapshot() as db:
        query = "SELECT data FROM events WHERE job = ? ORDER BY sequence"
        for (data,) in db.stream(query, (ref.job,)):
            indices = _decode_event(data).indices if ref.indices else None
            if indices is None or any(map(indices.overlap, ref.indices)):
                yield data


def counts(database: Database, wanted: Filter) -> list[Count]:
    if wanted.refs:
        totals = Counter[tuple[str, str]]()
        for row in tasks(database, wanted):
            totals[row.queue, row.state] += row.size
        return [Count(queue, State(state), total) for (queue, state), total in totals.items()]
    condition, values = condition_of(database, wanted)
    query = (
        "SELECT queue, state, CAST(sum(count) AS BIGINT)"
        f" FROM tasks WHERE {condition} GROUP BY queue, state"
    )
    with database.snapshot() as db:
        found = db.execute(query, values)
        return [Count(queue, State(state), total) for queue, state, total in found]


def condition_of(database: Database, wanted: Filter) -> tuple[str, list[object]]:
    """For all of the filter but its `refs`, with the values for its placeholders."""
    conditions, values = ["TRUE"], list[object]()
    for column, choices in (
        ("state", [state.value for state in wanted.states]),
        ("owner", wanted.users),
        ("queue", wanted.queues),
        ("name", wanted.names),
    ):
        if choices:
            conditions.append(f"{column} IN ({', '.join('?' * len(choices))})")
            values += choices
    if wanted.undelivered:
        conditions.append("undelivered = 1")
    if wanted.arrays:
        conditions.append("key > job")
    if search := wanted.search:
        conditions.append(f"({database.name_has} OR job = ?)")
        values += search.lower(), int(search) if search.isdigit() and len(search) < 19 else 0
    if not (wanted.errands or wanted.refs):
        conditions.append("internal = 0")
    if wanted.states and wanted.states <= LIVE and not wanted.refs:
        conditions.append("ended IS NULL")
    elif wanted.ended_after is not None:
        conditions.append(
            "(ended IS NULL OR ended >= ?)"
            if wanted.refs
            else "key IN (SELECT key FROM tasks WHERE ended IS NULL"
            " UNION ALL SELECT key FROM tasks WHERE ended >= ?)"
        )
        values.append(wanted.ended_after)
    return " AND ".join(conditions), values


def _rows(database: Database, db: Connection, wanted: Filter) -> Iterator[Row]:
    condition, values = condition_of(database, wanted)
    if wanted.refs:
        return _referred_rows(db, wanted.refs, condition, values)
    query = f"SELECT {COLUMNS} FROM tasks WHERE {condition} ORDER BY key"
    return map(Row._make, db.stream(query, values))


def _referred_rows(
    db: Connection, refs: Iterable[Ref], condition: str, values: list[object]
) -> Iterator[Row]:
    selected: dict[int, set[Indices | None]] = {}
    for ref in filter(None, (resolve_ref(ref, partial(row_with_key, db)) for ref in refs)):
        selected.setdefault(ref.job, set()).update(ref.indices or [None])
    query = (
        f"SELECT {COLUMNS} FROM tasks INDEXED BY tasks_by_job"
        f" WHERE job = ? AND last_index >= ? AND {condition} ORDER BY last_index"
    )
    for job, spans in sorted(selected.items()):
        if None in spans:
            yield from map(Row._make, db.stream(query, (job, 0, *values)))
            continue
        parts: dict[tuple[int, Indices], Row] = {}
        for span in sorted(filter(None, spans)):
            for row in map(Row._make, db.stream(query, (job, span.first, *values))):
                task = decode_task(row.data)
                if task.array and (part := task.indices.overlap(span)):
                    task.position += (part.first - task.indices.first) // task.indices.step
                    task.indices = part
                    data = msgspec.msgpack.encode(task)
                    parts[row.key, part] = row._replace(size=part.count, data=data)
                if row.last_index >= span.last:
                    break
        yield from (row for _, row in sorted(parts.items()))


def row_with_key(db: Connection, key: int) -> Task | None:
    query = "SELECT data FROM tasks WHERE key >= ? ORDER BY key LIMIT 1"
    row = db.execute(query, (key,)).fetchone()
    task = decode_task(row[0]) if row else None
    return task if task and task.job <= key else None
