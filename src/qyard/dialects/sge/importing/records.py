"""Splitting what qconf prints into its objects."""

import os
import re
from dataclasses import dataclass, field

from qyard.dialects.sge import complexes
from qyard.dialects.sge.attributes import numbered_lines
from qyard.dialects.sge.host_objects import GLOBAL, Configurations

ROSTERS = {"-sm": "managers", "-so": "operators", "-ss": "submit_hosts", "-sh": "admin_hosts"}
"""The names of both their settings and their files."""

_NAME_KEYS = {
    "qname": "queue",
    "hostname": "host",
    "group_name": "host group",
    "pe_name": "parallel environment",
    "calendar_name": "calendar",
    "ckpt_name": "checkpointing environment",
}
_TELLING_KEYS = {
    "share": {"childnodes", "id"},
    "user set": {"entries", "type"},
    "user": {"default_project", "delete_time"},
    "project": {"acl", "xacl"},
    "scheduler": {"algorithm", "schedule_interval", "maxujobs", "halftime"},
}
_OPENERS = {*_NAME_KEYS, "name", "algorithm", "execd_spool_dir"}


@dataclass
class Record:
    path: str
    line: int
    kind: str = ""
    name: str = ""
    values: dict[str, str] = field(default_factory=dict)
    numbers: dict[str, int] = field(default_factory=dict)
    """The line of each value."""
    lines: list[tuple[int, str]] = field(default_factory=list)
    """In place of values: of a quota set, a roster or the complexes."""


def records(path: str, text: str) -> list[Record]:
    """One of no known kind has an empty `kind`."""
    base = os.path.basename(path)
    found = [Record(path, 1, base if base in ROSTERS.values() else "")]
    for number, line in numbered_lines(text):
        record, words = found[-1], line.split()
        if record.kind == "open quota set" and line != "{":
            if line == "}":
                record.kind = "quota set"
                found.append(Record(path, number))
            elif line and line[0] != "#":
                record.lines.append((number, line))
        elif command := re.fullmatch(r"(?:.*[#$%>] ?)?qconf (-s\w*)(?: \S+)?", line):
            found.append(Record(path, number, ROSTERS.get(command[1], "")))
        elif header := re.fullmatch(r"#?([\w.-]+):", line):
            found.append(Record(path, number, name=header[1]))
        elif line == "{":
            found.append(Record(path, number, "open quota set"))
        elif not line or line[0] == "#":
            continue
        elif complexes.is_line(words):
            if record.kind != "complexes":
                found.append(Record(path, number, "complexes"))
            found[-1].lines.append((number, line))
        elif record.kind in ROSTERS.values() and len(words) == 1 and "=" not in line:
            record.lines.append((number, line))
        else:
            key, value = (*re.split(r" ?= ?| ", line, maxsplit=1), "")[:2]
            key = key.lower()
            if record.kind or _ends(record, key):
                found.append(record := Record(path, number))
            key += ", given again" * (key in record.values)
            record.line = record.line if record.values else number
            record.values[key], record.numbers[key] = value, number
    return [_identified(each, base) for each in found if each.values or each.lines]


def _ends(record: Record, key: str) -> bool:
    keys = record.values.keys()
    if (key in keys and key in _OPENERS) or (key == "id" and keys):
        return True
    if (key, *keys) in (("hostname", "qname"), ("name", "id")):
        return False
    is_configuration = bool(record.name) and bool(keys) and key != "execd_spool_dir"
    return key in _OPENERS and (is_configuration or not keys.isdisjoint(_OPENERS))


def _identified(record: Record, file_name: str) -> Record:
    values = record.values
    if record.kind:
        return record
    if "qname" in values and "hostname" in values:
        record.kind = "queue instance"
    elif key := next((key for key in _NAME_KEYS if key in values), None):
        record.kind, record.name = _NAME_KEYS[key], values.pop(key)
    elif kind := next((kind for kind, keys in _TELLING_KEYS.items() if keys & values.keys()), None):
        record.kind, record.name = kind, values.pop("name", "")
    elif not values.keys().isdisjoint(Configurations.defaults):
        is_own = os.path.basename(os.path.dirname(record.path)) in ("configurations", "local_conf")
        record.kind, record.name = "configuration", record.name or (file_name if is_own else GLOBAL)
    return record
