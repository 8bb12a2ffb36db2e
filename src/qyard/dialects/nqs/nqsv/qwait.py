"""`qwait`. As in NQSV, the result goes to stderr, and the exit status is not the request's."""

from collections.abc import Sequence

from qyard.command.context import Context
from qyard.dialects.nqs import frame
from qyard.dialects.nqs.qwait import TIMEOUT, in_words, outcome_of
from qyard.dialects.options import Grammar, Option, Options

GRAMMAR = Grammar(
    "qwait [-w exited] [-t TIME] ID",
    (Option("-w", "exited", "wait for its end, as without this"), TIMEOUT, *frame.COMMON),
)


def main(argv: Sequence[str], context: Context) -> int:
    return frame.run(GRAMMAR, _wait, argv, context)


def _wait(options: Options, context: Context) -> int:
    if (given := options.last("-w")) and given.value != "exited":
        raise given.error("the only event to wait for is exited")
    context.warn(in_words(outcome := outcome_of(options, context)))
    return int(outcome is None)
