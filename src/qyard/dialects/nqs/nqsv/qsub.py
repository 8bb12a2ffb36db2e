"""`qsub`."""

from collections.abc import Sequence

from qyard.command.context import Context
from qyard.dialects.nqs import frame
from qyard.dialects.nqs.nqsv import submission
from qyard.dialects.nqs.qsub import named_script
from qyard.dialects.nqs.submission import enqueue
from qyard.dialects.options import Options

GRAMMAR = submission.GRAMMAR
FIELDS = {"Resources": submission.RESOURCES}


def main(argv: Sequence[str], context: Context) -> int:
    return frame.run(GRAMMAR, _submit, argv, context)


def _submit(options: Options, context: Context) -> int:
    script = named_script(options, context)
    options = submission.with_directives(script, options)
    enqueue(submission.describe(options, script, (), (), context), context, silent="-z" in options)
    return 0
