"""Attributes as text, delimited values, JSON or XML."""

import re
import time
from collections.abc import Iterable, Iterator, Mapping

from qyard.dialects.options import Options
from qyard.model.errors import QyardError
from qyard.model.text import printable, quoted

Scalar = str | bytes | int | float
"""Bytes are users' text, and a float is a point in time."""
Value = Scalar | list[str] | Mapping[str, Scalar]
Attributes = Mapping[str, Value | None]
"""In the order in which they are shown. None leaves one out."""
Named = Iterable[tuple[str, Attributes]]

_WIDTH = 78
_TAB = 8
_ON_ONE_LINE = "Variable_List"


def chosen_format(options: Options) -> str:
    def parse(text: str) -> str:
        if text.lower() not in ("json", "dsv"):
            raise QyardError(f"{quoted(text)} is neither json nor dsv")
        return text.lower()

    return options.parsed("-F", parse, "")


def text_of(value: Scalar | list[str]) -> str:
    if isinstance(value, float):
        return time.ctime(value)
    if isinstance(value, list):
        return ", ".join(value)
    return str(value) if isinstance(value, int) else printable(value)


def flattened(attributes: Attributes) -> Iterator[tuple[str, str]]:
    for name, value in attributes.items():
        if not isinstance(value, Mapping):
            if value is not None:
                yield name, text_of(value)
        elif name == _ON_ONE_LINE:
            items = (f"{printable(key)}={text_of(each)}" for key, each in value.items())
            yield name, ",".join(item.replace(",", "\\,") for item in items)
        else:
            yield from ((f"{name}.{key}", text_of(each)) for key, each in value.items())


def full(title: str, objects: Named, *, indent: int = 4, wrap: bool = False) -> Iterator[str]:
    for name, attributes in objects:
        yield title + name
        for key, value in flattened(attributes):
            start = f"{' ' * indent}{key} = "
            yield _wrapped(start, value) if wrap else start + value
        yield ""


def _wrapped(start: str, value: str) -> str:
    """A tab continues a line. Readers strip each line, so none may begin or end at a space."""
    if len(start) + len(value) <= _WIDTH:
        return start + value
    lines, at, room = [], 0, max(_WIDTH - len(start), 1)
    while at < len(value):
        end = at + room
        if end < len(value):
            end = value.rfind(",", at, end) + 1 or end
        while end < len(value) and " " in value[end - 1 : end + 1]:
            end += 1
        lines.append(value[at:end])
        at, room = end, _WIDTH - _TAB
    return start + "\n\t".join(lines)


def delimited(title: str, objects: Named, delimiter: str) -> Iterator[str]:
    for name, attributes in objects:
        cells = (title + name, *(f"{key}={value}" for key, value in flattened(attributes)))
        escaped = (cell.replace(delimiter, f"\\{delimiter}") for cell in cells)
        yield delimiter.join(escaped if delimiter else cells)


def as_json(section: str, objects: Named, server: str, version: str) -> str:
    import json

    def plain(value: Attributes | Value) -> object:
        if isinstance(value, Mapping):
            return {str(plain(key)): plain(each) for key, each in value.items() if each is not None}
        if isinstance(value, str):
            return re.sub("[\udc80-\udcff]", lambda found: printable(found[0]), value)
        if isinstance(value, bytes):
            return value.decode(errors="backslashreplace")
        return time.ctime(value) if isinstance(value, float) else value

    document: dict[str, object] = {
        "timestamp": int(time.time()),
        "pbs_version": version,
        "pbs_server": server,
    }
    if found := {name: plain(attributes) for name, attributes in objects}:
        document[section] = found
    return json.dumps(document, indent=4, separators=(",", ":"))


def as_xml(tag: str, name_tag: str, objects: Named) -> str:
    from xml.etree.ElementTree import Element, SubElement, tostring

    def add(parent: Element, attributes: Attributes) -> None:
        for name, value in attributes.items():
            if value is None:
                continue
            child = SubElement(parent, name if name[0].isalpha() else f"_{name}")
            if isinstance(value, Mapping) and name != _ON_ONE_LINE:
                add(child, value)
            elif isinstance(value, float):
                child.text = str(int(value))
            else:
                child.text = next(flattened({name: value}))[1]

    root = Element("Data")
    for name, attributes in objects:
        add(SubElement(root, tag), {name_tag: name, **attributes})
    document: bytes = tostring(root, "us-ascii", short_empty_elements=False)
    return document.decode()
