"""`Client.accounts`: the account tree, its users, QOS and usage."""

from collections.abc import Iterable, Iterator, Sequence

from qyard.client.channel import Channel
from qyard.model.account_edits import Amendment, Charge, Edit
from qyard.model.accounts import Accounts, Standing
from qyard.model.past import PastJob
from qyard.model.usage import QuotaUse
from qyard.wire import accounts as rq

_BATCH_JOBS, _BATCH_NODES = 200, 10_000


class AccountsClient:
    def __init__(self, channel: Channel) -> None:
        self._channel = channel

    def get(self) -> Accounts:
        return self._channel.call(rq.GetAccounts(), rq.AccountsReply).accounts

    def edit(self, edits: Iterable[Edit], *, dry_run: bool = False) -> rq.Amended:
        """Make all of the edits or none. Their order matters only where they touch one record."""
        return self._channel.call(rq.EditAccounts(list(edits), dry_run), rq.Amended)

    def reconfigure(self, request: rq.Reconfigure) -> rq.Amended:
        """Change accounts, queues and settings in one transaction."""
        return self._channel.call(request, rq.Amended)

    def log(self, since: float = 0) -> Iterator[Amendment]:
        """Who changed what, oldest first."""
        for page in self._channel.pages(rq.ListAmendments(since), rq.AmendmentPage):
            yield from page.amendments

    def standings(self) -> list[Standing]:
        """Decayed usage and fair share, now."""
        return self._channel.call(rq.GetStandings(), rq.Standings).standings

    def charges(self, start: float, end: float) -> list[Charge]:
        """What jobs held between two moments, by account and user."""
        return self._channel.call(rq.GetCharges(start, end), rq.Charges).charges

    def import_history(self, jobs: Sequence[PastJob]) -> Iterator[rq.Imported]:
        """In batches, between which the server serves others. Jobs that it has are left out."""
        highest, batch, nodes = max((job.number for job in jobs), default=0), [], 0
        for count, job in enumerate(jobs, 1):
            batch.append(job)
            nodes += job.node_count
            if len(batch) == _BATCH_JOBS or nodes >= _BATCH_NODES or count == len(jobs):
                yield self._channel.call(rq.ImportHistory(batch, highest), rq.Imported)
                batch, nodes = [], 0

    def quotas(self, users: Iterable[str] = ()) -> list[QuotaUse]:
        """What running jobs take of the quotas that concern these users, or anyone."""
        return self._channel.call(rq.GetQuotas(list(users)), rq.Quotas).uses
