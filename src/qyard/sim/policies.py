"""The policies that have names. Each is nothing but settings."""

from collections.abc import Mapping

from qyard.engine import administration
from qyard.engine.cluster import Cluster
from qyard.model import bounds
from qyard.model.task import SCHEDULER

_BY_AGE = {"size_weight": "0", "fair_share_weight": "0"}

POLICIES = {
    "default": {},
    "fcfs": _BY_AGE | {"backfill": "off"},
    "easy": _BY_AGE
    | {"backfill": "in_order", "backfill_depth": str(bounds.COUNT), "predict_run_times": "no"},
}


def configure(cluster: Cluster, settings: Mapping[str, str]) -> None:
    for key, value in settings.items():
        administration.assign(cluster, SCHEDULER, key, value, "")
