"""Taking out of an inventory what refers to nothing, so that the rest can be applied."""

from collections import Counter

from msgspec.structs import replace

from qyard.formats.migration.inventory import Inventory
from qyard.model import bounds
from qyard.model.accounts import Qos
from qyard.model.ceilings import NICE
from qyard.model.limits import AMOUNTS, JOBS, TIME, Limits, split_limit
from qyard.model.spec import DEFAULT_QOS


def repair(site: Inventory) -> None:
    _queues(site)
    _accounts(site)
    if len(site.settings) + len(site.queues) > bounds.SITE_EDITS:
        _share_node_settings(site)


def _queues(site: Inventory) -> None:
    default = site.settings.get(("default_queue", ""))
    if default not in site.queues:
        site.settings.pop(("default_queue", ""), None)
        if site.queues:
            site.set("default_queue", first := next(iter(site.queues)))
            site.omit(f"the default queue is {first}, since the files name none that they have")
        elif default:
            site.omit(f"the default queue {default} is not in these files")
    for name, queue in site.queues.items():
        for measure in ("cpus", "memory", "time"):
            if (
                0
                < (most := getattr(queue, f"max_{measure}"))
                < getattr(queue, f"default_{measure}")
            ):
                site.change_queue(name, **{f"default_{measure}": most})
                site.omit(f"the default {measure} of queue {name} is lowered to its maximum")
        for limit, most in queue.max_limits.items():
            if limit != NICE and most < queue.default_limits.get(limit, 0):
                site.change_queue(
                    name, default_limits=site.queues[name].default_limits | {limit: most}
                )
                site.omit(f"the default {limit} of queue {name} is lowered to its maximum")
        _need_qos(site, queue.qos)


def _need_qos(site: Inventory, name: str) -> None:
    if name not in ("", DEFAULT_QOS, *site.accounts.qos):
        site.accounts.qos[name] = Qos(name)
        site.omit(f"the QOS {name} is used but not defined in these files, so it has no limits")


def _accounts(site: Inventory) -> None:
    accounts = site.accounts
    keys = (key.partition(".") for key, _ in site.settings)
    resources = {name for key, _, name in keys if key in ("resource", "server_dyn_res")}
    measures = {*AMOUNTS, JOBS, TIME, *resources}

    def countable(whose: str, limits: Limits) -> Limits:
        kept = {name: cap for name, cap in limits.items() if split_limit(name)[1] in measures}
        for name in limits.keys() - kept:
            site.omit(f"the limit {name} of {whose} is left out: these files have no such resource")
        return kept

    for key, each in list(accounts.associations.items()):
        if each.queue and each.queue not in site.queues:
            del accounts.associations[key]
            site.omit(f"the association {key} is left out: these files have no such queue")
            continue
        accounts.associations[key] = replace(each, limits=countable(key, each.limits))
        for name in (*each.qos, each.default_qos):
            _need_qos(site, name)
    for name, qos in accounts.qos.items():
        accounts.qos[name] = replace(qos, limits=countable(f"the QOS {name}", qos.limits))
    places: dict[str, list[str]] = {}
    for each in accounts.associations.values():
        places.setdefault(each.user, []).append(each.account)
    for name, person in accounts.people.items():
        if person.default_account not in (own := places.get(name, [""])):
            person = replace(person, default_account=own[0])
            site.omit(f"{name} is not in their default account, which becomes {own[0] or 'none'}")
        led = tuple(each for each in person.coordinates if each in accounts.associations)
        if led != person.coordinates:
            site.omit(f"{name} coordinates an account that is not in these files")
        accounts.people[name] = replace(person, coordinates=led)


def _share_node_settings(site: Inventory) -> None:
    """One `apply` takes only so many. What every node has, the commonest can leave to all."""
    for key in ("cpus", "memory", "features", "gpus"):
        values = {node: site.settings.get((key, node)) for node in site.nodes}
        if values and all(values.values()):
            ((usual, _),) = Counter(values.values()).most_common(1)
            site.set(key, str(usual))
            site.omit(f"so many nodes have {key} {usual} that it is set for any without its own")
            for node in (node for node, value in values.items() if value == usual):
                del site.settings[key, node]
