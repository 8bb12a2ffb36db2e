"""The options with which `qyard account` changes an association or a QOS."""

from argparse import SUPPRESS, Namespace
from functools import partial
from typing import Any

from qyard.cli.parser import Parser, checked
from qyard.formats.limit_values import read_limit
from qyard.model import bounds
from qyard.model.errors import QyardError
from qyard.model.text import quoted
from qyard.model.units import parse_flag, parse_integer

_LIMITS = """
limits are KIND.MEASURE=VALUE, and the value none lifts one:
  running, queued            all jobs below the account, or in the QOS, together
  user_running, user_queued  those of each user
  job, job_node              one job; one job on any one node
  used                       decayed use, such as used.cpus=1000h
  promised, job_promised     amounts times the time limit, of running jobs; of one job
  ageing, user_ageing        waiting jobs that gain priority with age
the measures are jobs, cpus, memory, nodes, gpus, time and the counted resources.
Slurm's names work too: GrpTRES=cpu=4,mem=16G MaxJobs=2"""

_FIELDS = ("parent", "shares", "priority", "qos", "default_qos", "deny_on_limit")


def names(text: str) -> list[str]:
    return [] if text.lower() == "none" else text.replace(",", " ").split()


def _limit(text: str) -> dict[str, int | None]:
    name, equals, value = text.partition("=")
    if not equals:
        raise QyardError(f"{quoted(text)} is not a limit such as running.cpus=64")
    return read_limit(name, value)


def _priority(text: str) -> int | None:
    return None if text.lower() == "none" else parse_integer(text, -bounds.PRIORITY)


def add_outcome(parser: Parser) -> None:
    parser.add_argument("--dry-run", action="store_true", help="only show what would change")
    parser.add_json()


def add_changes(parser: Parser, *, of_qos: bool = False) -> None:
    parser.epilog = f"{_LIMITS.strip()}\n\n{parser.epilog}"
    parser.add_argument(
        "limits", nargs="*", type=checked(_limit), metavar="LIMIT=VALUE", help="see below"
    )
    add = partial(parser.add_argument, default=SUPPRESS)
    if of_qos:
        priority = checked(lambda text: _priority(text) or 0)
        add("--priority", type=priority, metavar="N", help="higher starts first")
        about = "refuse a job that is too large, and do not let it wait"
        add("--deny-on-limit", type=checked(parse_flag), metavar="yes|no", help=about)
    else:
        add("--parent", metavar="ACCOUNT", help="default: root")
        add("--shares", type=checked(parse_integer), metavar="N", help="against its siblings'")
        add("--priority", type=checked(_priority), metavar="N", help="higher starts first; or none")
        add("--qos", type=names, metavar="NAMES", help="that its jobs may use; none to inherit")
        default = "for jobs that name none; or none"
        add("--default-qos", type=lambda text: ",".join(names(text)), metavar="QOS", help=default)
    add("--description", metavar="TEXT")
    add_outcome(parser)


def read_changes(options: Namespace) -> dict[str, Any]:
    changes = {field: getattr(options, field) for field in _FIELDS if field in options}
    if options.limits:
        changes["limits"] = {name: cap for each in options.limits for name, cap in each.items()}
    if "description" in options:
        changes["labels"] = {"description": options.description or None}
    return changes
