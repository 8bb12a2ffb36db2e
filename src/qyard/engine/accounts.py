"""Changing accounts, and with them queues and settings, all or nothing."""

from collections.abc import Collection, Iterator, Mapping
from typing import Any, NamedTuple

from msgspec import Struct, structs, to_builtins
from msgspec.msgpack import encode

from qyard.engine import administration, controls, device_setup, overflow_setup
from qyard.engine.account_draft import Draft, differences
from qyard.engine.account_rights import check_rights
from qyard.engine.cluster import Cluster
from qyard.model import bounds
from qyard.model.access import Caller
from qyard.model.account_edits import Amendment, Edit, Subject, Verb
from qyard.model.account_tree import find, highest_of
from qyard.model.accounts import ROOT, Accounts, Association, Person, Qos, association_key
from qyard.model.actions import Cancel
from qyard.model.errors import Cause, QyardError
from qyard.model.limits import AMOUNTS, JOBS, TIME, split_limit
from qyard.model.setting_values import check_user_name
from qyard.model.settings import Assignment, resolve
from qyard.model.site import Device, Queue, Slurm
from qyard.model.task import Owner, Task
from qyard.model.text import unknown
from qyard.model.validation import check_length, check_range


class SiteEdits(NamedTuple):
    queues: Collection[Queue] = ()
    removed_queues: Collection[str] = ()
    assignments: Collection[tuple[str, str | None, str]] = ()
    """Key, value and host."""
    own_host: str = ""
    devices: Collection[Device] = ()
    removed_devices: Collection[str] = ()
    slurms: Collection[Slurm] = ()
    removed_slurms: Collection[str] = ()


_TABLES = ("queues", "devices", "failed_devices", "slurms")
"""Those of the site that edits change in place."""


class _Trial(Cluster):
    """Takes edits of queues and settings in place of a cluster, which stays as it is."""

    def __init__(self, cluster: Cluster, accounts: Accounts) -> None:
        vars(self).update(vars(cluster))
        tables = {name: dict(getattr(cluster.site, name)) for name in _TABLES}
        self.site = structs.replace(cluster.site, **tables)
        self.accounts = accounts

    def site_changed(self) -> None:
        pass


def amend(
    cluster: Cluster,
    caller: Caller,
    edits: Collection[Edit],
    site_edits: SiteEdits | None = None,
    *,
    dry_run: bool = False,
) -> tuple[list[Amendment], list[int]]:
    """What changes, and the jobs that are cancelled because they lose their association."""
    draft = Draft(cluster.accounts, edits)
    check_rights(cluster, caller, draft)
    trial = _Trial(cluster, draft.after)
    if site_edits:
        _edit_site(trial, caller.owner, site_edits)
    _check_references(trial, draft)
    usage = _usage_keys(cluster, draft)
    orphans = _orphans(cluster, draft)
    by, now = caller.owner.name, cluster.now
    of_site = [Amendment(now, by, *line) for line in _site_lines(cluster, trial)]
    of_accounts = [Amendment(now, by, *line) for line in _account_lines(draft)]
    check_length("list of changes", len(encode([of_site, of_accounts])), bounds.ACCOUNTS_BYTES)
    if not dry_run:
        for ref in [task.ref for task in orphans]:
            controls.control(cluster, caller.owner, Cancel(), ref)
        if of_site:
            for name in _TABLES:
                getattr(cluster.site, name).clear()
                getattr(cluster.site, name).update(getattr(trial.site, name))
            cluster.site.assignments = trial.site.assignments
        if of_accounts:
            accounts, after = cluster.accounts, draft.after
            accounts.associations, accounts.people = after.associations, after.people
            accounts.qos = after.qos
            cluster.changes.amendments += of_accounts
            cluster.accounts_changed()
        if of_site:
            cluster.site_changed()
        for key, seconds in usage.items():
            cluster.scheduler.tallies.set_usage(key, seconds, now)
    return of_site + of_accounts, sorted({task.job for task in orphans})


def _edit_site(trial: Cluster, by: Owner, edits: SiteEdits) -> None:
    count = sum(len(each) for each in edits if not isinstance(each, str))
    check_range("the number of queues and settings that change", count, 0, bounds.SITE_EDITS)
    for device in edits.devices:
        device_setup.put(trial, device)
    for slurm in edits.slurms:
        overflow_setup.put(trial, slurm)
    for key, value, host in edits.assignments:
        if key == "expected_nodes" and value:  # The queues may name them.
            administration.assign(trial, by, key, value, host)
            trial.settings = resolve(trial.site.assignments)
    # Queues name sets, other settings name queues, and quotas name resources.
    sets = [each for each in edits.assignments if each[0].startswith(administration.SET_KEYS)]
    others = [each for each in edits.assignments if not each[0].startswith(administration.SET_KEYS)]
    for key, value, host in sets:
        if value is not None:
            administration.assign(trial, by, key, value, host)
    for queue in edits.queues:
        fields = structs.asdict(queue)
        if was := trial.site.queues.get(queue.name):
            for field, value in structs.asdict(was).items():
                if isinstance(value, dict):
                    fields[field] = dict.fromkeys(value) | fields[field]
            administration.edit_queue(trial, queue.name, fields)
        else:
            administration.create_queue(trial, queue.name, fields)
    for key, value, host in sorted(others, key=lambda each: each[0].startswith("quota.")):
        administration.assign(trial, by, key, value, host, edits.own_host)
    trial.settings = resolve(trial.site.assignments)
    for name in edits.removed_queues:  # A pipe queue may go along with its destinations.
        administration.edit_queue(trial, name, {"destinations": ()})
    for name in edits.removed_queues:
        administration.remove_queue(trial, name)
    for name in edits.removed_devices:
        device_setup.remove(trial, name)
    for name in edits.removed_slurms:
        overflow_setup.remove(trial, name)
    for key, value, host in sets:
        if value is None:
            administration.assign(trial, by, key, value, host)


