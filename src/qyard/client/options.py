"""Describing a job in Python's terms, with the units that people write."""

import os
import re
import threading
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import datetime, timedelta
from functools import lru_cache
from math import ceil, isfinite
from typing import Any, TypedDict, Unpack

from msgspec.structs import replace

from qyard.client import job_words as words
from qyard.client.inherited import without_job_variables
from qyard.client.job_shape import parse_count, parse_node_range, shaped
from qyard.client.jobs import Text, check_needs, job_of_fields, mended_script
from qyard.client.mpi import for_mpirun
from qyard.model import bounds
from qyard.model.errors import QyardError
from qyard.model.indices import Indices, normalise
from qyard.model.spec import Condition, Submission
from qyard.model.text import printable, quoted, suggestion
from qyard.model.units import parse_duration, parse_moment, parse_size

Jobs = int | str | Iterable[int | str]
Words = str | Iterable[str]

_last_umask, _umask_lock = 0o077, threading.Lock()
_parse_size = lru_cache(64)(words.limit_of(parse_size))
_parse_duration = lru_cache(64)(words.limit_of(parse_duration))


class JobOptions(TypedDict, total=False):
    """What a job may ask for. A text means what it means to `qyard submit`; None, not given."""

    name: str | None
    queue: str | None
    account: str | None
    qos: str | None
    reservation: str | None
    comment: str | None
    cpus: int | None
    memory: int | str | None
    gpus: float | str | None
    time_limit: float | str | timedelta | None
    nodes: int | str | None
    ranks: int | None
    ranks_per_node: int | None
    features: Words | None
    on: Words | None
    not_on: Words | None
    resources: Mapping[str, int] | None
    limits: str | None
    exclusive: bool | None
    priority: int | None
    nice: int | None
    start_after: float | str | datetime | timedelta | None
    after: Jobs | None
    afterok: Jobs | None
    afternotok: Jobs | None
    afterany: Jobs | None
    aftereach: Jobs | None
    aftereachany: Jobs | None
    singleton: bool | None
    throttle: int | None
    directory: Text | None
    stdin: Text | None
    stdout: Text | None
    stderr: Text | None
    append: bool | None
    umask: int | None
    stage_in: Words | None
    stage_out: Words | None
    shell: Text | None
    warning_signal: str | None
    rerunnable: bool | None
    retries: int | None
    retry_memory_factor: float | None
    retry_time_factor: float | None
    mail_events: Words | None
    mail_to: Words | None


def make_job(
    command: Sequence[Text] = (),
    *,
    script: str | bytes | None = None,
    environment: Mapping[str, str] | None = None,
    array: str | range | None = None,
    hold: bool = False,
    **options: Unpack[JobOptions],
) -> Submission:
    """A job that runs a command, or the text of a script with `command` as its arguments.

    Unless told otherwise it has this process's directory, environment and umask, and writes
    `qyard-ID.out`.
    """
    if not isinstance(script, str | bytes | None):
        raise QyardError(
            f"script is the text of a script, as from read_text(), not {script!r:.200}"
        )
    if not isinstance(hold, bool | None):
        raise QyardError(f"hold cannot be {hold!r:.200}")
    fields = shaped(changes_of(options))
    hosts = fields.pop("output_hosts", None)
    if hosts and any(hosts.values()):
        fields["output_hosts"] = {kind: host for kind, host in hosts.items() if host}
    for field in ("limits", "process_limits"):
        if field in fields:
            fields[field] = {name: n for name, n in fields[field].items() if n is not None}
    if "umask" not in fields:
        fields["umask"] = _umask()
    if environment is None:
        environment = without_job_variables(os.environ)
    elif not isinstance(environment, Mapping):
        raise QyardError("give the environment as a dictionary")
    if script is not None:
        script, warnings = mended_script(os.fsencode(script))
        fields["warnings"] = tuple(warnings)
    indices = () if array is None else _indices(array)
    job = job_of_fields(
        command, script=script, environment=environment, array=indices, hold=hold, **fields
    )
    check_needs(job)
    return replace(job, payload=for_mpirun(job.payload)) if job.spec.layout else job


def changes_of(options: Mapping[str, object]) -> dict[str, Any]:
    """Values for fields of `JobSpec`, once `shaped` is applied. None stands for not given."""
    changes: dict[str, Any] = {}
    for name, value in options.items():
        if name not in _OPTIONS:
            raise QyardError(f"a job has no option {quoted(name)}{suggestion(name, _OPTIONS)}")
        if value is None:
            continue
        field, convert = _OPTIONS[name]
        try:
            converted = convert(value)
        except QyardError as error:
            raise QyardError(f"{name}: {error}") from None
        except TypeError:
            raise QyardError(f"{name} cannot be {printable(repr(value)[:200])}") from None
        if field == "dependencies":
            converted += changes.get(field, [])
        changes[field or name] = converted
    return words.settled(changes)


