"""`qsub`."""

import os
from collections.abc import Sequence

from qyard.command.context import Context
from qyard.command.scripts import Script, read_script
from qyard.dialects.nqs import frame, submission
from qyard.dialects.options import Options
from qyard.model.text import quoted

GRAMMAR = submission.GRAMMAR


def main(argv: Sequence[str], context: Context) -> int:
    return frame.run(GRAMMAR, _submit, argv, context)


def named_script(options: Options, context: Context) -> Script:
    if len(options.operands) > 1:
        raise frame.UsageError(f"{quoted(options.operands[1])} is one word too many")
    return read_script(options.operands[0] if options.operands else None, context)


def _submit(options: Options, context: Context) -> int:
    if "-h" in options:
        context.print(*GRAMMAR.help())
        return 0
    script = named_script(options, context)
    options = submission.with_directives(script, options)
    job = submission.describe(options, script, (), (), context)
    submission.enqueue(job, context, silent="-z" in options)
    if "-d" in options and script.path:
        try:
            os.unlink(script.path)
        except OSError as error:  # The request is queued, so this is no failure.
            context.advise([f"-d: cannot delete the script: {error.strerror}"])
    return 0
