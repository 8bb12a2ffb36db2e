"""sbatch: queue a script."""

import os

from qyard.command.context import Context
from qyard.command.scripts import Script, read_script
from qyard.dialects.options import Options
from qyard.dialects.slurm import queueing, submission
from qyard.dialects.slurm.frontend import Failure, command
from qyard.model.errors import QyardError
from qyard.model.task import State, Task
from qyard.model.text import printable

GRAMMAR = submission.GRAMMAR

_WRAPPER = b"#!/bin/sh\n# This script was created by sbatch --wrap.\n\n%s\n"


def _sbatch(given: Options, context: Context) -> int:
    words = given.operands
    if wrapped := given.last("--wrap"):
        if words:
            raise Failure("Script arguments not permitted with --wrap option")
        script, name = Script(_WRAPPER % os.fsencode(wrapped.value), "", []), b"wrap"
    else:
        script = _read(words[0] if words else None, context)
        name = b"stdin" if words else b"sbatch"
    options = submission.script_options(script, context).then(given)
    cluster = queueing.chosen_cluster(options, context)
    job = submission.batch_job(options, script, words[1:], (), context, name)
    if "--test-only" in options:
        return queueing.test_only(job, options, context)
    number = queueing.offer(job, options, context.client.submit)
    if "--parsable" in options:
        context.print(f"{number};{cluster}" if cluster else str(number))
    elif "--quiet" not in options:
        context.print(f"Submitted batch job {number}{cluster and f' on cluster {cluster}'}")
    context.advise(job.spec.warnings)
    if "--wait" not in options:
        return 0
    context.stdout.flush()
    context.client.wait([number])
    return max(map(_exit_status, context.client.job(number)))


def _read(path: str | None, context: Context) -> Script:
    try:
        return read_script(path, context)
    except QyardError as error:
        if path and not (os.path.isfile(context.path(path)) and os.access(path, os.R_OK)):
            line = f"Unable to open file {printable(path)}"
            raise Failure(line, hint=str(error), quiet=True) from None
        if str(error).endswith("empty"):
            raise Failure("Batch script is empty!") from None
        raise


def _exit_status(task: Task) -> int:
    if task.state is State.FAILED and task.outcome:
        return task.outcome.exit_code or 1
    return int(task.state is not State.COMPLETED)


main = command(GRAMMAR, _sbatch, submits=True)
