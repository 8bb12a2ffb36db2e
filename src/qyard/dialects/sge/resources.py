"""What the requests of `-l` mean."""

import re
from collections.abc import Callable, Collection, Mapping
from math import ceil
from typing import Any, NamedTuple

from qyard.dialects.options import Given
from qyard.dialects.sge import labels
from qyard.dialects.sge.complexes import Declared
from qyard.dialects.sge.frontend import Rejection, architecture, bad_value, matches, unable
from qyard.dialects.sge.site import ENVIRONMENT_RESOURCE, Site
from qyard.dialects.sge.values import format_memory, parse_memory, parse_time
from qyard.model.errors import QyardError
from qyard.model.spec import JobSpec, WarningSignal
from qyard.model.text import printable, quoted, suggestion
from qyard.model.units import parse_flag, parse_integer

NOTIFY_SECONDS = 60
"""From `s_rt` to the end, for a job without `h_rt`."""

_SIGUSR1 = 10
_LITTLE_MEMORY = 1 << 20


class Complex(NamedTuple):
    shortcut: str
    type: str
    use: str


COMPLEXES = {
    "arch": Complex("a", "STRING", "arch"),
    "exclusive": Complex("excl", "BOOL", "exclusive"),
    "gpu": Complex("gpu", "DOUBLE", "gpu"),
    "gpu_type": Complex("gpu_type", "STRING", "gpu_type"),
    "h_core": Complex("h_core", "MEMORY", "rlimit"),
    "h_cpu": Complex("h_cpu", "TIME", "cpu"),
    "h_data": Complex("h_data", "MEMORY", "memory"),
    "h_fsize": Complex("h_fsize", "MEMORY", "rlimit"),
    "h_rss": Complex("h_rss", "MEMORY", "memory"),
    "h_rt": Complex("h_rt", "TIME", "time"),
    "h_stack": Complex("h_stack", "MEMORY", "rlimit"),
    "h_vmem": Complex("h_vmem", "MEMORY", "memory"),
    "hostname": Complex("h", "HOST", "host"),
    "m_mem_free": Complex("mfree", "MEMORY", "memory"),
    "mem": Complex("mem", "MEMORY", "memory"),
    "mem_free": Complex("mf", "MEMORY", "memory"),
    "qname": Complex("q", "STRING", "queue"),
    "s_core": Complex("s_core", "MEMORY", "rlimit"),
    "s_cpu": Complex("s_cpu", "TIME", "cpu"),
    "s_data": Complex("s_data", "MEMORY", "memory"),
    "s_fsize": Complex("s_fsize", "MEMORY", "rlimit"),
    "s_rss": Complex("s_rss", "MEMORY", "memory"),
    "s_rt": Complex("s_rt", "TIME", "time"),
    "s_stack": Complex("s_stack", "MEMORY", "rlimit"),
    "s_vmem": Complex("s_vmem", "MEMORY", "memory"),
    "virtual_free": Complex("vf", "MEMORY", "memory"),
}
_FULL_NAMES = {known.shortcut: name for name, known in COMPLEXES.items()}
_FULL_NAMES |= dict.fromkeys(("gpus", "ngpu", "ngpus", "gpu_card", "cuda"), "gpu")
_NUMERIC: dict[str, Callable[[str], int]] = {
    "TIME": parse_time,
    "MEMORY": parse_memory,
    "BOOL": parse_flag,
    "DOUBLE": lambda text: ceil(gpu_amount(text)),
}


def full_name(word: str, declared: Mapping[str, Declared]) -> str:
    name = next((name for name, own in declared.items() if own.shortcut == word), word)
    return name if name in declared else _FULL_NAMES.get(name, name)


def split(text: str) -> dict[str, str]:
    """By full name. A request without a value asks for `TRUE`."""
    entries = (entry.partition("=") for entry in text.replace(",", " ").split())
    return {
        _FULL_NAMES.get(name, name): value if equals else "TRUE" for name, equals, value in entries
    }


def join(requests: Mapping[str, str]) -> str:
    return ",".join(f"{name}={value}" for name, value in requests.items())


def amount(name: str, value: str) -> int:
    """0 for a request that is no number."""
    if name not in COMPLEXES:
        return int(value.upper() == "TRUE") if value.isalpha() else parse_integer(value)
    parse = _NUMERIC.get(COMPLEXES[name].type)
    return parse(value) if parse else 0


def gpu_amount(text: str) -> float:
    if text.isalpha():
        return int(parse_flag(text))
    if not re.fullmatch(r"[0-9]{1,3}(\.0*)?|0?\.[0-9]{1,3}", text):
        raise QyardError(f"{quoted(text)} is neither a number of GPUs nor a part of one, like 0.25")
    return float(text)


def features_among(requests: Mapping[str, str], site: Site) -> set[str]:
    others = requests.keys() - COMPLEXES.keys()
    return others & site.features().keys() if others else set()


def _choices(name: str, value: str) -> tuple[str, ...]:
    if value.upper() == "TRUE":
        return (name,)
    return tuple(f"{name}={each}" for each in value.split("|"))


