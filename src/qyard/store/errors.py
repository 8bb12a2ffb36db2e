"""The ways in which the store fails."""

from qyard.model.errors import Cause, QyardError
from qyard.model.text import printable


class StoreError(QyardError):
    """Unless it is `Unreachable`, what failed has left no trace in the store."""

    def __init__(self, message: str, *, out_of_space: bool = False) -> None:
        super().__init__(message, Cause.STORE)
        self.out_of_space = out_of_space


class Unreachable(StoreError):
    """The database does not answer. A commit that was under way may or may not count."""


class Deposed(StoreError):
    def __init__(self, name: str) -> None:
        super().__init__(f"another server has taken over the store {name}")


def damaged(name: str, detail: str) -> StoreError:
    return StoreError(
        f"the store {name} is damaged ({printable(detail[:200])}). It was left as it is: run "
        "'qyard down', then 'qyard restore' a backup, or move it away to start an empty cluster"
    )
