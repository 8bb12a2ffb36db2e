"""The answers to `wire.pages`."""

from qyard.engine import bookings
from qyard.model import bounds
from qyard.model.validation import check_range
from qyard.server import listings, turns
from qyard.server.core import Core
from qyard.store import pages, queries
from qyard.wire import pages as rq

Request = rq.ListJobs | rq.ListBookings


async def answer(core: Core, request: Request, send: listings.SendPart) -> object:
    if isinstance(request, rq.ListJobs):
        return await _jobs(core, request, send)
    check_range("the number of nodes on a page", len(request.nodes), 0, bounds.PAGE_NODES)
    check_range("the number of jobs for each node", request.most, 1, bounds.PAGE_JOBS)
    work = bookings.on_nodes(core.cluster, request.nodes, request.most)
    return rq.Bookings(await turns.in_slices(core, work), core.cluster.now)


async def _jobs(core: Core, request: rq.ListJobs, send: listings.SendPart) -> rq.JobPage:
    window, wanted = request.window, listings.checked(core, request.filter)
    check_range("the number of jobs on a page", window.limit, 1, bounds.PAGE_JOBS)
    check_range("the offset", window.offset, 0, bounds.PAGE_OFFSET)
    read = pages.tasks if request.by_task else pages.jobs
    found = await turns.reading(read, core.store.database, wanted, window)

    def page(rows: list[queries.Row], more: bool) -> rq.JobPage:
        part, tallies = listings.task_page(core, rows, more), [] if more else found.tallies
        return rq.JobPage(part.tasks, part.waiting, part.nodes_down, more, tallies, found.total)

    return await listings.paged((row for row in found.rows), lambda row: len(row.data), page, send)
