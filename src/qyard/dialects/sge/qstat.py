"""`qstat`."""

import re
import time
from collections.abc import Callable, Iterator, Sequence

from qyard.command.context import Context
from qyard.dialects.environment import login
from qyard.dialects.options import Option, Options, ignored, refused
from qyard.dialects.sge import instances, job_table, selection
from qyard.dialects.sge.entries import (
    Entry,
    by_host,
    entries,
    is_placed,
    parallel_environment,
    predecessors,
)
from qyard.dialects.sge.frontend import grammar, listed, matches_any, no_operands, run
from qyard.dialects.sge.job_xml import job_lists
from qyard.dialects.sge.markup import branch, document, leaf
from qyard.dialects.sge.site import Site
from qyard.model.errors import QyardError
from qyard.model.filters import Filter
from qyard.model.task import LIVE, State, Task
from qyard.model.text import quoted

GRAMMAR = grammar(
    "qstat [OPTION...]",
    Option("-u", "USER,...", "the jobs of these users, not your own; '*' for all"),
    Option("-q", "QUEUE[@HOST],...", "only these queues and their jobs"),
    Option("-s", "STATES", "p(ending), r(unning), s(uspended), z (ended), h[uosdja] (held), a(ll)"),
    Option("-j", "JOB,...?", "all about these jobs; without any, why each job waits"),
    Option("-f", "", "by queue and host"),
    Option("-F", "RESOURCE,...?", "as -f, with resources"),
    Option("-g", "c|d|t", "c: sum up the queues; d: a line for each task; t: as -t"),
    Option("-t", "", "a line for each slot: the MASTER, and each SLAVE"),
    Option("-r", "", "with each job's requests"),
    Option("-ext", "", "with usage"),
    Option("-pri", "", "with priorities"),
    Option("-urg", "", "with urgencies, which are all zero"),
    Option("-ne", "", "with -f, leave out queues that run none of the jobs"),
    Option("-qs", "LETTERS", "only queues in one of these states"),
    Option("-pe", "NAME,...", "only jobs in these parallel environments"),
    Option("-explain", "a|c|A|E", "as -f, saying why a host takes no jobs"),
    Option("-xml", "", "as XML"),
    ignored("-ncb", "", "bindings are never shown"),
    refused("-U", "USER,...", "select queues with -q"),
    refused("-l", "NAME=VALUE,...", "select queues with -q"),
)
FIELDS = {"Columns": [field.title.strip() for field in job_table.FIELDS]}

_RECENT_SECONDS = 3600
_PENDING_BANNER = ("", "#" * 76, " - PENDING JOBS" * 5, "#" * 76)
_STATES: dict[str, Callable[[Task], bool]] = {
    "hu": lambda row: "user" in row.holds,
    "ho": lambda row: "operator" in row.holds,
    "hs": lambda row: "system" in row.holds,
    "hd": lambda row: bool(predecessors(row, each_task=True)),
    "hj": lambda row: bool(predecessors(row)),
    "ha": lambda row: row.state is State.PENDING and row.spec.start_after > time.time(),
    "h": lambda row: any(test(row) for key, test in _STATES.items() if len(key) == 2),
    "p": lambda row: row.state is State.PENDING,
    "r": lambda row: is_placed(row) and row.state is not State.SUSPENDED,
    "s": lambda row: row.state is State.SUSPENDED,
    "z": lambda row: row.state not in LIVE,
    "a": lambda row: row.state in LIVE,
}
_Place = instances.View | instances.Elsewhere


def main(argv: Sequence[str], context: Context) -> int:
    return run(GRAMMAR, _qstat, argv, context)


def _qstat(options: Options, context: Context) -> int:
    context.advise(options.warnings)
    if "-j" in options:
        return _details(options, context)
    no_operands(options)
    groups, states = _letters(options, "-g", "cdt"), _letters(options, "-qs", "acdosuACDES")
    _letters(options, "-explain", "acAE")
    views = {name for name in ("-r", "-t", "-ext", "-pri", "-urg") if name in options}
    views |= {"-t"} if "t" in groups else set()
    views |= {"-f"} if options.last("-f", "-F", "-explain") else set()
    site, xml = Site(context.client), "-xml" in options
    queues: list[instances.View] = []
    if "-f" in views or "c" in groups or options.last("-q", "-qs"):
        patterns = listed(options, "-q") or ["*"]
        named = [instance for pattern in patterns for instance in site.instances(pattern)]
        if "-q" in options and not named:
            context.advise(["no queue matches; qconf -sql lists them"])
            return 1
        queues = [v for v in instances.views(site, named) if not states or states & set(v.states)]
    if "c" in groups:
        lines = instances.summary(queues, xml)
        context.print(*(document("job_info", "qstat/qstat", lines) if xml else lines))
        return 0
    jobs = entries(_rows(options, queues, context), "d" in groups)
    if views & {"-t", "-f"}:
        jobs = by_host(jobs, each_slot="-t" in views)
    context.print(*(_xml if xml else _text)(jobs, queues, views, options, site))
    return 0


def _letters(options: Options, name: str, allowed: str) -> set[str]:
    given = "".join(listed(options, name))
    if set(given) - set(allowed):
        choices = f"{', '.join(allowed[:-1])} or {allowed[-1]}"
        raise QyardError(f"{name} takes {choices}, not {quoted(given)}")
    return set(given)


