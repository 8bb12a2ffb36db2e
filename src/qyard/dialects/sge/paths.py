"""The paths of a job's directory and streams."""

import os
import re

from qyard.client.jobs import checked_directory
from qyard.command.context import Context
from qyard.dialects.environment import login
from qyard.dialects.sge.frontend import this_host
from qyard.model.errors import QyardError
from qyard.model.templates import expand_path, literal
from qyard.model.text import quoted

VARIABLES = frozenset({"HOME", "USER", "JOB_ID", "JOB_NAME", "HOSTNAME", "TASK_ID"})

_VARIABLE = rb"\$(?:(%s)|\{\{\}(%s)\})" % (("|".join(sorted(VARIABLES)).encode(),) * 2)


def without_host(text: str) -> str:
    """The path of `[[host]:]path`."""
    match = re.fullmatch(r"([\w.-]*):(.+)", text)
    if match and match[1].partition(".")[0] not in ("", "localhost", this_host()):
        raise QyardError(
            f"{quoted(text)} is a path for host {match[1]} alone, which is not supported; "
            "if the colon is part of the name, put another in front"
        )
    if not text:
        raise QyardError("the path is empty")
    return match[2] if match else text


def _at_home(text: str, context: Context) -> str:
    if text.partition("/")[0] == "~":
        return login(context).home + text[1:]
    return os.path.expanduser(text)


def directory(text: str, context: Context) -> bytes:
    who = login(context)
    known = {"HOME": who.home, "USER": who.user}
    path = re.sub(r"\$\{?(HOME|USER)\b\}?", lambda name: known[name[1]], _at_home(text, context))
    return checked_directory(os.fsencode(context.path(path)))


def template(text: str, array: bool, context: Context) -> bytes:
    def fact(variable: re.Match[bytes]) -> bytes:
        name = variable[1] or variable[2]
        if name == b"HOME":
            return literal(os.fsencode(login(context).home))
        return {
            b"USER": b"{user}",
            b"JOB_ID": b"{job}",
            b"JOB_NAME": b"{name}",
            b"HOSTNAME": b"{host}",
            b"TASK_ID": b"{index}" if array else b"undefined",
        }[name]

    path = literal(os.fsencode(_at_home(text, context)))
    return re.sub(_VARIABLE, fact, path) if b"$" in path else path


def output(
    text: str, letter: bytes, name: bytes, start: bytes, array: bool, context: Context
) -> bytes:
    """Nothing, or a directory, gets the default name."""
    default = b"{name}." + letter + (b"{job}.{index}" if array else b"{job}")
    if not text:
        return default
    path = template(text, array, context)
    known = {b"name": name, b"user": os.fsencode(login(context).user)}
    if path.endswith(b"/") or os.path.isdir(expand_path(path, start, known)):
        return os.path.join(path, default)
    return path
