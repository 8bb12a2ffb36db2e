"""Answers from the store, read in a thread and sent in pages, so that the loop stays free."""

from collections.abc import Awaitable, Callable, Generator
from contextlib import nullcontext
from functools import partial
from typing import Any, TypeVar

from msgspec import Raw
from msgspec.msgpack import encode
from msgspec.structs import replace

from qyard.engine import overflow
from qyard.engine.reasons import Reasons
from qyard.engine.waiting import prospects_in_slices
from qyard.model import bounds
from qyard.model.errors import QyardError
from qyard.model.filters import Filter
from qyard.model.indices import Ref
from qyard.model.task import State
from qyard.model.validation import check_length, check_range
from qyard.server import turns
from qyard.server.core import Core
from qyard.store import queries
from qyard.wire.requests import Counts, EventPage, ListProspects, ProspectPage, StepPage, TaskPage

_PAGE_ITEMS = 500
_PAGE_BYTES = 1 << 20
_FILTER_VALUES = 10_000
_QUICKLY_RANKED = 10_000
_FROM_MEMORY = 100

Item = TypeVar("Item")
Page = TypeVar("Page")
SendPart = Callable[[object], Awaitable[None]]


def task_page(core: Core, rows: list[queries.Row], more: bool) -> TaskPage:
    down = frozenset(name for name, host in core.cluster.hosts.items() if not host.connected)
    down |= {f"@{name}" for name in core.cluster.site.peers.keys() - core.cluster.traffic.linked}
    down |= {f"@{name}" for name in overflow.out_of_reach(core.cluster)}
    reason, pending = Reasons(core.cluster).of, State.PENDING.value
    waiting = [
        reason(row.job, row.key, row.last_index) if row.state == pending else None for row in rows
    ]
    return TaskPage(_verbatim([row.data for row in rows]), waiting, down, more)


async def tasks(core: Core, wanted: Filter, send: SendPart) -> TaskPage:
    wanted = checked(core, wanted)
    if few := _from_memory(core, wanted):
        page = task_page(core, few, more=False)
        await core.committed()
        return page
    rows = queries.tasks(core.store.database, wanted)
    return await paged(rows, lambda row: len(row.data), partial(task_page, core), send)


def _from_memory(core: Core, wanted: Filter) -> list[queries.Row]:
    """For a few live jobs that are no arrays, which then need no thread and no connection."""
    only_by_id = Filter(refs=wanted.refs, ended_after=wanted.ended_after, errands=wanted.errands)
    if wanted != only_by_id or len(wanted.refs) > _FROM_MEMORY:
        return []
    found: dict[int, queries.Row] = {}
    for ref in wanted.refs:
        rows = core.cluster.jobs.get(ref.job)
        if ref.indices or not rows or (task := rows[0]).array:
            return []
        found[ref.job] = queries.Row(
            task.key, task.job, 0, 1, task.state, task.spec.queue, encode(task)
        )
    rows_size = sum(len(row.data) for row in found.values())
    return sorted(found.values()) if rows_size <= _PAGE_BYTES else []


async def steps(core: Core, wanted: Filter, send: SendPart) -> StepPage:
    return await stored(queries.steps(core.store.database, checked(core, wanted)), StepPage, send)


async def events(core: Core, ref: Ref, send: SendPart) -> EventPage:
    return await stored(
        queries.events(core.store.database, core.cluster.resolve(ref)), EventPage, send
    )


async def stored(
    found: Generator[bytes, None, None], page: Callable[[list[Any], bool], Page], send: SendPart
) -> Page:
    return await paged(found, len, lambda items, more: page(_verbatim(items), more), send)


async def prospects(core: Core, request: ListProspects, send: SendPart) -> ProspectPage:
    if request.if_quick and len(core.cluster.scheduler.backlog.entries) > _QUICKLY_RANKED:
        return ProspectPage([], False)
    found = await turns.in_slices(core, prospects_in_slices(core.cluster, request.jobs))
    items = (each for each in found)
    return await paged(items, lambda each: sum(map(len, each.nodes)), ProspectPage, send)


async def counts(core: Core, wanted: Filter) -> Counts:
    return Counts(await turns.reading(queries.counts, core.store.database, checked(core, wanted)))


def checked(core: Core, wanted: Filter) -> Filter:
    values = len(wanted.users) + len(wanted.queues) + len(wanted.names)
    check_range("the number of users, queues and names in a query", values, 0, _FILTER_VALUES)
    check_length("text to search for", len(wanted.search), bounds.SEARCH_BYTES)
    if any(ref.origin for ref in wanted.refs):
        return replace(wanted, refs=tuple(_by_local_number(core, ref) for ref in wanted.refs))
    return wanted


def _by_local_number(core: Core, ref: Ref) -> Ref:
    try:
        return core.cluster.resolve(ref)
    except QyardError:
        return Ref(0)  # No job has that number.


def _verbatim(encoded: list[bytes]) -> list[Any]:
    return list(map(Raw, encoded))


async def paged(
    items: Generator[Item, None, None],
    size: Callable[[Item], int],
    page: Callable[[list[Item], bool], Page],
    send: SendPart,
) -> Page:
    """Send all pages but the last, and return that one."""

    def fill() -> tuple[list[Item], bool]:
        taken, total = [], 0
        for item in items:
            taken.append(item)
            total += size(item)
            if len(taken) == _PAGE_ITEMS or total > _PAGE_BYTES:
                return taken, True
        return taken, False

    taken, more = await turns.reading(fill)
    with turns.long_listing() if more else nullcontext():
        while more:
            await send(page(taken, more))
            taken, more = await turns.reading(fill)
    return page(taken, more)
