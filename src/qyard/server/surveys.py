"""A cluster's queues and devices, as the users of its peers see them."""

from typing import Any

import msgspec
from msgspec.structs import replace

from qyard.engine import device_jobs
from qyard.model.ceilings import CEILINGS
from qyard.model.errors import Cause, QyardError
from qyard.model.peering import Prospectus
from qyard.model.text import printable
from qyard.server.core import Core


def prospectus_for(core: Core, peer: str) -> Prospectus | None:
    """Only for one that may submit, whose jobs could list the same."""
    cluster = core.cluster
    if peer not in cluster.site.peers or not cluster.site.peers[peer].may_submit:
        return None
    return Prospectus(
        list(cluster.site.queues.values()),
        cluster.settings.default_queue,
        core.measuring.measures(cluster).live,
        device_jobs.statuses(cluster),
    )


def fit_to_show(peer: str, told: Prospectus | None) -> Prospectus:
    """Commands take this cluster's names to be printable, and its limits to be known."""
    if told is None:
        raise QyardError(f"{peer} shows its queues only to peers that may submit", Cause.DENIED)
    queues = [
        replace(q, max_limits=_known(q.max_limits), default_limits=_known(q.default_limits))
        for q in told.queues
    ]
    plain = msgspec.to_builtins(replace(told, queues=queues))
    return msgspec.convert(_printable(plain), Prospectus)


def _known(limits: dict[str, int]) -> dict[str, int]:
    return {name: value for name, value in limits.items() if name in CEILINGS}


def _printable(value: Any) -> Any:
    if isinstance(value, dict):
        return {_printable(key): _printable(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_printable, value))
    return printable(value) if isinstance(value, str) else value
