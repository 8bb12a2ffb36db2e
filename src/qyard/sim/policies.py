"""The policies that a replay can be given. Each is nothing but a change to the site."""

import os
from collections.abc import Mapping

from qyard.engine import administration
from qyard.engine.accounts import SiteEdits, amend
from qyard.engine.cluster import Cluster
from qyard.engine.declarations import FILES, declare
from qyard.formats import policy_files
from qyard.formats.declaration import reader
from qyard.formats.declaration.model import Declaration, plan
from qyard.model import bounds
from qyard.model.errors import QyardError
from qyard.model.task import SCHEDULER
from qyard.model.text import printable
from qyard.sim.replay import new_cluster

_DEFAULTS: dict[str, str | None] = dict.fromkeys(
    (
        *("backfill", "backfill_depth", "predict_run_times", "size_weight", "fair_share_weight"),
        *("half_life", "sort", "nonprime_sort", "max_starve"),
    )
)
_BY_AGE = _DEFAULTS | {"size_weight": "0", "fair_share_weight": "0"}

POLICIES: dict[str, dict[str, str | None]] = {
    "default": _DEFAULTS,
    "fcfs": _BY_AGE | {"backfill": "off"},
    "easy": _BY_AGE
    | {"backfill": "in_order", "backfill_depth": str(bounds.COUNT), "predict_run_times": "no"},
    "current": {},
}


def configure(cluster: Cluster, settings: Mapping[str, str | None]) -> None:
    for key, value in settings.items():
        administration.assign(cluster, SCHEDULER, key, value, "")


def share_time(cluster: Cluster, node: str) -> None:
    administration.assign(cluster, SCHEDULER, "time_shared", "yes", node)


def configure_from(cluster: Cluster, path: str) -> list[str]:
    """From YAML, one of PBS's policy files, or a directory with those. Returns remarks."""
    if os.path.isdir(path):
        paths = policy_files.present(path) or policy_files.present(os.path.join(path, ".."))
        if not paths:
            raise QyardError(f"{printable(path)} has no policy file, such as sched_priv/holidays")
    else:
        stem = os.path.basename(path).partition(".")[0]
        names = (name for name in policy_files.READERS if name.endswith(f"/{stem}"))
        paths = {} if path.endswith((".yaml", ".yml")) else dict.fromkeys(names, path)
    if not paths:
        with open(path, "rb") as file:
            return _configure_from_yaml(cluster, file.read(reader.MOST_BYTES + 1), printable(path))
    declared, remarks = policy_files.read(paths)
    declare(cluster, declared)
    return remarks


def declared(content: bytes, source: str) -> Cluster:
    """A new cluster, which no node has joined, after `qyard apply`."""
    cluster = new_cluster()
    _configure_from_yaml(cluster, content, source)
    return cluster


def _configure_from_yaml(cluster: Cluster, content: bytes, source: str) -> list[str]:
    site = cluster.site
    # What nobody has set comes with the log, and the file need not repeat it.
    chosen = [each for each in site.assignments if each.by]
    live = Declaration.of(cluster.accounts, site.queues.values(), chosen)
    remarks: list[str] = []
    declared = reader.read(content, source, live, site.nodes, remarks)
    wanted = plan(live, declared)
    site.devices.update(declared.devices or {})  # No log has a job for one, but queues list them.
    of_site = SiteEdits(wanted.queues, wanted.removed_queues, wanted.assignments)
    amend(cluster, FILES, wanted.edits, of_site)
    return remarks
