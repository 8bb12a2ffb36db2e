"""What a job's labels remember of the way in which Grid Engine's options asked for it."""

import os

from qyard.model.spec import JobSpec
from qyard.model.text import printable

HARD = "sge.hard_resources"
SOFT = "sge.soft_resources"
HARD_QUEUES = "sge.hard_queues"
SOFT_QUEUES = "sge.soft_queues"
ENVIRONMENT = "sge.pe"
SLOT_RANGE = "sge.pe_range"
PREDECESSORS = "sge.hold_jid"
CONTEXT = "sge.context."
"""Before the name of a context variable."""
STDOUT = "sge.stdout"
STDERR = "sge.stderr"
STDIN = "sge.stdin"
SHELL = "sge.shell"
MERGE = "sge.merge"
CWD = "sge.cwd"
ACCOUNT = "sge.account"
"""The text of -A. What qyard calls the account is the project."""
RESERVE = "sge.reserve"
RESTART = "sge.restart"
BINARY = "sge.binary"
VARIABLES = "sge.variables"
"""The names that -v gave."""


def read(spec: JobSpec, label: str) -> str:
    return os.fsdecode(spec.labels.get(label, b""))


def account(spec: JobSpec) -> str:
    return printable(spec.labels.get(ACCOUNT, b"sge"))


def context_variables(spec: JobSpec) -> dict[str, str]:
    found = (label for label in spec.labels if label.startswith(CONTEXT))
    return {label.removeprefix(CONTEXT): read(spec, label) for label in found}
