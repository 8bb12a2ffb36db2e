"""What every command does alike: `--help`, `--version`, and the report of a wrong use."""

from collections.abc import Callable, Sequence

from qyard.command.context import Context
from qyard.dialects.options import Grammar, Option, OptionError, Options
from qyard.model.errors import QyardError
from qyard.model.version import __version__

USAGE = 2
COMMON = (Option("--help", "", "show the options"), Option("--version", "", "show the version"))

Body = Callable[[Options, Context], int]


class UsageError(QyardError):
    pass


def grammar(usage: str, *options: Option) -> Grammar:
    """NQS has options of several letters, such as -eo, so none cluster."""
    return Grammar(usage, (*options, *COMMON), getopt=False)


def run(grammar: Grammar, body: Body, argv: Sequence[str], context: Context) -> int:
    try:
        options = grammar.parse(argv)
        if "--help" in options:
            context.print(*grammar.help())
        elif "--version" in options:
            context.print(f"{context.command} (qyard) {__version__}")
        else:
            if context.command not in ("qsub", "qpr"):  # Their warnings go with the request.
                context.advise(options.warnings)
            return body(options, context)
    except (OptionError, UsageError) as error:
        context.warn(f"{context.command}: {error}")
        if isinstance(error, UsageError):
            context.warn(f"usage: {grammar.usage}")
        return USAGE
    return 0
