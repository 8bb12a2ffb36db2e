"""The commands that do one thing to each job named: qdel, qhold, qsig and their like."""

import os
import re
from collections.abc import Callable, Sequence

from qyard.command.context import Context
from qyard.dialects.options import Grammar, Option, Options, ignored, refused
from qyard.dialects.pbs import frame
from qyard.dialects.pbs.ids import Server
from qyard.model import actions
from qyard.model.errors import Cause, QyardError
from qyard.model.filters import Filter
from qyard.model.indices import Ref, parse_indices
from qyard.model.spec import Hold
from qyard.model.task import LIVE, ON_NODE
from qyard.model.text import quoted
from qyard.model.units import parse_signal

_SUBJOBS = Option("-t", "INDICES", "only these subjobs of each array")
_HOLDS = Option("-h", "uos|n", "user, operator or system hold; u unless given")


def _grammar(usage: str, *options: Option) -> Grammar:
    return Grammar(usage, (*options, *frame.COMMON))


GRAMMARS = {
    "qdel": _grammar(
        "qdel [OPTION...] (ID... | all)",
        _SUBJOBS,
        Option("-x", "", "a finished job is no error; its history is kept"),
        ignored("-W", "force|SECONDS", "a job gets TERM, and KILL after the kill_grace setting"),
        ignored("-p", "", "a job is gone once its processes are"),
        ignored("-a", "", "qdel never waits for the job"),
        ignored("-m", "TEXT", "no message is sent"),
    ),
    "qhold": _grammar("qhold [OPTION...] ID...", _HOLDS, _SUBJOBS),
    "qrls": _grammar("qrls [OPTION...] ID...", _HOLDS, _SUBJOBS),
    "qmove": _grammar("qmove QUEUE[@SERVER] ID..."),
    "qsig": _grammar(
        "qsig [-s SIGNAL] ID...",
        Option("-s", "SIGNAL", "a name, a number, suspend or resume; TERM unless given"),
    ),
    "qmsg": _grammar(
        "qmsg [-E] [-O] TEXT ID...",
        Option("-E", "", "write to the job's stderr, as without options"),
        Option("-O", "", "write to its stdout"),
    ),
    "qrerun": _grammar(
        "qrerun [OPTION...] ID...",
        Option("-W", "force", "even a job that is marked as not rerunnable"),
        Option("-f", "", "the same"),
    ),
    "qrun": _grammar(
        "qrun [-H HOST] ID...",
        Option("-H", "HOST", "tie the job to this node first"),
        ignored("-a", "", "qrun never waits for the job"),
        refused("-n", "", "name a node with -H"),
    ),
    "qorder": _grammar("qorder ID ID"),
}


class Targets:
    """The jobs that a command names. One that fails does not keep the command from the others."""

    def __init__(self, ids: Sequence[str], context: Context) -> None:
        if not ids:
            raise frame.UsageError("no job is named")
        self._context = context
        self.server = Server(context)
        self.status = 0
        self.refs: dict[Ref, str] = {}
        for text in ids:
            try:
                self.refs[self.server.ref(text)] = text
            except QyardError as error:
                self._fail(text, error.cause, str(error))

    def narrow(self, options: Options) -> "Targets":
        if given := options.last("-t"):
            indices = given.parsed(parse_indices)
            self.refs = {Ref(ref.job, indices): text for ref, text in self.refs.items()}
        return self

    def apply(self, action: actions.Action, *harmless: Cause) -> int:
        for result in self._context.client.control(action, list(self.refs)):
            if result.cause and result.cause not in harmless:
                self._fail(self.refs.pop(result.ref), result.cause, result.message)
        return self.status

    def each(self, step: Callable[[Ref], object]) -> int:
        """Drops the jobs for which `step` raises a refusal."""
        for ref in list(self.refs):
            try:
                step(ref)
            except QyardError as error:
                self._fail(self.refs.pop(ref), error.cause, str(error))
        return self.status

    def _fail(self, text: str, cause: Cause, message: str) -> None:
        job = "" if cause is Cause.INVALID else self.server.full_id(text)
        self.status = frame.complain(self._context, cause, message, job)


def main(argv: Sequence[str], context: Context) -> int:
    return frame.run(GRAMMARS[context.command], _BODIES[context.command], argv, context)


