"""The dialects that there are, and which of them a script is written in."""

import re
from types import ModuleType

PACKAGES = {
    "slurm": "slurm",
    "pbs": "pbs",
    "torque": "pbs",
    "sge": "sge",
    "nqs": "nqs",
    "nqsv": "nqs.nqsv",
}
"""Each has `COMMANDS`, and a module `submission` with `from_script` (see `ScriptReader`)."""

MARKS = {"#SBATCH": "slurm", "#PBS": "pbs", "#$": "sge", "#@$": "nqs"}
NQS_MARK = r"#[ \t]*@\$|#QSUB(?!\w)|#[ \t]+QSUB(?=[ \t]+-)"
"""The spellings of `#@$`."""

_SIGNS = (b"#SBATCH", b"#PBS", b"#$", b"@$", b"QSUB")
_DASH = rb"(?:-|\xe2\x80[\x90-\x95]|\xe2\x88\x92)"
_DIRECTIVE = rb"(?m)^[ \t]*(?:(#SBATCH|#PBS|#\$)|%s)[ \t]*%s" % (NQS_MARK.encode(), _DASH)
_OF_NQSV = rb"(?m)^[ \t]*#PBS[ \t][^#\n]*?(?:elapstim_req=|_(?:job|prc)=|-lhost\b|--venode)"


def load(dialect: str, module: str = "") -> ModuleType:
    name = f"qyard.dialects.{PACKAGES[dialect]}{'.' if module else ''}{module}"
    return __import__(name, fromlist=["__name__"])


def marks_in(script: bytes) -> list[str]:
    """The prefixes of a script's directives, in the order in which they first appear."""
    if not any(sign in script for sign in _SIGNS):
        return []
    return [mark.decode() or "#@$" for mark in dict.fromkeys(re.findall(_DIRECTIVE, script))]


def dialect_of(script: bytes) -> str:
    """That of its first directive, if it has any. NQSV is told from PBS by its resources."""
    dialect = next((MARKS[mark] for mark in marks_in(script)), "")
    return "nqsv" if dialect == "pbs" and re.search(_OF_NQSV, script) else dialect
