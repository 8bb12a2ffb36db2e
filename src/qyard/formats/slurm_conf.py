"""The lines of slurm.conf and gres.conf, and the keys that are settings here."""

import re
import shlex
from collections.abc import Callable

from qyard.model.errors import QyardError
from qyard.model.text import quoted
from qyard.model.units import parse_integer

ENFORCE = "accounting_storage_enforce"


def _seconds(text: str) -> str:
    return f"{parse_integer(text)}s"


SETTINGS: dict[str, tuple[str, Callable[[str], str]]] = {
    "AccountingStorageEnforce": (ENFORCE, str),
    "ClusterName": ("cluster_name", str),
    "KillWait": ("kill_grace", _seconds),
    "TmpFS": ("tmpdir", str),
    "Prolog": ("prolog", str),
    "Epilog": ("epilog", str),
    "PrologEpilogTimeout": ("script_timeout", _seconds),
    "HealthCheckProgram": ("health_check", str),
    "HealthCheckInterval": ("health_interval", _seconds),
    "SlurmctldTimeout": ("takeover_timeout", _seconds),
    "SlurmdTimeout": ("node_timeout", _seconds),
}
OFF_AT_ZERO = ("HealthCheckInterval", "SlurmctldTimeout", "SlurmdTimeout")


def words(line: str) -> list[str]:
    try:
        return shlex.split(re.sub(r"\s*=\s*(?!\s|\w+=)|\s+=", "=", line))
    except ValueError:
        raise QyardError(f"a quote is not closed in {quoted(line)}") from None


def pair(word: str) -> tuple[str, str]:
    key, equals, text = word.partition("=")
    if not (key and equals):
        raise QyardError(f"{quoted(word)} is not written Key=Value")
    return key, text
