"""`qyard completion`: the shell's part is a few lines that ask this module at every Tab."""

import argparse
import os
import signal
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from itertools import islice

from qyard.cli.outline import arguments, help_of, outline
from qyard.cli.parser import Parser
from qyard.command.context import Context
from qyard.model.errors import QyardError
from qyard.model.filters import Filter
from qyard.model.task import LIVE
from qyard.model.text import printable

Offers = dict[str, str]
"""Words, each with its description."""

_FILES: Offers = {":files": ""}
_PATIENCE_SECONDS = 15
_MOST_ROWS = 2000
_RECENT_SECONDS = 86400
_FOR_ENDED_JOBS = {"show", "logs", "report", "history", "requeue", "rerun", "deliver", "why"}


def completion(argv: Sequence[str], context: Context) -> int:
    if list(argv[:1]) == ["--offer"] and len(argv) > 1:
        signal.alarm(_PATIENCE_SECONDS)  # A server that hangs must not hang the shell.
        with suppress(QyardError):
            found = offers(argv[1:-1], argv[-1], context)
            context.print(*(f"{word}\t{about}" for word, about in found.items()))
        return 0
    parser = Parser(
        "completion",
        context,
        "Print the code that makes Tab complete commands, options, job ids, queues and nodes.",
        "bash > ~/.local/share/bash-completion/completions/qyard",
        "zsh > ~/.zfunc/_qyard",
    )
    parser.add_argument("shell", choices=("bash", "zsh"), help="also for: source <(qyard ...)")
    name = f"completion.{parser.parse(argv).shell}"
    with open(os.path.join(os.path.dirname(__file__), name)) as file:
        context.stdout.write(file.read())
    return 0


def offers(before: Sequence[str], begun: str, context: Context) -> Offers:
    """What may stand for the word that was begun, after those before it."""
    path, rest = list[str](), list(before[1:] if before and before[0] == "help" else before)
    while isinstance(found := outline(path, context), dict):
        if rest and rest[0] in found:
            path.append(rest.pop(0))
        elif not rest and not begun.startswith("-"):
            return _starting(begun, found)
        elif path and (rest or [begun])[0].startswith("-"):
            later = [word for word in rest if word in found]
            path.append(later[0] if later else next(iter(found)))  # The first verb is the default.
            rest = [word for word in rest if word not in later[:1]]
        else:
            return {} if rest else _starting(begun, {"--help": "", "--version": ""})
    if "--" in rest:
        return _FILES
    options = {flag: each for each in arguments(found) for flag in each.option_strings}
    flag, joined, value = begun.partition("=")
    if joined and flag in options:
        return _values(options[flag], value, path, context)
    awaited, operands = _read(rest, options)
    if awaited:
        return _values(awaited, begun, path, context)
    if begun.startswith("-"):
        return _starting(begun, {f: help_of(a) for f, a in options.items() if f.startswith("--")})
    for action in (each for each in arguments(found) if not each.option_strings):
        if not operands or action.nargs in ("*", "+", argparse.REMAINDER):
            return _values(action, begun, path, context)
        operands -= 1
    return {}


def _read(
    words: Iterable[str], options: dict[str, argparse.Action]
) -> tuple[argparse.Action | None, int]:
    """The option that still lacks its value, and the number of operands."""
    awaited, operands = None, 0
    for word in words:
        if awaited:
            awaited = None
        elif word.startswith("-"):
            awaited = options[word] if word in options and options[word].nargs != 0 else None
        else:
            operands += 1
    return awaited, operands


def _starting(begun: str, found: Offers) -> Offers:
    return {word: about for word, about in found.items() if word.startswith(begun)}


def _values(action: argparse.Action, begun: str, path: list[str], context: Context) -> Offers:
    kind = str(action.metavar or action.dest).upper()
    if action.choices:
        return _starting(begun, dict.fromkeys(map(str, action.choices), ""))
    if isinstance(action.metavar, str) and "|" in action.metavar and action.metavar.islower():
        return _starting(begun, dict.fromkeys(action.metavar.split("|"), ""))
    if kind in ("FILE", "DIR", "DIRECTORY", "SCRIPT", "LOG", "COMMAND") or "PATH" in kind:
        return _FILES
    is_new = path[-1] == "create" and not action.option_strings
    if kind in ("NAME", "NAMES") and not action.option_strings:
        kind = path[0].upper()
    if is_new or kind not in _SOURCES or path[0] == "lab":
        return {}
    listed, comma, last = begun.rpartition(",")
    found = _SOURCES[kind](last, path[0], context)
    return {listed + comma + word: about for word, about in _starting(last, found).items()}


def _jobs(begun: str, command: str, context: Context) -> Offers:
    from qyard.local.identity import user_name

    users = tuple(filter(None, [user_name(os.getuid())])) if context.client.home.is_site else ()
    wanted = Filter(users=users, states=LIVE)
    if command in _FOR_ENDED_JOBS:
        wanted = Filter(users=users, ended_after=time.time() - _RECENT_SECONDS)
    rows = (task for task in context.client.tasks(wanted) if task.id.startswith(begun))
    return {
        task.id if "_" in begun else task.job_id(): f"{printable(task.spec.name)} ({task.state})"
        for task in islice(rows, _MOST_ROWS)
    }


def _queues(_: str, __: str, context: Context) -> Offers:
    return {queue.name: "" for queue in context.client.status().job_queues}


def _nodes(_: str, __: str, context: Context) -> Offers:
    return {node.name: node.state for node in context.client.status().nodes}


def _settings(*_: object) -> Offers:
    from qyard.model.settings import KEYS

    return dict.fromkeys(KEYS, "")


def _signals(*_: object) -> Offers:
    return {each.name.removeprefix("SIG"): "" for each in signal.Signals}


_SOURCES: dict[str, Callable[[str, str, Context], Offers]] = {
    **dict.fromkeys(("ID", "IDS"), _jobs),
    **dict.fromkeys(("NODE", "NODES"), _nodes),
    "QUEUE": _queues,
    "KEY": _settings,
    "SIGNAL": _signals,
}
