"""What `qrsh`, `qlogin` and `qsh` share: their options, their job, and starting at once."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from msgspec.structs import replace

from qyard.command.context import Context
from qyard.command.scripts import Script
from qyard.dialects.options import Grammar, Option, Options, Support, ignored, refused
from qyard.dialects.sge import labels, qsub, submission
from qyard.dialects.sge.frontend import Rejection
from qyard.dialects.sge.job_options import ALTERABLE
from qyard.dialects.sge.request import is_yes
from qyard.dialects.sge.site import Site
from qyard.model.actions import Cancel
from qyard.model.errors import QyardError
from qyard.model.spec import Submission
from qyard.model.task import State
from qyard.model.templates import literal
from qyard.model.text import printable

_OF_QSUB = submission.GRAMMAR.by_name
_FOR_BATCH_JOBS = (
    ignored("-o -e", "PATH", "an interactive job has no output files"),
    ignored("-j", "y|n", "an interactive job has no output files"),
    ignored("-r", "y|n", "an interactive job is never run again"),
    refused("-i", "PATH", "an interactive job has no input file"),
    refused("-t -tc -hold_jid_ad", "TASKS", "an interactive job is not an array"),
)
_NOT_SHARED = {"-S", *(name for option in _FOR_BATCH_JOBS for name in option.names.split())}

OPTIONS = (
    Option("-now", "y|n", "y, the default, starts at once or fails; n waits in the queue"),
    Option("-verbose", "", "tell how the scheduling goes, as qlogin and qsh always do"),
    *(option for option in ALTERABLE if option.names not in _NOT_SHARED),
    *(_OF_QSUB[name] for name in ("-h", "-V", "-v", "-@", "-clear")),
    *_FOR_BATCH_JOBS,
)


def gather(given: Options, script: Script | None, context: Context) -> Options:
    """With the options of files and directives, which are read as qsub's, as far as they apply."""
    table = given.grammar
    defaults = submission.with_files(submission.defaults(context), context)
    defaults.given = [each for each in defaults.given if _applies(each.spelling, table)]
    found = submission.gather(defaults, script, given, context)
    result = Options(table, [], given.operands, found.warnings)
    for each in found.given:
        if _applies(each.spelling, table):
            result.given.append(replace(each, option=table.by_name[each.spelling]))
        elif each.origin and each.option.support is Support.HONOURED:
            result.warnings.append(each.warning(f"ignored: it is not for {context.command}"))
    return result


def _applies(name: str, table: Grammar) -> bool:
    return name in table.by_name and table.by_name[name].support is Support.HONOURED


def build(
    options: Options,
    script: Script | None,
    words: Sequence[str],
    site: Site,
    context: Context,
    name: bytes = b"",
) -> Submission:
    """qsub's job without its files and second runs. `words` run as they are."""
    shared = Options(submission.GRAMMAR, options.given, [], options.warnings)
    job = submission.build(shared, script, words, (), site, context)
    spec = replace(
        job.spec,
        name=name if name and "-N" not in options else job.spec.name,
        shell=job.spec.shell if labels.SHELL in job.spec.labels else b"",
        stdout=b"",
        stderr=b"",
        requeue_on_exit=(),
        hold_on_exit=(),
    )
    variables = job.payload.variables | {
        b"SGE_STDOUT_PATH": b"/dev/null",
        b"SGE_STDERR_PATH": b"/dev/null",
    }
    if terminal := context.environment.get("TERM"):
        variables[b"TERM"] = literal(os.fsencode(terminal))
    return replace(job, spec=spec, payload=replace(job.payload, variables=variables))


def unschedulable(reason: str, context: Context, *, explain: bool = False) -> Rejection:
    original = f'Your "{context.command}" request could not be scheduled, try again later.'
    return Rejection(reason, original, explain=explain)


@contextmanager
def submitting(job: Submission, context: Context) -> Iterator[None]:
    """Puts the server's refusal in Grid Engine's words."""
    context.advise(job.spec.warnings)
    try:
        yield
    except QyardError as error:
        if error.cause in qsub.MISFITS:
            raise unschedulable(str(error), context, explain=True) from None
        raise qsub.refusal(error, job) from None


class Progress:
    """From the submission to the start. It is told on stderr, since stdout is the job's."""

    def __init__(self, options: Options, context: Context) -> None:
        self._context = context
        self._verbose = context.command != "qrsh" or "-verbose" in options
        self._immediate = is_yes(options, "-now", True)

    def say(self, line: str) -> None:
        if self._verbose:
            self._context.warn(line)

    def submitted(self, number: int, job: Submission) -> None:
        self.say(f'Your job {number} ("{printable(job.spec.name)}") has been submitted')
        self.say("waiting for interactive job to be scheduled ...")
        if not self._immediate:
            return
        (row,) = self._context.client.job(number)
        if row.state is State.PENDING:
            self._context.client.control(Cancel(), [number])
            why = row.waiting.detail if row.waiting else "could not start at once"
            raise unschedulable(f"job {number} {why}; -now n waits", self._context)

    def started(self, number: int) -> None:
        self.say(f"Your interactive job {number} has been successfully scheduled.")
