"""What scontrol does to jobs: hold, release, suspend, resume, requeue, notify and update."""

import os
import time
from collections.abc import Callable, Mapping
from typing import Any

from msgspec.structs import replace

from qyard.command.context import Context
from qyard.dialects.slurm import hardware, labels, values
from qyard.dialects.slurm.frontend import Failure
from qyard.dialects.slurm.jobs import Job, parse_target, split_ids
from qyard.dialects.slurm.notation import Calendar
from qyard.dialects.slurm.rejections import WORDS
from qyard.dialects.slurm.sizing import node_range
from qyard.formats import hostlist, slurm_time
from qyard.model import actions
from qyard.model.actions import Action, Result
from qyard.model.errors import Cause, QyardError
from qyard.model.filters import Filter
from qyard.model.indices import Ref
from qyard.model.task import LIVE, State
from qyard.model.text import printable
from qyard.model.units import parse_flag, parse_integer

ACTIONS: dict[str, Action] = {
    "hold": actions.PutOnHold(),
    "uhold": actions.PutOnHold(),
    "release": actions.Release(),
    "suspend": actions.Suspend(),
    "resume": actions.Resume(),
    "requeue": actions.Requeue(),
    "requeuehold": actions.Requeue(hold=True),
}

Changes = dict[str, Any]


def _complain(
    job: object, words: str, context: Context, hint: str = "", holding: bool = False
) -> int:
    lines = [f"{words} for job {job}", *[f"slurm_suspend error: {words}"] * holding]
    Failure(*lines, bare=True, hint=hint).tell(context)
    return 1


def _refs(words: list[str], context: Context, holding: bool = False) -> tuple[list[Ref], int]:
    """Those that are well formed, and the exit status so far."""
    refs, status = list[Ref](), 0
    for word in words:
        key, _, value = word.rpartition("=")
        if key.lower() in ("name", "jobname"):
            named = context.client.tasks(Filter(names=(os.fsencode(value),), states=LIVE))
            found = list(dict.fromkeys(Ref(task.job) for task in named))
            refs += found
            if found:
                continue
        for text in split_ids([value]):
            try:
                refs.append(parse_target(word if key.lower().endswith("name") else text).ref)
            except QyardError:
                status = _complain(printable(text), WORDS[Cause.UNKNOWN_JOB], context, "", holding)
    return refs, status


def _report(action: Action, result: Result, context: Context) -> int:
    holding = isinstance(action, actions.PutOnHold | actions.Release)
    if result.cause is None:
        return 0
    if result.cause is not Cause.WRONG_STATE:
        plain = result.cause in (Cause.UNKNOWN_JOB, Cause.ENDED) or result.cause not in WORDS
        denied_hold = holding and result.cause is Cause.DENIED
        words = "Invalid user id" if denied_hold else WORDS.get(result.cause, result.message)
        return _complain(result.ref, words, context, "" if plain else result.message, holding)
    if holding:
        context.advise([f"{result.message}, so nothing changed"])
        return 0
    if isinstance(action, actions.Alter):
        return _complain(result.ref, "Job is no longer pending execution", context)
    if context.client.counts(Filter(refs=(result.ref,), states=frozenset({State.PENDING}))):
        return _complain(result.ref, "Job is pending execution", context)
    if isinstance(action, actions.Resume):
        return _complain(result.ref, "Job is not suspended", context)
    return _complain(
        result.ref, "Requested operation is presently disabled", context, result.message
    )


def _apply(action: Action, refs: list[Ref], context: Context) -> int:
    return max(
        (_report(action, each, context) for each in context.client.control(action, refs)), default=0
    )


def act(verb: str, words: list[str], context: Context) -> int:
    action = ACTIONS[verb]
    refs, status = _refs(words, context, isinstance(action, actions.PutOnHold | actions.Release))
    if isinstance(action, actions.Requeue):
        for ref in refs.copy():
            specs = (task.spec for task in context.client.tasks(Filter(refs=(ref,))))
            if any(labels.COMMAND in spec.labels and not spec.rerunnable for spec in specs):
                refs.remove(ref)
                hint = "only a batch job that was not submitted with --no-requeue can run again"
                status = _complain(ref, "Requested operation is presently disabled", context, hint)
    return max(status, _apply(action, refs, context))


def notify(words: list[str], context: Context) -> int:
    refs, status = _refs(words[:1], context)
    return max(status, _apply(actions.SendMessage(os.fsencode(" ".join(words[1:]))), refs, context))


def _label(key: str, text: str) -> Changes:
    return {"labels": {key: os.fsencode(text) or None}}


def _time_limit(text: str, job: Job) -> Changes:
    if text[:1] not in ("+", "-") or text == "-1":
        return {"time_limit": slurm_time.time_limit(text)}
    limit = job.spec.time_limit + slurm_time.time_limit(text[1:]) * (1 if text[0] == "+" else -1)
    if not job.spec.time_limit or limit <= 0:
        raise QyardError("the job has no limit, or would have none left")
    return {"time_limit": limit}


def _resized(job: Job, **asked: Any) -> Changes:
    """What another command may have changed since the submission comes from the spec."""
    shape = job.shape
    if not (job.memory_per_cpu or shape.memory_per_gpu):
        shape = replace(shape, memory_per_cpu=0, memory=job.memory_per_node)
    if "memory" in asked or "memory_per_cpu" in asked:
        shape = replace(shape, memory=0, memory_per_cpu=0, memory_per_gpu=0)
    shape = replace(shape, **asked)
    fields = shape.fields()
    if not (shape.named_nodes or "named_nodes" in asked):
        del fields["nodes"]
    return fields | {"labels": {labels.SHAPE: shape.label}}


