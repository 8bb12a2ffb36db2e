"""`qselect`."""

import operator
import os
import re
import time
from collections.abc import Callable, Sequence
from functools import partial

from qyard.command.context import Context
from qyard.dialects import posix
from qyard.dialects.options import Given, Grammar, Option, Options
from qyard.dialects.pbs import frame, values
from qyard.dialects.pbs.ids import Server
from qyard.dialects.pbs.job_attributes import hold_types
from qyard.dialects.pbs.job_control import parse_holds
from qyard.dialects.pbs.listing import FINISHED, Entry, Listing
from qyard.formats.accounting_fields import project
from qyard.model.errors import QyardError
from qyard.model.task import Task
from qyard.model.text import printable, quoted
from qyard.model.units import parse_flag, parse_integer

GRAMMAR = Grammar(
    "qselect [OPTION...]",
    (
        Option("-u", "USER,...", "these users' jobs"),
        Option("-q", "QUEUE[@SERVER]", "the jobs of this queue"),
        Option("-s", "STATES", "in any of these states, such as QW"),
        Option("-N", "NAME", "with this name"),
        Option("-h", "uos|n", "with exactly these holds"),
        Option("-r", "y|n", "those that may, or may not, run again"),
        Option("-p", ".OP.PRIORITY", "by priority; OP is eq, ne, lt, le, gt or ge"),
        Option("-l", "RESOURCE.OP.VALUE,...", "by what they ask for"),
        Option("-a", ".OP.TIME", "by their earliest start"),
        Option("-t", "a|c|q|s.OP.TIME", "by earliest start, creation, queueing or start"),
        Option("-A", "ACCOUNT", "by account"),
        Option("-P", "PROJECT", "by project"),
        Option("-x", "", "finished jobs too"),
        Option("-H", "", "only finished jobs"),
        Option("-T", "", "subjobs in place of their arrays"),
        Option("-J", "", "only arrays"),
        *frame.COMMON,
    ),
)

Test = Callable[[Entry], bool]
Measure = Callable[[Task], float | None]

_COMPARISON = re.compile(r"(\w*?)(?:\.(eq|ne|lt|le|gt|ge)\.|=)(.+)")
_TIMES: dict[str, Measure] = {
    "a": lambda task: task.spec.start_after or None,
    "c": lambda task: task.submitted,
    "q": lambda task: task.submitted,
    "s": lambda task: task.started,
}


def main(argv: Sequence[str], context: Context) -> int:
    return frame.run(GRAMMAR, _select, argv, context)


def _select(options: Options, context: Context) -> int:
    if options.operands:
        raise frame.UsageError(f"{quoted(options.operands[0])} is no option")
    tests = [given.parsed(partial(_test, given, context)) for given in options.given]
    server = Server(context)
    history = options.last("-x", "-H") is not None
    listing = Listing(server, context, history=history, subjobs="-T" in options)
    users = tuple(user.partition("@")[0] for user in options.text("-u").split(",") if user)
    for entry in listing.of_queue(server.known_queue_of(options.text("-q")), users):
        if all(test(entry) for test in tests):
            context.print(entry.id)
    return 0


def _test(given: Given, context: Context, text: str) -> Test:
    match given.option.names:
        case "-s":
            if not re.fullmatch("[BCEFHMQRSTUWX]+", text):
                raise QyardError(f"{quoted(text)} is not made of the letters BCEFHMQRSTUWX")
            return lambda entry: entry.state in text
        case "-h":
            parse_holds(text)
            return lambda entry: set(hold_types(entry.task)) == set(text)
        case "-N":
            return lambda entry: entry.task.spec.name == os.fsencode(text)
        case "-r":
            wanted = parse_flag(text)
            return lambda entry: entry.task.spec.rerunnable == wanted
        case "-p":
            return _compared(text, lambda task: task.spec.priority, _signed)
        case "-a":
            return _compared(text, _TIMES["a"], _moment)
        case "-t":
            if text[:1] not in _TIMES:
                raise QyardError(f"{quoted(text)} does not start with one of {', '.join(_TIMES)}")
            return _compared(text[1:], _TIMES[text[0]], _moment)
        case "-l":
            tests = [_resource_test(item, context) for item in posix.split_list(text)]
            return lambda entry: all(test(entry) for test in tests)
        case "-A":
            return lambda entry: entry.task.spec.account == text
        case "-P":
            return lambda entry: printable(project(entry.task.spec)) == text
        case "-H":
            return lambda entry: entry.state in FINISHED
        case "-T":
            return lambda entry: not entry.rows
        case "-J":
            return lambda entry: entry.task.array is not None
    return lambda _: True


def _signed(text: str) -> int:
    return parse_integer(text, -(2**31))


def _moment(text: str) -> float:
    return posix.moment(text, time.time(), ahead=False)


def _compared(text: str, measure: Measure, parse: Callable[[str], float]) -> Test:
    match = _COMPARISON.fullmatch(text)
    relation, value = (match[2] or "eq", match[3]) if match and not match[1] else ("eq", text)
    compare, limit = getattr(operator, relation), parse(value)
    return lambda entry: (own := measure(entry.task)) is not None and compare(int(own), limit)


def _resource_test(item: str, context: Context) -> Test:
    def warn(message: str) -> None:
        context.advise([message])

    match = _COMPARISON.fullmatch(item)
    if not match or not match[1]:
        raise QyardError(f"{quoted(item)} is not a comparison such as ncpus.gt.4")
    name = match[1]
    size, duration = partial(values.size, warn=warn), partial(values.duration, warn=warn)
    known: dict[str, tuple[Measure, Callable[[str], float]]] = {
        "ncpus": (lambda task: task.spec.cpus, parse_integer),
        "nodect": (lambda task: task.node_count, parse_integer),
        "mem": (lambda task: task.spec.total_memory or None, size),
        "walltime": (lambda task: task.spec.time_limit or None, duration),
        "cput": (lambda task: task.spec.cpu_time_limit or None, duration),
    }
    measure, parse = known.get(name, (lambda task: task.spec.resources.get(name), parse_integer))
    return _compared(item[len(name) :], measure, parse)
