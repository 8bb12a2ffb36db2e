"""The fields of any record, by their types, so that a new field needs no code here."""

import os
from collections.abc import Callable, Collection
from functools import cache, partial
from typing import Any

from msgspec import Struct, inspect

from qyard.formats.limit_values import limit_text, read_limit
from qyard.formats.yaml_values import Value
from qyard.model import bounds
from qyard.model.access import Role
from qyard.model.errors import QyardError
from qyard.model.text import quoted
from qyard.model.units import (
    exact_size,
    format_duration,
    parse_duration,
    parse_flag,
    parse_integer,
    parse_size,
)

_ROLES = {role.name.lower(): role for role in Role}
_UNITS: dict[str, tuple[Callable[[str], int], Callable[[int], str]]] = {
    "memory": (parse_size, exact_size),
    "time": (parse_duration, format_duration),
    "wait": (parse_duration, format_duration),
    "lease": (parse_duration, format_duration),
}
"""By the last word of a field's name."""


@cache
def types_of(record: type[Struct]) -> dict[str, inspect.Type]:
    info = inspect.type_info(record)
    assert isinstance(info, inspect.StructType)
    return {field.name: field.type for field in info.fields}


def read_fields(
    value: Value, record: type[Struct], implied: Collection[str] = (), more: Collection[str] = ()
) -> tuple[dict[str, Any], dict[str, Value]]:
    """The values of those fields that are given, and where each is. `more` is left unread."""
    types = types_of(record)
    known = [*(name for name in types if name not in implied), *more]
    given = {} if value.is_empty else value.fields(known)
    return {
        name: _read(name, types[name], it) for name, it in given.items() if name in types
    }, given


def words(value: Value) -> list[Value]:
    """A list, or a text with commas or spaces between its items."""
    if value.is_list:
        return value.items()
    return [value.part(word) for word in value.text().replace(",", " ").split()]


def _read(field: str, kind: inspect.Type, value: Value) -> Any:
    if field == "limits":
        caps: dict[str, int | None] = {}
        for name, cap in value.fields().items():
            caps |= cap.parse(partial(read_limit, name))
        return {name: cap for name, cap in caps.items() if cap is not None}
    match kind:
        case inspect.UnionType(types=(only, inspect.NoneType())):
            return _read(field, only, value)
        case inspect.DictType(value_type=inner):
            return {key: _read("", inner, each) for key, each in value.fields().items()}
        case inspect.VarTupleType(item_type=inner):
            return tuple(_read("", inner, each) for each in words(value))
        case inspect.StructType(cls=record):
            return record(**read_fields(value, record)[0])
        case inspect.LiteralType(values=choices):
            return value.part(value.text().lower()).choice(list(map(str, choices)))
        case inspect.EnumType():
            return _ROLES[value.part(value.text().lower()).choice(_ROLES)]
        case inspect.BoolType():
            return value.parse(parse_flag)
        case inspect.IntType():
            return value.parse(partial(_integer, field))
        case inspect.FloatType():
            return value.parse(_number)
        case inspect.BytesType():
            return os.fsencode(value.text())
    return value.text()


def _integer(field: str, text: str) -> int:
    if field == "priority":
        return parse_integer(text, -bounds.PRIORITY, bounds.PRIORITY)
    if text.lower() in ("none", "unlimited") and field != "shares":
        return 0
    return _UNITS.get(field.rpartition("_")[2], (parse_integer,))[0](text)


def _number(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        raise QyardError(f"{quoted(text)} is not a number") from None


def written_fields(record: Struct, blank: Struct) -> dict[str, Any]:
    """Those in which it differs from `blank`."""
    values = ((name, getattr(record, name)) for name in record.__struct_fields__)
    return {name: written(name, it) for name, it in values if it != getattr(blank, name)}


def written(field: str, value: Any) -> Any:
    match value:
        case dict() if field == "limits":
            return {name: plain(limit_text(name, value[name])) for name in sorted(value)}
        case dict():
            return {key: written("", each) for key, each in value.items()}
        case tuple() | list():
            return [written("", each) for each in value]
        case Struct():
            return {name: written(name, getattr(value, name)) for name in value.__struct_fields__}
        case bytes():
            return os.fsdecode(value)
        case bool():
            return value
        case int() if field == "role":
            return Role(value).name.lower()
        case int() if unit := _UNITS.get(field.rpartition("_")[2]):
            return unit[1](value)
    return value


def plain(text: str) -> str | int:
    """So that YAML does not put a number in quotes."""
    is_number = text.isascii() and text.isdecimal() and len(text) < 20 and str(int(text)) == text
    return int(text) if is_number else text