def _sizing(field: str, parse: Callable[[str], object]) -> Callable[[str, Job], Changes]:
    return lambda text, job: _resized(job, **{field: parse(text)})


def _node_count(text: str, job: Job) -> Changes:
    least, most = node_range(text)
    return _resized(job, least_nodes=least, most_nodes=most)


def _cpus(text: str, job: Job) -> Changes:
    return _resized(job, cpus_per_node=-(-values.count(text) // job.shape.node_count))


def _gres(text: str, job: Job) -> Changes:
    gpus, counted = hardware.gres(text)
    if counted:
        raise QyardError("change counted resources with Licenses")
    return _resized(job, gpus=0, gpus_per_task=0, gpus_per_node=gpus.amount, gpu_type=gpus.type)


def _dependency(text: str, _: Job) -> Changes:
    return dict(zip(("dependencies", "any_dependency"), values.dependencies(text), strict=True))


def _file(field: str) -> Callable[[str, Job], Changes]:
    return lambda text, job: {
        field: values.file_pattern(text, array=bool(job.task.array), step=False)
    }


def _licenses(text: str, job: Job) -> Changes:
    return {"resources": dict.fromkeys(job.spec.resources) | values.counted_resources(text)}


def _start(text: str, _: Job) -> Changes:
    moment = values.moment(text)
    return {"start_after": moment if moment > time.time() else 0}


JOB_KEYS: dict[str, Callable[[str, Job], Changes]] = {
    "JobName": lambda text, _: {"name": os.fsencode(text)},
    "Name": lambda text, _: {"name": os.fsencode(text)},
    "Partition": lambda text, _: {"queue": printable(text)},
    "ReservationName": lambda text, _: {"reservation": printable(text)},
    "Account": lambda text, _: {"account": printable(text)},
    "QOS": lambda text, _: {"qos": printable(text)},
    "TimeLimit": _time_limit,
    "StartTime": _start,
    "EligibleTime": _start,
    "Dependency": _dependency,
    "Priority": lambda text, _: {"priority": values.priority(text)},
    "Nice": lambda text, _: {"priority": values.niceness(text)},
    "NumNodes": _node_count,
    "NumCPUs": _cpus,
    "MinCPUsNode": _sizing("cpus_per_node", values.count),
    "CPUsPerTask": _sizing("cpus_per_task", values.count),
    "NumTasks": _sizing("tasks", values.count),
    "TasksPerNode": _sizing("tasks_per_node", values.count),
    "MinMemoryNode": _sizing("memory", values.memory),
    "MinMemoryCPU": _sizing("memory_per_cpu", values.memory),
    "Gres": _gres,
    "TresPerNode": _gres,
    "Features": lambda text, _: {"features": hardware.constraint(printable(text))},
    "Licenses": _licenses,
    "ReqNodeList": _sizing("named_nodes", lambda text: tuple(hostlist.expand(printable(text)))),
    "ExcNodeList": lambda text, _: {"excluded_nodes": hostlist.expand(printable(text))},
    "ArrayTaskThrottle": lambda text, _: {"throttle": parse_integer(text)},
    "Requeue": lambda text, _: {"rerunnable": parse_flag(text)},
    "Comment": lambda text, _: _label(labels.COMMENT, text),
    "WCKey": lambda text, _: _label(labels.WCKEY, text),
    "MailUser": lambda text, _: {"mail_to": printable(text).split(",") if text else []},
    "MailType": lambda text, _: {"mail_events": values.mail_events(text)[0]},
    "StdOut": _file("stdout"),
    "StdErr": _file("stderr"),
    "WorkDir": lambda text, _: {"directory": os.fsencode(text)},
}


def update(ids: str, settings: Mapping[str, str], context: Context) -> int:
    """`settings` has keys of `JOB_KEYS`."""
    refs, status = _refs([ids], context)
    calendar = Calendar(context.environment)
    for ref in refs:
        task = next(iter(list(context.client.tasks(Filter(refs=(ref,), states=LIVE)))), None)
        changes = changes_of(settings, Job(task, calendar)) if task else {}
        if settings.get("Priority") == "0":
            changes.pop("priority", None)
            status = max(status, _apply(actions.PutOnHold(), [ref], context))
        if changes or not task:
            status = max(status, _apply(actions.Alter(changes), [ref], context))
    return status


def changes_of(settings: Mapping[str, str], job: Job) -> Changes:
    changes: Changes = {}
    for key, text in settings.items():
        try:
            found = JOB_KEYS[key](text, job)
        except QyardError as error:
            raise Failure(f"Invalid {key} value", hint=str(error), quiet=True) from None
        if "labels" in found:
            found["labels"] = changes.get("labels", {}) | found["labels"]
        changes |= found
        if "layout" in found:  # The next key builds on this one.
            sizes = {name: found[name] for name in found if name != "labels"}
            kept = job.spec.labels | {labels.SHAPE: found["labels"][labels.SHAPE]}
            spec = replace(job.spec, labels=kept, **sizes)
            job = Job(replace(job.task, spec=spec), job.calendar)
    return changes
