"""`qhold` and `qrls`."""

from collections.abc import Sequence

from qyard.command.context import Context
from qyard.dialects.environment import login
from qyard.dialects.options import Option, Options
from qyard.dialects.sge import control
from qyard.dialects.sge.frontend import grammar, run
from qyard.dialects.sge.selection import Target, ref_of
from qyard.model.actions import PutOnHold, Release
from qyard.model.errors import Cause, QyardError
from qyard.model.spec import Hold
from qyard.model.task import State, Task
from qyard.model.text import quoted

GRAMMARS = {
    command: grammar(
        f"{command} [OPTION...] JOB[.TASKS]...",
        Option("-h", "KINDS", "u(ser), the default, o(perator) or s(ystem) holds"),
        control.USERS,
        control.TASKS,
    )
    for command in ("qhold", "qrls")
}

_KINDS: dict[str, Hold] = {"u": "user", "o": "operator", "s": "system"}
_NO_JOB, _NOT_OWNER = 3, 18


def main(argv: Sequence[str], context: Context) -> int:
    return run(GRAMMARS[context.command], _main, argv, context)


def _main(options: Options, context: Context) -> int:
    letters = options.text("-h", "u").lower()
    actions = parse_holds(letters if context.command == "qhold" else letters.upper())
    status = 0
    for target, rows in control.named_jobs(options, context):
        if rows:
            status = change_holds(actions, target, rows, context) or status
        else:
            context.print(control.missing(target))
            status = _NO_JOB
    return status


def parse_holds(letters: str) -> list[PutOnHold | Release]:
    """Small letters hold, capitals release, and `n` releases all."""
    actions: list[PutOnHold | Release] = []
    for letter in letters.replace(",", "").replace("n", "UOS") or " ":
        if not (kind := _KINDS.get(letter.lower())):
            raise QyardError(f"-h: {quoted(letters)} is not made of the letters u, o and s")
        actions.append(PutOnHold(kind) if letter.islower() else Release((kind,)))
    return sorted(actions, key=lambda action: isinstance(action, Release))  # Lest it start between.


def change_holds(
    actions: Sequence[PutOnHold | Release], target: Target, rows: list[Task], context: Context
) -> int:
    changed = set()
    for action in actions:
        holding = isinstance(action, PutOnHold)
        if not holding and not any(row.state is State.PENDING for row in rows):
            continue
        (result,) = context.client.control(action, [ref_of(rows[0], target)])
        if result.cause is Cause.DENIED and rows[0].owner.name != login(context).user:
            context.print(not_owner(rows[0].job, context))
            return _NOT_OWNER
        if result.cause:
            hint = "; only a job that waits can be held" * (result.cause is Cause.WRONG_STATE)
            context.print(control.failure(result, target) + hint)
            return 1
        for row in rows:
            kind = action.kind if isinstance(action, PutOnHold) else action.kinds[0]
            if row.state is State.PENDING and (kind in row.holds) != holding:
                changed.add(row.key)
    names = control.task_names(target, [row for row in rows if row.key in changed])
    context.print(*(f"modified hold of {name}" for name in names))
    return 0


def not_owner(job: int, context: Context) -> str:
    user = login(context).user
    return f'denied: "{user}" must be at least owner of job {job} to change job attributes'