def read(given: Given, site: Site, warnings: list[str]) -> dict[str, str]:
    """The requests of one hard `-l`, checked."""
    requests = split(given.value)
    if not requests:
        raise given.error("give NAME=VALUE, such as h_rt=1:00:00")
    if requests.keys() - COMPLEXES.keys():
        requests = {full_name(name, site.complexes): requests[name] for name in requests}
    for name, value in requests.items():
        known = COMPLEXES.get(name)
        if known is None and name in (features := site.features()):
            if not features[name]:
                if value.upper() not in ("TRUE", "1"):
                    raise given.error(f"a job can only ask for hosts that have {name}")
                requests[name] = "TRUE"
            continue
        if known is None:
            if name in site.complexes and name in site.status.settings.resource:
                requests[name] = str(given.parsed(lambda _: site.complexes[name].count(value)))  # noqa: B023
            elif name not in site.offers():
                _check_counted(given, name, value, site)
            continue
        try:
            size = amount(name, value)
        except QyardError as error:
            original = unable(f'attribute "{name}" is not a {known.type.lower()} value')
            raise bad_value(given, f"{name}: {error}", original) from None
        if known.type == "MEMORY" and value[-1] in "bB":
            warnings.append(given.warning(f"Grid Engine itself refuses the B in {name}={value}"))
        if known.use == "memory" and 0 < size < _LITTLE_MEMORY:
            warnings.append(given.warning(f"{name}={value} is only {size:,} bytes"))
        if known.use == "arch" and not matches(architecture(), value):
            raise given.error(f"the architecture here is {architecture()}, not {quoted(value)}")
    return requests


def _check_counted(given: Given, name: str, value: str, site: Site) -> None:
    countable = re.fullmatch(r"(?i)[0-9]{1,15}|true|false", value)
    declared = name in site.status.settings.resource if site.running else countable
    if declared and not countable:
        raise given.error(f"{name} is counted: {quoted(value)} is not a whole number")
    if declared:
        return
    if name in ("slots", "s", "num_proc", "p"):
        message = f"{name} is not supported: ask for CPUs with -pe smp COUNT"
    else:
        message = (
            f"there is no resource {quoted(name)}{suggestion(name, COMPLEXES)}; qconf -sc lists "
            "them, and a counted one is declared with: qyard config set resource.NAME COUNT"
        )
    original = unable(f'unknown resource "{printable(name)}"')
    if name in site.complexes:
        message, original = f"no host or queue has {name}", unable("error: no suitable queues")
    raise Rejection(str(given.error(message)), original, explain=bool(given.origin))


def with_defaults(requests: Mapping[str, str], site: Site) -> dict[str, str]:
    """For a parallel job. One of a single slot gets them from its queue."""
    found = {}
    has_memory = any(COMPLEXES[name].use == "memory" for name in requests.keys() & COMPLEXES.keys())
    for name, own in site.complexes.items():
        if own.default_count and name in site.status.settings.resource:
            found[name] = str(own.default_count)
        elif own.default_count and name in COMPLEXES and COMPLEXES[name].use == "memory":
            found |= {} if has_memory else {name: own.default}
    return found | dict(requests)


def once_for_a_job(requests: Mapping[str, str], site: Site) -> dict[str, int]:
    own = (name for name in requests.keys() - COMPLEXES.keys() if name in site.complexes)
    once = (name for name in own if site.complexes[name].consumable in ("JOB", "HOST"))
    return {name: count for name in once if (count := amount(name, requests[name]))}


def spec_fields(
    requests: Mapping[str, str], slots: int, features: Collection[str]
) -> dict[str, Any]:
    """Of checked requests. Memory, CPU time and counts are for a slot, and GPUs for a host."""
    amounts = {name: amount(name, requests[name]) for name in requests if name not in features}

    def used_for(use: str) -> dict[str, int]:
        return {
            n: size for n, size in amounts.items() if n in COMPLEXES and COMPLEXES[n].use == use
        }

    soft, limit = amounts.get("s_rt", 0), amounts.get("h_rt", 0)
    limit = limit or (soft and soft + NOTIFY_SECONDS)
    rlimits = sorted(used_for("rlimit").items())  # The soft limit comes last, and counts.
    return {
        "time_limit": limit,
        "warning_signal": WarningSignal(_SIGUSR1, limit - soft) if 0 < soft < limit else None,
        "cpu_time_limit": slots * max(used_for("cpu").values(), default=0),
        "memory": slots * max(used_for("memory").values(), default=0),
        "exclusive": bool(amounts.get("exclusive")),
        "gpus": gpu_amount(requests.get("gpu", "0")),
        "gpu_type": requests.get("gpu_type", "").lower(),
        "features": tuple(_choices(name, requests[name]) for name in requests if name in features),
        "process_limits": {n[2:]: size for n, size in rlimits if requests[n][0] not in "iI"},
        "resources": {
            n: slots * size for n, size in amounts.items() if n not in COMPLEXES and size
        },
    }


def requested(spec: JobSpec) -> dict[str, str]:
    """A job's hard requests: as they were written, unless something else has set them since."""
    written = split(labels.read(spec, labels.HARD))
    slots, memory = spec.cpus or 1, spec.total_memory
    features = {each.partition("=")[0] for choices in spec.features for each in choices}
    try:
        meant = spec_fields(written, slots, features)
    except QyardError:  # Anyone can write a label.
        written, meant = {}, spec_fields({}, slots, ())
    if spec.time_limit and spec.time_limit != meant["time_limit"]:
        written["h_rt"] = str(spec.time_limit)
    if memory and memory != meant["memory"]:
        written["h_vmem"] = format_memory(-(-memory // slots))
    if spec.gpus and spec.gpus != meant["gpus"]:
        written["gpu"] = f"{spec.gpus:g}"
    if spec.gpu_type != meant["gpu_type"]:
        written["gpu_type"] = spec.gpu_type
    for choices in spec.features:
        name, _, value = choices[0].partition("=")
        written.setdefault(name, value or "TRUE")
    if spec.exclusive:
        written.setdefault("exclusive", "TRUE")
    for name, count in spec.resources.items():
        as_written = meant["resources"].get(name) in (count, count * slots)
        if not name.startswith(ENVIRONMENT_RESOURCE) and not as_written:
            written[name] = str(-(-count // slots))
    return written
