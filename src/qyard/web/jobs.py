"""The routes of jobs."""

import os
import time
from collections.abc import Callable
from functools import partial
from hashlib import sha256
from typing import Annotated, Literal

from msgspec import Meta, Struct, msgpack
from msgspec.structs import replace

from qyard.client.job_json import EventView, JobView, StepView
from qyard.client.options import changes_of
from qyard.client.pages import Page
from qyard.client.summary import event_json, step_json
from qyard.model import actions, bounds
from qyard.model.errors import QyardError
from qyard.model.filters import Filter
from qyard.model.indices import Ref, parse_ref
from qyard.model.spec import SignalTarget, unpack_environment
from qyard.model.task import UNSUCCESSFUL, State
from qyard.model.units import parse_signal
from qyard.web.endpoints import Call, Endpoint
from qyard.web.shapes import Count, Given, Moment
from qyard.web.submitting import JobChanges, NewJob, options_of, submission

_Limit = Annotated[int, Meta(ge=1, le=bounds.PAGE_JOBS)]


class Selection(Given, kw_only=True):
    state: tuple[State, ...] = ()
    user: tuple[str, ...] = ()
    queue: tuple[str, ...] = ()
    name: Annotated[str, Meta(description="The whole name")] = ""
    ended_after: Moment | None = None

    def filter(self) -> Filter:
        return Filter(
            states=frozenset(self.state),
            users=tuple(self.user),
            queues=tuple(self.queue),
            names=(os.fsencode(self.name),) if self.name else (),
            ended_after=self.ended_after,
        )


class JobQuery(Selection, kw_only=True):
    search: Annotated[str, Meta(description="A part of the name, or a job's number")] = ""
    order: Literal["newest", "oldest"] = "newest"
    limit: _Limit = 100
    offset: Count = 0


class TaskQuery(Given, kw_only=True):
    state: tuple[State, ...] = ()
    limit: _Limit = 100
    offset: Count = 0


class Jobs(Struct):
    jobs: list[JobView]
    total: int


class TaskCount(Struct):
    queue: str
    state: State
    tasks: int


class Counts(Struct):
    counts: list[TaskCount]


class Submitted(Struct):
    id: str
    warnings: tuple[str, ...]


class Batch(Given):
    jobs: Annotated[list[NewJob], Meta(min_length=1, max_length=bounds.JOBS_PER_REQUEST)]


class SubmittedBatch(Struct):
    ids: list[str]
    warnings: list[str]


class Controlled(Struct):
    id: str
    tasks: Annotated[int, Meta(description="How many the action reached")]


class Signal(Given):
    signal: Annotated[int | str, Meta(examples=["USR1"])]
    target: SignalTarget = "all"


class Requeuing(Given):
    hold: bool = False


class History(Struct):
    events: list[EventView]


class Steps(Struct):
    steps: list[StepView]


class Script(Struct):
    """Without a script, the arguments are the command."""

    script: str | None
    arguments: list[str]


class Environment(Struct):
    environment: dict[str, str]


def ref_of(call: Call) -> Ref:
    return parse_ref(call.path["id"])


def _list(call: Call) -> Jobs:
    query: JobQuery = call.query
    wanted = replace(query.filter(), search=os.fsencode(query.search))
    newest = query.order == "newest"
    return _jobs(call.client.job_page(wanted, query.offset, query.limit, newest_first=newest))


def _jobs(page: Page) -> Jobs:
    now = time.time()
    return Jobs([each.to_json(now) for each in page.jobs], page.total)


def _count(call: Call) -> Counts:
    counts = call.client.counts(call.query.filter())
    return Counts([TaskCount(each.queue, each.state, each.tasks) for each in counts])


def _retry_key(call: Call, given: list[NewJob]) -> bytes:
    """With the jobs in it, or others that came under a used key would be taken for queued."""
    key = call.headers.get("idempotency-key")
    return sha256(msgpack.encode((key, given), order="sorted")).digest() if key else b""


def _accept(call: Call, given: list[NewJob]) -> SubmittedBatch:
    jobs = []
    for number, each in enumerate(given):
        try:
            jobs.append(submission(each, call.user))
        except QyardError as error:
            where = f"jobs[{number}]: " if len(given) > 1 else ""
            raise QyardError(f"{where}{error}", error.cause) from None
    ids = call.client.submit_together(jobs, _retry_key(call, given))
    specs = [job.spec for job in jobs]
    if raised := [Ref(job) for job, spec in zip(ids, specs, strict=False) if spec.priority > 0]:
        specs += [task.spec for task in call.client.tasks(Filter(refs=tuple(raised)))]
    warnings = dict.fromkeys(warning for spec in specs for warning in spec.warnings)
    return SubmittedBatch(list(map(str, ids)), list(warnings))


