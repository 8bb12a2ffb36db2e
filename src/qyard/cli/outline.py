"""The commands, verbs and options that there are, as their own parsers have them."""

import argparse
from collections.abc import Iterator, Sequence

from qyard.cli import main
from qyard.cli.parser import PROBE, Described, Parser
from qyard.command.context import Context

Outline = Parser | dict[str, str]
"""A command's parser, or what each of its verbs is for."""


def outline(words: Sequence[str], context: Context) -> Outline:
    """For `qyard WORDS`. The command stops where it would print its help."""
    if not words:
        return {name: row[1] for group in main.COMMANDS.values() for name, row in group.items()}
    try:
        main.main([*words, PROBE], context)
    except Described as described:
        return described.outline
    raise AssertionError(f"qyard {' '.join(words)} uses neither a Parser nor dispatch")


def parsers(words: Sequence[str], context: Context) -> Iterator[tuple[Sequence[str], Parser]]:
    """Of a command and all the verbs below it."""
    found = outline(words, context)
    if isinstance(found, Parser):
        yield words, found
    else:
        for verb in found:
            yield from parsers([*words, verb], context)


def arguments(parser: Parser) -> list[argparse.Action]:
    return [each for each in parser._actions if each.help is not argparse.SUPPRESS]


def help_of(action: argparse.Action) -> str:
    return (action.help or "") % vars(action)
