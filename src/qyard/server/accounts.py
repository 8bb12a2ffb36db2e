"""The answers to requests about accounts and usage."""

import time

from qyard.engine import past, quotas
from qyard.engine.accounts import SiteEdits, amend
from qyard.local.home import host_name
from qyard.model import bounds
from qyard.model.access import Caller
from qyard.model.errors import Cause, QyardError
from qyard.model.spec import Payload
from qyard.model.validation import check_range
from qyard.server import listings, turns
from qyard.server.core import Core
from qyard.store import charges
from qyard.store.payloads import take_apart
from qyard.wire import accounts as rq

Request = (
    rq.GetAccounts
    | rq.EditAccounts
    | rq.Reconfigure
    | rq.ListAmendments
    | rq.GetStandings
    | rq.GetCharges
    | rq.ImportHistory
    | rq.GetQuotas
)


async def answer(core: Core, request: Request, caller: Caller, send: listings.SendPart) -> object:
    database = core.store.database
    if isinstance(request, rq.ListAmendments):
        return await listings.stored(
            charges.amendments(database, request.since), rq.AmendmentPage, send
        )
    if isinstance(request, rq.GetCharges):
        period = request.start, request.end
        for moment in period:
            check_range("a time", moment, 0, bounds.EPOCH_SECONDS)
        return rq.Charges(await turns.reading(charges.charges, database, *period, time.time()))
    with core.changing() as cluster:
        reply: object
        match request:
            case rq.GetAccounts():
                reply = rq.AccountsReply(cluster.accounts)
            case rq.GetQuotas(users):
                reply = rq.Quotas(quotas.uses(cluster, users))
            case rq.GetStandings():
                reply = rq.Standings(cluster.scheduler.tallies.standings(cluster.now))
            case rq.ImportHistory(jobs, highest):
                if problem := core.store.problem():
                    raise QyardError(problem, Cause.STORE)
                nothing = take_apart(Payload(), core.intake.blobs)
                added, renumbered = past.take_in(cluster, jobs, highest, nothing)
                reply = rq.Imported(added, len(jobs) - added, renumbered)
            case rq.EditAccounts(edits, dry_run):
                reply = rq.Amended(*amend(cluster, caller, edits, dry_run=dry_run))
            case rq.Reconfigure(edits, queues, removed, assignments, dry_run):
                settings = [(each.key, each.value, each.host) for each in assignments]
                site_edits = SiteEdits(
                    queues,
                    removed,
                    settings,
                    host_name(),
                    request.devices,
                    request.removed_devices,
                    request.slurms,
                    request.removed_slurms,
                )
                reply = rq.Amended(*amend(cluster, caller, edits, site_edits, dry_run=dry_run))
    await core.committed()
    return reply