def _submit(call: Call) -> Submitted:
    accepted = _accept(call, [call.body])
    return Submitted(accepted.ids[0], tuple(accepted.warnings))


def _get(call: Call) -> JobView:
    return call.client.job_summary(ref_of(call)).to_json(time.time())


def _tasks(call: Call) -> Jobs:
    query: TaskQuery = call.query
    wanted = Filter(refs=(ref_of(call),), states=frozenset(query.state))
    page = call.client.task_page(wanted, query.offset, query.limit)
    if not page.total:
        call.client.job_summary(ref_of(call))  # Refuses an unknown id.
    return _jobs(page)


def _history(call: Call) -> History:
    ref = ref_of(call)
    return History([event_json(each, ref) for each in call.client.history(ref)])


def _steps(call: Call) -> Steps:
    ref = ref_of(call)
    latest = {row.attempt_id for row in call.client.job(ref)}
    steps = call.client.steps(Filter(refs=(ref,)))
    return Steps([step_json(each) for each in steps if (each.task, each.attempt) in latest])


def _script(call: Call) -> Script:
    payload = call.client.payload(ref_of(call))
    script = None if payload.script is None else os.fsdecode(payload.script)
    return Script(script, list(map(os.fsdecode, payload.argv)))


def _environment(call: Call) -> Environment:
    variables = unpack_environment(call.client.payload(ref_of(call)).environment)
    return Environment({os.fsdecode(name): os.fsdecode(it) for name, it in variables.items()})


def _controlled(results: list[actions.Result]) -> Controlled:
    (result,) = results
    if result.cause:
        raise QyardError(result.message, result.cause)
    return Controlled(str(result.ref), result.tasks)


def _control(action: actions.Action, call: Call) -> Controlled:
    return _controlled(call.client.control(action, [ref_of(call)]))


def _alter(call: Call) -> Controlled:
    if not (changes := changes_of(options_of(call.body))):
        raise QyardError("nothing to change: give a field, such as time_limit")
    return _controlled(call.client.change(changes, [ref_of(call)]))


def _signal(call: Call) -> Controlled:
    return _control(actions.SendSignal(parse_signal(str(call.body.signal)), call.body.target), call)


def _requeue(call: Call) -> Controlled:
    return _control(actions.Requeue(hold=call.body.hold), call)


def _action(
    verb: str, handler: Callable[[Call], Controlled], summary: str, body: type | None = None
) -> Endpoint:
    return Endpoint("POST", f"{JOB}/{verb}", handler, summary, Controlled, body=body)


JOBS = "/api/v1/jobs"
JOB = JOBS + "/{id}"

_cancel = partial(_control, actions.Cancel())

ENDPOINTS = [
    Endpoint("GET", JOBS, _list, "List jobs; an array is one", Jobs, JobQuery),
    Endpoint("GET", f"{JOBS}/counts", _count, "Count tasks by queue and state", Counts, Selection),
    Endpoint("POST", JOBS, _submit, "Submit a job", Submitted, body=NewJob, status=201),
    Endpoint(
        "POST",
        f"{JOBS}/batch",
        lambda call: _accept(call, call.body.jobs),
        "Submit jobs, all or none",
        SubmittedBatch,
        body=Batch,
        status=201,
    ),
    Endpoint("GET", JOB, _get, "A job, or tasks of an array: 12, 12_3", JobView),
    Endpoint("PATCH", JOB, _alter, "Change what a job asks for", Controlled, body=JobChanges),
    Endpoint("DELETE", JOB, _cancel, "Cancel a job", Controlled),
    Endpoint("GET", f"{JOB}/tasks", _tasks, "An array's tasks; like ones are one", Jobs, TaskQuery),
    Endpoint("GET", f"{JOB}/history", _history, "What happened to a job", History),
    Endpoint("GET", f"{JOB}/steps", _steps, "The steps of its latest attempt", Steps),
    Endpoint("GET", f"{JOB}/script", _script, "Its script and arguments", Script),
    Endpoint("GET", f"{JOB}/environment", _environment, "Its environment", Environment),
    _action("cancel", _cancel, "Cancel a job"),
    _action("hold", partial(_control, actions.PutOnHold()), "Keep a job from starting"),
    _action("release", partial(_control, actions.Release()), "Let a held job start"),
    _action("suspend", partial(_control, actions.Suspend()), "Freeze a running job"),
    _action("resume", partial(_control, actions.Resume()), "Let a suspended job go on"),
    _action("rerun", partial(_control, actions.Requeue(UNSUCCESSFUL)), "Run what failed again"),
    _action("requeue", _requeue, "Run a job again from the start", Requeuing),
    _action("signal", _signal, "Send a signal to a running job", Signal),
]
