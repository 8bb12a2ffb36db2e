"""`qalter`."""

import os
from collections.abc import Sequence
from typing import Any, get_args

from qyard.command.context import Context
from qyard.dialects.options import Grammar, Option, Options
from qyard.dialects.pbs import depend, frame, job_options, labels, outputs
from qyard.dialects.pbs.job_attributes import workdir
from qyard.dialects.pbs.job_control import Targets, parse_holds
from qyard.formats.accounting_fields import MPIPROCS_LABEL
from qyard.model import actions
from qyard.model.errors import QyardError
from qyard.model.indices import Ref
from qyard.model.spec import Hold
from qyard.model.task import LIVE, Task

GRAMMAR = Grammar(
    "qalter OPTION... ID...",
    (
        *job_options.OPTIONS,
        Option("-h", "uos|n", "the holds that it is to have"),
        Option("-S", "SHELL", "the shell that reads the script"),
        *frame.COMMON,
    ),
)


def main(argv: Sequence[str], context: Context) -> int:
    return frame.run(GRAMMAR, _alter, argv, context)


def _alter(options: Options, context: Context) -> int:
    if not options.given:
        raise frame.UsageError("there is nothing to change")
    attributes = job_options.Attributes(options, context)
    if attributes.needs_qsub:
        raise frame.UsageError("block, staging, and depend=before or on, work only with qsub")
    if "-k" in options:
        raise frame.UsageError("-k cannot be changed: name the files with -o and -e")
    holds = options.parsed("-h", parse_holds, None)
    outputs.output_fields(options, False, b"/", context)  # Tells of a bad value only once.
    context.advise(attributes.warnings)

    def change(ref: Ref) -> None:
        rows = context.client.job(ref)
        task = next((task for task in reversed(rows) if task.state in LIVE), rows[0])
        if changes := _changes(options, task, context):
            (result,) = context.client.control(actions.Alter(changes), [ref])
            if result.cause:
                raise QyardError(result.message, result.cause)

    targets = Targets(options.operands, context)
    depend.check(targets.server, context.client, attributes.depend)
    targets.each(change)
    if holds is not None:
        for kind in holds:
            targets.apply(actions.PutOnHold(kind))
        targets.apply(actions.Release(tuple(kind for kind in get_args(Hold) if kind not in holds)))
    return targets.status


def _changes(options: Options, task: Task, context: Context) -> dict[str, Any]:
    attributes = job_options.Attributes(options, context, task.spec)
    changes = attributes.fields
    remembered: dict[str, bytes | None] = dict(attributes.labels)
    if "cpus" in changes:
        remembered.setdefault(MPIPROCS_LABEL, None)
    if options.last("-o", "-e", "-j"):
        array = task.array is not None
        paths, join = outputs.output_fields(options, array, workdir(task.spec), context, task.spec)
        changes |= paths
        remembered[labels.JOIN] = b"eo" if join == "eo" else None
    if "-S" in options:
        changes["shell"] = os.fsencode(options.text("-S"))
    return changes | ({"labels": remembered} if remembered else {})
