"""`qyard deliver` and `qyard report`."""

import os
import time
from collections.abc import Sequence

from qyard.cli.parser import Parser, checked
from qyard.cli.views import print_json, print_table
from qyard.client.channel import patiently
from qyard.client.summary import Summary, parcel_json
from qyard.command.context import Context
from qyard.local.identity import user_name
from qyard.model.actions import Deliver
from qyard.model.delivery import EVENT_NUMBERS
from qyard.model.filters import Filter
from qyard.model.indices import parse_ref
from qyard.model.report import render
from qyard.model.task import State


def deliver(argv: Sequence[str], context: Context) -> int:
    about = (
        "Try again to deliver what was kept of these jobs, and wait for the result.\n"
        "Without ids, list your files, or for root all, that are on their way or kept."
    )
    parser = Parser("deliver", context, about, "", "12", "--no-wait 14_[1-5]")
    parser.add_ids("*")
    parser.add_argument("--no-wait", action="store_true", help="only start it")
    parser.add_json()
    options = parser.parse(argv)
    client, refs, status = context.client, [], 0
    for result in client.control(Deliver(), options.ids) if options.ids else ():
        if result.cause:
            context.warn(f"qyard: {result.message}")
            status = 1
        else:
            refs.append(result.ref)
    if options.ids and (options.no_wait or not refs):
        return status
    own = user_name(os.getuid()) if client.home.is_site and os.getuid() and not refs else None
    wanted = Filter(refs=tuple(refs), undelivered=True, users=(own,) if own else ())
    rows = list(client.tasks(wanted))
    if exiting := [task.ref for task in rows if refs and task.state is State.EXITING]:
        patiently(lambda: client.wait(exiting))
        rows = list(client.tasks(wanted))
    left = [(task, each) for task in rows if task.delivery for each in task.delivery.outstanding]
    if options.json:
        print_json(context, [{"id": task.id} | parcel_json(each) for task, each in left])
    elif left:
        cells = [
            (task.id, task.owner.name, p.kind, str(EVENT_NUMBERS.get(p.kind, "-")), p.whereabouts)
            for task, p in left
        ]
        print_table(context, ("ID", "USER", "FILE", "EVENT", "WHERE"), cells)
    return status or int(bool(refs and left))


def report(argv: Sequence[str], context: Context) -> int:
    about = "Print a job's report: its times, limits, usage and outcome."
    parser = Parser("report", context, about, "12", "14_3 --json")
    parser.add_argument("id", type=checked(parse_ref), metavar="ID")
    parser.add_json()
    options = parser.parse(argv)
    rows, now = context.client.job(options.id), time.time()
    if options.json:
        print_json(context, [Summary([task], whole=False).to_json(now) for task in rows])
    else:
        context.stdout.write("\n".join(render(task, now) for task in rows))
    return 0
