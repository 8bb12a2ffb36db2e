"""YAML values that know their line, so that every complaint can name it."""

from collections.abc import Callable, Collection
from typing import NoReturn, TypeVar

from ruamel.yaml import YAML
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode, SequenceNode

from qyard.model.errors import QyardError
from qyard.model.text import printable, quoted, suggestion

Parsed = TypeVar("Parsed")

_DEEPEST_MERGE = 8


class Value:
    """Scalars stay text until the reader says what they are: `no` can be a user's name."""

    def __init__(self, source: str, key: str, node: Node, line: int) -> None:
        self.source, self.key, self.line = source, key, line
        self._node = node

    @property
    def place(self) -> str:
        return f"{self.source}, line {self.line}"

    @property
    def is_map(self) -> bool:
        return isinstance(self._node, MappingNode)

    @property
    def is_list(self) -> bool:
        return isinstance(self._node, SequenceNode)

    @property
    def is_empty(self) -> bool:
        return str(self._node.tag).endswith(":null") or self._node.value == []

    def fail(self, problem: str) -> NoReturn:
        raise QyardError(f"{self.place}: {problem}")

    def text(self) -> str:
        if not isinstance(self._node, ScalarNode):
            self.fail(f"{self.key} takes one value, not a {'map' if self.is_map else 'list'}")
        if "\0" in self._node.value:
            self.fail(f"{self.key} has a NUL character in it")
        return str(self._node.value)

    def parse(self, parser: Callable[[str], Parsed]) -> Parsed:
        text = self.text()
        try:
            return parser(text)
        except QyardError as error:
            self.fail(f"{self.key}: {error}")

    def choice(self, choices: Collection[str]) -> str:
        if (word := self.text()) not in choices:
            hint = suggestion(word, choices) or f"; use one of {', '.join(choices)}"
            self.fail(f"{self.key} cannot be {quoted(word)}{hint}")
        return word

    def lines(self) -> list["Value"]:
        """Only in a literal block does each line of the text have a line of the file."""
        text, first = self.text(), self._node.start_mark.line + 1
        is_block = isinstance(self._node, ScalarNode) and self._node.style == "|"
        return [
            self.part(line, first + number if is_block else first)
            for number, line in enumerate(text.split("\n"), 1)
        ]

    def part(self, text: str, line: int = 0, key: str = "") -> "Value":
        node = ScalarNode("tag:yaml.org,2002:str", text)
        return Value(self.source, key or self.key, node, line or self.line)

    def items(self) -> list["Value"]:
        if not isinstance(self._node, SequenceNode):
            self.fail(f"{self.key} takes a list, written [a, b] or with a '- ' before each item")
        return [
            Value(self.source, f"an item of {self.key}", node, node.start_mark.line + 1)
            for node in self._node.value
        ]

    def fields(self, known: Collection[str] | None = None) -> dict[str, "Value"]:
        """A known key without a value is left out."""
        entries = self.entries(known)
        for key, value in entries.items():
            if known is None and value.is_empty:
                # Such as the second half of `{GrpTRES: cpu=4,mem=2G}`.
                value.fail(f"{quoted(key)} has no value; inside {{}}, quote a text that has commas")
        return {key: value for key, value in entries.items() if not value.is_empty}

    def entries(self, known: Collection[str] | None = None, depth: int = 0) -> dict[str, "Value"]:
        if not self.is_map:
            self.fail(f"{self.key} takes keys and values, written 'key: value'")
        if depth > _DEEPEST_MERGE:
            self.fail("'<<' is nested too deeply")
        merged: dict[str, Value] = {}
        own: dict[str, Value] = {}
        for key_node, node in self._node.value:
            line = key_node.start_mark.line + 1
            key = Value(self.source, "a key", key_node, line).text()
            value = Value(self.source, printable(key), node, line)
            if key == "<<":
                for other in [value] if value.is_map else value.items():
                    merged = other.entries(known, depth + 1) | merged
            elif known is not None and key not in known:
                hint = suggestion(key, known) or f"; it takes {', '.join(known)}"
                value.fail(f"{self.key} has no key {quoted(key)}{hint}")
            elif key in own:
                value.fail(f"{value.key} was already given on line {own[key].line}")
            else:
                own[key] = value
        return merged | own


Fields = dict[str, Value]


def section(fields: Fields, key: str, known: Collection[str] | None = None) -> Fields:
    return fields[key].fields(known) if key in fields else {}


def items(fields: Fields, key: str) -> list[Value]:
    return fields[key].items() if key in fields else []


def load(content: bytes, source: str, if_empty: str) -> Value:
    try:
        node = YAML(typ="safe", pure=True).compose(content)
    except MarkedYAMLError as error:
        line = error.problem_mark.line + 1
        problem = printable(", ".join(filter(None, (error.context, error.problem))))
        if error.context_mark and error.context_mark.line + 1 != line:
            problem += f" (see also line {error.context_mark.line + 1})"
        if "'\\t'" in problem:
            problem += "; indent with spaces"
        before, space, _ = content.partition("\N{NO-BREAK SPACE}".encode())
        if space:
            problem += f"; line {len((before + space).splitlines())} has a no-break space"
        raise QyardError(f"{source}, line {line}: not valid YAML: {problem}") from None
    except YAMLError as error:
        problem = printable(str(error).splitlines()[0])
        raise QyardError(f"{source} is not text in UTF-8 or UTF-16: {problem}") from None
    except RecursionError:
        raise QyardError(f"{source} is nested too deeply") from None
    if node is None:
        raise QyardError(f"{source} is empty; {if_empty}")
    return Value(source, "the file", node, node.start_mark.line + 1)
