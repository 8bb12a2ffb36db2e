"""The options that describe a job, for `submit`, `run` and `alter`."""

import os
import re
import time
from argparse import SUPPRESS, Namespace
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from qyard.cli.parser import Parser, checked
from qyard.client.job_shape import parse_count, parse_node_range
from qyard.client.jobs import checked_directory
from qyard.command.context import Context
from qyard.model import bounds
from qyard.model.delivery import Staged, split_host
from qyard.model.errors import QyardError
from qyard.model.spec import Condition, Dependency, WarningSignal
from qyard.model.text import printable, quoted
from qyard.model.units import parse_duration, parse_integer, parse_moment, parse_signal, parse_size


def parse_resources(text: str) -> list[tuple[str, int]]:
    pairs = (part.partition("=") for part in text.split(","))
    return [(printable(name), parse_integer(count) if given else 1) for name, given, count in pairs]


def parse_ceilings(text: str) -> list[tuple[str, int | None]]:
    from qyard.model import ceilings

    return ceilings.parse(text)


def _gpus(text: str) -> tuple[str, float]:
    """The type, and how many."""
    kind, _, amount = text.strip().lower().rpartition(":")
    if not kind and re.fullmatch(r"[0-9]*[a-z][\w.-]*", amount, re.ASCII):
        return ("", 0) if amount == "none" else (amount, 1)
    if share := re.fullmatch(r"([0-9]{1,3})/([1-9][0-9]{0,2})", amount):
        amount = f"{int(share[1]) * 1000 // int(share[2]) / 1000:g}"
    if not re.fullmatch(r"[0-9]{1,3}(\.0*)?|0?\.[0-9]{1,3}", amount):
        raise QyardError(f"{quoted(text)} is not GPUs such as 2, a100:2, or a part of one: 0.25")
    return printable(kind), float(amount)


def _features(text: str) -> list[tuple[str, ...]]:
    groups = (group.split("|") for group in printable(text).split(",") if text.lower() != "none")
    found = [tuple(map(str.strip, group)) for group in groups]
    if not all(map(all, found)):
        raise QyardError(f"{quoted(text)} is not a list of features such as avx512,intel|amd")
    return found


def parse_hosts(text: str) -> list[str]:
    """`all` and `none` both lift a restriction."""
    from qyard.formats import hostlist

    return [] if text.lower() in ("all", "none") else hostlist.expand(printable(text))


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


def _stage_in(text: str) -> list[Staged]:
    source, _, local = os.fsencode(text).partition(b"=")
    host, remote = split_host(source)
    return [Staged(local or _namesake(remote), host, remote)]


def _stage_out(text: str) -> list[Staged]:
    local, _, target = os.fsencode(text).partition(b"=")
    return [Staged(local, *split_host(target or _namesake(local)))]


