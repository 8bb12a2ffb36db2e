"""Applying a request's changes to a typed record."""

from collections.abc import Mapping
from typing import Any, TypeVar

import msgspec
from msgspec import Struct, structs

from qyard.model.errors import QyardError
from qyard.model.text import quoted

Record = TypeVar("Record", bound=Struct)


def edited(record: Record, changes: Mapping[str, Any]) -> Record:
    """A checked copy. Dictionaries are merged, and None in one removes that entry."""
    values = structs.asdict(record)
    for field, value in changes.items():
        if field not in values:
            raise QyardError(f"there is no field {quoted(field)} to change")
        if isinstance(values[field], dict) and isinstance(value, dict):
            value = {key: kept for key, kept in (values[field] | value).items() if kept is not None}
        values[field] = value
    try:
        return msgspec.convert(values, type(record), builtin_types=(bytes,))
    except msgspec.ValidationError as error:
        raise QyardError(f"a value does not fit its field: {error}") from None
