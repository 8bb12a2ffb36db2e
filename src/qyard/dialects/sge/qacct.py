"""`qacct`."""

import signal
import time
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from qyard.command.columns import Column, line
from qyard.command.context import Context
from qyard.dialects.options import Option, Options, refused
from qyard.dialects.sge import labels, resources, selection
from qyard.dialects.sge.entries import parallel_environment, slot_range
from qyard.dialects.sge.frontend import grammar, matches, no_operands, run
from qyard.dialects.sge.job_detail import RULE, group_name
from qyard.dialects.sge.job_table import DEPARTMENT, memory_integral
from qyard.dialects.sge.site import STOCK_QUEUE, Site
from qyard.dialects.sge.values import parse_date, scaled
from qyard.model.filters import Filter
from qyard.model.indices import Ref
from qyard.model.task import LIVE, Outcome, State, Task
from qyard.model.text import printable
from qyard.model.units import parse_integer

GRAMMAR = grammar(
    "qacct [OPTION...]",
    Option("-j", "JOB?", "the record of each task that ran, by id, name or pattern"),
    Option("-t", "FIRST-LAST:STEP", "with -j, only these tasks"),
    Option("-o -u", "USER?", "sum up by owner, or only for this one"),
    Option("-g", "GROUP?", "the same by group"),
    Option("-h", "HOST?", "the same by host"),
    Option("-q", "QUEUE?", "the same by queue"),
    Option("-pe", "NAME?", "the same by parallel environment"),
    Option("-slots", "COUNT?", "the same by slots"),
    Option("-P", "PROJECT?", "the same by project"),
    Option("-D", "DEPARTMENT?", "the same by department, of which there is one"),
    Option("-A", "ACCOUNT?", "the same by account"),
    Option("-b", "DATE", "jobs that started after [[CC]YY]MMDDhhmm[.SS]"),
    Option("-e", "DATE", "jobs that started before this"),
    Option("-d", "DAYS", "jobs that started in the last days, or in those after -b or before -e"),
    Option("-E", "", "-b, -e and -d go by the end of a job"),
    refused("-f", "FILE", "the records are in the cluster's store, not in a file"),
    refused("-l", "NAME=VALUE,...", "select with -q or -h"),
    refused("-ar", "ID?", "reservations leave no accounting records"),
)


class _Key(NamedTuple):
    option: str
    title: str
    value: Callable[[Task], str]


def _environment(row: Task) -> str:
    parallel = parallel_environment(row.spec)
    return printable(parallel[0]) if parallel else "NONE"


_KEYS = (
    _Key("-h", "HOST", lambda row: row.node),
    _Key("-q", "CLUSTER QUEUE", lambda row: row.spec.queue),
    _Key("-g", "GROUP", lambda row: printable(group_name(row.owner.gid))),
    _Key("-o", "OWNER", lambda row: printable(row.owner.name)),
    _Key("-P", "PROJECT", lambda row: printable(row.spec.account) or "NONE"),
    _Key("-D", "DEPARTMENT", lambda _: DEPARTMENT),
    _Key("-A", "ACCOUNT", lambda row: labels.account(row.spec)),
    _Key("-pe", "PE", _environment),
    _Key("-slots", "SLOTS", lambda row: str(row.cpus)),
)
_SUMS: dict[str, tuple[int, Callable[[Task], float]]] = {
    "WALLCLOCK": (13, lambda row: row.elapsed(0)),
    "UTIME": (13, lambda row: row.usage.user_seconds),
    "STIME": (13, lambda row: row.usage.system_seconds),
    "CPU": (13, lambda row: row.usage.cpu_seconds),
    "MEMORY": (18, lambda row: memory_integral(row.usage)),
    "IO": (18, lambda _: 0),
    "IOW": (18, lambda _: 0),
}
_UNMEASURED_SIZES = ("ixrss", "ismrss", "idrss", "isrss")
_UNMEASURED_COUNTS = "minflt majflt nswap inblock oublock msgsnd msgrcv nsignals nvcsw nivcsw"


def main(argv: Sequence[str], context: Context) -> int:
    return run(GRAMMAR, _qacct, argv, context)


def _qacct(options: Options, context: Context) -> int:
    no_operands(options)
    target = selection.parse_target(options.text("-j") or "*", options.text("-t"))
    rows = _rows(options, target, context)
    if "-j" in options:
        for row in rows:
            context.print(RULE, *(f"{key:<12} {value}" for key, value in _record(row)))
        if options.text("-j") and not rows:
            kind = "name" if target.job is None else "id"
            context.warn(f"error: job {kind} {target.word} not found")
            return 1
    if not options.text("-j"):
        context.print(*_totals([key for key in _KEYS if key.option in options], rows))
    return 0


