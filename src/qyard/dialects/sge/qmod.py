"""`qmod`."""

from collections.abc import Sequence

from qyard.command.context import Context
from qyard.dialects.environment import login
from qyard.dialects.options import Option, Options
from qyard.dialects.sge import control, selection
from qyard.dialects.sge.frontend import caller, grammar, items, run
from qyard.dialects.sge.instances import SUSPENDED, is_disabled, is_suspended
from qyard.dialects.sge.selection import Target
from qyard.dialects.sge.site import Site
from qyard.model.actions import Action, Release, Requeue, Resume, Suspend
from qyard.model.errors import Cause, QyardError
from qyard.model.filters import Filter
from qyard.model.indices import Ref
from qyard.model.site import Queue
from qyard.model.task import ON_NODE, State, Task
from qyard.model.text import printable

GRAMMAR = grammar(
    "qmod [-f] OPTION LIST...",
    Option("-sj", "JOB,...", "suspend jobs"),
    Option("-usj", "JOB,...", "resume jobs"),
    Option("-rj", "JOB,...", "stop running jobs and queue them again"),
    Option("-cj", "JOB,...", "clear the error state of jobs"),
    Option("-d", "QUEUE,...", "start no more jobs in a queue; with *@HOST, on a host"),
    Option("-e", "QUEUE,...", "undo -d"),
    Option("-sq", "QUEUE,...", "suspend a queue and its jobs"),
    Option("-usq", "QUEUE,...", "undo -sq"),
    Option("-rq", "QUEUE,...", "-rj for every job that runs in a queue"),
    Option("-cq", "QUEUE,...", "clear the error state of queues; none ever has it"),
    Option("-s", "LIST", "-sj for ids, -sq for names"),
    Option("-us", "LIST", "-usj for ids, -usq for names"),
    Option("-r", "LIST", "-rj for ids, -rq for names"),
    Option("-c", "LIST", "-cj for ids, -cq for names"),
    Option("-f", "", "with -rj and -rq, also jobs that were not submitted with -r y"),
)

_ACTIONS: dict[str, Action] = {
    "-s": Suspend(),
    "-us": Resume(),
    "-r": Requeue(ON_NODE),
    "-c": Release(("error",)),
}
_QUEUE_STATES = {
    "-d": "disabled",
    "-e": "enabled",
    "-s": "suspended",
    "-us": "unsuspended",
    "-c": "no error",
}


def main(argv: Sequence[str], context: Context) -> int:
    # A list may be separated by spaces, too.
    words: list[str] = []
    for word in argv:
        if words and not word.startswith("-") and not words[-1].startswith("-"):
            words[-1] += f",{word}"
        else:
            words.append(word)
    return run(GRAMMAR, _qmod, words, context)


def _qmod(options: Options, context: Context) -> int:
    orders = [given for given in options.given if given.values]
    if options.operands or not orders:
        raise QyardError("give an option and the jobs or queues that it is for; see qmod -help")
    status, force = 0, "-f" in options
    for given in orders:
        verb = given.spelling.rstrip("jq")
        for word in items(given.value):
            either = given.spelling in _ACTIONS
            for_job = given.spelling.endswith("j") or (either and word[0].isdigit())
            status |= (_job if for_job else _queues)(verb, word, force, context)
    return status


def _job(verb: str, word: str, force: bool, context: Context) -> int:
    target = selection.parse_target(word)
    (found,) = selection.find(context.client, [target], [login(context).user])
    rows = [row for row in found if selection.chosen(row, target)]
    if not rows:
        context.print(f'invalid queue or job "{printable(word)}"')
        return 1
    if verb == "-c":
        rows = [row for row in rows if "error" in row.holds] or rows[:1]
    else:
        rows = [row for row in rows if row.state in ON_NODE] or rows[:1]
    return max(_task(verb, target, row, force, context) for row in rows)


