"""Where a job's output goes: `-o`, `-e`, `-j` and `-k`."""

import os
import re

from qyard.command.context import Context
from qyard.dialects.environment import login
from qyard.dialects.options import Options
from qyard.dialects.pbs import labels
from qyard.dialects.pbs.frame import is_torque
from qyard.model.errors import QyardError
from qyard.model.spec import JobSpec
from qyard.model.templates import literal
from qyard.model.text import quoted

VARIABLES = frozenset(
    {"PBS_JOBID", "PBS_JOBNAME", "PBS_ARRAYID", "PBS_ARRAY_INDEX", "PBS_O_WORKDIR"}
)

_NAMES = "|".join(sorted(VARIABLES)).encode()
_PLACEHOLDER = re.compile(rb"(\^array_index\^|\$\{(?:%s)\}|\$(?:%s)(?!\w))" % (_NAMES, _NAMES))


def id_template(array: bool) -> bytes:
    return b"{origin_job}[{index}].{origin}" if array else b"{origin_job}.{origin}"


def join_of(spec: JobSpec) -> str:
    return "n" if spec.stderr else "eo" if spec.labels.get(labels.JOIN) == b"eo" else "oe"


def output_fields(
    options: Options, array: bool, workdir: bytes, context: Context, before: JobSpec | None = None
) -> tuple[dict[str, bytes], str]:
    """`stdout` and `stderr`, and how they are joined. `before` is a job that is being altered."""
    join = options.parsed("-j", _join, join_of(before) if before else "n")
    kept = options.parsed("-k", _kept, "")
    paths = {}
    for stream in "oe":
        directory = os.fsencode(login(context).home) if stream in kept else workdir
        paths[stream] = _in_directory(directory, _default_name(stream, array, context))
    if before:
        paths["e" if join_of(before) == "eo" else "o"] = before.stdout
        paths["e"] = before.stderr or paths["e"]
    for stream in "oe":
        if given := options.last(f"-{stream}"):
            if not given.value:
                raise given.error("the path is empty")
            paths[stream] = _template(given.value, stream, array, workdir, context)
    stderr = paths["e"] if join == "n" else b""
    return {"stdout": paths["e" if join == "eo" else "o"], "stderr": stderr}, join


def _join(text: str) -> str:
    if text not in ("oe", "eo", "n"):
        raise QyardError(f"{quoted(text)} is none of oe, eo and n")
    return text


def _kept(text: str) -> str:
    """The streams that stay in the home directory; `d` sends them to their usual place."""
    if not re.fullmatch("[oed]{1,3}|n", text):
        raise QyardError(f"{quoted(text)} is neither n nor made of o, e and d")
    return "" if "d" in text else text


def _default_name(stream: str, array: bool, context: Context) -> bytes:
    task = (b"-{index}" if is_torque(context) else b".{index}") if array else b""
    return b"{name}.%s{job}%s" % (stream.encode(), task)


def _in_directory(directory: bytes | str, name: bytes) -> bytes:
    return os.path.join(literal(os.fsencode(directory)), name)


def _template(given: str, stream: str, array: bool, workdir: bytes, context: Context) -> bytes:
    path = re.sub(r"^[\w.-]+:(?=/)|^localhost:", "", given)
    index = b"{index}" if array else b""
    meanings = {
        b"PBS_JOBID": id_template(array),
        b"PBS_JOBNAME": b"{name}",
        b"PBS_O_WORKDIR": literal(workdir),
    }
    parts = _PLACEHOLDER.split(os.fsencode(path))
    parts[::2] = map(literal, parts[::2])
    parts[1::2] = (meanings.get(part.strip(b"${}"), index) for part in parts[1::2])
    template = _in_directory(context.directory, b"".join(parts))
    if path.endswith("/") or os.path.isdir(template.replace(b"{{}", b"{")):
        name = id_template(array) + (b".OU" if stream == "o" else b".ER")
        torque_name = _default_name(stream, array, context)
        return os.path.join(template, torque_name if is_torque(context) else name)
    if array and is_torque(context) and b"{index}" not in template and path[:5] != "/dev/":
        return template + b"-{index}"
    return template
