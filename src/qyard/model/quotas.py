"""The rules of a quota, such as `users {*} queues long to cpus=64`."""

import re
from functools import lru_cache
from typing import NamedTuple

from qyard.model import bounds
from qyard.model.errors import QyardError
from qyard.model.limits import CPUS, MEMORY, TIME
from qyard.model.setting_values import selection
from qyard.model.text import check_identifier, quoted, suggestion
from qyard.model.units import exact_size, parse_integer, parse_size

FILTERS = ("users", "accounts", "queues", "nodes")

_EXAMPLE = "users {*} queues long to cpus=64"


class Filter(NamedTuple):
    entries: tuple[str, ...]
    each: bool = False
    """Each one that it selects has the cap to itself."""

    def __str__(self) -> str:
        text = ",".join(self.entries)
        return f"{{{text}}}" if self.each else text


class Rule(NamedTuple):
    name: str
    filters: dict[str, Filter]
    caps: dict[str, int]
    percent: bool = False
    """Its cap on CPUs is so many in a hundred of a node's."""

    def cap_text(self, measure: str) -> str:
        cap = self.caps[measure]
        if measure == MEMORY and cap:
            return exact_size(cap)
        return f"{cap}%" if self.percent and measure == CPUS else str(cap)

    def __str__(self) -> str:
        words = [f"name {self.name}"] * bool(self.name)
        words += (f"{kind} {self.filters[kind]}" for kind in FILTERS if kind in self.filters)
        caps = ",".join(f"{measure}={self.cap_text(measure)}" for measure in self.caps)
        return " ".join((*words, "to", caps or "none"))


def tight(text: str) -> list[str]:
    """The words of a rule, whatever spaces stand inside its lists."""
    return re.sub(r"(?<=[{,=]) | (?=[},=])", "", " ".join(text.split())).split()


def parse_filter(text: str) -> Filter:
    each = text.startswith("{") and text.endswith("}")
    if not (entries := selection(text[1:-1] if each else text)):
        raise QyardError(f"{quoted(text)} selects nothing: write * or {{*}} for all")
    return Filter(entries, each)


@lru_cache(maxsize=bounds.QUOTA_RULES)
def parse_rule(text: str) -> Rule:
    words = tight(text)
    parts = {key.lower(): value for key, value in zip(words[::2], words[1::2], strict=False)}
    if 2 * len(parts) != len(words) or "to" not in parts:
        raise QyardError(f"{quoted(text.strip())} is not a rule such as {_EXAMPLE}")
    name, limits = parts.pop("name", ""), parts.pop("to")
    if name:
        check_identifier("rule", name)
    for kind in parts.keys() - FILTERS:
        known = f"a rule selects by {', '.join(FILTERS)}"
        raise QyardError(f"{known}, and not by {quoted(kind)}{suggestion(kind, FILTERS)}")
    filters = {kind: parse_filter(value) for kind, value in parts.items()}
    caps, percent = {}, False
    entries = [] if limits.lower() == "none" else limits.split(",")
    for measure, _, value in (each.partition("=") for each in entries):
        check_identifier("resource", measure)
        if measure in caps or measure == TIME or not value:
            raise QyardError(f"{quoted(limits)} is not a list of caps such as cpus=64,jobs=10")
        if measure == CPUS and value.endswith("%"):
            if not ("nodes" in filters and filters["nodes"].each):
                raise QyardError("a part of the CPUs is for each node: add nodes {*}")
            value, percent = value[:-1], True
        is_size = measure == MEMORY and value != "0"
        caps[measure] = parse_size(value) if is_size else parse_integer(value)
    return Rule(name, filters, caps, percent)


def rule_label(quota: str, position: int, rule: Rule) -> str:
    return f"{quota}/{rule.name or position + 1}"


def parse_rules(text: str) -> tuple[str, ...]:
    """Each in its usual spelling."""
    lines = [line for line in re.split(r"[;\n]", text) if line.strip()] or [text]
    if len(lines) > bounds.QUOTA_RULES:
        raise QyardError(f"a quota may have at most {bounds.QUOTA_RULES:,} rules")
    rules = list(map(parse_rule, lines))
    if len({rule_label("", *each) for each in enumerate(rules)}) < len(rules):
        raise QyardError("two rules of a quota have the same name")
    return tuple(map(str, rules))
