"""Requests about accounts and usage. They are apart so that a submission need not import them."""

from msgspec import Struct

from qyard.model.account_edits import Amendment, Charge, Edit
from qyard.model.accounts import Accounts, Standing
from qyard.model.past import PastJob
from qyard.model.site import Device, Queue, Slurm
from qyard.model.usage import QuotaUse
from qyard.wire.requests import Assign


class _Message(Struct, tag=True):
    pass


class GetAccounts(_Message):
    pass


class AccountsReply(_Message):
    accounts: Accounts


class EditAccounts(_Message):
    """All are made or none is, and only the result must be consistent."""

    edits: list[Edit]
    dry_run: bool = False


class Reconfigure(_Message):
    """Likewise, with queues, settings, devices and Slurms."""

    edits: list[Edit] = []
    queues: list[Queue] = []
    removed_queues: list[str] = []
    assignments: list[Assign] = []
    dry_run: bool = False
    devices: list[Device] = []
    removed_devices: list[str] = []
    slurms: list[Slurm] = []
    removed_slurms: list[str] = []


class Amended(_Message):
    amendments: list[Amendment]
    cancelled: list[int]
    """The jobs that lost their association."""


class ListAmendments(_Message):
    since: float = 0


class AmendmentPage(_Message):
    amendments: list[Amendment]
    more: bool


class GetStandings(_Message):
    pass


class Standings(_Message):
    standings: list[Standing]


class GetCharges(_Message):
    start: float
    end: float


class Charges(_Message):
    charges: list[Charge]


class ImportHistory(_Message):
    jobs: list[PastJob]
    highest: int
    """The greatest number among the jobs of this batch and of all that follow."""


class Imported(_Message):
    added: int
    known: int
    renumbered: int


class GetQuotas(_Message):
    users: list[str] = []
    """Empty for all."""


class Quotas(_Message):
    uses: list[QuotaUse]
