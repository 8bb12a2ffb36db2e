"""Changes in words, with values as a declaration has them."""

import json
from typing import Any

from qyard.formats.declaration.fields import written
from qyard.formats.limit_values import limit_text
from qyard.model.account_edits import Amendment
from qyard.model.text import printable

_SIGNS = {"add": "+", "change": "~", "remove": "-"}


def values(amendment: Amendment) -> dict[str, list[Any]]:
    """Before and after, by field."""
    return {
        field.removeprefix("limits."): [_value(field, each) for each in pair]
        for field, pair in amendment.fields.items()
    }


def _value(field: str, value: Any) -> Any:
    if value is not None and field.startswith("limits."):
        return limit_text(field.removeprefix("limits."), value)
    return written("" if "." in field else field, value)


def line(amendment: Amendment) -> str:
    opening = f"{_SIGNS[amendment.verb]} {amendment.subject} {printable(amendment.name)}"
    return ": ".join(filter(None, (opening, detail(amendment))))


def detail(amendment: Amendment) -> str:
    parts = []
    for field, pair in values(amendment).items():
        before, after = map(_text, pair)
        shown = {"add": after, "remove": before}.get(amendment.verb, f"{before} -> {after}")
        parts.append(shown if amendment.subject == "setting" else f"{field} {shown}")
    return printable(", ".join(parts))


def _text(value: Any) -> str:
    if value in (None, "", []):
        return "none"
    if isinstance(value, list):
        return ",".join(map(_text, value))
    return value if isinstance(value, str) else json.dumps(value)
