"""`Client.accounts`: the account tree, its users, QOS and usage."""

from collections.abc import Iterable, Iterator

from qyard.client.channel import Channel
from qyard.model.account_edits import Amendment, Charge, Edit
from qyard.model.accounts import Accounts, Standing
from qyard.wire import accounts as rq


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