def _check_references(trial: Cluster, draft: Draft) -> None:
    """Between accounts and the rest of the cluster."""
    queues, settings = trial.site.queues, trial.settings
    measures = {*AMOUNTS, JOBS, TIME, *settings.resource, *settings.server_dyn_res}
    for old, new in (*draft.associations.values(), *draft.qos.values()):
        for name in new.limits.keys() - (old.limits if old else ()) if new else ():
            if (measure := split_limit(name)[1]) not in measures:
                raise unknown("resource", measure, measures, Cause.UNKNOWN_RESOURCE)
        if isinstance(new, Association) and new.queue and new.queue not in queues:
            raise unknown("queue", new.queue, queues, Cause.UNKNOWN_QUEUE)
    if removed := draft.qos.keys() - draft.after.qos.keys():
        for queue in queues.values():
            if queue.qos in removed:
                message = f"the QOS {queue.qos} is in use by queue {queue.name}"
                raise QyardError(message, Cause.BUSY)
        for task in trial.all_live_rows():
            if task.spec.qos in removed:
                raise QyardError(f"the QOS {task.spec.qos} is in use by job {task.job}", Cause.BUSY)


def _orphans(cluster: Cluster, draft: Draft) -> list[Task]:
    if all(new for _, new in draft.associations.values()):
        return []

    def has_place(accounts: Accounts, task: Task) -> bool:
        return bool(accounts.association_of(task.spec.account, task.owner.name, task.spec.queue))

    placed = (
        task
        for task in cluster.all_live_rows()
        if task.spec.account and has_place(draft.before, task)
    )
    return [task for task in placed if not has_place(draft.after, task)]


def _usage_keys(cluster: Cluster, draft: Draft) -> dict[str, float]:
    """Usage is kept for users and QOS, so an account's is that of all below it."""
    found, reset = {}, set()
    for edit in draft.usage:
        key = edit.key
        if key.startswith(":"):
            if key[1:] not in draft.after.qos:
                raise unknown("QOS", key[1:], draft.after.qos)
        elif key.startswith(f"{ROOT}/") and key not in draft.after.associations:
            check_user_name(key.partition("/")[2])  # One who has no account.
        elif not find(draft.after, key).user:
            if edit.seconds:
                raise QyardError(f"the usage of account {key} can only be reset to 0")
            reset.add(key)
            continue
        found[key] = edit.seconds
    for each in cluster.scheduler.tallies.standings(cluster.now) if reset else ():
        if each.user and each.used and highest_of(draft.after, each.account, reset):
            found.setdefault(association_key(each.account, each.user, each.queue), 0)
    return found


_Line = tuple[Verb, Subject, str, dict[str, tuple[Any, Any]]]


def _account_lines(draft: Draft) -> Iterator[_Line]:
    for name, (old_qos, new_qos) in draft.qos.items():
        yield _line("qos", name, Qos(name), old_qos, new_qos)
    for key, (old, new) in draft.associations.items():
        subject: Subject = "association" if "/" in key else "account"
        yield _line(subject, key, Association.of_key(key), old, new)
    for name, (was, person) in draft.people.items():
        yield _line("user", name, Person(name), was, person)
    for edit in draft.usage:
        yield "change", "usage", edit.key, {"seconds": (None, edit.seconds)}


def _site_lines(cluster: Cluster, trial: Cluster) -> Iterator[_Line]:
    def values(assignments: list[Assignment]) -> dict[str, str]:
        return {" on ".join(filter(None, (a.key, a.host))): a.value for a in assignments}

    for name, (old, new) in differences(cluster.site.queues, trial.site.queues).items():
        yield _line("queue", name, Queue(name), old, new)
    for name, devices in differences(cluster.site.devices, trial.site.devices).items():
        yield _line("device", name, Device(name), *devices)
    for name, slurms in differences(cluster.site.slurms, trial.site.slurms).items():
        yield _line("slurm", name, Slurm(name), *slurms)
    before, after = values(cluster.site.assignments), values(trial.site.assignments)
    for name, pair in differences(before, after).items():
        yield _verb(*pair), "setting", name, {"value": pair}


def _verb(old: object, new: object) -> Verb:
    return "add" if old is None else "remove" if new is None else "change"


def _line(
    subject: Subject, name: str, blank: Struct, old: Struct | None, new: Struct | None
) -> _Line:
    fields = differences(_flat(old or blank), _flat(new or blank))
    return _verb(old, new), subject, name, fields


def _flat(record: Struct) -> Mapping[str, Any]:
    flat = {}
    for field, value in to_builtins(structs.asdict(record), builtin_types=(bytes,)).items():
        if isinstance(value, dict):
            flat.update({f"{field}.{key}": entry for key, entry in value.items()})
        else:
            flat[field] = value
    return flat
