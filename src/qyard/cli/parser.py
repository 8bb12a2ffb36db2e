"""argparse, made to write to a context and to name the cause of a mistake in one line."""

import argparse
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NoReturn, TypeVar

from qyard.command.context import Context
from qyard.model.errors import QyardError
from qyard.model.indices import parse_ref
from qyard.model.text import printable, quoted, suggestion

Value = TypeVar("Value")

vars(argparse)["_"] = str  # Its search for translations, of which we have none, takes 3 ms.


class _Probe(str):
    pass


PROBE = _Probe("--help")
"""As a command's last word, it makes the command raise `Described` and print nothing."""


class Described(Exception):
    def __init__(self, outline: "Parser | dict[str, str]") -> None:
        self.outline = outline


def checked(parse: Callable[[str], Value]) -> Callable[[str], Value]:
    """A parser of the model as an argument's type."""

    def convert(text: str) -> Value:
        try:
            return parse(text)
        except QyardError as error:
            raise argparse.ArgumentTypeError(str(error)) from None

    return convert


class Parser(argparse.ArgumentParser):
    def __init__(
        self, command: str, context: Context, about: str, *examples: str, usage: str | None = None
    ) -> None:
        super().__init__(
            prog=f"qyard {command}",
            usage=usage and f"qyard {command} {usage}",
            description=about,
            epilog="examples:\n"
            + "\n".join(f"  qyard {command} {each}".rstrip() for each in examples),
            # A fixed width spares every command the import of shutil.
            formatter_class=partial(
                argparse.RawDescriptionHelpFormatter, width=100, max_help_position=32
            ),
            allow_abbrev=False,
        )
        self._context = context
        self.unknown_hint = ""

    def add_json(self) -> None:
        self.add_argument("--json", action="store_true", help="print JSON")

    def add_ids(self, count: str = "+") -> None:
        help_text = "a job, or tasks of an array: 12, 12_3, 12_[1-5]"
        self.add_argument("ids", nargs=count, type=checked(parse_ref), metavar="ID", help=help_text)

    def parse(self, argv: Sequence[str]) -> argparse.Namespace:
        if argv and argv[-1] is PROBE:
            raise Described(self)
        options, extra = self.parse_known_args(argv)
        if extra and not any(word.startswith("-") and word != "-" for word in extra):
            options, extra = self.parse_known_intermixed_args(argv)
        if extra and extra[0].startswith("-"):
            from qyard.cli.habits import native_option

            name = extra[0].partition("=")[0]
            meant = native_option(name)
            meant = meant if meant in self._option_string_actions else name
            # Their dashes alone would make any two options look alike.
            known = [flag[2:] for flag in self._option_string_actions if flag.startswith("--")]
            hint = suggestion(meant.lstrip("-"), known, prefix="--") or self.unknown_hint
            self.error(f"there is no option {quoted(name)}{hint}")
        if extra:
            self.error(f"{quoted(extra[0])} is one word too many")
        return options

    def error(self, message: str) -> NoReturn:
        self._context.warn(f"{self.prog}: {printable(message)}")
        raise SystemExit(2)

    def print_help(self, file: Any = None) -> None:
        self._context.stdout.write(self.format_help())


Verb = tuple[Callable[[Sequence[str], Context], int], str]


def dispatch(
    command: str,
    verbs: dict[str, Verb],
    argv: Sequence[str],
    context: Context,
    answering: Sequence[str] = (),
) -> int:
    """For commands with verbs. The first verb is the default.

    If that is `list`, it also gives the JSON of the others, but for those `answering` themselves.
    """
    first, (default, _) = next(iter(verbs.items()))
    if argv and argv[0] is PROBE:
        raise Described({name: about for name, (_, about) in verbs.items()})
    if argv and argv[0] in ("-h", "--help"):
        context.print(f"usage: qyard {command} [VERB] ...", "")
        context.print(*(f"  {name:<8} {about}" for name, (_, about) in verbs.items()))
        if first == "list":
            context.print("", "With --json, a change prints the list as it is afterwards.")
        context.print("", "examples:", f"  qyard {command}")
        context.print(*(f"  qyard {command} {name} --help" for name in list(verbs)[1:3]))
        return 0
    if not argv or argv[0].startswith("-"):
        return default(argv, context)
    if argv[0] not in verbs:
        hint = suggestion(argv[0], verbs) or f"; the verbs are {', '.join(verbs)}"
        context.warn(f"qyard {command}: there is no verb {quoted(argv[0])}{hint}")
        return 2
    verb, words = verbs[argv[0]][0], argv[1:]
    if first != "list" or argv[0] in (first, *answering) or "--json" not in words:
        return verb(words, context)
    status = verb([word for word in words if word != "--json"], context)
    return status or default(["--json"], context)
