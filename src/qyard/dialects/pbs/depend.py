"""`-W depend=`. The core knows only `after`, so `before` is written into the job that waits."""

import re

from msgspec import Struct

from qyard.client.api import Client
from qyard.dialects import posix
from qyard.dialects.pbs import labels
from qyard.dialects.pbs.ids import Server, parse_id
from qyard.model import actions, bounds
from qyard.model.errors import Cause, QyardError
from qyard.model.indices import Ref
from qyard.model.spec import Condition, Dependency
from qyard.model.task import State, Task
from qyard.model.text import quoted, suggestion
from qyard.model.units import parse_integer

_ENDINGS = {
    "": Condition.STARTED,
    "ok": Condition.OK,
    "notok": Condition.NOT_OK,
    "any": Condition.ENDED,
}
_CONDITIONS = {
    name: condition
    for side in ("after", "before")
    for ending, condition in _ENDINGS.items()
    for name in (side + ending, f"{side}{ending or 'start'}array")
}


class Depend(Struct):
    after: list[Dependency] = []
    before: list[Dependency] = []
    """Each names the job that is to wait for this one."""
    ids: list[str] = []
    """Of both, as they were written."""
    on: int = 0
    """How many jobs will name this one in `before`. It is held until they have."""


def parse(text: str) -> Depend:
    depend = Depend()
    for clause in posix.split_list(text):
        kind, _, rest = clause.partition(":")
        ids = re.findall(r"(?:\[[^\[\]]*+\]|[^:])++", rest)
        if kind == "on":
            depend.on = parse_integer(rest, 1, bounds.DEPENDENCIES)
            continue
        if kind not in _CONDITIONS:
            hint = suggestion(kind, _CONDITIONS)
            raise QyardError(f"the dependency {quoted(kind)} is not supported{hint}")
        if not ids:
            raise QyardError(f"depend={kind} names no job: write {kind}:ID")
        side = depend.after if kind.startswith("after") else depend.before
        for each in ids:
            ref, _ = parse_id(each)
            depend.ids.append(each)
            if sum(run.count for run in ref.indices) > (side is depend.after):
                raise QyardError(f"{quoted(each)}: name a whole array, or after one subjob")
            index = ref.indices[0].first if ref.indices else None
            side.append(Dependency(_CONDITIONS[kind], ref.job, index))
    return depend


def check(server: Server, client: Client, depend: Depend) -> None:
    """What the core cannot: that no id is another server's, and that the followers are ready."""
    for text in depend.ids:
        if server.ref(text).job != parse_id(text)[0].job:
            raise QyardError(
                f"job {quoted(text)} is of another server: submit there to wait for it"
            )
    for follower in depend.before:
        _awaiting(client, follower.job)


def tell_followers(client: Client, depend: Depend, job: int) -> None:
    for follower in depend.before:
        added = Dependency(follower.condition, job)
        spec = _awaiting(client, follower.job).spec
        dependencies = (*spec.dependencies, added)
        steps: list[actions.Action] = [actions.Alter({"dependencies": dependencies})]
        if len(dependencies) >= int(spec.labels[labels.DEPENDENCIES_EXPECTED]):
            steps.append(actions.Release(("user",)))
        for step in steps:
            (result,) = client.control(step, [follower.job])
            # It has ended if this job has already ruled it out.
            if result.cause and result.cause is not Cause.ENDED:
                raise QyardError(result.message, result.cause)


def _awaiting(client: Client, job: int) -> Task:
    task = client.job(Ref(job))[0]
    expected = task.spec.labels.get(labels.DEPENDENCIES_EXPECTED, b"")
    if not (task.state is State.PENDING and "user" in task.holds and expected.isdigit()):
        message = f"job {job} expects no more jobs before it: submit it with -W depend=on:COUNT"
        raise QyardError(message, Cause.BAD_DEPENDENCY)
    return task
