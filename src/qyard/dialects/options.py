"""Options declared in a table, and read the same way from a command line and from directives."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from enum import StrEnum
from typing import TypeVar

from msgspec import Struct

from qyard.model.errors import QyardError
from qyard.model.text import printable, quoted, suggestion

Value = TypeVar("Value")

_PASTED_DASHES = "\u2010\u2011\u2012\u2013\u2014\u2015\u2212"


class Support(StrEnum):
    HONOURED = "honoured"
    IGNORED = "ignored"
    """Accepted with a warning, because doing without it is harmless."""
    REFUSED = "refused"


class Option(Struct, frozen=True):
    names: str
    """All its spellings, such as `-J --job-name`. Any of them looks it up in `Options`."""
    value: str
    """One word for each value that it takes. `[WORD]` is optional and must be attached."""
    help: str
    """What it does, or why it is ignored or refused."""
    support: Support = Support.HONOURED


def ignored(names: str, value: str, why: str) -> Option:
    return Option(names, value, why, Support.IGNORED)


def refused(names: str, value: str, why: str) -> Option:
    return Option(names, value, why, Support.REFUSED)


class Problem(StrEnum):
    UNKNOWN = "unknown"
    AMBIGUOUS = "ambiguous"
    NO_VALUE = "no value"
    UNWANTED_VALUE = "unwanted value"
    BAD_VALUE = "bad value"
    REFUSED = "refused"
    STRAY_WORD = "stray word"


class OptionError(QyardError):
    """`problem` and `word` are for a dialect that must answer in its original's words."""

    def __init__(self, problem: Problem, word: str, message: str, origin: str = "") -> None:
        super().__init__(f"{origin}: {message}" if origin else message)
        self.problem, self.word, self.origin = problem, word, origin


class Given(Struct, frozen=True):
    option: Option
    spelling: str
    values: tuple[str, ...]
    origin: str
    """Such as `line 3`; empty for the command line."""

    @property
    def value(self) -> str:
        return self.values[0] if self.values else ""

    def parsed(self, parse: Callable[[str], Value]) -> Value:
        try:
            return parse(self.value)
        except QyardError as error:
            raise self.error(str(error)) from None

    def error(self, message: str, problem: Problem = Problem.BAD_VALUE) -> OptionError:
        return OptionError(problem, self.spelling, f"{self.spelling}: {message}", self.origin)

    def warning(self, message: str) -> str:
        return f"{self.origin}{': ' if self.origin else ''}{self.spelling}: {message}"


class Options(Struct):
    """What was given, in order. Where an option is given twice, the last counts."""

    grammar: "Grammar"
    given: list[Given] = []
    operands: list[str] = []
    warnings: list[str] = []

    def all(self, *names: str) -> list[Given]:
        wanted = [self.grammar.by_name[name] for name in names]
        return [each for each in self.given if any(each.option is option for option in wanted)]

    def last(self, *names: str) -> Given | None:
        found = self.all(*names)
        return found[-1] if found else None

    def __contains__(self, name: str) -> bool:
        return self.last(name) is not None

    def text(self, name: str, default: str = "") -> str:
        found = self.last(name)
        return found.value if found else default

    def parsed(self, name: str, parse: Callable[[str], Value], default: Value) -> Value:
        """An error names the option and where it was given."""
        found = self.last(name)
        return found.parsed(parse) if found else default

    def then(self, later: "Options") -> "Options":
        """These, overridden by options of higher precedence."""
        given, warnings = self.given + later.given, self.warnings + later.warnings
        return Options(self.grammar, given, later.operands, warnings)


