"""What all the commands share: reading a command line, and failing in Grid Engine's words."""

import os
from collections.abc import Callable, Iterable, Sequence

from qyard.command.context import Context
from qyard.dialects.options import Given, Grammar, Option, OptionError, Options, Problem
from qyard.model.errors import QyardError
from qyard.model.text import printable

VERSION = "SGE 8.1.9"
"""Tools choose their parser by the first line of `-help`."""

HELP = Option("-help --help", "", "print this help")

_INTERACTIVE = ("qrsh", "qlogin", "qsh")


class Rejection(QyardError):
    """The message is ours. `original` is what Grid Engine says, and `status` how it exits.

    With `explain`, ours tells more than the original, and follows it even without a terminal.
    """

    def __init__(
        self, message: str, original: str, status: int = 1, *, explain: bool = False
    ) -> None:
        super().__init__(message)
        self.original, self.status, self.explain = original, status, explain


def unable(reason: str) -> str:
    """How qsub passes on the master's refusal."""
    return f"Unable to run job: {reason}\nExiting."


def bad_value(given: Given, message: str, original: str, status: int = 1) -> Rejection:
    return Rejection(str(given.error(message)), original, status, explain=bool(given.origin))


class _Grammar(Grammar):
    def parse(self, words: Sequence[str], origin: str = "") -> Options:
        """Gives each option as many words as its table says."""
        regular: list[str] = []
        for word, following in zip(words, [*words[1:], "-"], strict=False):
            if origin and regular[-1:] == ["-binding"] and word in ("env", "pe", "set"):
                continue
            regular.append(word)
            option = self.by_name.get(word)
            if option and option.value.endswith("?") and following.startswith("-"):
                regular.append("")
        return super().parse(regular, origin)


def grammar(usage: str, *options: Option, permute: bool = True) -> Grammar:
    """A value that is declared as `WORD?` may be left out."""
    return _Grammar(usage, (*options, HELP), getopt=False, permute=permute)


def run(
    table: Grammar, body: Callable[[Options, Context], int], argv: Sequence[str], context: Context
) -> int:
    try:
        options = _parse(table, argv, context.command)
        if "-help" in options:
            context.print(f"{VERSION} (qyard)", *table.help())
            return 0
        return body(options, context)
    except Rejection as rejection:
        original = rejection.original
        if context.command in _INTERACTIVE:  # They share qsub's reading of options.
            original = original.replace("qsub: ", f"{context.command}: ", 1)
        context.warn(original)
        if rejection.explain or context.stderr.isatty():
            context.warn(f"{context.command}: {rejection}")
        return 1 if context.command in _INTERACTIVE else rejection.status
    except OptionError as error:
        context.warn(f"{context.command}: {error}")
        return 2 if context.command == "qsub" else 1


def _parse(table: Grammar, argv: Sequence[str], command: str) -> Options:
    try:
        return table.parse(argv)
    except OptionError as error:
        word = printable(error.word)
        if command == "qsub" and error.problem is Problem.UNKNOWN:
            raise Rejection(str(error), f'qsub: invalid option argument "{word}"', 2) from None
        if command == "qsub" and error.problem is Problem.NO_VALUE:
            raise Rejection(str(error), f"qsub: {word} option must have argument", 2) from None
        if error.problem is Problem.UNKNOWN:
            original = f'error: invalid option argument "{word}"\nUsage: {command} -help'
            raise Rejection(str(error), original) from None
        raise


def no_operands(options: Options) -> None:
    if options.operands:
        raise QyardError(f'invalid option argument "{printable(options.operands[0])}"')


def items(text: str) -> list[str]:
    return text.replace(",", " ").split()


def listed(options: Options, name: str) -> list[str]:
    """The items of an option that may be repeated."""
    return [item for given in options.all(name) for item in items(given.value)]


def is_pattern(text: str) -> bool:
    return any(char in text for char in "*?[|!")


def matches(name: str, pattern: str) -> bool:
    """Wildcards, with `a|b` for either, `a&b` for both and `!a` for any other."""
    if not is_pattern(pattern):
        return name == pattern
    from fnmatch import fnmatchcase

    if pattern.startswith("!(") and pattern.endswith(")"):
        return not matches(name, pattern[2:-1])
    return any(
        all(fnmatchcase(name, term.lstrip("!")) != term.startswith("!") for term in both.split("&"))
        for both in pattern.strip("()").split("|")
    )


def matches_any(name: str, patterns: Iterable[str]) -> bool:
    return any(matches(name, pattern) for pattern in patterns)


def this_host() -> str:
    return os.uname().nodename.partition(".")[0]


def architecture() -> str:
    machine = os.uname().machine
    return "lx-" + {"x86_64": "amd64", "aarch64": "arm64"}.get(machine, machine)


def caller(context: Context) -> str:
    """As `user@host`."""
    from qyard.dialects.environment import login

    return f"{login(context).user}@{this_host()}"
