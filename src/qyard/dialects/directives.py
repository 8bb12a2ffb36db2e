"""The one reader of the options that a script carries in its comments."""

import os
import re
import shlex
from collections.abc import Iterator

from msgspec import Struct

from qyard.command.scripts import Script
from qyard.dialects.options import Grammar, OptionError, Options, Problem
from qyard.dialects.registry import marks_in
from qyard.model.text import printable, quoted

_MOST_WARNINGS = 20
_WORD = re.compile(r"""(?:[^\s"'\\]+|\\.?|"(?:[^"\\]|\\.)*+"|'[^']*+')++""", re.DOTALL)
_QUOTING = re.compile(r"""\\(.?)|"((?:[^"\\]|\\.)*+)"|'([^']*+)'""", re.DOTALL)


class Syntax(Struct, frozen=True, kw_only=True):
    prefix: str
    spellings: str = ""
    """A pattern for all that may stand for the prefix."""
    bare_ends: bool = False
    """A line with nothing but the prefix ends the directives."""
    indented: bool = False
    """Directives may follow white space."""
    whole_file: bool = False
    """They may also follow the first command."""
    continuation: bool = False
    """A line that ends in a backslash goes on in the next."""
    needs_dash: bool = False
    """A line with the prefix and no option is commented-out code."""
    variables: frozenset[str] = frozenset()
    """The `$NAME`s that the dialect expands; any other draws a warning."""


def read_directives(script: Script, syntax: Syntax, grammar: Grammar) -> Options:
    """The script's own warnings come first among those of the result."""
    result = Options(grammar, warnings=script.warnings.copy())
    for origin, text in _directive_lines(script, syntax, result.warnings):
        words = split_words(text, origin)
        _refuse_spaced_equals(words, syntax, origin)
        found = grammar.parse(words, origin)
        if found.operands:
            raise _stray_word(found, syntax, origin)
        result.given += found.given
        result.warnings += found.warnings
        result.warnings += (
            f"{origin}: ${name} is not expanded in a directive; pass the option on the command line"
            for name in re.findall(r"\$\{?([A-Za-z_]\w{0,63})", " ".join(words))
            if name not in syntax.variables
        )
    if others := [mark for mark in marks_in(script.text) if mark != syntax.prefix]:
        result.warnings.append(
            f"the {' and '.join(others)} lines were not read, only {printable(syntax.prefix)}"
        )
    if (surplus := len(result.warnings) - _MOST_WARNINGS) > 0:
        result.warnings[_MOST_WARNINGS:] = [f"and {surplus:,} more warnings"]
    return result


def _directive_lines(
    script: Script, syntax: Syntax, warnings: list[str]
) -> Iterator[tuple[str, str]]:
    prefix = syntax.prefix
    lines = enumerate(os.fsdecode(script.text).split("\n"), start=1)
    first_command = closed = 0
    for number, line in lines:
        stripped, origin = line.lstrip(), f"line {number}"
        if syntax.spellings and (spelled := re.match(syntax.spellings, stripped)):
            stripped = prefix + stripped[spelled.end() :]
        text = stripped[len(prefix) :]
        if not prefix or not stripped.startswith(prefix):
            if prefix and stripped.upper().startswith(f"{prefix.upper()} -"):
                warnings.append(f"{origin}: ignored: {prefix} must be written in capitals")
            elif syntax.spellings and (mark := re.match(syntax.spellings, stripped.upper())):
                warnings.append(f"{origin}: ignored: {mark[0]} must be written in capitals")
            elif stripped and not stripped.startswith("#") and stripped != ":":
                first_command = first_command or number
        elif syntax.bare_ends and not text.partition("#")[0].strip():
            closed = closed or number * (not text.strip())
        elif closed:
            warnings.append(f"{origin}: ignored: the options were closed on line {closed}")
        elif not text.strip() or (prefix[-1].isalnum() and text[0].isalnum()):
            continue
        elif syntax.needs_dash and not re.match(r"\s*[-#\u2010-\u2015\u2212]", text):
            warnings.append(f"{origin}: ignored: no option follows {prefix}")
        elif first_command and not syntax.whole_file:
            warnings.append(
                f"{origin}: ignored: it comes after the first command, on line {first_command}; "
                "move it above that"
            )
        elif stripped != line and not syntax.indented:
            warnings.append(f"{origin}: ignored: {prefix} must be at the very start of its line")
        else:
            parts = [text]
            while syntax.continuation and parts[-1].rstrip().endswith("\\"):
                parts[-1] = parts[-1].rstrip()[:-1]
                parts.append(next(lines, (0, ""))[1].lstrip().removeprefix(prefix))
            yield origin, "".join(parts)


def split_words(text: str, origin: str = "") -> list[str]:
    """As a shell would, without expanding anything. A word that starts with `#` ends the line."""
    if "\0" in text:
        raise OptionError(Problem.STRAY_WORD, "", "the line holds a NUL byte", origin)
    words = []
    at = 0
    while (start := re.compile(r"\S").search(text, at)) and start[0] != "#":
        word = _WORD.match(text, start.start())
        at = word.end() if word else start.start()
        if not word or text[at : at + 1] in ("'", '"'):
            message = f"the quote in {quoted(text[start.start() :])} is never closed"
            raise OptionError(Problem.STRAY_WORD, text[start.start() :], message, origin)
        if word[0][0] in "\u2018\u201c" or re.search("=[\u2018\u201c]", word[0]):
            message = f'{quoted(word[0])} has a typographic quote; write " in its place'
            raise OptionError(Problem.STRAY_WORD, word[0], message, origin)
        words.append(_QUOTING.sub(_unquote, word[0]))
    return words


def _unquote(match: re.Match[str]) -> str:
    escaped, double, single = match.groups()
    return re.sub(r'\\(["\\])', r"\1", double) if double else escaped or single or ""


def _refuse_spaced_equals(words: list[str], syntax: Syntax, origin: str) -> None:
    if "=" in words:
        fixed = re.sub(" ?= ?", "=", shlex.join(words))
        message = f"no space may stand around '='; write: {syntax.prefix} {printable(fixed[:200])}"
        raise OptionError(Problem.STRAY_WORD, "=", message, origin)


def _stray_word(found: Options, syntax: Syntax, origin: str) -> OptionError:
    word = found.operands[0]
    last = found.given[-1] if found.given else None
    if (
        last
        and last.values
        and (last.value.endswith(("=", ",")) or not last.value or word[:1] in "=,")
    ):
        joined = printable(f"{last.value}{word}"[:200])
        gap = "=" if last.spelling.startswith("--") else " "
        fix = f"remove the space: {last.spelling}{gap}{joined.lstrip('=')}"
    elif last and last.values:
        whole = quoted(" ".join((last.values[-1], *found.operands)))
        fix = f"quote a value with spaces ({last.spelling} {whole}), or put # before a comment"
    else:
        fix = f"an option starts with '-'; to make the line a comment, write #{syntax.prefix}"
    return OptionError(Problem.STRAY_WORD, word, f"{quoted(word)} is no option; {fix}", origin)
