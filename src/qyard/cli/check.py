"""`qyard check`."""

import os
from collections.abc import Sequence

from qyard.cli.inspect import print_fields, request_fields
from qyard.cli.parser import Parser
from qyard.cli.submit import describe
from qyard.cli.views import print_json
from qyard.command.context import Context
from qyard.model.errors import Cause, QyardError
from qyard.model.indices import format_indices
from qyard.model.text import printable
from qyard.model.validation import check_payload, check_spec


def check(argv: Sequence[str], context: Context) -> int:
    parser = Parser(
        "check",
        context,
        "Show how a script is understood and what is wrong with it. Submits nothing, and exits\n"
        "with 1 if 'qyard submit' with the same words would refuse it.",
        "job.sbatch",
        "--time 2h job.pbs",
        usage="[OPTION...] SCRIPT",
    )
    parser.add_json()
    options, job = describe(parser, argv, context, attached=False)
    spec, problem, notes = job.spec, None, []
    try:
        check_spec(spec)
        check_payload(job.payload)
        spec = context.client.examine(job)
    except QyardError as error:
        if error.cause is Cause.UNREACHABLE:
            notes.append("no cluster is running, so queues and limits were not checked")
        else:
            problem = str(error)
    fields = [
        ("dialect", context.dialect or "none: it has no directives"),
        *request_fields(spec, job.payload),
        ("array", format_indices(job.array)),
        ("held", "yes" if job.holds else ""),
        ("stdout", printable(spec.stdout)),
        ("stderr", printable(spec.stderr)),
    ]
    if options.json:
        result = {
            "dialect": context.dialect or None,
            "name": os.fsdecode(spec.name),
            "shown": {name: value for name, value in fields if value},
            "warnings": spec.warnings,
            "notes": notes,
            "error": problem,
        }
        print_json(context, result)
    else:
        remarks = [
            *(("warning", each) for each in spec.warnings),
            *(("note", each) for each in notes),
        ]
        print_fields(context, [*fields, *remarks])
    if problem:
        raise QyardError(problem)
    return 0
