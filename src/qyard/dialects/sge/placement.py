"""Where a job may run: `-q`, `-l hostname` and `-pe`."""

from collections.abc import Mapping
from typing import Any

from msgspec.structs import replace

from qyard.dialects import layouts
from qyard.dialects.options import Given
from qyard.dialects.sge.frontend import Rejection, bad_value, items, matches, unable
from qyard.dialects.sge.resources import COMPLEXES
from qyard.dialects.sge.site import ENVIRONMENT_RESOURCE, ONE_HOST, ROUND_ROBIN, STOCK_QUEUE, Site
from qyard.dialects.sge.values import parse_slots
from qyard.model.errors import QyardError
from qyard.model.spec import Chunk, JobSpec, Layout
from qyard.model.text import printable, quoted


def unknown_queue(name: str) -> str:
    return unable(f'Job was rejected because job requests unknown queue "{printable(name)}"')


def offered_by_queues(requests: Mapping[str, str], site: Site) -> dict[str, set[str]]:
    """For each request that queues answer, and not hosts, the queues that meet it."""
    if not (others := requests.keys() - COMPLEXES.keys()):
        return {}
    offers, spelt = site.offers(), {"1": "true", "0": "false"}

    def meets(value: str, wanted: str) -> bool:
        return matches(spelt.get(value, value.lower()), spelt.get(wanted, wanted.lower()))

    return {
        name: {queue for queue, value in offers[name].items() if meets(value, requests[name])}
        for name in (others & offers.keys()) - site.features().keys()
    }


def place(
    given: Given | None, requests: Mapping[str, str], site: Site, warnings: list[str]
) -> dict[str, Any]:
    """The spec's `queue` and `nodes`, as far as they were asked for."""
    fields: dict[str, Any] = {}
    wanted = items(given.value if given else requests.get("qname", ""))
    if offered := offered_by_queues(requests, site):
        able = sorted(set.intersection(*offered.values()))
        parts = [pattern.partition("@") for pattern in wanted or ["*"]]
        wanted = [
            q + at + host for name, at, host in parts for q in able if matches(q, name or "*")
        ]
        if not wanted:
            message = f"-l: no queue that the job may use has such {', '.join(sorted(offered))}"
            raise Rejection(message, unable("error: no suitable queues"), explain=True)
    if wanted:
        fields = _queue(wanted, site, warnings)
    if (host := requests.get("hostname")) and site.running:
        nodes = [node.name for node in site.hosts(host)]
        fields["nodes"] = tuple(name for name in nodes if name in (fields.get("nodes") or nodes))
        if not fields["nodes"]:
            message = f"-l hostname: no host of the queue matches {quoted(host)}; qhost lists them"
            raise Rejection(message, unable(f'can\'t resolve hostname "{printable(host)}"'))
    elif host:
        fields["nodes"] = (printable(host),)
    return fields


def _queue(wanted: list[str], site: Site, warnings: list[str]) -> dict[str, Any]:
    name, _, host = printable(wanted[0]).partition("@")
    if not site.running:
        queue = "" if name in (STOCK_QUEUE, "*") else name
        return {"queue": queue, "nodes": (host,) if host and host[0] not in "*@" else ()}
    found = [instance for pattern in wanted for instance in site.instances(pattern)]
    if not found:
        if host and site.queues(name or "*"):
            message = f"-q: no host of the queue matches {quoted(host)}; qstat -f lists them"
            raise Rejection(message, unknown_queue(wanted[0]))
        return {"queue": name, "nodes": ()}  # The server has an alias for it, or names the fix.
    names = list(dict.fromkeys(queue.name for queue, _ in found))
    default = site.status.settings.default_queue
    chosen = default if default in names else names[0]
    if len(names) > 1:
        warnings.append(f"-q: a job waits in one queue, and this one goes to {chosen}")
    hosts = dict.fromkeys(node.name for queue, node in found if queue.name == chosen)
    everywhere = len(hosts) == len(site.instances(chosen)) and not host
    return {"queue": chosen, "nodes": () if everywhere else tuple(hosts)}


def parallel_environment(given: Given, spec: JobSpec, site: Site) -> tuple[str, int]:
    """Its name, and the slots that the job gets. `spec` says which hosts may give them."""
    pattern, text = given.values
    try:
        least, most = parse_slots(text)
    except QyardError as error:
        raise bad_value(given, str(error), not_a_number(text), 7) from None
    if not least:
        original = unable('"job" rejected: pe range must be greater than zero')
        raise bad_value(given, "a job needs at least one slot", original)
    name = next((name for name in ("smp", *site.environments()) if matches(name, pattern)), None)
    if name is None:
        reason = f'the requested parallel environment "{printable(pattern)}" does not exist'
        message = (
            f"there is no parallel environment {quoted(pattern)}: use smp, or define it with "
            "qconf -ap"
        )
        raise bad_value(given, message, unable(f"job rejected: {reason}"))
    rule = site.environment(name)["allocation_rule"]
    unit = _slots_per_host(rule) or 1
    if (fewest := -(-least // unit) * unit) > most:
        message = f"{name} gives {unit} slots on each host: ask for a multiple of that"
        raise bad_value(given, message, unable("error: no suitable queues"))
    if fewest == most or not site.running:
        return name, fewest
    status = site.status
    rooms = [max(node.cpus - node.used_cpus, 0) for node in layouts.open_nodes(status, spec)]
    if _slots_per_host(rule):
        rooms = [unit for room in rooms if room >= unit]
    free = max(rooms, default=0) if rule == ONE_HOST else sum(rooms)
    free = min(free, most, status.free_resources.get(ENVIRONMENT_RESOURCE + name, most))
    return name, max(fewest, free // unit * unit)


def _slots_per_host(rule: str) -> int:
    return int(rule) if rule.isdecimal() and len(rule) < 10 else 0


def arrangement(environment: str, slots: int, site: Site) -> Layout:
    rule = site.environment(environment)["allocation_rule"]
    if each := _slots_per_host(rule):
        return Layout((Chunk(slots // each, each, slots=each),), most_per_node=1)
    return Layout((Chunk(slots),), most_nodes=int(rule == ONE_HOST), widely=rule == ROUND_ROBIN)


def spread(layout: Layout, fields: Mapping[str, Any]) -> dict[str, Any]:
    """`fields` have the memory of all slots together, which goes with them to their hosts."""
    slots = sum(chunk.count * chunk.cpus for chunk in layout.chunks)
    chunks = (replace(each, memory=fields["memory"] // slots * each.cpus) for each in layout.chunks)
    layout = replace(layout, chunks=tuple(chunks))
    return layouts.spec_fields(layout, 0, fields["gpus"], fields["features"])


def counted(environment: str, slots: int, site: Site) -> dict[str, int]:
    """What a job takes of its parallel environment, if that has a number of slots."""
    resource = ENVIRONMENT_RESOURCE + environment
    limited = environment and site.running and resource in site.status.settings.resource
    return {resource: slots} if limited else {}


def not_a_number(text: str) -> str:
    return (
        "qsub: Numerical value invalid!\n"
        f'The initial portion of string "{printable(text)}" contains no decimal number'
    )
