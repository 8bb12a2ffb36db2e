"""The commands of `qmgr` that create and change queues."""

import os
import signal
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any, NamedTuple

from qyard.command.context import Context
from qyard.dialects.nqs import limits, values
from qyard.dialects.nqs.qmgr_language import items, keyword
from qyard.dialects.nqs.queues import FLAGS
from qyard.formats import hostlist
from qyard.model import actions, bounds, ceilings
from qyard.model.ceilings import CEILINGS, Ceiling
from qyard.model.errors import Cause, QyardError
from qyard.model.filters import Filter
from qyard.model.site import Queue
from qyard.model.task import ON_NODE, State, Task
from qyard.model.text import unknown
from qyard.model.units import or_none, parse_flag, parse_integer

_NOBODY = ("root",)
"""Root is admitted to every queue, and an empty list would admit everybody."""
_ABORT_SECONDS = 60


class Command(NamedTuple):
    arguments: str
    """One word for each. `[WORD]` may be left out, and `[WORD...]` stands for any number."""
    act: Callable[..., object]
    """Gets the context and the arguments."""


Attribute = tuple[str, str, Callable[[str], object]]
"""The field, a word for its value, and how that is read. Without the word it is a switch."""


def _count(text: str) -> int:
    return 0 if text.lower() == "unlimited" else parse_integer(text)


def _router(text: str) -> str:
    """NQS's own program takes the first destination that accepts, as a queue without one does."""
    return "" if os.path.basename(text.partition(" ")[0]) in ("pipeclient", "none") else text


def _nodes(text: str) -> list[str]:
    return [] if text.lower() == "all" else hostlist.expand("".join(text.split()))


_ATTRIBUTES: dict[str, Attribute] = {
    "priority": ("priority", "N", partial(parse_integer, least=-bounds.PRIORITY)),
    "run_limit": ("run_limit", "N", _count),
    "user_limit": ("user_run_limit", "N", _count),
    "nodes": ("nodes", "(NODE,...)", _nodes),
    "slave_queue": ("slave_queue", "SLAVE", or_none),
    "destination": ("destinations", "(QUEUE[@HOST],...)", items),
    "server": ("router", "(PROGRAM)", _router),
    "device": ("devices", "(DEVICE,...)", items),
    "retry_wait": ("retry_wait", "TIME", values.duration),
    "retry_time": ("retry_time", "TIME", values.duration),
    **{word: (field, "", parse_flag) for word, field in FLAGS.items()},
}
_OF_ALL = ("priority", "run_limit")
_QUALIFIERS = {
    "batch": (*_OF_ALL, "user_limit", "pipeonly", "demand", "nodes", "slave", "slave_queue"),
    "pipe": (
        *(*_OF_ALL, "destination", "server", "pipeonly", "check", "staywait", "transparent"),
        *("demand", "retry_wait", "retry_time"),
    ),
    "device": (*_OF_ALL, "device", "pipeonly"),
    "network": (*_OF_ALL, "destination", "retry_wait", "retry_time"),
}


def _attributes_of(kind: str) -> dict[str, Attribute]:
    known = {name: _ATTRIBUTES[name] for name in _QUALIFIERS[kind]}
    return known | {"destination": ("host", "HOST", or_none)} if kind == "network" else known


def qualifiers(words: Iterable[str], known: Mapping[str, Attribute]) -> dict[str, Any]:
    changes, rest = {}, iter(words)
    for word in rest:
        field, form, parse = known[name := keyword(word, known)]
        if (text := next(rest, None) if form else "yes") is None:
            raise QyardError(f"{name} needs a value: {name}={form}")
        changes[field] = parse(text)
    return changes


def forms_of(known: Mapping[str, Attribute]) -> str:
    return "[" + "|".join(f"{name}={each[1]}".rstrip("=") for name, each in known.items()) + "...]"


def find_queue(context: Context, name: str) -> Queue:
    queues = {queue.name: queue for queue in context.client.status().queues}
    if name not in queues:
        raise unknown("queue", name, queues, Cause.UNKNOWN_QUEUE)
    return queues[name]


def _creation(kind: str) -> Command:
    known = _attributes_of(kind)

    def create(context: Context, name: str, *words: str) -> None:
        idle = {"kind": kind, "enabled": False, "started": False}
        context.client.create_queue(name, idle | qualifiers(words, known))

    return Command(f"QUEUE {forms_of(known)}", create)


