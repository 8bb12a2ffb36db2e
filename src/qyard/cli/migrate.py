"""`qyard import`."""

import os
from argparse import Namespace
from collections import Counter
from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from qyard.cli.parser import Parser, checked
from qyard.command.context import Context
from qyard.dialects import registry
from qyard.formats.declaration import writer
from qyard.formats.migration import files, logs
from qyard.formats.migration.inventory import Inventory, Omission
from qyard.formats.migration.repairs import repair
from qyard.model.errors import QyardError
from qyard.model.setting_values import job_number
from qyard.model.text import counted, printable
from qyard.sim import policies

SYSTEMS = ("torque", "pbs", "slurm", "sge")

_MOST_DAMAGED_SHOWN = 20


def migrate(argv: Sequence[str], context: Context) -> int:
    parser = Parser(
        "import",
        context,
        "Print another batch system's configuration as a file for 'qyard apply', and list what\n"
        "of it cannot be honoured. With --history, add its accounting logs to this cluster's past.",
        "torque server.txt /var/spool/torque/server_priv/nodes > site.yaml",
        "slurm slurm.conf gres.conf cluster.cfg qos.txt > site.yaml",
        "pbs --history /var/spool/pbs/server_priv/accounting",
    )
    add = parser.add_argument
    add("system", type=str.lower, choices=SYSTEMS, help="the system that wrote the files")
    add("files", nargs="+", metavar="FILE", help="a directory stands for all files in it")
    add("--next-job-id", type=checked(job_number), metavar="N", help="where job ids go on")
    add("--history", action="store_true", help="the files are accounting logs, plain or gzip")
    add("--dry-run", action="store_true", help="with --history: only read the logs")
    options = parser.parse(argv)
    if options.history and options.next_job_id:
        parser.error("with --history, job ids go on after the highest in the logs")
    if options.dry_run and not options.history:
        parser.error("--dry-run is for --history; without that, nothing is changed anyway")
    return (_history if options.history else _configuration)(options, context)


def _paths(given: Iterable[str], context: Context) -> list[str]:
    here = os.path.samefile(context.directory, ".")
    return list(files.below(path if here else context.path(path) for path in given))


def _configuration(options: Namespace, context: Context) -> int:
    site, readable = Inventory(), []
    paths = _paths(options.files, context)
    for path in paths:
        with site.at(printable(path)):
            readable.append(files.read(path))
    registry.load(options.system, "dump").read(readable, site)
    repair(site)
    is_empty = site.declaration() == Inventory().declaration()
    if options.next_job_id:
        site.raise_next_job(str(options.next_job_id))
    elif not is_empty and ("next_job_id", "") not in site.settings:
        site.omit(
            "the files do not say where job ids go on: give --next-job-id, or import the logs"
        )
    omitted = _in_order(site.omissions)
    if omitted:
        context.warn("\n".join(omitted))
    if is_empty:
        raise QyardError(f"these files have nothing of {options.system} that can be taken over")
    declaration, problem = site.declaration(), ""
    try:
        trial = policies.declared(writer.write(declaration).encode(), "the result")
    except QyardError as error:
        problem = f"it must be mended before it can be applied: {error}"
    else:  # The names of queues may have given them periods.
        declaration = replace(declaration, queues=declaration.queues and trial.site.queues)
    heading = f"# Imported from {options.system}. Try it with: qyard apply --dry-run FILE"
    comments = ["", "# Not honoured, or only in part:", *(f"# {line}" for line in omitted)]
    context.print(heading, writer.write(declaration).rstrip("\n"), *comments * bool(omitted))
    if problem:
        raise QyardError(problem)
    return 0


def _in_order(omissions: list[Omission]) -> list[str]:
    ordered = sorted(dict.fromkeys(omissions), key=lambda it: (not it.place.path, it.place))
    return [printable(": ".join(filter(None, map(str, each)))) for each in ordered]


def read_logs(system: str, given: Iterable[str], context: Context) -> logs.Past:
    past = logs.read(_paths(given, context), registry.load(system, "past").Reader)
    for line in past.damaged[:_MOST_DAMAGED_SHOWN]:
        context.warn(line)
    if not past.jobs:
        raise QyardError(f"these files have no job that ran and ended under {system}")
    return past


def _history(options: Namespace, context: Context) -> int:
    past = read_logs(options.system, options.files, context)
    if options.dry_run:
        context.print(f"{counted(len(past.jobs), 'job')} can be imported")
    else:
        done: Counter[str] = Counter()
        for each in context.client.accounts.import_history(past.jobs):
            done.update(added=each.added, known=each.known, renumbered=each.renumbered)
        context.print(f"imported {counted(done['added'], 'job')}")
        past.skipped["were imported before"] = done["known"]
        if done["renumbered"]:
            context.print(f"{done['renumbered']:,} of them got a new id, since theirs is taken")
    context.print(
        *(f"skipped {count:,} that {why}" for why, count in past.skipped.items() if count)
    )
    return 1 if past.damaged else 0
