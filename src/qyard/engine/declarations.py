"""Following a site's policy files: only what has changed in them since the last reading."""

from msgspec.structs import replace

from qyard.engine.account_draft import differences
from qyard.engine.accounts import amend
from qyard.engine.cluster import Cluster
from qyard.engine.periods import follow_prefixes
from qyard.model.access import Caller
from qyard.model.account_edits import ChangeAssociation, ChangePerson, Edit, RemoveAssociation
from qyard.model.accounts import Association, association_key
from qyard.model.declared import Declared
from qyard.model.settings import Assignment
from qyard.model.task import Owner
from qyard.model.text import printable

FILES = Caller(Owner("", "the policy files", 0, 0), "", runs_cluster=True)


def declare(
    cluster: Cluster, wanted: Declared, *, dry_run: bool = False
) -> tuple[list[str], list[str]]:
    """All or nothing. Returns the changes and some remarks, in words."""
    site = cluster.site
    hosts = site.nodes.keys() | site.members.keys()
    settings = [
        each if each.host in hosts else replace(each, host=each.host.partition(".")[0])
        for each in wanted.settings
    ]
    assignments, changes = _assignments(cluster, settings)
    edits, lingering = _account_edits(cluster, wanted.associations)
    for done in amend(cluster, FILES, edits, dry_run=dry_run)[0] if edits else ():
        if done.subject != "user":
            values = (f", {field} {after}" for field, (_, after) in done.fields.items())
            detail = "" if done.verb == "remove" else "".join(values)
            changes.append(f"{done.verb} {done.subject} {done.name}{detail}")
    declared = Declared(settings, wanted.associations + lingering)
    if not dry_run and declared != site.declared:
        site.declared, site.assignments = declared, assignments
        follow_prefixes(site, cluster.settings)
        cluster.site_changed()
    remarks = [f"{each.key} stays until a rereading finds it unused" for each in lingering]
    if absent := sorted({each.host for each in settings if each.host} - hosts):
        names = ", ".join(absent[:10]) + ", ..." * (len(absent) > 10)
        remarks.append(f"these nodes have not joined yet: {names}")
    return changes, remarks


def _assignments(cluster: Cluster, wanted: list[Assignment]) -> tuple[list[Assignment], list[str]]:
    before, after, in_force = (
        {(each.key, each.host): each for each in group}
        for group in (cluster.site.declared.settings, wanted, cluster.site.assignments)
    )
    changes = []
    for place in {**before, **after}:
        old, new, name = before.get(place), after.get(place), " on ".join(filter(None, place))
        if new and (old is None or old.value != new.value):
            in_force[place] = replace(new, at=cluster.now)
            changes.append(f"set {name} = {printable(new.value)}")
        elif old and not new and place in in_force and in_force[place].value == old.value:
            del in_force[place]
            changes.append(f"unset {name}")
    return list(in_force.values()), changes


def _account_edits(
    cluster: Cluster, wanted: list[Association]
) -> tuple[list[Edit], list[Association]]:
    """With the associations that have left the file but cannot go, since jobs would go too."""
    existing = cluster.accounts.associations
    before = {each.key: each for each in cluster.site.declared.associations}
    changed = differences(before, {each.key: each for each in wanted})
    edits: list[Edit] = []
    for key, (old, new) in changed.items():
        if new:
            fields = ("shares",) if new.user else ("shares", "parent")
            fresh = old is None or key not in existing
            values = {
                f: getattr(new, f) for f in fields if fresh or getattr(old, f) != getattr(new, f)
            }
            edits.append(ChangeAssociation(key, values, create=True))
            if new.user and old is None:
                edits.append(ChangePerson(new.user, {"default_account": new.account}))
    gone = {key: old for key, (old, new) in changed.items() if old and not new and key in existing}
    if not gone:
        return edits, []
    live = cluster.all_live_rows()
    needed = {association_key(task.spec.account, task.owner.name) for task in live} & gone.keys()
    needed |= existing.keys() - gone.keys() - {key for key, pair in changed.items() if pair[1]}
    kept = {above.key for key in needed for above in cluster.accounts.lineage(existing[key])}
    removed = gone.keys() - kept
    tops = (key for key in gone if key in removed and existing[key].parent_key not in removed)
    return [*edits, *map(RemoveAssociation, tops)], [gone[key] for key in gone if key in kept]
