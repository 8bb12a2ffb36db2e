"""The language of qmgr: `VERB OBJECT [NAME,...] [ATTRIBUTE OP VALUE,...]`."""

import re
from collections.abc import Iterable, Iterator, Sequence

from msgspec import Struct

from qyard.model.errors import QyardError
from qyard.model.text import quoted

VERBS = ("create", "delete", "set", "unset", "list", "print", "quit", "exit", "help")
OBJECTS = ("server", "queue", "node", "resource", "sched", "hook")

_QUOTED = r""""[^"]*"|'[^']*'"""
_BRACKETED = r"\[[^\[\]]*+\]"
_PIECE = re.compile(rf"""(?:[^;#"']+|{_QUOTED})*+""")
_SETTING = re.compile(rf"""\s*([\w.-]+)\s*([+-]?=)\s*((?:{_QUOTED}|{_BRACKETED}|[^,"'\s])++)\s*""")
_MORE = re.compile(rf""",\s*((?:{_QUOTED}|{_BRACKETED}|[^,"'\s=])++)\s*(?=,|$)""")


class Setting(Struct):
    name: str
    operator: str
    """`=`, `+=` or `-=`; empty where only the name is given."""
    value: str = ""


class Directive(Struct):
    verb: str
    kind: str = ""
    names: list[str] = []
    settings: list[Setting] = []


def statements(lines: Iterable[str]) -> Iterator[str]:
    """`;` separates them, `#` starts a comment, and a backslash joins two lines."""
    pending = ""
    for line in lines:
        pending += line.rstrip()
        if pending.endswith("\\"):
            pending = pending[:-1]
        else:
            yield from _split(pending)
            pending = ""
    yield from _split(pending)


def _split(line: str) -> Iterator[str]:
    at = 0
    while at < len(line):
        piece = _PIECE.match(line, at)
        assert piece
        end = len(line) if line[piece.end() : piece.end() + 1] in ("'", '"') else piece.end()
        if statement := line[at:end].strip():
            yield statement
        at = end + 1 if line[end : end + 1] == ";" else len(line)


def parse(statement: str) -> Directive:
    word, rest = _first_word(statement)
    verb = _complete(word, VERBS, "operation")
    if verb in ("quit", "exit", "help"):
        return Directive(verb)
    word, rest = _first_word(rest)
    kind = _complete(word.removesuffix("s") if len(word) > 4 else word, OBJECTS, "object type")
    names: list[str] = []
    word, after = _first_word(rest)
    # The server's name may be left out, and then the word is an attribute.
    nameless = kind == "server" and (
        re.match(r"[\w.-]+\s*[+-]?=", rest) or (verb == "unset" and (not after or "," in word))
    )
    if word and not nameless:
        names, rest = [name for name in word.split(",") if name], after
    if verb in ("set", "create"):
        return Directive(verb, kind, names, _settings(rest))
    return Directive(verb, kind, names, [Setting(n, "") for n in rest.replace(",", " ").split()])


def _first_word(text: str) -> tuple[str, str]:
    word, rest, *_ = (*text.split(None, 1), "", "")
    return word, rest


def _complete(word: str, choices: Sequence[str], what: str) -> str:
    for choice in choices:
        if word and choice.startswith(word.lower()):
            return choice
    raise QyardError(f"Illegal {what}: {quoted(word)}; there are {', '.join(choices)}")


def _settings(text: str) -> list[Setting]:
    found, at = [], 0
    while at < len(text):
        setting = _SETTING.match(text, at)
        if not setting:
            raise QyardError(
                f"Syntax error at {quoted(text[at:])}: write ATTRIBUTE = VALUE, with quotes "
                "around a value that has spaces"
            )
        parts, at = [setting[3]], setting.end()
        while more := _MORE.match(text, at):
            parts.append(more[1])
            at = more.end()
        value = re.sub(_QUOTED, lambda part: part[0][1:-1], ",".join(parts))
        found.append(Setting(setting[1], setting[2], value))
        at += text[at : at + 1] == ","
    return found
