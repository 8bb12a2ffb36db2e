"""The options that describe a job, for `submit`, `run` and `alter`."""

import os
import re
import time
from argparse import SUPPRESS, Namespace
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from qyard.cli.parser import Parser, checked
from qyard.client.jobs import checked_directory
from qyard.command.context import Context
from qyard.model import bounds
from qyard.model.errors import QyardError
from qyard.model.spec import Condition, Dependency, WarningSignal
from qyard.model.text import quoted
from qyard.model.units import parse_duration, parse_integer, parse_moment, parse_signal, parse_size


def _resources(text: str) -> list[tuple[str, int]]:
    pairs = (part.partition("=") for part in text.split(","))
    return [(name, parse_integer(count) if given else 1) for name, given, count in pairs]


def _dependencies(condition: Condition, text: str) -> list[Dependency]:
    found = []
    for word in re.split(r"[,:\s]+", text.strip()):
        match = re.fullmatch(r"([0-9]{1,15})(?:_([0-9]{1,10}))?", word)
        if not match:
            raise QyardError(f"{quoted(word)} is not a job id such as 12 or 12_3")
        found.append(Dependency(condition, int(match[1]), int(match[2]) if match[2] else None))
    return found


def _warning(text: str) -> WarningSignal:
    name, given, before = text.partition("@")
    return WarningSignal(parse_signal(name), parse_duration(before) if given else 60)


def _factor(text: str) -> float:
    if not re.fullmatch(r"[0-9]{1,3}(\.[0-9]{1,9})?x?", text):
        raise QyardError(f"{quoted(text)} is not a factor such as 2 or 1.5")
    return float(text.removesuffix("x"))


def _mail_events(text: str) -> list[str]:
    meanings = {"all": ["start", "end", "fail"], "begin": ["start"], "none": []}
    events = [event for word in text.lower().split(",") for event in meanings.get(word, [word])]
    if unknown := set(events) - set(meanings["all"]):
        raise QyardError(f"{quoted(min(unknown))} is not start, end, fail, all or none")
    return events


def limit_of(parse: Callable[[str], int]) -> Callable[[str], int]:
    return lambda text: 0 if text.lower() in ("none", "unlimited") else parse(text)


class _Option(NamedTuple):
    flags: str
    field: str
    metavar: str
    parse: Callable[[str], Any] | None
    """None for a switch."""
    help: str
    repeats: bool = False


def _after(condition: Condition, about: str) -> _Option:
    parse = partial(_dependencies, condition)
    return _Option(f"--{condition}", "dependencies", "IDS", parse, about, repeats=True)


# fmt: off
_OPTIONS = (
    _Option("-n --name", "name", "NAME", os.fsencode, "default: that of the script or program"),
    _Option("-q --queue", "queue", "QUEUE", str, "default: the default queue, if the job fits it"),
    _Option("-c --cpus", "cpus", "N", partial(parse_integer, least=1, most=bounds.CPUS),
            "default: 1"),
    _Option("-m --memory", "memory", "SIZE", limit_of(parse_size),
            "reserved and enforced, such as 4G"),
    _Option("-t --time", "time_limit", "TIME", limit_of(parse_duration),
            "such as 90s, 2h30m or 1-12:00:00; a bare number is seconds"),
    _Option("-r --resource", "resources", "NAME[=N]", _resources, "a counted resource", True),
    _Option("--exclusive", "exclusive", "", None, "take a whole node"),
    _Option("-p --priority", "priority", "N", partial(parse_integer, least=-bounds.PRIORITY),
            "higher starts first within its queue; default: 0"),
    _Option("--nice", "nice", "N", partial(parse_integer, most=19), "0 to 19"),
    _Option("--start", "start_after", "WHEN", lambda text: parse_moment(text, time.time()),
            "no earlier than this, such as +2h, 22:00 or 2030-01-31T08:00"),
    _Option("-C --directory", "directory", "DIR", str, "default: the current one"),
    _Option("-i --input", "stdin", "PATH", os.fsencode, "a file to read as stdin"),
    _Option("-o --output", "stdout", "PATH", os.fsencode,
            "stdout; {job}, {index} and {name} are filled in"),
    _Option("-e --error", "stderr", "PATH", os.fsencode, "stderr; default: with stdout"),
    _Option("--append", "append", "", None, "add to existing output files"),
    _Option("--shell", "shell", "PATH", os.fsencode, "run the script or command with this shell"),
    _after(Condition.STARTED, "wait until these jobs have started"),
    _after(Condition.OK, "wait until these have completed, with exit status 0"),
    _after(Condition.NOT_OK, "wait until these have ended without completing"),
    _after(Condition.ENDED, "wait until these have ended in any way"),
    _after(Condition.EACH_OK, "each task waits for that task of these arrays to complete"),
    _after(Condition.EACH_ENDED, "each task waits for that task of these arrays to end"),
    _Option("--singleton", "singleton", "", None, "wait for your earlier jobs of the same name"),
    _Option("--throttle", "throttle", "N", limit_of(parse_integer),
            "run at most N tasks of the array at once"),
    _Option("--warn", "warning_signal", "SIGNAL[@TIME]", _warning,
            "send a signal TIME (default: 60s) before the time limit"),
    _Option("--rerunnable", "rerunnable", "", None, "start again if a reboot interrupts it"),
    _Option("--retry", "retries", "N", partial(parse_integer, most=bounds.RETRIES),
            "try up to N more times after a failure"),
    _Option("--retry-memory", "retry_memory_factor", "FACTOR", _factor,
            "multiply the memory after running out of it"),
    _Option("--retry-time", "retry_time_factor", "FACTOR", _factor,
            "multiply the time limit after reaching it"),
    _Option("--mail", "mail_events", "EVENTS", _mail_events, "start, end, fail or all", True),
    _Option("--mail-to", "mail_to", "ADDRESS", lambda text: text.split(","), "default: you", True),
    _Option("--comment", "comment", "TEXT", os.fsencode, "a note that is kept with the job"),
)
# fmt: on


def add_job_options(parser: Parser) -> None:
    group = parser.add_argument_group("the job")
    for option in _OPTIONS:
        how: dict[str, Any] = {"action": "store_true"}
        if option.parse:
            action = "extend" if option.repeats else "store"
            how = {"action": action, "type": checked(option.parse), "metavar": option.metavar}
        flags = option.flags.split()
        group.add_argument(*flags, dest=option.field, default=SUPPRESS, help=option.help, **how)


def spec_changes(options: Namespace, context: Context) -> dict[str, Any]:
    """The fields of `JobSpec` that the command line sets."""
    given = vars(options)
    changes = {option.field: given[option.field] for option in _OPTIONS if option.field in given}
    if changes.pop("singleton", False):
        changes.setdefault("dependencies", []).append(Dependency(Condition.SINGLETON))
    if "comment" in changes:
        changes["labels"] = {"comment": changes.pop("comment")}
    if "directory" in changes:
        changes["directory"] = checked_directory(os.fsencode(context.path(changes["directory"])))
    if "resources" in changes:
        changes["resources"] = dict(changes["resources"])
    return {
        field: tuple(value) if isinstance(value, list) else value
        for field, value in changes.items()
    }
