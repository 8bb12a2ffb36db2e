"""The history of accounts: who changed them, and what their jobs held."""

from collections.abc import Generator, Iterable
from datetime import datetime, timedelta

from qyard.model.account_edits import Charge
from qyard.model.task import Task
from qyard.model.usage import held_by
from qyard.store.database import Batch, Database, decode_task

_RUNS = """
SELECT data FROM tasks WHERE ended IS NULL AND state != 'pending'
UNION ALL SELECT data FROM tasks WHERE ended >= ?1
UNION ALL SELECT data FROM earlier_runs WHERE ended >= ?1
"""
_TOTALS = """
SELECT account, owner, measure, amount, began, ended FROM totals
WHERE day >= ?1 AND day < ?3 AND ended >= ?2 AND began < ?3
"""
_ADD_TO_TOTALS = """
INSERT INTO totals VALUES (?, ?, ?, ?, ?, ?, ?)
ON CONFLICT (day, account, owner, measure) DO UPDATE SET amount = totals.amount + excluded.amount,
    began = CASE WHEN excluded.began < totals.began THEN excluded.began ELSE totals.began END,
    ended = CASE WHEN excluded.ended > totals.ended THEN excluded.ended ELSE totals.ended END
"""
_JOBS = ""
"""The measure under which `totals` counts the runs that ended on a day."""


def amendments(database: Database, since: float) -> Generator[bytes, None, None]:
    with database.snapshot() as db:
        query = "SELECT data FROM amendments WHERE at >= ? ORDER BY sequence"
        yield from (data for (data,) in db.stream(query, (since,)))


def _is_charged(task: Task) -> bool:
    only_sent_ahead = task.behind and not task.outcome
    return not (task.started is None or only_sent_ahead or task.errand or task.away)


def _amounts(task: Task, start: float, end: float, now: float) -> dict[str, float]:
    """Of the part of a run that lies within a period."""
    assert task.started is not None
    until = task.result.at if task.result else now
    inside = max(min(until, end) - max(task.started, start), 0)
    seconds = inside and inside * task.elapsed(now) / (until - task.started)
    return {measure: amount * seconds for measure, amount in held_by(task).items()}


def charges(database: Database, start: float, end: float, now: float) -> list[Charge]:
    """A run that reaches beyond the period counts with its part inside."""
    found: dict[tuple[str, str], Charge] = {}

    def add(key: tuple[str, str], jobs: int, amounts: dict[str, float]) -> None:
        charge = found.get(key) or found.setdefault(key, Charge(*key))
        charge.jobs += jobs
        for measure, amount in amounts.items():
            charge.used[measure] = charge.used.get(measure, 0) + amount

    with database.snapshot() as db:
        for (data,) in db.stream(_RUNS, (start,)):
            task = decode_task(data)
            if _is_charged(task) and task.started is not None and task.started < end:
                add((task.spec.account, task.owner.name), 1, _amounts(task, start, end, now))
        totals = db.stream(_TOTALS, (start - 2 * 86400, start, end))
        for account, owner, measure, amount, first, last in totals:
            part = (min(last, end) - max(first, start)) / (last - first) if last > first else 1
            if measure == _JOBS:
                add((account, owner), round(amount * part), {})
            else:
                add((account, owner), 0, {measure: amount * part})
    return [found[key] for key in sorted(found)]


def keep_totals(runs: Iterable[Task]) -> Batch:
    """What is kept of runs that are removed: sums for each day, by this host's calendar."""
    sums: dict[tuple[float, str, str, str], tuple[float, float, float]] = {}
    for task in filter(_is_charged, runs):
        assert task.started is not None and task.result
        ended = task.result.at
        began = min(task.started, ended)
        date = datetime.fromtimestamp(began).replace(hour=0, minute=0, second=0, microsecond=0)
        while (day := date.timestamp()) <= ended:
            date += timedelta(days=1)
            first, last = max(began, day), min(ended, date.timestamp())
            amounts = _amounts(task, first, last, ended)
            if ended < date.timestamp():
                amounts[_JOBS] = 1
            for measure, amount in amounts.items():
                key = day, task.spec.account, task.owner.name, measure
                total, earliest, latest = sums.get(key, (0.0, first, last))
                sums[key] = total + amount, min(earliest, first), max(latest, last)
    return _ADD_TO_TOTALS, [(*key, *values) for key, values in sums.items()]
