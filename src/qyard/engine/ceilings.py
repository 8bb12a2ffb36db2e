"""A job's limits against those of its queue, and against what its nodes enforce."""

from collections.abc import Iterable

from msgspec.structs import replace

from qyard.engine.cluster import Cluster
from qyard.engine.edits import edited
from qyard.model import ceilings
from qyard.model.ceilings import CEILINGS, GROUPS, NICE, TAPE, TAPES, TIME, Ceiling
from qyard.model.errors import Cause, QyardError
from qyard.model.site import Queue
from qyard.model.spec import JobSpec

_IGNORED = "the limit {} is ignored"


def _exceeds(ceiling: Ceiling, value: int, bound: int) -> bool:
    """A queue's bound on nice is the least, since a low value takes more."""
    return value < bound if ceiling.name == NICE else value > bound


def within_queue(spec: JobSpec, queue: Queue) -> JobSpec:
    """A limit that the job leaves open gets the queue's default, or else its maximum."""
    # Tape drives are handed out, so a job does not get the most that it might have.
    maxima = queue.max_limits if queue.kind == "batch" else {}
    implied = {name: most for name, most in maxima.items() if name != TAPES}
    offered = (implied | queue.default_limits).items()
    missing = {name: value for name, value in offered if CEILINGS[name].of(spec) is None}
    spec = edited(spec, ceilings.spec_changes(missing)) if missing else spec
    for name, bound in queue.max_limits.items():
        ceiling = CEILINGS[name]
        if (value := ceiling.of(spec)) is not None and _exceeds(ceiling, value, bound):
            show = ceiling.unit.show
            raise QyardError(
                f"the job asks for {name}={show(value)}, but queue {queue.name} allows at "
                f"{'least' if name == NICE else 'most'} {show(bound)}",
                Cause.TOO_MUCH_TIME if ceiling.unit is TIME else Cause.TOO_MUCH_RESOURCE,
            )
    return spec


def with_tapes(cluster: Cluster, spec: JobSpec) -> JobSpec:
    if TAPES in spec.limits and _enforced(cluster, CEILINGS[TAPES])[0]:
        return replace(spec, resources=spec.resources | {TAPE: spec.limits[TAPES]})
    return spec


def _enforced(cluster: Cluster, ceiling: Ceiling, node: str = "") -> tuple[bool, str]:
    """Of a limit that depends on settings alone."""
    settings = cluster.hosts[node].settings if node else cluster.settings
    return ceilings.enforcement(ceiling, settings, limits_memory=True, pins=True)


def with_warnings(cluster: Cluster, spec: JobSpec, nodes: Iterable[str]) -> JobSpec:
    """One for each of its limits that some of these nodes would ignore."""
    ours = tuple(map(_IGNORED.format, CEILINGS))
    warnings = [each for each in spec.warnings if not each.startswith(ours)]
    names = list(nodes)
    for ceiling in (each for each in CEILINGS.values() if each.of(spec) is not None):
        asked = names if ceiling.name in GROUPS else [""]  # The others are alike on all nodes.
        answers = [_enforced(cluster, ceiling, node) for node in asked]
        if reasons := [why for enforced, why in answers if not enforced]:
            where = "" if len(reasons) == len(asked) else " on some nodes"
            warnings.append(f"{_IGNORED.format(ceiling.name)}{where}: {reasons[0]}")
    return replace(spec, warnings=tuple(warnings))


def check_queue(queue: Queue) -> None:
    for name, value in (*queue.max_limits.items(), *queue.default_limits.items()):
        if name in ceilings.QUEUE_FIELDS:
            raise QyardError(f"a queue's {name} is set as max_{name} and default_{name}")
        (ceiling := ceilings.find(name)).check(value)
        if _exceeds(ceiling, value, queue.max_limits.get(name, value)):
            raise QyardError(f"the default {name} of queue {queue.name} is beyond its limit")
