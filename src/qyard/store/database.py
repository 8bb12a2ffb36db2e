"""All that differs between SQLite and PostgreSQL.

Statements are written once, in what the two have in common, with SQLite's placeholders and types.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any, Protocol

import msgspec

from qyard.model.task import Task
from qyard.store.errors import StoreError, damaged

PATIENCE = 5
"""Seconds of silence after which a database counts as unreachable, unless more are allowed."""

decode_task = msgspec.msgpack.Decoder(Task).decode

Values = Sequence[object]
Batch = tuple[str, Iterable[Values]]
"""A statement, and the values for each of its runs."""


class Rows(Protocol):
    def __iter__(self) -> Iterator[Any]: ...

    def fetchone(self) -> Any: ...


class Connection(ABC):
    """For one thread at a time. Outside a transaction, each statement is one."""

    @abstractmethod
    def execute(self, statement: str, values: Values = ()) -> Rows: ...

    @abstractmethod
    def execute_many(self, statement: str, rows: Iterable[Values]) -> None: ...

    @abstractmethod
    def stream(self, query: str, values: Values = ()) -> Iterator[Any]:
        """For a result that may be long. Only inside a transaction."""

    @abstractmethod
    def transaction(self) -> AbstractContextManager[object]:
        """For work that reads as it goes. It is given all the time that it needs."""

    @abstractmethod
    def set_patience(self, seconds: float) -> None:
        """It asks the database, and so fails if the connection is lost."""

    @abstractmethod
    def become_writer(self, epoch: int) -> None:
        """From now on no other connection's `commit` counts. Raises `Deposed`."""

    @abstractmethod
    def commit(self, batches: Iterable[Batch]) -> None:
        """Write them in one transaction, if this is still the writer. Raises `Deposed`."""

    @abstractmethod
    def evict(self, epoch: int) -> None:
        """End the session of that epoch's writer, which may be frozen with locks in its hand."""

    @abstractmethod
    def format_version(self) -> int: ...

    @abstractmethod
    def set_format_version(self, version: int) -> None: ...

    @abstractmethod
    def close(self) -> None: ...


class Database(ABC):
    """Where a store is. Any thread may use it."""

    name: str
    """For messages."""
    is_shared: bool
    """Servers on several hosts can reach it."""
    clock: str
    """An expression for the database's own time, in seconds since 1970."""
    name_has: str
    """A condition: the column `name`, with A to Z in lower case, has a value's bytes in it."""

    @abstractmethod
    def exists(self) -> bool: ...

    @abstractmethod
    def create(self, fill: Callable[[Connection], None]) -> None:
        """Whole or not at all, and only if there is no store here yet."""

    @abstractmethod
    def replace(self, fill: Callable[[Connection], None]) -> str:
        """Like `create`, but a store that is here is set aside. Says where, if there was one."""

    @abstractmethod
    def check(self, *, quickly: bool = False) -> None:
        """Refuse a store that is damaged or not qyard's, without changing it."""

    @abstractmethod
    def connect(self, patience: float = PATIENCE) -> Connection:
        """For writing."""

    @abstractmethod
    def _snapshot(self) -> AbstractContextManager[Connection]: ...

    @abstractmethod
    def _explain(self, error: Exception) -> StoreError | None:
        """If it is the driver's."""

    @abstractmethod
    def problem(self) -> str:
        """Why no new job should be accepted, if there is a reason."""

    @abstractmethod
    def release_reserve(self) -> bool:
        """Give up the space that was set aside for a full disk; say whether there was any."""

    @abstractmethod
    def has_room(self, size: int) -> bool:
        """As far as can be known beforehand."""

    @abstractmethod
    def close(self) -> None: ...

    @contextmanager
    def snapshot(self) -> Iterator[Connection]:
        """A connection of the caller's own, which sees the store as it was at its first query."""
        with self.translating_errors(), self._snapshot() as db:
            yield db

    @contextmanager
    def translating_errors(self) -> Iterator[None]:
        try:
            yield
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            raise damaged(self.name, str(error)) from None
        except UnicodeEncodeError:
            raise StoreError("the store cannot take a name that is not valid Unicode") from None
        except Exception as error:
            if explained := self._explain(error):
                raise explained from None
            raise