def _setting(attribute: str) -> Command:
    def change(context: Context, text: str, name: str) -> None:
        if attribute not in _QUALIFIERS[kind := find_queue(context, name).kind]:
            raise QyardError(f"{name} is a {kind} queue, which has no {attribute}")
        field, _, parse = _attributes_of(kind)[attribute]
        context.client.edit_queue(name, {field: parse(text)})

    return Command(f"{_ATTRIBUTES[attribute][1] or 'yes|no'} QUEUE", change)


def setter(key: str, form: str) -> Command:
    return Command(form, lambda context, value: context.client.configure(key, value))


def _fixed(**changes: object) -> Command:
    return Command("QUEUE", lambda context, name: context.client.edit_queue(name, changes))


def listing(field: str, form: str, *, adds: bool) -> Command:
    def change(context: Context, text: str, name: str) -> None:
        queue = find_queue(context, name)
        changes = {field: changed_list(getattr(queue, field), items(text), adds=adds)}
        if field in ("users", "groups"):
            lists = {"users": list(queue.users), "groups": list(queue.groups)} | changes
            changes = lists if any(lists.values()) else lists | {"users": list(_NOBODY)}
        context.client.edit_queue(name, changes)

    return Command(f"({form},...) QUEUE", change)


def changed_list(had: Iterable[str], named: list[str], *, adds: bool) -> list[str]:
    if not named:
        raise QyardError("the list is empty")
    if adds:
        return list(dict.fromkeys((*had, *named)))
    if absent := [each for each in named if each not in had]:
        raise unknown("entry", absent[0], had)
    return [each for each in had if each not in named]


def _limit(ceiling: Ceiling, kind: str) -> Command:
    def change(context: Context, text: str, name: str) -> None:
        value = values.limit(ceiling, text)
        context.client.edit_queue(name, ceilings.queue_changes(kind, {ceiling.name: value}))

    return Command(f"({limits.value_word(ceiling)}) QUEUE", change)


def _limit_commands() -> dict[str, Command]:
    """The scope may be left out before a keyword that only one of the two has."""
    keywords = [names.keyword for names in limits.NAMES.values()]
    commands = {}
    for verb, kind in (("set", "max"), ("set standard", "default")):
        for name, ceiling in CEILINGS.items():
            word, scope = (
                limits.NAMES[name].keyword,
                "process" if ceiling.per_process else "request",
            )
            commands[f"{verb} per_{scope} {word}"] = _limit(ceiling, kind)
            if keywords.count(word) == 1:
                commands[f"{verb} {word}"] = _limit(ceiling, kind)
    return commands


def _rows(context: Context, name: str, states: frozenset[State]) -> list[Task]:
    find_queue(context, name)
    rows = context.client.tasks(Filter(states=states, queues=(name,)))
    return [task for task in rows if not task.away]


def _control(context: Context, action: actions.Action, rows: list[Task]) -> None:
    for result in context.client.control(action, [task.ref for task in rows]):
        if result.cause not in (None, Cause.ENDED, Cause.WRONG_STATE):
            raise QyardError(result.message, result.cause)


def _purge(context: Context, name: str) -> None:
    _control(context, actions.Cancel(), _rows(context, name, frozenset({State.PENDING})))


def _abort(context: Context, name: str, grace: str = str(_ABORT_SECONDS)) -> None:
    seconds, rows = values.duration(grace), _rows(context, name, ON_NODE)
    _control(context, actions.SendSignal(signal.SIGTERM), rows)
    if rows and not context.client.wait([task.ref for task in rows], seconds):
        _control(context, actions.Cancel(), rows)
        _control(context, actions.SendSignal(signal.SIGKILL), rows)


_LISTS = {"users": ("users", "USER"), "groups": ("groups", "GROUP")}
_LISTS["destination"] = "destinations", "QUEUE[@HOST]"

LIMIT_COMMANDS = _limit_commands()
COMMANDS: dict[str, Command] = {
    **{f"create {kind}_queue": _creation(kind) for kind in _QUALIFIERS},
    "delete queue": Command("QUEUE", lambda context, name: context.client.remove_queue(name)),
    "enable queue": _fixed(enabled=True),
    "disable queue": _fixed(enabled=False),
    "start queue": _fixed(started=True),
    "stop queue": _fixed(started=False),
    "purge queue": Command("QUEUE", _purge),
    "abort queue": Command("QUEUE [SECONDS]", _abort),
    **{f"set {name}": _setting(name) for name in _ATTRIBUTES},
    "set pipe_client": _setting("server"),
    "set no_access": _fixed(users=_NOBODY, groups=()),
    "set unrestricted_access": _fixed(users=(), groups=()),
    **{f"add {word}": listing(*each, adds=True) for word, each in _LISTS.items()},
    **{f"delete {word}": listing(*each, adds=False) for word, each in _LISTS.items()},
}