def parse_holds(text: str) -> tuple[Hold, ...]:
    if not re.fullmatch("[uos]+|n", text):
        raise QyardError(f"{quoted(text)} is neither n nor made of u, o and s")
    kinds: dict[str, Hold] = {"u": "user", "o": "operator", "s": "system"}
    return tuple(kind for letter, kind in kinds.items() if letter in text)


def _delete(options: Options, context: Context) -> int:
    ids = options.operands
    if ids in (["all"], ["ALL"]):
        live = context.client.tasks(Filter(states=LIVE))
        ids = [str(job) for job in {task.job: 0 for task in live if task.owner.uid == os.getuid()}]
        return Targets(ids, context).apply(actions.Cancel(), Cause.ENDED) if ids else 0
    harmless = (Cause.ENDED,) if "-x" in options else ()
    return Targets(ids, context).narrow(options).apply(actions.Cancel(), *harmless)


def _hold(options: Options, context: Context) -> int:
    kinds = options.parsed("-h", parse_holds, parse_holds("u"))
    targets = Targets(options.operands, context).narrow(options)
    for kind in kinds:
        targets.apply(actions.PutOnHold(kind))
    return targets.status


def _release(options: Options, context: Context) -> int:
    kinds = options.parsed("-h", parse_holds, parse_holds("u"))
    if "system" in kinds:
        kinds += ("error",)
    targets = Targets(options.operands, context).narrow(options)
    return targets.apply(actions.Release(kinds), Cause.WRONG_STATE)  # A running job has no hold.


def _move(options: Options, context: Context) -> int:
    targets = Targets(options.operands[1:], context)
    return targets.apply(actions.Alter({"queue": targets.server.destination(options.operands[0])}))


def _signal(options: Options, context: Context) -> int:
    def action(text: str) -> actions.Action:
        if text.lower() in ("suspend", "resume"):
            return actions.Suspend() if text.lower() == "suspend" else actions.Resume()
        return actions.SendSignal(parse_signal(text))

    chosen = options.parsed("-s", action, action("TERM"))
    return Targets(options.operands, context).apply(chosen)


def _message(options: Options, context: Context) -> int:
    targets, text = Targets(options.operands[1:], context), os.fsencode(options.operands[0])
    if "-O" in options:
        targets.apply(actions.SendMessage(text, to_stdout=True))
    if "-E" in options or "-O" not in options:
        targets.apply(actions.SendMessage(text))
    return targets.status


def _rerun(options: Options, context: Context) -> int:
    def check(ref: Ref) -> None:
        rows = context.client.job(ref)
        if all(task.state not in LIVE for task in rows):
            raise QyardError("it has finished", Cause.ENDED)
        if not (options.last("-W", "-f") or rows[0].spec.rerunnable):
            raise QyardError(f"job is not rerunnable: {ref}; -W force reruns it all the same")

    if (given := options.last("-W")) and given.value != "force":
        raise given.error("the only value is force")
    targets = Targets(options.operands, context)
    targets.each(check)
    return targets.apply(actions.Requeue(ON_NODE))


def _run(options: Options, context: Context) -> int:
    targets = Targets(options.operands, context)
    if (given := options.last("-H")) and given.value != "-":
        host = given.value.removeprefix("(").removesuffix(")")
        if not re.fullmatch(r"[\w.-]+", host):
            raise given.error("name one node; a job gets there what it asked for")
        targets.apply(actions.Alter({"nodes": (host,)}))
    return targets.apply(actions.StartNow())


def _order(options: Options, context: Context) -> int:
    if len(options.operands) != 2:
        raise frame.UsageError("name two jobs")
    targets = Targets(options.operands, context)
    if any(ref.indices for ref in targets.refs):
        raise QyardError("subjobs keep their order: name whole arrays")
    targets.each(context.client.job)
    if len(targets.refs) < 2:
        return targets.status
    other, _ = targets.refs.popitem()
    return targets.apply(actions.SwapOrder(other.job))


_BODIES = {
    "qdel": _delete,
    "qhold": _hold,
    "qrls": _release,
    "qmove": _move,
    "qsig": _signal,
    "qmsg": _message,
    "qrerun": _rerun,
    "qrun": _run,
    "qorder": _order,
}
