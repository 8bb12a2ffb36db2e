"""The limits on what one job, or each of its processes, may use, and how a node enforces them."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple, Protocol

from qyard.model import bounds
from qyard.model.errors import QyardError
from qyard.model.settings import Settings
from qyard.model.site import Enforced, Queue
from qyard.model.spec import JobSpec
from qyard.model.text import quoted, unknown
from qyard.model.units import exact_size, format_duration, parse_duration, parse_integer, parse_size

TAPE = "tape"
"""The counted resource that stands for tape drives."""
TAPES, NICE, TMP_SPACE = "tapes", "nice", "tmp_space"
GROUPS = {f"group{number}_space": str(number) for number in range(4)}
"""The limit of each file system group, and its name in the setting."""


class Unit(NamedTuple):
    parse: Callable[[str], int]
    show: Callable[[int], str]
    most: int


SIZE = Unit(parse_size, exact_size, bounds.SIZE_BYTES)
TIME = Unit(parse_duration, format_duration, bounds.SECONDS)
COUNT = Unit(parse_integer, str, bounds.COUNT)


class Ceiling(NamedTuple):
    name: str
    title: str
    unit: Unit
    means: str
    """How a node enforces it; `enforcement` knows the conditions."""
    field: str = "limits"
    """Of `JobSpec`: a number, `limits` by `name`, or `process_limits` by `rlimit`."""
    rlimit: str = ""

    @property
    def per_process(self) -> bool:
        return self.name.startswith("process_") or self.field in ("nice", "cpus")

    @property
    def least(self) -> int:
        return int(not (self.unit is SIZE and self.field != "memory") and self.name != NICE)

    def of(self, spec: JobSpec) -> int | None:
        held = getattr(spec, self.field)
        return held.get(self.rlimit or self.name) if isinstance(held, dict) else held or None

    def of_queue(self, queue: Queue, kind: str) -> int | None:
        """`kind` is `max` or `default`."""
        if self.name in QUEUE_FIELDS:
            return getattr(queue, f"{kind}_{self.name}") or None
        return (queue.max_limits if kind == "max" else queue.default_limits).get(self.name)

    def check(self, value: int) -> None:
        most = 19 if self.name == NICE else self.unit.most
        if not self.least <= value <= most:
            shown = " to ".join(map(self.unit.show, (self.least, most)))
            raise QyardError(f"the limit {self.name} must be {shown}, not {value}")


def _rlimit(name: str, title: str, unit: Unit, rlimit: str) -> Ceiling:
    return Ceiling(name, title, unit, f"RLIMIT_{rlimit.upper()}", "process_limits", rlimit)


CEILINGS = {
    each.name: each
    for each in (
        Ceiling("memory", "memory size", SIZE, "sampling", "memory"),
        Ceiling("cpu_time", "CPU time", TIME, "sampling", "cpu_time_limit"),
        Ceiling(TMP_SPACE, "temporary-file capacity", SIZE, "measuring $TMPDIR"),
        Ceiling(TAPES, "tape drives", COUNT, f"the counted resource {TAPE}"),
        Ceiling("file_space", "permanent-file capacity", SIZE, "measuring the files it writes"),
        Ceiling("open_files", "open files", COUNT, "sampling"),
        Ceiling("processes", "process number", COUNT, "sampling"),
        *(
            Ceiling(name, f"file system group {number}", SIZE, f"measuring $QYARD_GROUP{number}")
            for name, number in GROUPS.items()
        ),
        Ceiling("resident_time", "CPU resident time", TIME, "sampling"),
        _rlimit("process_core", "corefile size", SIZE, "core"),
        _rlimit("process_data", "data-segment size", SIZE, "data"),
        _rlimit("process_file_size", "permanent-file size", SIZE, "fsize"),
        _rlimit("process_memory", "memory size", SIZE, "as"),
        Ceiling(NICE, "nice value", COUNT, "nice", "nice"),
        _rlimit("process_stack", "stack segment size", SIZE, "stack"),
        _rlimit("process_cpu_time", "CPU time", TIME, "cpu"),
        # Linux takes RLIMIT_RSS and does nothing with it.
        Ceiling("process_working_set", "working set", SIZE, "sampling", "process_limits", "rss"),
        Ceiling(
            "process_file_space", "permanent-file capacity", SIZE, "measuring the files it writes"
        ),
        _rlimit("process_open_files", "open files", COUNT, "nofile"),
        Ceiling("cpus", "number of CPUs", COUNT, "CPU affinity", "cpus"),
        Ceiling("process_resident_time", "CPU resident time", TIME, "sampling"),
    )
}
QUEUE_FIELDS = ("memory", "cpus")
"""A queue has fields of their own for these."""


def enforcement(
    ceiling: Ceiling, settings: Settings, *, limits_memory: bool, pins: bool
) -> tuple[bool, str]:
    """Whether a node enforces it, and by what means or why not."""
    if ceiling.name == TAPES and TAPE not in (*settings.resource, *settings.server_dyn_res):
        return False, f"resource.{TAPE} is not set"
    if (group := GROUPS.get(ceiling.name)) and group not in settings.file_system_group:
        return False, f"file_system_group.{group} is not set"
    if ceiling.name == "cpus" and not pins:
        return False, "CPUs are reserved, but jobs are not pinned to them"
    return True, "cgroup" if ceiling.name == "memory" and limits_memory else ceiling.means


class _Node(Protocol):
    name: str
    settings: Settings
    limits_memory: bool
    pins: bool


def by_nodes(nodes: Iterable[_Node]) -> list[Enforced]:
    """Nodes that enforce alike are told of together."""
    groups: dict[tuple[tuple[bool, str], ...], list[str]] = {}
    for node in nodes:
        answers = tuple(
            enforcement(each, node.settings, limits_memory=node.limits_memory, pins=node.pins)
            for each in CEILINGS.values()
        )
        groups.setdefault(answers, []).append(node.name)
    return [Enforced(v, dict(zip(CEILINGS, k, strict=True))) for k, v in groups.items()]


def find(name: str) -> Ceiling:
    if name not in CEILINGS:
        raise unknown("limit", name, CEILINGS)
    return CEILINGS[name]


def parse(text: str) -> list[tuple[str, int | None]]:
    """From `processes=20,tmp_space=1G`. `none` lifts one."""
    found: list[tuple[str, int | None]] = []
    for part in text.split(","):
        name, equals, value = part.partition("=")
        ceiling = find(name.strip().lower().replace("-", "_"))
        if not equals:
            raise QyardError(f"{quoted(part)} has no value: write {ceiling.name}=VALUE")
        if value.strip().lower() in ("none", "unlimited"):
            found.append((ceiling.name, None))
        else:
            ceiling.check(amount := ceiling.unit.parse(value))
            found.append((ceiling.name, amount))
    return found


def given(spec: JobSpec) -> dict[str, str]:
    """The limits that a job has, as `parse` reads them."""
    values = ((each, each.of(spec)) for each in CEILINGS.values())
    return {each.name: each.unit.show(value) for each, value in values if value is not None}


def spec_changes(values: Mapping[str, int | None]) -> dict[str, Any]:
    """As `Alter` takes them."""
    changes: dict[str, Any] = {}
    for name, value in values.items():
        ceiling = CEILINGS[name]
        if ceiling.field.endswith("limits"):
            changes.setdefault(ceiling.field, {})[ceiling.rlimit or name] = value
        else:
            changes[ceiling.field] = value or 0
    return changes


def queue_changes(kind: str, values: Mapping[str, int | None]) -> dict[str, Any]:
    changes: dict[str, Any] = {}
    for name, value in values.items():
        if name in QUEUE_FIELDS:
            changes[f"{kind}_{name}"] = value or 0
        else:
            changes.setdefault(f"{kind}_limits", {})[name] = value
    return changes


def check_kept(limits: Mapping[str, int]) -> None:
    """Those in `JobSpec.limits`."""
    for name, value in limits.items():
        if (ceiling := find(name)).field != "limits":
            raise QyardError(f"the limit {name} belongs in the field {ceiling.field}")
        ceiling.check(value)
