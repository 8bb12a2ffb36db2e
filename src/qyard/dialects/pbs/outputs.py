"""Where a job's output goes: `-o`, `-e`, `-j` and `-k`; and what is staged."""

import os
import re
from typing import Any

from qyard.command.context import Context
from qyard.dialects.environment import login
from qyard.dialects.options import Options
from qyard.dialects.pbs import labels
from qyard.dialects.pbs.frame import is_torque
from qyard.model.delivery import Staged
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
) -> tuple[dict[str, Any], str]:
    """The fields for stdout and stderr, and their join. `before` is a job being altered."""
    join = options.parsed("-j", _join, join_of(before) if before else "n")
    on_node = options.parsed("-k", _kept, "")
    kept = "" if "d" in on_node else on_node
    paths, hosts = {}, dict.fromkeys("oe", "")
    for stream in "oe":
        directory = os.fsencode(login(context).home) if stream in kept else workdir
        paths[stream] = _in_directory(directory, _default_name(stream, array, context))
    if before:
        paths["e" if join_of(before) == "eo" else "o"] = before.stdout
        paths["e"] = before.stderr or paths["e"]
        hosts["e" if join_of(before) == "eo" else "o"] = before.output_hosts.get("stdout", "")
        hosts["e"] = before.output_hosts.get("stderr", hosts["e"])
    for stream in "oe":
        if given := options.last(f"-{stream}"):
            if not given.value:
                raise given.error("the path is empty")
            named = re.match(r"([\w.-]+):(?=/)|localhost:", given.value)
            hosts[stream] = (named[1] or "") if named else ""
            path = given.value[named.end() :] if named else given.value
            paths[stream] = _template(path, stream, array, workdir, context)
    streams = {"stdout": "e" if join == "eo" else "o"} | ({"stderr": "e"} if join == "n" else {})
    fields: dict[str, Any] = {"stderr": b""} | {kind: paths[each] for kind, each in streams.items()}
    named_hosts = {kind: hosts[each] for kind, each in streams.items() if hosts[each]}
    if before:
        return fields | {"output_hosts": dict.fromkeys(before.output_hosts) | named_hosts}, join
    modes = {kind: "direct" for kind, each in streams.items() if each in on_node}
    return fields | {"output_hosts": named_hosts, "output_modes": modes}, join


def staged(items: list[str], array: bool, workdir: bytes) -> tuple[Staged, ...]:
    """Each is `path on the node@host:path there`."""
    found = []
    for item in items:
        if not (match := re.fullmatch(r"([^@]+)@([\w.-]+):(.+)", item.strip(), re.ASCII)):
            raise QyardError(f"{quoted(item)} is not like input.dat@host:/data/input.dat")
        local, remote = (_filled(path, array, workdir) for path in (match[1], match[3]))
        found.append(Staged(local, match[2], _in_directory(workdir, remote)))
    return tuple(found)


def _join(text: str) -> str:
    if text not in ("oe", "eo", "n"):
        raise QyardError(f"{quoted(text)} is none of oe, eo and n")
    return text


def _kept(text: str) -> str:
    """The streams that are written on the node: in the home, or with `d` at their usual path."""
    if not re.fullmatch("[oed]{1,3}|n", text):
        raise QyardError(f"{quoted(text)} is neither n nor made of o, e and d")
    return text


def _default_name(stream: str, array: bool, context: Context) -> bytes:
    task = (b"-{index}" if is_torque(context) else b".{index}") if array else b""
    return b"{name}.%s{job}%s" % (stream.encode(), task)


def _in_directory(directory: bytes | str, name: bytes) -> bytes:
    return os.path.join(literal(os.fsencode(directory)), name)


def _filled(path: str, array: bool, workdir: bytes) -> bytes:
    index = b"{index}" if array else b""
    meanings = {
        b"PBS_JOBID": id_template(array),
        b"PBS_JOBNAME": b"{name}",
        b"PBS_O_WORKDIR": literal(workdir),
    }
    parts = _PLACEHOLDER.split(os.fsencode(path))
    parts[::2] = map(literal, parts[::2])
    parts[1::2] = (meanings.get(part.strip(b"${}"), index) for part in parts[1::2])
    return b"".join(parts)


def _template(path: str, stream: str, array: bool, workdir: bytes, context: Context) -> bytes:
    template = _in_directory(context.directory, _filled(path, array, workdir))
    if path.endswith("/") or os.path.isdir(template.replace(b"{{}", b"{")):
        name = id_template(array) + (b".OU" if stream == "o" else b".ER")
        torque_name = _default_name(stream, array, context)
        return os.path.join(template, torque_name if is_torque(context) else name)
    if array and is_torque(context) and b"{index}" not in template and path[:5] != "/dev/":
        return template + b"-{index}"
    return template
