"""The commands that do one thing to each request named: qdel, qhold, qmsg and their like."""

import os
import re
import signal
from collections.abc import Callable, Sequence
from fnmatch import fnmatchcase

from qyard.command.context import Context
from qyard.dialects.nqs import frame, requests
from qyard.dialects.nqs.requests import apply, for_each, live_rows
from qyard.dialects.options import Option, Options
from qyard.model import actions, bounds
from qyard.model.errors import Cause, QyardError
from qyard.model.filters import Filter
from qyard.model.indices import Ref
from qyard.model.task import LIVE, ON_NODE
from qyard.model.text import printable, quoted
from qyard.model.units import parse_signal

Step = Callable[[Ref, Context], None]

_USER = Option("-u", "USER", "the requests are this user's")

GRAMMARS = {
    "qdel": frame.grammar(
        "qdel [-k | -SIGNAL] [-u USER] (ID... | -r PATTERN)",
        Option("-k", "", "also delete a request that runs, with SIGKILL"),
        Option("-s", "SIGNAL", "send this to a request that runs; also written -15 or -TERM"),
        Option("-r", "PATTERN", "your requests with such a name, where * and ? stand for any text"),
        _USER,
    ),
    "qhold": frame.grammar("qhold [-u USER] ID...", _USER),
    "qrls": frame.grammar("qrls [-u USER] ID...", _USER),
    "qspnd": frame.grammar("qspnd [-u USER] ID...", _USER),
    "qrsm": frame.grammar("qrsm [-u USER] ID...", _USER),
    "qrerun": frame.grammar("qrerun [-u USER] ID...", _USER),
    "qmove": frame.grammar(
        "qmove [-u USER] [-q] QUEUE[@HOST] ID...",
        Option("-q", "QUEUE[@HOST]", "the queue to move them to"),
        _USER,
    ),
    "qmsg": frame.grammar(
        "qmsg [-o] [-e] [-m TEXT] [-u USER] ID...",
        Option("-o", "", "write to the request's stdout"),
        Option("-e", "", "write to its stderr, as without options"),
        Option("-m", "TEXT", "the message; without it, that is read from stdin"),
        _USER,
    ),
}


def main(argv: Sequence[str], context: Context) -> int:
    if context.command == "qdel":
        split = (("-s", w[1:]) if re.fullmatch(r"-([0-9]+|[A-Z]\w+)", w) else (w,) for w in argv)
        argv = [word for words in split for word in words]
    return frame.run(GRAMMARS[context.command], _BODIES[context.command], argv, context)


def _each(ids: Sequence[str], options: Options, context: Context, step: Step) -> int:
    def checked(ref: Ref) -> None:
        user = options.text("-u")
        if user and (owner := context.client.job(ref)[0].owner.name) != user:
            raise QyardError(f"request {ref} belongs to {printable(owner)}, not to {quoted(user)}")
        step(ref, context)

    return for_each(ids, context, checked)


def _plain(step: Step) -> frame.Body:
    return lambda options, context: _each(options.operands, options, context, step)


def _doing(action: actions.Action) -> Step:
    return lambda ref, context: apply(action, ref, context)


def _delete(options: Options, context: Context) -> int:
    number = options.parsed("-s", parse_signal, signal.SIGKILL if "-k" in options else 0)

    def delete(ref: Ref, context: Context) -> None:
        runs = any(task.state in ON_NODE for task in live_rows(ref, context))
        if runs and not number:
            raise QyardError(f"request {ref} is running and was left alone; qdel -k {ref} ends it")
        if runs and number != signal.SIGKILL:
            apply(actions.SendSignal(number), ref, context)
            context.print(f"Request {ref} is running, and has been signalled.")
            return
        apply(actions.Cancel(), ref, context)
        if runs:  # It may have ended already.
            context.client.control(actions.SendSignal(number), [ref])
        context.print(f"Request {ref} has been deleted.")

    ids = options.operands
    if given := options.last("-r"):
        user = options.text("-u")
        rows = context.client.tasks(Filter(states=LIVE, users=(user,) if user else ()))
        named = (task for task in rows if fnmatchcase(os.fsdecode(task.spec.name), given.value))
        found = list({task.job_id(): None for task in named if user or requests.is_own(task)})
        if not found:
            raise QyardError(f"no request has a name like {quoted(given.value)}")
        ids = [*ids, *found]
    return _each(ids, options, context, delete)


def release(ref: Ref, context: Context) -> None:
    if not any(task.holds for task in live_rows(ref, context)):
        raise QyardError(f"request {ref} is not held", Cause.WRONG_STATE)
    apply(actions.Release(), ref, context)


def _rerun(ref: Ref, context: Context) -> None:
    if not live_rows(ref, context)[0].spec.rerunnable:
        raise QyardError(f"request {ref} is not restartable", Cause.WRONG_STATE)
    apply(actions.Requeue(ON_NODE), ref, context)


def _move(options: Options, context: Context) -> int:
    queue, *ids = [given.value for given in options.all("-q")[-1:]] + options.operands or [""]
    return _each(ids, options, context, _doing(actions.Alter({"queue": queue})))


def _message(options: Options, context: Context) -> int:
    if "-m" in options or not options.operands:
        text = os.fsencode(options.text("-m"))
    else:
        text = bytes(context.stdin.buffer.read(bounds.LABEL_BYTES + 2)).removesuffix(b"\n")
    if options.operands and not text:
        raise frame.UsageError("the message is empty: give it with -m, or on stdin")
    streams = [True] * ("-o" in options) + [False] * ("-e" in options or "-o" not in options)

    def send(ref: Ref, context: Context) -> None:
        for to_stdout in streams:
            apply(actions.SendMessage(text, to_stdout), ref, context)

    return _each(options.operands, options, context, send)


_BODIES = {
    "qdel": _delete,
    "qhold": _plain(_doing(actions.PutOnHold())),
    "qrls": _plain(release),
    "qspnd": _plain(_doing(actions.Suspend())),
    "qrsm": _plain(_doing(actions.Resume())),
    "qrerun": _plain(_rerun),
    "qmove": _move,
    "qmsg": _message,
}