def _task(verb: str, target: Target, row: Task, force: bool, context: Context) -> int:
    user, name = login(context).user, next(control.task_names(target, [row]))
    if verb == "-c" and "error" not in row.holds:
        context.print(f"{name.capitalize()} is not in error state")
        return 1
    if verb != "-c" and row.state is State.PENDING:
        task = f"job-array task {row.job}.{row.indices.first if row.array else 1}"
        context.print(f"Modify operation can not be applied on {task} in pending/hold state")
        return 0
    if verb == "-r" and not (force or row.spec.rerunnable):
        context.print(f"The {name} is running in queue none where jobs are not rerunable.")
        return 0
    if verb == ("-s" if row.state is State.SUSPENDED else "-us"):
        context.print(f"{user} - {name} is already {_QUEUE_STATES[verb]}")
        return 0
    ref = Ref(row.job, tuple(selection.chosen(row, target)) if row.array else ())
    (result,) = context.client.control(_ACTIONS[verb], [ref])
    if result.cause:
        context.print(control.failure(result, target))
    elif verb == "-c":
        context.print(f"{caller(context)} cleared error state of {name}")
    elif verb == "-r":
        context.print(
            f"{'Forced' if force else 'Pushed'} rescheduling of {name} on host {row.node}"
        )
    else:
        context.print(f"{user} - {_QUEUE_STATES[verb]} {name}")
    return int(result.cause is not None)


def _queues(verb: str, pattern: str, force: bool, context: Context) -> int:
    site = Site(context.client)
    found = site.instances(pattern)
    if not found:
        context.print(f'invalid queue "{printable(pattern)}"')
        return 1
    names = {(queue.name, node.name) for queue, node in found}
    running = context.client.tasks(Filter(states=ON_NODE))
    rows = [
        row
        for row in running
        if any((row.spec.queue, each.node) in names for each in row.allocation)
    ]
    if verb == "-r":
        return max((_task(verb, Target(str(r.job)), r, force, context) for r in rows), default=0)
    queues = {queue.name: queue for queue, _ in found}
    whole_queues = sum(len(site.instances(name)) for name in queues) == len(found)
    hosts = {node.name for _, node in found}
    whole_hosts = sum(len(site.instances(f"*@{host}")) for host in hosts) == len(found)
    drains = verb == "-d" and whole_hosts and (not whole_queues or pattern.startswith("*@"))
    if verb in ("-d", "-s", "-us") and not (whole_queues or drains):
        raise QyardError("a queue has one state on all its hosts: name the queue, or *@HOST")
    for queue, node in found:
        instance = f"{queue.name}@{node.name}"
        try:
            changed = False
            if verb in ("-d", "-e") and (drains or verb == "-e") and node.drained != drains:
                context.client.edit_node(node.name, drained=drains)
                changed = True
            if not drains:
                changed |= _set_state(verb, queue, context)
        except QyardError as error:
            if error.cause is not Cause.DENIED:
                raise
            user = login(context).user
            context.print(f'{user} - you have no permission to modify queue "{instance}"')
            return 1
        state = _QUEUE_STATES[verb]
        if changed:
            context.print(f'{caller(context)} changed state of "{instance}" ({state})')
        else:
            context.print(f'Queue instance "{instance}" is already in the specified state: {state}')
    if verb in ("-s", "-us"):
        context.client.control(_ACTIONS[verb], [row.ref for row in rows])
    return 0


def _set_state(verb: str, queue: Queue, context: Context) -> bool:
    before = is_disabled(queue), is_suspended(queue)
    disabled = {"-d": True, "-e": False}.get(verb, before[0])
    suspended = {"-s": True, "-us": False}.get(verb, before[1])
    if (disabled, suspended) == before:
        return False
    label = (b"d" if disabled else b"e") if suspended else None
    changes: dict[str, object] = {"started": not (disabled or suspended)}
    if label != queue.labels.get(SUSPENDED):
        changes["labels"] = {SUSPENDED: label}
    context.client.edit_queue(queue.name, changes)
    return True
