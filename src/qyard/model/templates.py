"""Templates for paths and variables that depend on where and as what a job runs.

`{fact}` stands for a value of `facts`, `{fact:4}` for one padded with zeros, and `{{}` for an
opening brace. All else is literal. This is how dialects shape a job without the core knowing them.
"""

import os
import re
from collections.abc import Mapping
from functools import lru_cache

from msgspec.structs import replace

from qyard.model.limits import POOL
from qyard.model.spec import JobSpec, qos_of
from qyard.model.task import Task

Facts = Mapping[bytes, bytes | int]

HOST_FILE = "hosts"
"""Among the files of a job with a layout: one line for each slot."""

_OPENING = ord("{")  # Looking for a number is several times quicker than for bytes.
_REMEMBERED_BYTES = 256
_FIELD = re.compile(rb"\{(\{|[a-z_]+)(?::([0-9]{1,2}))?\}")


def literal(text: bytes) -> bytes:
    """A template that expands to exactly this text."""
    return text.replace(b"{", b"{{}")


def facts(task: Task, part: int = 0) -> dict[bytes, bytes | int]:
    """What the row tells. The node adds `tmpdir`, `script`, `step`, those of `node.facts`, and for
    notices `now` and `detail`. Before the start, `host` is missing and stays as it is written.
    """
    spec = task.spec
    known: dict[bytes, bytes | int] = {
        b"job": task.job,
        b"number": task.number,
        b"index": task.indices.first,
        b"name": spec.name,
        b"user": os.fsencode(task.owner.name),
        b"queue": spec.queue.encode(),
        b"account_if_any": spec.account.encode(),
        b"qos_if_any": qos_of(spec).encode(),
        b"cluster": task.owner.cluster.encode(),
        b"origin": (task.guest.origin if task.guest else task.owner.cluster).encode(),
        b"origin_job": task.guest.job if task.guest else task.job,
        b"cpus": task.cpus,
        b"memory_mb": -(-spec.memory // 2**20),
        b"time_limit": spec.time_limit,
        b"size_if_any": spec.resources.get(POOL) or b"",
        b"restarts": task.restarts,
        b"restarts_if_any": task.restarts or b"",
        b"restarted": int(task.restarts > 0),
    }
    if task.allocation:
        known[b"first_host"], known[b"nodes"] = task.node.encode(), len(task.allocation)
        known[b"slots"] = sum(share.slots for share in task.allocation)
        known |= node_facts(task, part)
    return known


def node_facts(task: Task, part: int) -> dict[bytes, bytes | int]:
    share = task.allocation[part]
    return {
        b"host": share.node.encode(),
        b"node_index": part,
        b"node_cpus": share.cpus,
        b"node_slots": share.slots,
        b"memory_mb": -(-share.memory // 2**20),
    }


def expand(template: bytes, known: Facts) -> bytes:
    if _OPENING not in template:
        return template
    text, fields = (_parsed if len(template) > _REMEMBERED_BYTES else _remembered)(template)
    pieces = [text]
    for name, digits, unknown, after in fields:
        fact = known.get(name, unknown)
        pieces += (fact if isinstance(fact, bytes) else b"%0*d" % (digits, fact), after)
    return b"".join(pieces)


def _parsed(template: bytes) -> tuple[bytes, list[tuple[bytes, int, bytes, bytes]]]:
    """The text before the first field; and of each its name, digits, stand-in and what follows."""
    found = list(_FIELD.finditer(template))
    starts = [*(field.start() for field in found), len(template)]
    return template[: starts[0]], [
        (
            field[1],
            int(field[2] or 0),
            b"{" if field[1] == b"{" else field[0],
            template[field.end() : end],
        )
        for field, end in zip(found, starts[1:], strict=True)
    ]


_remembered = lru_cache(maxsize=256)(_parsed)


def expand_path(template: bytes, directory: bytes, known: Facts) -> bytes:
    """An absolute path. A job's name is one part of it, whatever the name holds.

    A job from another cluster names its files as it would have there.
    """
    if shift := int(known.get(b"origin_job", 0)) - int(known.get(b"job", 0)):
        known = {**known, b"job": known[b"origin_job"], b"number": int(known[b"number"]) + shift}
    if b"{name" in template:
        name = known[b"name"]
        assert isinstance(name, bytes)
        known = {**known, b"name": name.replace(b"/", b"_")}
    return os.path.join(directory, expand(template, known))


def truncates(task: Task, spec: JobSpec, template: bytes) -> bool:
    """Never what an earlier attempt or another task of the same array wrote."""
    shared = task.array is not None and b"{index" not in template and b"{number" not in template
    return not (spec.append or task.restarts or shared)


def output_paths(task: Task) -> tuple[bytes | None, bytes | None]:
    """The files that get the stdout and stderr of a row's first task, where there are any."""
    spec = task.spec
    known = facts(task) | {b"rank": 0, b"step": 0}
    stdout, stderr = (
        expand_path(template, spec.directory, known) if template else None
        for template in (spec.stdout, spec.stderr or spec.stdout)
    )
    return stdout, stderr


def unseen_output_path(task: Task) -> bytes:
    """Where a session that ends while detached leaves the output that nobody saw."""
    return os.path.join(task.spec.directory, b"qyard-%d.out" % task.job)


def path_elsewhere(task: Task, template: bytes) -> bytes:
    """An absolute template, in which only the task and the host are left for another system."""
    waiting = replace(task, allocation=())
    known = facts(waiting) | {b"rank": 0, b"step": 0, b"node_index": 0}
    left = {b"{", b"host", b"first_host", *((b"index", b"number") if task.array else ())}

    def value(field: re.Match[bytes]) -> bytes:
        return field[0] if field[1] in left else literal(expand_path(field[0], b"", known))

    return os.path.join(literal(task.spec.directory), _FIELD.sub(value, template))


def outputs_elsewhere(task: Task) -> list[bytes]:
    """Of stdout and stderr; empty for one that has no file of its own."""
    return [each and path_elsewhere(task, each) for each in (task.spec.stdout, task.spec.stderr)]