class Grammar:
    """The options of one command.

    With `getopt`, letters cluster (`-abc`), values attach (`-c4`, `--mem=1G`) and a long name may
    be cut to a unique start. Without it, as in Grid Engine, each option is a word of its own.
    With `permute`, options may follow operands; without it the first operand ends them.
    """

    def __init__(
        self, usage: str, options: Iterable[Option], *, getopt: bool = True, permute: bool = True
    ) -> None:
        self.usage = usage
        self.options = tuple(options)
        self.by_name = {name: option for option in self.options for name in option.names.split()}
        self._getopt, self._permute = getopt, permute

    def parse(self, words: Sequence[str], origin: str = "") -> Options:
        result = Options(self)
        rest = iter(words)
        for word in rest:
            if word == "--":
                result.operands += rest
            elif word.startswith("-") and word != "-" and word[1] not in _PASTED_DASHES:
                for given in self._read(word, rest, origin):
                    _admit(given, result)
            else:
                _refuse_pasted_dash(word, words, origin)
                result.operands.append(word)
                if not self._permute:
                    result.operands += rest
        return result

    def help(self) -> list[str]:
        lines = [f"usage: {self.usage}"]
        for support, title in (
            (Support.HONOURED, "options"),
            (Support.IGNORED, "accepted, with no effect"),
            (Support.REFUSED, "not supported"),
        ):
            if options := [option for option in self.options if option.support is support]:
                lines += ["", f"{title}:"]
                for option in options:
                    form = f"{', '.join(option.names.split())} {option.value}"
                    lines.append(f"  {form:<34} {option.help}")
        return lines

    def _read(self, word: str, rest: Iterator[str], origin: str) -> Iterator[Given]:
        if not self._getopt:
            yield self._given(self._find(word, origin), word, None, rest, origin)
        elif word.startswith("--"):
            name, equals, attached = word.partition("=")
            option = self._find(name, origin)
            yield self._given(option, name, attached if equals else None, rest, origin)
        else:
            for at in range(1, len(word)):
                name = f"-{word[at]}"
                option = self._find(name, origin, f"-{word}" if at == 1 else "")
                attached = word[at + 1 :] if option.value else ""
                yield self._given(option, name, attached or None, rest, origin)
                if option.value:
                    return

    def _find(self, name: str, origin: str, perhaps: str = "") -> Option:
        if name in self.by_name:
            return self.by_name[name]
        if self._getopt and name.startswith("--") and len(name) > 2:
            starting = {n: option for n, option in self.by_name.items() if n.startswith(name)}
            if len(set(starting.values())) == 1:
                return starting.popitem()[1]
            if starting:
                message = f"{quoted(name)} could be {' or '.join(starting)}"
                raise OptionError(Problem.AMBIGUOUS, name, message, origin)
        meant = max(name, perhaps, key=len)  # As "--time" is by "-time".
        hint = suggestion(meant, self.by_name) if len(meant) > 3 else ""
        raise OptionError(Problem.UNKNOWN, name, f"there is no option {quoted(name)}{hint}", origin)

    @staticmethod
    def _given(
        option: Option, name: str, attached: str | None, rest: Iterator[str], origin: str
    ) -> Given:
        values = [] if attached is None else [attached]
        if values and not option.value:
            raise OptionError(Problem.UNWANTED_VALUE, name, f"{name} takes no value", origin)
        needed = 0 if option.value.startswith("[") else len(option.value.split())
        while len(values) < needed:
            value = next(rest, None)
            if value is None:
                if option.support is Support.REFUSED:
                    break
                message = f"{name} needs a value: {name} {option.value}"
                raise OptionError(Problem.NO_VALUE, name, message, origin)
            values.append(value)
        return Given(option, name, tuple(values), origin)


def _admit(given: Given, result: Options) -> None:
    option = given.option
    if option.support is Support.REFUSED:
        message = f"{given.spelling} is not supported: {option.help}"
        raise OptionError(Problem.REFUSED, given.spelling, message, given.origin)
    if option.support is Support.IGNORED:
        result.warnings.append(given.warning(f"ignored: {option.help}"))
    result.given.append(given)


def _refuse_pasted_dash(word: str, words: Sequence[str], origin: str) -> None:
    name = word.lstrip(_PASTED_DASHES + "-")
    pasted = [char for char in word.removesuffix(name) if char != "-"]
    if not pasted or not name[:1].isalpha():
        return
    import shlex
    import unicodedata

    # Word processors make one long dash of two short ones.
    dashes = len(word) - len(name)
    fixed = "-" * (2 if dashes > 1 or "=" in name[2:] or pasted[0] == "\u2014" else 1) + name
    line = printable(shlex.join(fixed if each is word else each for each in words))
    character = f"U+{ord(pasted[0]):04X} {unicodedata.name(pasted[0])}"
    message = f"{quoted(word)} starts with {character}, not a hyphen; write: {line}"
    raise OptionError(Problem.STRAY_WORD, word, message, origin)
