"""The commands that act on jobs."""

import os
from argparse import Namespace
from collections.abc import Sequence

from qyard.cli.job_options import add_job_options, spec_changes
from qyard.cli.parser import Parser, checked
from qyard.cli.views import print_json
from qyard.client.api import Client
from qyard.command.context import Context, Main
from qyard.model import actions
from qyard.model.errors import Cause
from qyard.model.filters import Filter
from qyard.model.indices import Ref
from qyard.model.task import LIVE, UNSUCCESSFUL, State
from qyard.model.units import parse_integer, parse_signal


def live_jobs(client: Client, uid: int | None = None) -> list[Ref]:
    rows = client.tasks(Filter(states=LIVE))
    return list(dict.fromkeys(Ref(task.job) for task in rows if uid in (None, task.owner.uid)))


def _parse(parser: Parser, argv: Sequence[str], ids: str = "+") -> Namespace:
    parser.add_ids(ids)
    parser.add_json()
    return parser.parse(argv)


def _apply(
    context: Context, options: Namespace, action: actions.Action, harmless: Cause | None = None
) -> int:
    return _report(context, options, context.client.control(action, options.ids), harmless)


def _report(
    context: Context, options: Namespace, results: list[actions.Result], harmless: Cause | None
) -> int:
    if options.json:
        rows = [{"id": str(r.ref), "tasks": r.tasks, "error": r.message or None} for r in results]
        print_json(context, rows)
    refused = [result for result in results if result.cause not in (None, harmless)]
    for result in refused:
        context.warn(f"qyard: {result.message}")
    return int(bool(refused))


def _plain(name: str, action: actions.Action, about: str) -> Main:
    def command(argv: Sequence[str], context: Context) -> int:
        parser = Parser(name, context, about, "12 13", "14_[1-10]")
        return _apply(context, _parse(parser, argv), action)

    return command


hold = _plain("hold", actions.PutOnHold(), "Keep pending jobs from starting until released.")
suspend = _plain(
    "suspend",
    actions.Suspend(),
    "Freeze running jobs. They keep their CPUs and memory, and their time limit pauses.",
)
resume = _plain("resume", actions.Resume(), "Let suspended jobs go on.")
rerun = _plain(
    "rerun",
    actions.Requeue(UNSUCCESSFUL),
    "Queue again the jobs, or the tasks of an array, that ended without completing.",
)


def cancel(argv: Sequence[str], context: Context) -> int:
    parser = Parser(
        "cancel",
        context,
        "End jobs. Every process of a running one gets TERM, and after kill_grace KILL.",
        "12 13",
        "14_[500-999]",
        "--all",
    )
    parser.add_argument("--all", action="store_true", help="every job of yours that has not ended")
    options = _parse(parser, argv, "*")
    if options.all == bool(options.ids):
        parser.error("give ids, or --all")
    if options.all:
        options.ids = live_jobs(context.client, os.getuid())
    return _apply(context, options, actions.Cancel(), Cause.ENDED if options.all else None)


def requeue(argv: Sequence[str], context: Context) -> int:
    parser = Parser(
        "requeue",
        context,
        "Run jobs again from the start, under the same id. Running ones are stopped first.",
        "12",
        "--hold 14_3",
    )
    parser.add_argument("--hold", action="store_true", help="and hold them, to alter them first")
    parser.add_argument("--failed", action="store_true", help="only those that did not complete")
    options = _parse(parser, argv)
    states = UNSUCCESSFUL if options.failed else actions.Requeue().states
    return _apply(context, options, actions.Requeue(states, options.hold))


def signal(argv: Sequence[str], context: Context) -> int:
    parser = Parser(
        "signal",
        context,
        "Send a signal to every process of running jobs.",
        "USR1 12",
        "--main HUP 12",
    )
    parser.add_argument("signal", type=checked(parse_signal), metavar="SIGNAL")
    parser.add_argument("--main", action="store_true", help="only to the script or command itself")
    options = _parse(parser, argv)
    action = actions.SendSignal(options.signal, "main" if options.main else "all")
    return _apply(context, options, action)


def move(argv: Sequence[str], context: Context) -> int:
    parser = Parser("move", context, "Move pending jobs to another queue.", "long 12 13")
    parser.add_argument("queue", metavar="QUEUE")
    options = _parse(parser, argv)
    return _apply(context, options, actions.Alter({"queue": options.queue}))


def alter(argv: Sequence[str], context: Context) -> int:
    parser = Parser(
        "alter",
        context,
        "Change what jobs ask for. Of a running job: only its name, comment, priority, throttle,\n"
        "time limit, retries and mail. 'none' lifts a limit, and NAME=0 drops a resource.",
        "12 --time 4h",
        "14 --throttle 5 --memory 8G",
        "15 --no-dependencies",
        usage="ID... OPTION...",
    )
    parser.add_argument("--no-dependencies", action="store_true", help="wait for no other job")
    parser.add_argument("--form", help="of a device job")
    parser.add_argument("--copies", type=checked(parse_integer), metavar="N", help="likewise")
    add_job_options(parser)
    options = _parse(parser, argv)
    changes = spec_changes(options, context)
    changes |= {
        name: it for name in ("form", "copies") if (it := getattr(options, name)) is not None
    }
    if options.no_dependencies:
        changes.setdefault("dependencies", ())
    if not changes:
        parser.error("nothing to change: give an option, such as --time 4h")
    return _report(context, options, context.client.change(changes, options.ids), None)


def release(argv: Sequence[str], context: Context) -> int:
    parser = Parser("release", context, "Let held jobs start.", "12 13", "14_[1-10]", "--restored")
    about = "all that 'qyard restore' has held, though they may have run; other holds stay"
    parser.add_argument("--restored", action="store_true", help=about)
    options = _parse(parser, argv, "*")
    if options.restored == bool(options.ids):
        parser.error("give either ids or --restored")
    if not options.restored:
        return _apply(context, options, actions.Release())
    rows = context.client.tasks(Filter(states=frozenset({State.PENDING})))
    options.ids = [task.ref for task in rows if task.restored and "system" in task.holds]
    return _apply(context, options, actions.Release(("system",)))
