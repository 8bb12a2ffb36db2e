"""Slurm's JSON records, each declared once: as a table that gives both its type and its values."""

import math
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Generic, TypeVar

from msgspec import Struct, defstruct

from qyard.formats.slurm_limits import tres_name
from qyard.model import bounds
from qyard.model.limits import CPUS, GPUS, MEMORY, NODES

Item = TypeVar("Item")

_TRES_IDS = {CPUS: 1, MEMORY: 2, NODES: 4, GPUS: 1001}


class Number(Struct, gc=False):
    """A whole number that may be unset or infinite."""

    set: bool = False
    infinite: bool = False
    number: int = 0


class Fraction(Struct, gc=False):
    set: bool = False
    infinite: bool = False
    number: float = 0


class Tres(Struct, omit_defaults=True, gc=False):
    type: str
    name: str
    count: int
    id: int | None = None


def number(value: float | None) -> Number:
    if value is None or value == math.inf:
        return Number(infinite=value is not None)
    return Number(True, False, int(value))


def _fraction(value: float | None) -> Fraction:
    if value is None or value == math.inf:
        return Fraction(infinite=value is not None)
    return Fraction(True, False, value)


def minutes(seconds: int) -> float:
    """Of a limit, for which zero is none."""
    return math.ceil(seconds / 60) or math.inf


def text(raw: bytes) -> str:
    return raw.decode(errors="replace")


def tres(amounts: Mapping[str, float]) -> list[Tres]:
    """From amounts by measure. Memory is in MiB."""
    found = []
    for measure, amount in amounts.items():
        kind, _, name = tres_name(measure).partition("/")
        count = math.ceil(amount / (bounds.MIB if measure == MEMORY else 1))
        found.append(Tres(kind, name, count, _TRES_IDS.get(measure)))
    return found


_WRAPPERS: dict[Any, Callable[[Any], Any]] = {
    Number: number,
    Fraction: _fraction,
    int: lambda value: int(value or 0),
}


class Record(Generic[Item]):
    """Each field is a path such as `time/start`, a type, and a function that gives the value.

    For a `Number` or a `Fraction` that is a plain number, None for unset, or `math.inf`.
    """

    def __init__(self, name: str, *fields: tuple[str, Any, Callable[[Item], Any]]) -> None:
        self._fields = [
            (path.split("/")[:-1], path.rpartition("/")[2], _WRAPPERS.get(kind), read)
            for path, kind, read in fields
        ]
        self.type = _nested_type(name, ((path, kind) for path, kind, _ in fields))
        self.listed: Any = list[self.type]  # type: ignore[name-defined]

    def __call__(self, item: Item) -> dict[str, Any]:
        record: dict[str, Any] = {}
        for parents, key, wrap, read in self._fields:
            inner = record
            for parent in parents:
                inner = inner.setdefault(parent, {})
            inner[key] = wrap(read(item)) if wrap else read(item)
        return record


def _nested_type(name: str, fields: Iterable[tuple[str, Any]]) -> Any:
    groups: dict[str, list[tuple[str, Any]]] = {}
    for path, kind in fields:
        first, _, rest = path.partition("/")
        groups.setdefault(first, []).append((rest, kind))
    return defstruct(
        name,
        [
            (key, _nested_type(f"{name}_{key}", inner) if inner[0][0] else inner[0][1])
            for key, inner in groups.items()
        ],
    )
