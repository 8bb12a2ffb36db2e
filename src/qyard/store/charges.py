"""The history of accounts: who changed them, and what their jobs held."""

from collections.abc import Generator

import msgspec

from qyard.model.account_edits import Charge
from qyard.model.task import Task
from qyard.model.usage import held_by
from qyard.store.database import Database

_decode_task = msgspec.msgpack.Decoder(Task).decode

_RUNS = """
SELECT data FROM tasks WHERE ended IS NULL AND state != 'pending'
UNION ALL SELECT data FROM tasks WHERE ended >= ?1
UNION ALL SELECT data FROM earlier_runs WHERE ended >= ?1
"""


def amendments(database: Database, since: float) -> Generator[bytes, None, None]:
    with database.snapshot() as db:
        query = "SELECT data FROM amendments WHERE at >= ? ORDER BY sequence"
        yield from (data for (data,) in db.stream(query, (since,)))


def charges(database: Database, start: float, end: float, now: float) -> list[Charge]:
    """A run that reaches beyond the period counts with its part inside."""
    found: dict[tuple[str, str], Charge] = {}
    with database.snapshot() as db:
        for (data,) in db.stream(_RUNS, (start,)):
            task = _decode_task(data)
            if (
                task.started is None
                or task.started >= end
                or (task.behind and not task.outcome)
                or task.errand
                or task.away
            ):
                continue
            until = task.result.at if task.result else now
            inside = max(min(until, end) - max(task.started, start), 0)
            seconds = inside and inside * task.elapsed(now) / (until - task.started)
            key = task.spec.account, task.owner.name
            charge = found.get(key) or found.setdefault(key, Charge(*key))
            charge.jobs += 1
            for measure, amount in held_by(task).items():
                charge.used[measure] = charge.used.get(measure, 0) + amount * seconds
    return [found[key] for key in sorted(found)]
