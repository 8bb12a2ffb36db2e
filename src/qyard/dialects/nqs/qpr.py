"""`qpr`."""

from collections.abc import Sequence
from typing import Any

from qyard.command.context import Context
from qyard.dialects.nqs import frame, job_options, submission
from qyard.dialects.options import Option, Options

GRAMMAR = frame.grammar(
    "qpr [OPTION...] [FILE...]",
    *job_options.OF_ANY_REQUEST,
    *job_options.OF_DEVICE_REQUESTS,
    Option("-z", "", "do not print the id"),
)


def main(argv: Sequence[str], context: Context) -> int:
    return frame.run(GRAMMAR, _send, argv, context)


def _send(options: Options, context: Context) -> int:
    warnings = options.warnings.copy()
    fields: dict[str, Any] = {"queue": context.environment.get("QPR_QUEUE", "")}
    fields |= job_options.common_fields(options, warnings)
    names = options.operands or ["-"]
    files: list[Any] = [
        context.stdin.buffer if name == "-" else context.path(name) for name in names
    ]
    number = context.client.devices.send(files, warnings=tuple(warnings), **fields)
    submission.announce(number, fields["queue"], context, silent="-z" in options)
    return 0
