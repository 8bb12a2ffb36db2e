"""`qwait`."""

from collections.abc import Sequence

from qyard.command.context import Context
from qyard.dialects.nqs import frame, requests, values
from qyard.dialects.options import Option, Options
from qyard.model.task import Outcome, State, severity

TIMEOUT = Option("-t", "TIME", "give up after so long")
GRAMMAR = frame.grammar("qwait [-t TIME] ID", TIMEOUT)
TIMED_OUT = 124


def main(argv: Sequence[str], context: Context) -> int:
    return frame.run(GRAMMAR, _wait, argv, context)


def outcome_of(options: Options, context: Context) -> Outcome | None:
    """The worst of the request's, or None after the time of -t."""
    if len(options.operands) != 1:
        raise frame.UsageError("name one request")
    ref = requests.parse_id(options.operands[0])
    if not context.client.wait([ref], options.parsed("-t", values.duration, None)):
        return None
    outcomes = (task.outcome for task in context.client.job(ref) if task.outcome)
    return max(outcomes, key=severity, default=None)


def in_words(outcome: Outcome | None) -> str:
    if outcome is None:
        return "time out"
    if outcome.state in (State.COMPLETED, State.FAILED):
        return f"exited {outcome.exit_code or int(outcome.state is State.FAILED)}"
    return "deleted" if outcome.state is State.CANCELLED else f"error: it {outcome.detail}"


def _wait(options: Options, context: Context) -> int:
    context.print(in_words(outcome := outcome_of(options, context)))
    if outcome is None:
        return TIMED_OUT
    return outcome.exit_code or int(outcome.state is not State.COMPLETED)
