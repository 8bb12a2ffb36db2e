"""XML, laid out as Grid Engine lays it out, since some tools read it line by line."""

from collections.abc import Iterable

from qyard.model.text import printable

DECLARATION = "<?xml version='1.0'?>"

_SCHEMAS = "http://arc.liv.ac.uk/repos/darcs/sge/source/dist/util/resources/schemas"
_ESCAPES = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;", '"': "&quot;", "'": "&apos;"})


def escaped(value: object) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    return printable(value if isinstance(value, bytes) else str(value)).translate(_ESCAPES)


def _attributes(attributes: dict[str, str]) -> str:
    return "".join(f' {name}="{escaped(value)}"' for name, value in attributes.items())


def leaf(tag: str, value: object, **attributes: str) -> str:
    return f"<{tag}{_attributes(attributes)}>{escaped(value)}</{tag}>"


def leaves(**values: object) -> list[str]:
    return [leaf(tag, value) for tag, value in values.items()]


def branch(tag: str, children: Iterable[str], **attributes: str) -> list[str]:
    return [f"<{tag}{_attributes(attributes)}>", *(f"  {line}" for line in children), f"</{tag}>"]


def list_of(tag: str, item: str, entries: Iterable[list[str]]) -> list[str]:
    """Nothing for an empty list."""
    children = [line for entry in entries for line in branch(item, entry)]
    return branch(tag, children) if children else []


def namespace(schema: str) -> str:
    return f'xmlns:xsd="{_SCHEMAS}/{schema}.xsd"'


def document(root: str, schema: str, children: Iterable[str]) -> list[str]:
    return [DECLARATION, f"<{root}  {namespace(schema)}>", *branch(root, children)[1:]]
