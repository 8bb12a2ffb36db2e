"""`scontrol show`."""

from collections.abc import Callable, Iterable

from qyard.command.context import Context
from qyard.dialects.options import Options
from qyard.dialects.slurm import jobs, records, reservations, selection
from qyard.dialects.slurm.frontend import Failure
from qyard.dialects.slurm.jobs import MIN_JOB_AGE, Job, Target
from qyard.dialects.slurm.notation import Calendar
from qyard.dialects.slurm.records import Record
from qyard.dialects.slurm.steps import steps_of
from qyard.formats import hostlist
from qyard.local import heads, site
from qyard.model.filters import Filter
from qyard.model.text import printable, quoted

Shower = Callable[[str, Options, Context], int]


def show(words: list[str], options: Options, context: Context) -> int:
    entity, _, attached = words[0].partition("=")
    entity = entity.lower()
    names = (name for name in ENTITIES if len(entity) > 1 and name.startswith(entity))
    found = _SPELLINGS.get(entity) or next(names, None)
    if found is None:
        raise Failure(
            f"invalid entity:{printable(words[0])} for keyword:show ",
            bare=True,
            hint=f"scontrol shows {', '.join(ENTITIES)}",
            quiet=True,
        )
    if len(words) > 2:
        raise Failure("too many arguments for keyword:show", bare=True)
    name = attached or "".join(words[1:])
    return ENTITIES[found](name if "host" in found else name.rpartition("=")[2], options, context)


def _print(found: Iterable[Record], none: str, options: Options, context: Context) -> int:
    if "--oneliner" in options:
        lines = [" ".join(record) for record in found]
    else:
        lines = ["\n   ".join(record) + "\n" for record in found]
    context.print(*lines or [none])
    return 0


def _not_found(message: str, context: Context) -> int:
    context.print(printable(message))
    return 1


def _recent(name: str, context: Context) -> tuple[list[Target], list[Job]]:
    invalid = Failure("scontrol_print_job error: Invalid job id specified", bare=True)
    targets, calendar = selection.targets([name], lambda _: invalid), Calendar(context.environment)
    refs = tuple(target.ref for target in targets)
    since = calendar.now - MIN_JOB_AGE
    found = jobs.collapsed(
        context.client.tasks(Filter(refs=refs, ended_after=since)), calendar, refs
    )
    if refs and not found:
        selection.check_known(refs[0].job, since, context)
    return targets, found


def _jobs(name: str, options: Options, context: Context) -> int:
    _, found = _recent(name, context)
    if name and not found:
        return _not_found(f"Job {name} not found", context)
    jobs.foresee(found, context.client, if_quick=True)
    found.sort(key=lambda job: (job.task.job, job.number != job.task.job))
    return _print(map(records.job_record, found), "No jobs in the system", options, context)


def _steps(name: str, options: Options, context: Context) -> int:
    targets, found = _recent(name, context)
    steps = [step for job in found for step in steps_of(job, job.task.steps) if not step.outcome]
    steps = [step for step in steps if not targets or step.matches(targets)]
    if name and not steps:
        return _not_found(f"Job step {name} not found", context)
    return _print(map(records.step_record, steps), "No steps in the system", options, context)


def _nodes(names: str, options: Options, context: Context) -> int:
    status = context.client.status()
    known = {node.name: node for node in status.nodes}
    wanted = hostlist.expand(names) or sorted(known, key=hostlist.natural_order)
    if unknown := [name for name in wanted if name not in known]:
        return _not_found(f"Node {unknown[0]} not found", context)
    found = (records.node_record(known[name], status) for name in wanted)
    return _print(found, "No nodes in the system", options, context)


def _partitions(name: str, options: Options, context: Context) -> int:
    status = context.client.status()
    found = [records.partition_record(q, status) for q in status.job_queues if name in ("", q.name)]
    if name and not found:
        return _not_found(f"Partition {name} not found", context)
    return _print(found, "No partitions in the system", options, context)


def _licenses(name: str, options: Options, context: Context) -> int:
    status = context.client.status()
    wanted = [each for each in status.settings.resource if name in ("", each)]
    if name and not wanted:
        return _not_found(f"License {name} not found", context)
    found = (records.license_record(each, status) for each in wanted)
    return _print(found, "No licenses configured in Slurm.", options, context)


def _reservations(name: str, options: Options, context: Context) -> int:
    status, calendar = context.client.status(), Calendar(context.environment)
    wanted = [each for each in status.reservations if name in ("", each.name)]
    if name and not wanted:
        return _not_found(f"Reservation {name} not found", context)
    found = (reservations.record(each, status, calendar) for each in wanted)
    return _print(found, "No reservations in the system", options, context)


def _configuration(_: str, options: Options, context: Context) -> int:
    client, calendar = context.client, Calendar(context.environment)
    config = site.load(client.home) if client.home.is_site else None
    context.print(*records.configuration(client.status(), config, calendar), "")
    return ping([], options, context)


def ping(_: list[str], __: Options, context: Context) -> int:
    """Each head is asked itself, so this needs no leader."""
    client = context.client
    if not heads.load(client.home).heads:
        context.print(f"Slurmctld(primary) at {client.status().host} is UP")
        return 0
    from qyard.client.heads import survey

    found = survey(client.home)
    for index, each in enumerate(found):
        role = "primary" if not index else "backup" if len(found) == 2 else f"backup{index}"
        state = "DOWN" if each.state == "down" else "UP"
        context.print(f"Slurmctld({role}) at {each.head.name} is {state}")
    return int(all(each.state == "down" for each in found))


def _hostnames(text: str, _: Options, context: Context) -> int:
    hosts = hostlist.expand(text or context.environment.get("SLURM_JOB_NODELIST", ""))
    if not hosts:
        raise Failure("host list is empty", status=0)
    context.print(*map(printable, hosts))
    return 0


def _given_hosts(text: str) -> list[str]:
    if text.startswith("/"):
        with open(text, errors="surrogateescape") as file:
            text = file.read(1 << 20)
    if not (hosts := hostlist.expand(text)):
        raise Failure(hint=f"{quoted(text)} names no host")
    return hosts


def _hostlist(text: str, _: Options, context: Context) -> int:
    context.print(printable(hostlist.compress(_given_hosts(text))))
    return 0


def _sorted_hostlist(text: str, _: Options, context: Context) -> int:
    hosts = sorted(_given_hosts(text), key=hostlist.natural_order)
    context.print(printable(hostlist.compress(hosts)))
    return 0


ENTITIES: dict[str, Shower] = {
    "jobs": _jobs,
    "steps": _steps,
    "nodes": _nodes,
    "partitions": _partitions,
    "reservations": _reservations,
    "licenses": _licenses,
    "config": _configuration,
    "hostnames": _hostnames,
    "hostlist": _hostlist,
    "hostlistsorted": _sorted_hostlist,
}
_SPELLINGS = {
    "jobid": "jobs",
    "nodename": "nodes",
    "partitionname": "partitions",
    "reservationname": "reservations",
}
