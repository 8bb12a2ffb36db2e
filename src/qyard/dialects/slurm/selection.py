"""The options by which squeue, sacct and scancel choose jobs."""

import os
from collections.abc import Callable

from qyard.command.context import Context
from qyard.dialects.environment import login
from qyard.dialects.options import Options
from qyard.dialects.slurm.frontend import Failure, listed
from qyard.dialects.slurm.jobs import Job, Target, parse_target, split_ids, state_named
from qyard.dialects.slurm.notation import user_name
from qyard.formats import hostlist
from qyard.model.errors import QyardError
from qyard.model.filters import Filter
from qyard.model.indices import Ref
from qyard.model.text import printable

Complaint = Callable[[str], Failure]
"""Makes a command's own failure from the word that it could not use."""


def targets(texts: list[str], complaint: Complaint) -> list[Target]:
    found = []
    for text in split_ids(texts):
        try:
            found.append(parse_target(text))
        except QyardError:
            raise complaint(printable(text[:200])) from None
    return found


def check_known(job: int, since: float, context: Context) -> None:
    if not context.client.counts(Filter(refs=(Ref(job),), ended_after=since)):
        raise Failure("slurm_load_jobs error: Invalid job id specified", bare=True)


def states(words: list[str], complaint: Complaint) -> set[str]:
    found = set()
    for word in words:
        name = state_named(word)
        if name is None:
            raise complaint(printable(word[:200]))
        found.add(name)
    return found


def users(options: Options, context: Context, on_unknown: Callable[[str], None]) -> tuple[str, ...]:
    names = [login(context).user] if "--me" in options.grammar.by_name and "--me" in options else []
    for given in listed(options, "--user"):
        name = user_name(given)
        if name is None and given not in context.client.users():
            on_unknown(printable(given))
        names.append(name or printable(given))
    return tuple(names)


def job_names(options: Options) -> tuple[bytes, ...]:
    """A name with a comma is looked for both whole and as a list."""
    whole = [given.value for given in options.all("--name")]
    return tuple(map(os.fsencode, dict.fromkeys((*whole, *listed(options, "--name")))))


def queues(options: Options) -> tuple[str, ...]:
    return tuple(map(printable, listed(options, "--partition")))


def remaining_test(options: Options) -> Callable[[Job], bool]:
    """For what a `Filter` cannot say."""
    nodes = {host for given in options.all("--nodelist") for host in given.parsed(hostlist.expand)}
    accounts, qos = (set(map(str.lower, listed(options, name))) for name in ("--account", "--qos"))
    kept = listed(options, "--reservation") if "--reservation" in options.grammar.by_name else []
    return lambda job: (
        (not nodes or any(share.node in nodes for share in job.task.allocation))
        and (not accounts or job.account.lower() in accounts)
        and (not qos or job.qos.lower() in qos)
        and (not kept or job.spec.reservation in kept)
    )
