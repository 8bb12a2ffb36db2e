"""What surrounds one request: its caller in the place of a command's, and the envelope."""

from collections.abc import Iterable
from typing import Any

from msgspec import Struct, defstruct

from qyard.client.api import Client
from qyard.command.context import Context
from qyard.dialects.environment import Login
from qyard.dialects.slurm.frontend import Failure
from qyard.dialects.slurm.rejections import WORDS
from qyard.dialects.slurm.rest import RELEASES
from qyard.dialects.slurm.rest.records import Record
from qyard.model.errors import Cause, QyardError
from qyard.model.text import quoted
from qyard.wire.tokens import SignedIn


class Exchange(Context):
    """It has neither the streams, nor the environment, nor the files of this process."""

    def __init__(self, client: Client, user: SignedIn, version: str) -> None:
        self.client, self.user, self.version = client, user, version
        self.login = Login(user.name, user.home, user.shell)
        self.environment, self.directory = self.login.environment, user.home
        self.umask, self.dialect, self.command = 0o022, "slurm", "slurmrestd"
        self.warnings: list[str] = []

    def path(self, given: str) -> str:
        raise QyardError(f"{quoted(given)} names a file, and none is read over HTTP")

    def advise(self, warnings: Iterable[str]) -> None:
        self.warnings += warnings


class Error(Struct):
    description: str
    error_number: int
    error: str
    source: str = "qyard"


class Remark(Struct):
    description: str
    source: str = "qyard"


class Refusal(Struct):
    errors: list[Error]
    warnings: list[Remark] = []


def _release(part: int) -> Any:
    return lambda it: RELEASES[it.version].split(".")[part]


_META: Record[Exchange] = Record(
    "meta",
    ("plugin/name", str, lambda it: "qyard"),
    ("plugin/data_parser", str, lambda it: f"data_parser/{it.version}"),
    ("client/user", str, lambda it: it.user.name),
    ("slurm/version/major", str, _release(0)),
    ("slurm/version/minor", str, _release(1)),
    ("slurm/version/micro", str, _release(2)),
    ("slurm/release", str, lambda it: RELEASES[it.version]),
    ("slurm/cluster", str, lambda it: it.user.cluster),
)

_NUMBERS = {
    Cause.UNREACHABLE: 1800,
    Cause.UNKNOWN_QUEUE: 2000,
    Cause.DENIED: 2002,
    Cause.GROUP_DENIED: 2003,
    Cause.TOO_MANY_NODES: 2006,
    Cause.TOO_MANY_JOBS: 2007,
    **dict.fromkeys((Cause.TOO_MANY_CPUS, Cause.TOO_MUCH_MEMORY, Cause.TOO_MANY_GPUS), 2014),
    Cause.QUEUE_DISABLED: 2015,
    Cause.UNKNOWN_JOB: 2017,
    Cause.UNKNOWN_NODE: 2018,
    Cause.ENDED: 2021,
    Cause.UNKNOWN_FEATURE: 2029,
    Cause.WRONG_STATE: 2037,
    Cause.BAD_DEPENDENCY: 2038,
    Cause.BAD_ACCOUNT: 2045,
    **dict.fromkeys((Cause.UNKNOWN_RESOURCE, Cause.TOO_MUCH_RESOURCE), 2048),
    Cause.OVER_LIMIT: 2050,
    Cause.TOO_MUCH_TIME: 2051,
    Cause.UNKNOWN_RESERVATION: 2053,
    Cause.BAD_QOS: 2066,
    Cause.BAD_TOKEN: 6000,
    Cause.STORE: 7000,
}
_INVALID_QUERY = 9000
_WORDS = WORDS | {Cause.BAD_TOKEN: "Invalid authentication credential"}


def refusal(error: QyardError) -> Refusal:
    words = _WORDS.get(error.cause, str(error))
    return Refusal([Error(str(error), _NUMBERS.get(error.cause, _INVALID_QUERY), words)])


def with_its_cause(failure: Failure) -> QyardError:
    """A command words a refusal anew, and a status needs to know what it was."""
    cause = failure.__context__.cause if isinstance(failure.__context__, QyardError) else None
    return QyardError(str(failure), cause or Cause.INVALID)


def reply_type(name: str, /, **fields: Any) -> Any:
    around = {"meta": _META.type, "errors": list[Error], "warnings": list[Remark]}
    return defstruct(f"{name}_reply", list((fields | around).items()))


def reply(exchange: Exchange, fields: dict[str, Any]) -> dict[str, Any]:
    warnings = list(map(Remark, dict.fromkeys(exchange.warnings)))
    return fields | {"meta": _META(exchange), "errors": [], "warnings": warnings}
