"""From the values of Grid Engine's objects to qyard's, for qconf and for `qyard import`."""

import re
from collections.abc import Callable, Collection, Mapping
from typing import Any

from qyard.dialects.sge.attributes import NONE
from qyard.dialects.sge.complexes import Declared
from qyard.dialects.sge.frontend import items
from qyard.dialects.sge.resources import COMPLEXES, amount, full_name
from qyard.dialects.sge.values import parse_memory
from qyard.model import bounds
from qyard.model.errors import QyardError
from qyard.model.setting_values import load
from qyard.model.text import quoted
from qyard.model.units import exact_size, parse_flag, parse_integer

STOCK_COMPLEXES = frozenset(
    {
        *("calendar", "cpu", "display_win_gui", "min_cpu_interval", "num_proc", "rerun"),
        *("seq_no", "slots", "tmpdir", "mem_total", "mem_used", "virtual_total", "virtual_used"),
        *("m_core", "m_socket", "m_thread", "m_topology", "m_topology_inuse"),
        *(f"{np}load_{span}" for np in ("", "np_") for span in ("avg", "long", "medium", "short")),
        *(f"swap_{what}" for what in ("free", "rate", "rsvd", "total", "used")),
    }
)
"""Those that Grid Engine comes with, and that no job can ask for here."""


def names(text: str) -> list[str]:
    return [name for name in items(text) if name.upper() != NONE]


def pairs(text: str) -> dict[str, str]:
    """Of `complex_values` and its like. The ids of a resource map, as in `gpu=2(0 1)`, go."""
    text = re.sub(r"\s*=\s*", "=", re.sub(r"\([^()]*\)", "", text))
    return {name: value or "TRUE" for name, _, value in (n.partition("=") for n in names(text))}


def overrides(text: str) -> tuple[str, dict[str, str]]:
    """A queue's value, and those for its hosts and host groups, from `16,[@big=8],[n1=4]`."""
    override = r"\[\s*([^\s=\[\]]+)\s*=([^\[\]]*)\]"
    usual = re.sub(override, "", text).strip(" ,")
    if "[" in usual or "]" in usual:
        raise QyardError(f"{quoted(text)} is not like 16,[HOST=4]")
    return usual, {target: value.strip() for target, value in re.findall(override, text)}


def slots(text: str, target: Callable[[str], str]) -> dict[str, int]:
    usual, others = overrides(text)
    counts = {"*": usual} | {target(name): value for name, value in others.items()}
    return {name: parse_integer(count, 0, bounds.CPUS) for name, count in counts.items()}


def selection(admitted: Collection[str], excluded: Collection[str]) -> tuple[str, ...]:
    return *admitted, *(f"!{name}" for name in excluded)


def set_members(entries: str) -> str:
    return ",".join(re.sub("^@", "%", name) for name in names(entries)) or "none"


def max_load(text: str) -> str | None:
    """From `load_thresholds`."""
    if not (thresholds := pairs(text)):
        return None
    (name, value), *others = thresholds.items()
    if others or not re.fullmatch(r"(np_)?load_(avg|short|medium|long)", name):
        raise QyardError("the only threshold is one on np_load_avg or load_avg")
    load(value := value + "/cpu" * name.startswith("np_"))
    return value


def subordinates(text: str) -> list[str]:
    """From `low.q=4,other.q` or `slots=8(low.q:1:sr,other.q)`."""
    inside = re.fullmatch(r"slots\s*=\s*[0-9]+\s*\((.*)\)", text)
    return [re.split("[:=]", name)[0] for name in names(inside[1] if inside else text)]


def host_settings(
    text: str, declared: Mapping[str, Declared], counted: Collection[str] = ()
) -> dict[str, str]:
    """From a host's `complex_values`. `counted` are resources that need no declaration."""
    found: dict[str, str] = {}
    features = []
    for written, value in pairs(text).items():
        name = full_name(written, declared)
        use, own = COMPLEXES[name].use if name in COMPLEXES else "", declared.get(name)
        if name in ("slots", "s"):
            found["cpus"] = str(parse_integer(value, 1, bounds.CPUS))
        elif use == "gpu":
            found["gpus"] = str(amount(name, value) or "none")
        elif use == "memory" and (size := parse_memory(value)):
            least = min(size, parse_memory(found.get("memory", "0")) or size)
            found["memory"] = exact_size(least)
        elif use in ("exclusive", "memory"):
            continue
        elif use or name in STOCK_COMPLEXES:
            raise QyardError(f"{name} cannot be set for a host")
        elif own and own.is_counted:
            found[f"resource.{name}"] = str(own.count(value))
        elif name in counted:
            found[f"resource.{name}"] = str(parse_integer(value))
        elif (own and own.type == "BOOL") or value.upper() in ("TRUE", "FALSE"):
            features += [name] * parse_flag(value)
        else:
            features.append(f"{name}={value}")
    return found | ({"features": ",".join(features)} if features else {})


def queue_defaults(declared: Mapping[str, Declared], counted: Collection[str]) -> dict[str, Any]:
    """The fields of a queue that give a job of one slot the defaults of consumables."""
    memory = (n for n in declared if n in COMPLEXES and COMPLEXES[n].use == "memory")
    counts = {name: declared[name].default_count for name in declared if name in counted}
    return {
        "default_memory": max((declared[n].default_count for n in memory), default=0) * bounds.MIB,
        "default_resources": {name: count for name, count in counts.items() if count},
    }
