"""The options that `qsub`, `qalter` and `qpr` share, and the fields of a job that they set."""

import os
import re
import time
from typing import Any

from qyard.command.context import Context
from qyard.dialects.layouts import spec_fields
from qyard.dialects.nqs import limits, values
from qyard.dialects.options import Option, Options, ignored
from qyard.model import bounds, ceilings
from qyard.model.delivery import split_host
from qyard.model.errors import QyardError
from qyard.model.spec import Chunk, JobSpec, Layout
from qyard.model.templates import literal
from qyard.model.text import quoted
from qyard.model.units import parse_integer

USUAL_PRIORITY, TOP_PRIORITY = 31, 63
"""The first is 0 in the core."""
_LETTERS = {"stdout": "o", "stderr": "e", "report": "j"}

OF_ANY_REQUEST = (
    Option("-q", "QUEUE[@HOST]", "the queue"),
    Option("-r", "NAME", "the request's name"),
    Option("-a", "TIME", "start no earlier than this, such as 'tomorrow 11:30pm'"),
    Option("-p", "PRIORITY", "within its queue, from 0 to 63; 31 unless given"),
    Option("-mb", "", "mail when it begins"),
    Option("-me", "", "mail when it ends"),
    Option("-mu", "USER", "who gets the mail"),
)
OF_DEVICE_REQUESTS = (
    Option("-f", "FORM", "use only a device that has this form"),
    Option("-n", "COPIES", "so many copies"),
)
OPTIONS = (
    *OF_ANY_REQUEST,
    Option("-o", "PATH", "the file or directory for stdout; HOST:/PATH is on that host"),
    Option("-e", "PATH", "the file or directory for stderr"),
    Option("-eo", "", "stderr goes into the file of stdout"),
    Option("-j", "PATH", "the file or directory for a job report (JOR)"),
    Option("-jr", "", "a job report beside the output, as NAME.jNUMBER"),
    Option("-ko", "", "keep stdout on the host that runs it"),
    Option("-ke", "", "keep stderr there"),
    Option("-ro", "", "write stdout to its file as it runs, without spooling"),
    Option("-re", "", "write stderr so"),
    Option("-s", "SHELL", "runs the script, whatever its #! line says"),
    Option("-nr", "", "never run it a second time"),
    Option("-lP", "NODES", "an MPI request on so many nodes, each with the CPUs of -c"),
    *limits.OPTIONS,
    ignored("-lv", "SIZE", "only all temporary files together have a limit, -lV"),
    ignored("-nc", "", "requests are never checkpointed"),
    ignored("-bb -be", "", "nothing is written to terminals; -mb and -me send mail"),
)


def name(text: str) -> bytes:
    if not text or "/" in text:
        raise QyardError(f"{quoted(text)} cannot name a request: it is empty or holds '/'")
    return os.fsencode(text)


def node_count(text: str) -> int:
    return parse_integer(text, 1, bounds.CPUS)


def on_nodes(count: int, cpus: int) -> dict[str, Any]:
    """One part on each of so many nodes, with a slot for each CPU."""
    fields = spec_fields(Layout((Chunk(count, cpus, slots=cpus),), count, count, 1))
    return {"layout": fields["layout"], "cpus": fields["cpus"]}


def common_fields(options: Options, warnings: list[str]) -> dict[str, Any]:
    """Only those that an option names."""
    fields: dict[str, Any] = {}
    for flag, field, parse in (
        ("-q", "queue", str),
        ("-r", "name", name),
        ("-a", "start_after", lambda text: values.moment(text, time.time())),
        ("-p", "priority", lambda text: parse_integer(text, 0, TOP_PRIORITY) - USUAL_PRIORITY),
        ("-mu", "mail_to", lambda text: (text,)),
        ("-f", "form", str),
        ("-n", "copies", lambda text: parse_integer(text, 1)),
    ):
        if flag in options.grammar.by_name and (given := options.last(flag)):
            fields[field] = given.parsed(parse)
    if (given := options.last("-a")) and re.search(r"(?i)\b12(:00)*\s*pm", given.value):
        warnings.append(given.warning("to NQS, 12pm is the end of the day; noon is 12m"))
    if events := [event for flag, event in (("-mb", "start"), ("-me", "end")) if flag in options]:
        fields["mail_events"] = tuple(events)
    return fields


def fields(options: Options, warnings: list[str], before: JobSpec | None = None) -> dict[str, Any]:
    """All but the paths, as `Alter` takes them. `before` is a request that is being altered."""
    found = common_fields(options, warnings) | ceilings.spec_changes(limits.read(options, warnings))
    if "-s" in options:
        found["shell"] = os.fsencode(options.text("-s"))
    if "-nr" in options:
        found["rerunnable"] = False
    if before and "mail_events" in found:
        found["mail_events"] = tuple(dict.fromkeys((*before.mail_events, *found["mail_events"])))
    if "-lP" in options or (before and before.layout and "cpus" in found):
        had = before.least_nodes if before else 1
        each = found.get("cpus") or (before.cpus // had if before else 0) or 1
        found |= on_nodes(options.parsed("-lP", node_count, had), each)
    return found


def default_name(kind: str, array: bool) -> bytes:
    return b"{name}.%s{job}%s" % (_LETTERS[kind].encode(), b".{index}" * array)


def default_path(kind: str, array: bool, context: Context) -> bytes:
    return os.path.join(literal(os.fsencode(context.directory)), default_name(kind, array))


def output_fields(options: Options, array: bool, context: Context) -> dict[str, Any]:
    """Only those that an option names."""
    found: dict[str, Any] = {}
    if "-jr" in options:
        found["report"] = default_path("report", array, context)
    for kind, letter in _LETTERS.items():
        if given := options.last(f"-{letter}"):
            host, path = split_host(os.fsencode(given.value))
            if not path:
                raise given.error("the path is empty")
            found[kind] = literal(path := os.path.join(os.fsencode(context.directory), path))
            if path.endswith(b"/") or (not host and os.path.isdir(path)):
                found[kind] = os.path.join(found[kind], default_name(kind, array))
            if host:
                found.setdefault("output_hosts", {})[kind] = host
        if kind != "report" and (given := options.last(f"-k{letter}", f"-r{letter}")):
            mode = "keep" if given.spelling[1] == "k" else "direct"
            found.setdefault("output_modes", {})[kind] = mode
    if "-eo" in options:
        if given := options.last("-e", "-ke", "-re"):
            raise given.error("with -eo there is no file for stderr; leave out one of the two")
        found["stderr"] = b""
    return found