def _rows(options: Options, queues: Sequence[instances.View], context: Context) -> list[Task]:
    own = login(context).user
    users = [own if name == "$user" else name for name in listed(options, "-u") or [own]]
    letters = options.text("-s", "a")
    states = re.findall("|".join(_STATES), letters)
    if "".join(states) != letters or not states:
        raise QyardError(f"-s: {quoted(letters)} is not made of {', '.join(_STATES)}")
    rows = selection.live_rows(context.client, users)
    if "z" in states:
        recent = Filter(states=frozenset(State) - LIVE, ended_after=time.time() - _RECENT_SECONDS)
        rows += (row for row in context.client.tasks(recent) if matches_any(row.owner.name, users))
    if "-s" in options:
        rows = [row for row in rows if any(_STATES[state](row) for state in states)]
    if options.last("-q", "-qs"):
        places = {(view.queue.name, host) for view in queues for host in (view.node.name, "")}
        rows = [row for row in rows if any((row.spec.queue, at) in places for at in _hosts(row))]
    if names := listed(options, "-pe"):
        rows = [
            r for r in rows if (pe := parallel_environment(r.spec)) and matches_any(pe[0], names)
        ]
    return rows


def _hosts(row: Task) -> list[str]:
    return [share.node for share in row.allocation if is_placed(row)] or [""]


def _by_queue(
    jobs: list[Entry], queues: list[instances.View], views: set[str], options: Options, site: Site
) -> Iterator[tuple[_Place, dict[str, tuple[str, str]], list[Entry]]]:
    wanted = listed(options, "-F")
    for view in queues:
        own = [entry for entry in jobs if entry.instance == view.name]
        offered = view.resources(site) if "-F" in options else {}
        if own or "-ne" not in options:
            yield view, {n: offered[n] for n in offered if not wanted or n in wanted}, own
    away: dict[str, list[Entry]] = {}
    for entry in jobs:
        if entry.running and entry.row.away:
            away.setdefault(entry.instance, []).append(entry)
    for name, own in sorted(away.items()):
        slots = len(own) if "-t" in views else sum(entry.slots for entry in own)  # -t: one each.
        yield instances.Elsewhere(name, slots), {}, own


def _text(
    jobs: list[Entry], queues: list[instances.View], views: set[str], options: Options, site: Site
) -> Iterator[str]:
    table = job_table.Table(views)
    if "-f" not in views:
        yield from table.header() if jobs else ()
        yield from table.lines(jobs)
        return
    for at, (view, offered, own) in enumerate(_by_queue(jobs, queues, views, options, site)):
        yield from instances.HEADER[bool(at) :]
        yield view.line()
        if "-explain" in options and isinstance(view, instances.View) and view.node.state != "up":
            yield f"\thost is {view.node.state}{': ' if view.node.note else ''}{view.node.note}"
        yield from (f"\t{source}:{name}={value}" for name, (source, value) in offered.items())
        yield from table.lines(own)
    if waiting := [entry for entry in jobs if not entry.running]:
        yield from _PENDING_BANNER
        yield from table.lines(waiting)


def _xml(
    jobs: list[Entry], queues: list[instances.View], views: set[str], options: Options, site: Site
) -> Iterator[str]:
    running: list[str] = []
    if "-f" in views:
        for view, offered, own in _by_queue(jobs, queues, views, options, site):
            values = (
                leaf("resource", v, name=n, type=source) for n, (source, v) in offered.items()
            )
            running += branch("Queue-List", [*view.elements(), *values, *job_lists(own, views)])
    else:
        running += job_lists((entry for entry in jobs if entry.running), views)
    waiting = job_lists((entry for entry in jobs if not entry.running), views)
    children = [*branch("queue_info", running), *branch("job_info", waiting)]
    yield from document("job_info", "qstat/qstat", children)


def _details(options: Options, context: Context) -> int:
    from qyard.dialects.sge import job_detail, job_detail_xml

    client, xml = context.client, "-xml" in options
    words = listed(options, "-j") + options.operands
    pending = client.tasks(Filter(states=frozenset({State.PENDING})))
    if not words and not xml:
        reasons = {f"job {row.job} {row.waiting.detail}": 0 for row in pending if row.waiting}
        context.print(*(f"{'scheduling info:':<28}{reason}" for reason in reasons))
        return 0
    wanted = list(map(selection.parse_target, words))
    found = selection.find(client, wanted, ["*"])
    unique = {job: own for rows in found for job, own in selection.by_job(rows).items()}
    waiting = [row for row in pending if row.awaits_dependencies] if unique or not words else []
    jobs = [job_detail.describe(client, unique[job], waiting) for job in sorted(unique)]
    names = [target.word for target in wanted]
    if xml:
        known = jobs or not names
        context.print(*(job_detail_xml.detailed(jobs) if known else job_detail_xml.unknown(names)))
    elif not jobs:
        context.warn(f"Following jobs do not exist: \n{', '.join(names)}")
        return 1
    else:
        context.print(*(line for job in jobs for line in (job_detail.RULE, *job_detail.lines(job))))
    return 0