def _rows(options: Options, target: selection.Target, context: Context) -> list[Task]:
    days = options.parsed("-d", parse_integer, 0) * 86400
    begin, end = options.parsed("-b", parse_date, 0.0), options.parsed("-e", parse_date, 0.0)
    if days and begin:
        end = end or begin + days
    elif days:
        begin = (end or time.time()) - days
    wanted = {key.value: options.text(key.option) for key in _KEYS if options.text(key.option)}
    if options.text("-q") == STOCK_QUEUE:
        wanted[_KEYS[1].value] = Site(context.client).queues(STOCK_QUEUE)[0].name
    refs = () if target.job is None else (Ref(target.job),)
    ended = Filter(refs=refs, states=frozenset(State) - LIVE, ended_after=begin or None)
    return [
        row
        for row in context.client.tasks(ended)
        if row.started and row.outcome
        if row.job == target.job or (not refs and matches(printable(row.spec.name), target.word))
        if selection.chosen(row, target)
        if begin <= (row.outcome.at if "-E" in options else row.started) <= (end or float("inf"))
        if all(matches(value(row), pattern) for value, pattern in wanted.items())
    ]


def _failure(outcome: Outcome) -> tuple[int, str]:
    if outcome.state in (State.TIMEOUT, State.OUT_OF_MEMORY):
        return 37, "qmaster enforced h_rt, h_cpu, or h_vmem limit"
    if outcome.state is State.LAUNCH_FAILED:
        if "cannot enter" in outcome.detail:
            return 28, "changing into working directory"
        if "cannot run" in outcome.detail:
            return 27, "searching requested shell"
        return 26, "opening input/output file"
    plain = outcome.state in (State.COMPLETED, State.FAILED)
    return (0, "") if plain else (100, "assumedly after job")


def _record(row: Task) -> Iterator[tuple[str, str]]:
    assert row.outcome and row.started
    spec, usage, outcome = row.spec, row.usage, row.outcome
    for key, value in (
        ("qname", spec.queue),
        ("hostname", row.node),
        ("group", group_name(row.owner.gid)),
        ("owner", row.owner.name),
        ("project", printable(spec.account) or "NONE"),
        ("department", DEPARTMENT),
        ("jobname", printable(spec.name)),
        ("jobnumber", row.job),
        ("taskid", row.index),
        ("account", labels.account(spec)),
        ("priority", spec.priority),
        ("qsub_time", time.ctime(row.submitted)),
        ("start_time", time.ctime(row.started)),
        ("end_time", time.ctime(outcome.at)),
        ("granted_pe", _environment(row)),
        ("slots", row.cpus),
    ):
        yield key, "undefined" if value is None else printable(str(value)).ljust(20)
    code, why = _failure(outcome)
    yield "failed", f"{code:<3} {':' if why else ' '}{' ' if why else ''}{why}"
    killed = f" ({signal.strsignal(outcome.signal)})" if outcome.signal else ""
    yield "exit_status", f"{outcome.exit_code or 0:<20}{killed}"
    yield "ru_wallclock", f"{row.elapsed(0):.0f}s"
    yield "ru_utime", f"{usage.user_seconds:.3f}s"
    yield "ru_stime", f"{usage.system_seconds:.3f}s"
    yield "ru_maxrss", f"{scaled(usage.peak_memory)}B"
    yield from ((f"ru_{name}", "0.000B") for name in _UNMEASURED_SIZES)
    yield from ((f"ru_{name}", "0".ljust(20)) for name in _UNMEASURED_COUNTS.split())
    yield "cpu", f"{usage.cpu_seconds:.3f}s"
    yield "mem", f"{scaled(memory_integral(usage) * 2**30)}Bs"
    yield "io", "0.000B"
    yield "iow", "0.000s"
    yield "maxvmem", f"{scaled(usage.peak_memory)}B"
    yield "arid", "undefined"
    yield "ar_sub_time", "undefined"
    requests = resources.requested(spec) | (
        {"h_rt": str(spec.time_limit)} if spec.time_limit else {}
    )
    category = [f"-l {resources.join(dict(sorted(requests.items())))}"] if requests else []
    if parallel := parallel_environment(spec):
        category.append(f"-pe {parallel[0]} {slot_range(*parallel[1:])}")
    yield "category", printable(" ".join(category)) or "NONE"


def _totals(keys: Sequence[_Key], rows: Sequence[Task]) -> Iterator[str]:
    groups: dict[tuple[str, ...], list[Task]] = {}
    for row in rows:
        groups.setdefault(tuple(key.value(row) for key in keys), []).append(row)
    titles = [key.title for key in keys]
    widths = (max(map(len, cells)) for cells in zip(titles, *groups, strict=True))
    columns = [
        Column(width, key.option == "-slots") for key, width in zip(keys, widths, strict=True)
    ]
    columns += (Column(width, right=True) for width, _ in _SUMS.values())
    header = line(columns, [*titles, *_SUMS]).rstrip()
    yield from ([] if keys else ["Total System Usage"]) + [header, "=" * len(header)]
    for names, own in sorted(groups.items()):
        wallclock, *others = (sum(map(measure, own)) for _, measure in _SUMS.values())
        sums = [f"{wallclock:.0f}", *(f"{each:.3f}" for each in others)]
        yield line(columns, [*names, *sums]).rstrip()
