"""`qyard jobs` and `qyard history`."""

import os
import time
from argparse import Namespace
from collections.abc import Sequence

from qyard.cli.parser import Parser, checked
from qyard.cli.views import print_json, print_table
from qyard.client.summary import Summary, event_json, headings, summaries
from qyard.command.context import Context
from qyard.local.identity import user_name
from qyard.model.errors import Cause, QyardError
from qyard.model.filters import Filter
from qyard.model.indices import Ref
from qyard.model.task import LIVE, State
from qyard.model.text import printable, quoted, suggestion
from qyard.model.units import format_moment, parse_duration


def _states(text: str) -> list[State]:
    words = text.lower().replace("-", "_").split(",")
    for word in words:
        if word not in list(State):
            hint = suggestion(word, State) or f"; the states are {', '.join(State)}"
            raise QyardError(f"{quoted(word)} is not a state{hint}")
    return list(map(State, words))


def _add_filters(parser: Parser) -> None:
    add = parser.add_argument
    add("-s", "--state", type=checked(_states), action="extend", default=[], help="only in these")
    add("-q", "--queue", action="append", default=[], help="only in this queue")
    add("-n", "--name", type=os.fsencode, action="append", default=[], help="only with this name")
    add("-u", "--user", action="append", default=[], help="whose jobs, or all; default: yours")
    add("--tasks", action="store_true", help="list the tasks of arrays")
    parser.add_json()


def _users(context: Context, options: Namespace) -> tuple[str, ...]:
    if options.user:
        return () if "all" in options.user else tuple(options.user)
    if options.ids or not context.client.home.is_site:
        return ()
    return (user_name(os.getuid()) or str(os.getuid()),)


def _find(
    context: Context, options: Namespace, states: frozenset[State], since: float | None = None
) -> list[Summary]:
    wanted = Filter(
        refs=tuple(options.ids),
        states=frozenset(options.state) or states,
        users=_users(context, options),
        queues=tuple(options.queue),
        names=tuple(options.name),
        ended_after=since,
        errands=bool(options.queue),
    )
    by_task = options.tasks or any(ref.indices for ref in options.ids)
    return list(summaries(context.client.tasks(wanted), by_task=by_task))


def _print(context: Context, options: Namespace, found: list[Summary]) -> None:
    now = time.time()
    if options.json:
        print_json(context, [summary.to_json(now) for summary in found])
    else:
        shared = context.client.home.is_site
        rows = (summary.to_cells(now, with_user=shared) for summary in found)
        print_table(context, headings(with_user=shared), rows)


def jobs(argv: Sequence[str], context: Context) -> int:
    parser = Parser(
        "jobs",
        context,
        "List the jobs that are pending, running or suspended, or those named.",
        "",
        "--all --state failed,timeout",
        "--tasks 12",
        "--all --json",
    )
    parser.add_ids("*")
    parser.add_argument("-a", "--all", action="store_true", help="also those that have ended")
    _add_filters(parser)
    options = parser.parse(argv)
    found = _find(context, options, frozenset() if options.all or options.ids else LIVE)
    listed = {summary.task.job for summary in found}
    unlisted = [ref for ref in options.ids if ref.indices or ref.origin or ref.job not in listed]
    unknown = [ref for ref in unlisted if not context.client.counts(Filter(refs=(ref,)))]
    if found or not unknown:
        _print(context, options, found)
    only_live = not (options.ids or options.all or options.state)
    if only_live and not (found or options.json) and context.stderr.isatty():
        context.warn("Nothing to list. With --all, jobs that have ended are listed too.")
    if unknown:
        raise QyardError(f"there is no job {unknown[0]}", Cause.UNKNOWN_JOB)
    return 0


def history(argv: Sequence[str], context: Context) -> int:
    parser = Parser(
        "history",
        context,
        "Show what happened to a job. Without an id, list the jobs that have ended.",
        "12",
        "12_7",
        "--since 2h --state failed",
    )
    parser.add_ids("*")
    parser.add_argument(
        "--since", type=checked(parse_duration), metavar="TIME", help="ended within so long"
    )
    _add_filters(parser)
    options = parser.parse(argv)
    if not options.ids:
        since = None if options.since is None else time.time() - options.since
        _print(context, options, _find(context, options, frozenset(State) - LIVE, since))
    elif any(vars(options)[n] for n in ("state", "queue", "name", "user", "since", "tasks")):
        parser.error("with an id, only --json applies")
    else:
        _print_events(context, options.ids, options.json)
    return 0


def _print_events(context: Context, refs: list[Ref], as_json: bool) -> None:
    events = [event_json(event, ref) for ref in refs for event in context.client.history(ref)]
    if as_json:
        print_json(context, events)
    else:
        rows = (
            (format_moment(each["time"]), each["id"], each["event"], printable(each["detail"]))
            for each in events
        )
        print_table(context, ("TIME", "ID", "EVENT", "DETAIL"), rows)
