"""The resources that a site declares itself, as lines of `qconf -sc`."""

import re
from collections.abc import Mapping
from math import ceil
from typing import NamedTuple

from qyard.dialects.sge.values import parse_memory, parse_time
from qyard.model import bounds
from qyard.model.errors import QyardError
from qyard.model.setting_values import one_of
from qyard.model.text import check_identifier, quoted
from qyard.model.units import parse_flag

LABEL = "sge.complex."
"""Before its name, the `label` setting that holds the rest of its line."""
TYPES = (
    *("INT", "DOUBLE", "MEMORY", "TIME", "BOOL", "RSMAP"),
    *("STRING", "CSTRING", "RESTRING", "HOST"),
)
_SHORT = {"Y": "YES", "N": "NO", "F": "FORCED", "J": "JOB", "H": "HOST"}


class Declared(NamedTuple):
    shortcut: str
    type: str
    relation: str
    requestable: str
    consumable: str
    default: str
    urgency: str

    @property
    def is_counted(self) -> bool:
        return self.consumable != "NO"

    def count(self, text: str) -> int:
        """Sizes are counted in MiB, and fractions are rounded up."""
        if self.type == "MEMORY":
            return -(-parse_memory(text) // bounds.MIB)
        if self.type == "TIME":
            return parse_time(text)
        if text.isalpha():
            return int(parse_flag(text))
        if not re.fullmatch(r"[0-9]{1,15}(\.[0-9]*)?|\.[0-9]+", text):
            raise QyardError(f"{quoted(text)} is not a number")
        return ceil(float(text))

    @property
    def default_count(self) -> int:
        return self.count(self.default) if self.is_counted and self.default != "NONE" else 0

    def shortfall(self) -> str:
        """What of it has no effect."""
        if self.requestable != "YES":
            return f"requestable {self.requestable}: any job may ask for it, and none must"
        if self.consumable == "HOST":
            return "consumable HOST: it is counted once for a job"
        if self.relation == "EXCL":
            return "EXCL: only the resource named exclusive gives a job a host to itself"
        if not self.is_counted and self.relation != "==":
            return f"{self.relation}: a host must have the very value that is asked for"
        if self.is_counted and self.type == "DOUBLE":
            return "DOUBLE: amounts are rounded up to whole numbers"
        return "urgency: resources do not raise a job's priority" * bool(self.urgency.strip("0."))


def is_line(words: list[str]) -> bool:
    return len(words) > 3 and words[2].upper() in TYPES and words[3][0] in "<>=!Ee"


def parse_line(text: str) -> tuple[str, Declared]:
    """Later versions have more columns, which are left out."""
    words = text.split()
    if len(words) < 8 or not is_line(words):
        raise QyardError(f"{quoted(text.strip())} is not a line like 'lic l INT <= YES YES 0 0'")
    name, shortcut, kind, relation, requestable, consumable, default, urgency = words[:8]
    for word in (name, shortcut):
        check_identifier("resource", word)

    def choice(word: str, *choices: str) -> str:
        return one_of(choices, _SHORT.get(word.upper(), word)).upper()

    declared = Declared(
        shortcut,
        kind.upper(),
        relation.upper(),
        choice(requestable, "yes", "no", "forced"),
        choice(consumable, "yes", "no", "job", "host"),
        "NONE" if default.upper() == "NONE" else default,
        urgency,
    )
    _ = declared.default_count
    return name, declared


def declared_in(labels: Mapping[str, str]) -> dict[str, Declared]:
    own = (key for key in labels if key.startswith(LABEL))
    return dict(parse_line(f"{key.removeprefix(LABEL)} {labels[key]}") for key in own)
