"""The dialects that there are, and which of them a script is written in."""

import re
from types import ModuleType

PACKAGES = {"slurm": "slurm", "pbs": "pbs", "torque": "pbs", "sge": "sge"}
"""Each has `COMMANDS`, and a module `submission` with `from_script` (see `ScriptReader`)."""

MARKS = {"#SBATCH": "slurm", "#PBS": "pbs", "#$": "sge"}

_DIRECTIVE = rb"(?m)^[ \t]*(#SBATCH|#PBS|#\$)[ \t]*(?:-|\xe2\x80[\x90-\x95]|\xe2\x88\x92)"


def load(dialect: str, module: str = "") -> ModuleType:
    name = f"qyard.dialects.{PACKAGES[dialect]}{'.' if module else ''}{module}"
    return __import__(name, fromlist=["__name__"])


def marks_in(script: bytes) -> list[str]:
    """The prefixes of a script's directives, in the order in which they first appear."""
    if not any(mark.encode() in script for mark in MARKS):
        return []
    return [mark.decode() for mark in dict.fromkeys(re.findall(_DIRECTIVE, script))]
