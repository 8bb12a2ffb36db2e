"""Resource quota sets: their text, and the rules of a quota that it stands for."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import NamedTuple

from qyard.dialects.sge.attributes import NONE
from qyard.dialects.sge.complexes import Declared
from qyard.dialects.sge.resources import COMPLEXES, amount, full_name
from qyard.dialects.sge.site import ALL_HOSTS
from qyard.dialects.sge.translation import names
from qyard.dialects.sge.values import INFINITY
from qyard.model import bounds
from qyard.model.errors import QyardError
from qyard.model.limits import CPUS, GPUS, MEMORY
from qyard.model.quotas import Filter, Rule, parse_filter, parse_rule, tight
from qyard.model.text import check_identifier, quoted
from qyard.model.units import parse_flag, parse_integer

FILTERS = {"users": "users", "projects": "accounts", "queues": "queues", "hosts": "nodes"}
"""With qyard's word for each."""
MEASURES = {CPUS: "slots", MEMORY: "h_vmem", GPUS: "gpu"}
"""With Grid Engine's."""

Lines = list[tuple[int, str]]


class QuotaSet(NamedTuple):
    name: str
    description: str
    enabled: bool
    limits: Lines


class Vocabulary(NamedTuple):
    """What the names in a rule can mean."""

    declared: Mapping[str, Declared]
    counted: Iterable[str]
    groups: Iterable[str]


def read_set(lines: Lines) -> QuotaSet:
    """From the lines between its braces."""
    values, limits = {}, []
    for number, line in lines:
        key, value = (*line.split(None, 1), "")[:2]
        if key.lower() == "limit":
            limits.append((number, value))
        elif key.lower() in ("name", "description", "enabled") and key.lower() not in values:
            values[key.lower()] = value.strip()
        else:
            raise QyardError(f"a resource quota set has no place for {quoted(line.strip())}")
    check_identifier("resource quota set", name := values.get("name", ""))
    if not limits:
        raise QyardError(f"resource quota set {name} has no limit")
    description = values.get("description", NONE).strip('"')
    enabled = parse_flag(values.get("enabled", "false"))
    return QuotaSet(name, "" if description.upper() == NONE else description, enabled, limits)


def read_rule(text: str, known: Vocabulary, omit: Callable[[str], None]) -> Rule:
    """`omit` is told of each cap that is left out."""
    words = tight(text)
    parts = {key.lower(): value for key, value in zip(words[::2], words[1::2], strict=False)}
    if 2 * len(parts) != len(words) or parts.keys() - {"name", "pes", *FILTERS} != {"to"}:
        raise QyardError(f"{quoted(text)} is not a limit such as users {{*}} to slots=8")
    if "pes" in parts:
        raise QyardError("pes: a rule cannot select by parallel environment")
    filters = {ours: parse_filter(parts[key]) for key, ours in FILTERS.items() if key in parts}
    if hosts := filters.get("nodes"):
        entries = (each.partition(".")[0] if "@" not in each else each for each in hosts.entries)
        everywhere = "*" if ALL_HOSTS[1:] not in known.groups else ALL_HOSTS
        filters["nodes"] = Filter(
            tuple(re.sub(f"{ALL_HOSTS}$", everywhere, each) for each in entries), hosts.each
        )
    caps: dict[str, int] = {}
    percent = False
    for written, _, value in (each.partition("=") for each in names(parts["to"])):
        try:
            measure, cap = _cap(full_name(written, known.declared), value, known)
        except QyardError as error:
            omit(f"{written}: {error}")
            continue
        caps[measure], percent = min(cap, caps.get(measure, cap)), percent or "$" in value
    if percent and hosts and len(hosts.entries) == 1 and hosts.entries[0][0].isalnum():
        filters["nodes"] = filters["nodes"]._replace(each="*" not in hosts.entries[0] or hosts.each)
    return parse_rule(str(Rule(parts.get("name", ""), filters, caps, percent)))


def _cap(name: str, value: str, known: Vocabulary) -> tuple[str, int]:
    own, use = known.declared.get(name), COMPLEXES[name].use if name in COMPLEXES else ""
    part = re.fullmatch(r"\$num_proc(?:\*([0-9]{1,3}(?:\.[0-9]+)?))?", value)
    if part and name in ("slots", "s"):
        return CPUS, round(float(part[1] or 1) * 100)
    if "$" in value:
        raise QyardError("the only formula is slots=$num_proc, with a factor or without")
    if name in ("slots", "s"):
        return CPUS, parse_integer(value)
    if use in ("memory", "gpu") and (own is None or own.is_counted):
        size = bounds.SIZE_BYTES if value.upper() == INFINITY else amount(name, value)
        return MEMORY if use == "memory" else GPUS, size
    if name in known.counted:
        return name, own.count(value) if own else parse_integer(value)
    if name == "jobs" and own is None:  # Which only qyard has.
        return name, parse_integer(value)
    raise QyardError("only slots, and consumables of which the cluster has some, can be limited")


def filter_words(filters: Mapping[str, object]) -> list[str]:
    return [f"{key} {filters[ours]}" for key, ours in FILTERS.items() if ours in filters]


def _cap_text(rule: Rule, measure: str, declared: Mapping[str, Declared]) -> str:
    if rule.percent and measure == CPUS:
        return f"$num_proc*{rule.caps[measure] / 100:g}".removesuffix("*1")
    in_mib = measure in declared and declared[measure].type == "MEMORY"
    return rule.cap_text(measure) + "M" * (in_mib and measure != MEMORY)


def lines_of(found: QuotaSet, declared: Mapping[str, Declared]) -> Iterator[str]:
    """Of a set whose limits are qyard's rules."""
    yield "{"
    yield f"   name         {found.name}"
    yield "   description  " + (f'"{found.description}"' if found.description else NONE)
    yield f"   enabled      {str(found.enabled).upper()}"
    for rule in (parse_rule(text) for _, text in found.limits):
        caps = ",".join(f"{MEASURES.get(m, m)}={_cap_text(rule, m, declared)}" for m in rule.caps)
        words = [f"name {rule.name}"] * bool(rule.name) + filter_words(rule.filters)
        yield f"   limit        {' '.join((*words, 'to', caps or NONE))}"
    yield "}"