def _namesake(path: bytes) -> bytes:
    """The same place below the job's directory, or else the same name in it."""
    path = os.path.normpath(path)
    folder, name = os.path.split(os.path.basename(path) if path.startswith((b"/", b"..")) else path)
    return os.path.join(folder or b".", b"" if re.search(rb"[*?[]", name) else name)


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
    _Option("-A --account", "account", "NAME", printable, "to charge; default: your default one"),
    _Option("--qos", "qos", "NAME", printable, "its quality of service"),
    _Option("--reservation", "reservation", "NAME", printable, "run in this reservation"),
    _Option("-c --cpus", "cpus", "N", parse_count, "for each rank, if it has ranks; default: 1"),
    _Option("-g --gpus", "gpus", "[TYPE:]N", _gpus,
            "on each node, such as 2 or a100:2; 0.25 shares one"),
    _Option("-N --nodes", "node_range", "N[-M]", parse_node_range,
            "so many nodes; it starts on the first"),
    _Option("--ranks", "rank_count", "N", parse_count,
            "room for N processes of mpirun or 'qyard step'; default: 1 per node"),
    _Option("--ranks-per-node", "ranks_per_node", "N", parse_count, "with --ranks, the most"),
    _Option("--feature", "features", "NAME", _features, "that its nodes have; A|B is either", True),
    _Option("--on", "nodes", "NODES", parse_hosts, "use only these, such as n[1-4],big", True),
    _Option("--not-on", "excluded_nodes", "NODES", parse_hosts, "use none of these", True),
    _Option("-m --memory", "memory", "SIZE", limit_of(parse_size),
            "reserved and enforced on each node, such as 4G"),
    _Option("-t --time", "time_limit", "TIME", limit_of(parse_duration),
            "such as 90s, 2h30m or 1-12:00:00; a bare number is seconds"),
    _Option("-r --resource", "resources", "NAME[=N]", parse_resources, "a counted resource", True),
    _Option("-l --limit", "ceilings", "NAME=VALUE", parse_ceilings,
            "such as cpu_time=1h,tmp_space=2G; 'qyard limits' lists them", True),
    _Option("--exclusive", "exclusive", "", None, "take whole nodes"),
    _Option("-p --priority", "priority", "N", partial(parse_integer, least=-bounds.PRIORITY),
            "higher starts first within its queue; default: 0"),
    _Option("--nice", "nice", "N", partial(parse_integer, most=19), "0 to 19"),
    _Option("--start", "start_after", "WHEN", lambda text: parse_moment(text, time.time()),
            "no earlier than this, such as +2h, 22:00 or 2030-01-31T08:00"),
    _Option("-C --directory", "directory", "DIR", str, "default: the current one"),
    _Option("-i --input", "stdin", "PATH", os.fsencode, "a file to read as stdin"),
    _Option("-o --output", "stdout", "PATH", os.fsencode,
            "stdout, or HOST:/PATH; {job}, {index} and {name} are filled in"),
    _Option("-e --error", "stderr", "PATH", os.fsencode, "stderr; default: with stdout"),
    _Option("--append", "append", "", None, "add to existing output files"),
    _Option("--report", "report", "PATH", os.fsencode, "a file for the job report"),
    _Option("--keep-output", "keep_output", "", None, "leave it on the node for 'qyard deliver'"),
    _Option("--direct-output", "direct_output", "", None, "write it at its path on the node"),
    _Option("--stage-in", "stage_in", "[HOST:]PATH[=TO]", _stage_in,
            "copy this to the node before the start", True),
    _Option("--stage-out", "stage_out", "PATH[=[HOST:]TO]", _stage_out,
            "copy this from the node after the end", True),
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
    """The fields of `JobSpec` that the command line sets, once `job_shape.shaped` is applied."""
    given = vars(options)
    changes = {option.field: given[option.field] for option in _OPTIONS if option.field in given}
    if changes.pop("singleton", False):
        changes.setdefault("dependencies", []).append(Dependency(Condition.SINGLETON))
    if "ceilings" in changes:
        from qyard.model import ceilings

        changes |= ceilings.spec_changes(dict(changes.pop("ceilings")))
    if "comment" in changes:
        changes["labels"] = {"comment": changes.pop("comment")}
    if "directory" in changes:
        changes["directory"] = checked_directory(os.fsencode(context.path(changes["directory"])))
    for kind in changes.keys() & {"stdout", "stderr", "report"}:
        host, changes[kind] = split_host(changes[kind])
        changes.setdefault("output_hosts", {})[kind] = host or None
    if modes := [mode for mode in ("keep", "direct") if changes.pop(f"{mode}_output", False)]:
        if len(modes) > 1:
            raise QyardError("give either --keep-output or --direct-output")
        changes["output_modes"] = dict.fromkeys(("stdout", "stderr"), modes[0])
    if "gpus" in changes:
        changes["gpu_type"], changes["gpus"] = changes["gpus"]
    if "resources" in changes:
        changes["resources"] = dict(changes["resources"])
    return {
        field: tuple(value) if isinstance(value, list) else value
        for field, value in changes.items()
    }