def _umask() -> int:
    """It can only be read by setting it, so set it to its last value, which threads won't see."""
    global _last_umask
    with _umask_lock:
        if (found := os.umask(_last_umask)) != _last_umask:
            os.umask(_last_umask := found)
    return found


def _indices(array: str | range) -> str | tuple[Indices, ...]:
    if not isinstance(array, str | range):
        raise QyardError(f"give an array as a range or like '1-100', not {array!r:.200}")
    if not array:
        raise QyardError("the array has no tasks")
    if isinstance(array, str):
        return array
    first, last = sorted((array[0], array[-1]))
    return normalise([Indices(first, last, abs(array.step))])


def _only(*kinds: type) -> Callable[[Any], Any]:
    def check(value: Any) -> Any:
        if not isinstance(value, kinds) or (isinstance(value, bool) and bool not in kinds):
            raise TypeError
        if isinstance(value, float) and not isfinite(value):
            raise TypeError
        return value

    return check


_text, _flag, _number = _only(str), _only(bool), _only(int, float)


def _whole(value: Any) -> int:
    """Also NumPy's integers."""
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise TypeError
    return int(value)


def _size(value: Any) -> int:
    if isinstance(value, str):
        return _parse_size(value)
    size = ceil(value) if isinstance(value, float) and isfinite(value) else _whole(value)
    if 0 < size < bounds.MIB:
        raise QyardError(f"a number counts bytes, and {value} are too few: write '{value}G'")
    return size


def _seconds(value: Any) -> int:
    if isinstance(value, str):
        return _parse_duration(value)
    seconds: float = value.total_seconds() if isinstance(value, timedelta) else _number(value)
    return ceil(seconds)


def _moment(value: Any) -> float:
    if isinstance(value, timedelta):
        return time.time() + value.total_seconds()
    if isinstance(value, str):
        return parse_moment(value, time.time())
    return value.timestamp() if isinstance(value, datetime) else float(_number(value))


def _each(parse: Callable[[str], Iterable[Any]]) -> Callable[[Any], list[Any]]:
    def convert(value: Any) -> list[Any]:
        given = [value] if isinstance(value, str | int) else value
        texts = (each if isinstance(each, str) else str(_whole(each)) for each in given)
        return [found for text in texts for found in parse(text)]

    return convert


def _after(condition: Condition) -> tuple[str, Callable[[Any], Any]]:
    return "dependencies", _each(lambda text: words.parse_dependencies(condition, text))


def _resources(value: Any) -> list[tuple[str, int]]:
    return [(_text(name), _whole(count)) for name, count in _only(Mapping)(value).items()]


# By option: the name that `words.settled` knows it by, if that is another, and its converter.
_OPTIONS: dict[str, tuple[str, Callable[[Any], Any]]] = {
    **dict.fromkeys(("queue", "account", "qos", "reservation"), ("", _text)),
    **dict.fromkeys(("name", "comment", "directory", "shell"), ("", os.fsencode)),
    **dict.fromkeys(("stdin", "stdout", "stderr"), ("", os.fsencode)),
    **dict.fromkeys(("cpus", "priority", "nice", "throttle", "umask", "retries"), ("", _whole)),
    **dict.fromkeys(("exclusive", "singleton", "append", "rerunnable"), ("", _flag)),
    **dict.fromkeys(("retry_memory_factor", "retry_time_factor"), ("", _number)),
    "memory": ("", _size),
    "gpus": ("", lambda value: words.parse_gpus(str(_only(str, int, float)(value)))),
    "time_limit": ("", _seconds),
    "start_after": ("", _moment),
    "nodes": ("node_range", lambda value: parse_node_range(str(_only(str, int)(value)))),
    "ranks": ("rank_count", lambda value: parse_count(str(_whole(value)))),
    "ranks_per_node": ("", lambda value: parse_count(str(_whole(value)))),
    "features": ("", _each(words.parse_features)),
    "on": ("nodes", _each(words.parse_hosts)),
    "not_on": ("excluded_nodes", _each(words.parse_hosts)),
    "resources": ("", _resources),
    "limits": ("ceilings", _each(words.parse_ceilings)),
    "after": _after(Condition.STARTED),
    "afterok": _after(Condition.OK),
    "afternotok": _after(Condition.NOT_OK),
    "afterany": _after(Condition.ENDED),
    "aftereach": _after(Condition.EACH_OK),
    "aftereachany": _after(Condition.EACH_ENDED),
    "stage_in": ("", _each(words.parse_stage_in)),
    "stage_out": ("", _each(words.parse_stage_out)),
    "warning_signal": ("", lambda value: words.parse_warning(_text(value))),
    "mail_events": ("", _each(words.parse_mail_events)),
    "mail_to": ("", _each(lambda text: re.split(r"\s*,\s*", text))),
}
