"""The options that describe a job, for `submit`, `run` and `alter`."""

import os
import time
from argparse import SUPPRESS, Namespace
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from qyard.cli.parser import Parser, checked
from qyard.client.job_shape import parse_count, parse_node_range
from qyard.client.job_words import (
    limit_of,
    parse_ceilings,
    parse_dependencies,
    parse_factor,
    parse_features,
    parse_gpus,
    parse_hosts,
    parse_mail_events,
    parse_resources,
    parse_stage_in,
    parse_stage_out,
    parse_warning,
    settled,
)
from qyard.client.jobs import checked_directory
from qyard.command.context import Context
from qyard.model import bounds
from qyard.model.spec import Condition
from qyard.model.text import printable
from qyard.model.units import parse_duration, parse_integer, parse_moment, parse_size


class _Option(NamedTuple):
    flags: str
    field: str
    metavar: str
    parse: Callable[[str], Any] | None
    """None for a switch."""
    help: str
    repeats: bool = False


def _after(condition: Condition, about: str) -> _Option:
    parse = partial(parse_dependencies, condition)
    return _Option(f"--{condition}", "dependencies", "IDS", parse, about, repeats=True)


# fmt: off
_OPTIONS = (
    _Option("-n --name", "name", "NAME", os.fsencode, "default: that of the script or program"),
    _Option("-q --queue", "queue", "QUEUE", str, "default: the default queue, if the job fits it"),
    _Option("-A --account", "account", "NAME", printable, "to charge; default: your default one"),
    _Option("--qos", "qos", "NAME", printable, "its quality of service"),
    _Option("--reservation", "reservation", "NAME", printable, "run in this reservation"),
    _Option("-c --cpus", "cpus", "N", parse_count, "for each rank, if it has ranks; default: 1"),
    _Option("-g --gpus", "gpus", "[TYPE:]N", parse_gpus,
            "on each node, such as 2 or a100:2; 0.25 shares one"),
    _Option("-N --nodes", "node_range", "N[-M]", parse_node_range,
            "so many nodes; it starts on the first"),
    _Option("--ranks", "rank_count", "N", parse_count,
            "room for N processes of mpirun or 'qyard step'; default: 1 per node"),
    _Option("--ranks-per-node", "ranks_per_node", "N", parse_count, "with --ranks, the most"),
    _Option("--feature", "features", "NAME", parse_features,
            "that its nodes have; A|B is either", True),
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
    _Option("--stage-in", "stage_in", "[HOST:]PATH[=TO]", parse_stage_in,
            "copy this to the node before the start", True),
    _Option("--stage-out", "stage_out", "PATH[=[HOST:]TO]", parse_stage_out,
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
    _Option("--warn", "warning_signal", "SIGNAL[@TIME]", parse_warning,
            "send a signal TIME (default: 60s) before the time limit"),
    _Option("--rerunnable", "rerunnable", "", None, "start again if a reboot interrupts it"),
    _Option("--retry", "retries", "N", partial(parse_integer, most=bounds.RETRIES),
            "try up to N more times after a failure"),
    _Option("--retry-memory", "retry_memory_factor", "FACTOR", parse_factor,
            "multiply the memory after running out of it"),
    _Option("--retry-time", "retry_time_factor", "FACTOR", parse_factor,
            "multiply the time limit after reaching it"),
    _Option("--mail", "mail_events", "EVENTS", parse_mail_events,
            "start, end, fail or all", True),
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


def flag_of(field: str) -> str:
    return next((each.flags.split()[-1] for each in _OPTIONS if each.field == field), f"--{field}")


def spec_changes(options: Namespace, context: Context) -> dict[str, Any]:
    """The fields of `JobSpec` that the command line sets, once `job_shape.shaped` is applied."""
    given = vars(options)
    changes = {option.field: given[option.field] for option in _OPTIONS if option.field in given}
    if "directory" in changes:
        changes["directory"] = checked_directory(os.fsencode(context.path(changes["directory"])))
    return settled(changes)
