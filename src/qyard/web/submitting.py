"""From the body of a request to a job, or to changes of one.

Nothing is looked up on this host: this process is not the job's owner, and sees other files.
"""

import os
import re
from typing import Annotated, Any

from msgspec import UNSET, Meta, UnsetType, field
from msgspec.structs import asdict, replace

from qyard.client.job_shape import shaped
from qyard.client.jobs import job_of_fields
from qyard.client.mpi import for_mpirun
from qyard.dialects import registry
from qyard.dialects.environment import Login
from qyard.formats import hostlist
from qyard.model import bounds
from qyard.model.errors import QyardError
from qyard.model.spec import Condition, Dependency, JobSpec, MailEvent, Submission
from qyard.model.text import quoted
from qyard.model.units import parse_duration, parse_size
from qyard.web.shapes import Count, Given, Moment
from qyard.wire.tokens import SignedIn

_Some = Annotated[int, Meta(ge=1, le=bounds.CPUS)]
_Size = Annotated[Count | str, Meta(description="Bytes, or text such as 4G; on each node")]
_Time = Annotated[Count | str, Meta(description="Seconds, or text such as 2h30m")]
_Path = Annotated[str, Meta(description="From `directory`; {job}, {index}, {name} are filled in")]
_Hosts = Annotated[list[str], Meta(description="Names, or lists such as n[1-4]", max_length=1000)]
_Awaited = Annotated[list[str], Meta(description="Such as afterok:12, afterany:12_3, singleton")]
_Features = Annotated[list[str], Meta(description="That its nodes have; A|B is either")]
_Priority = Annotated[int, Meta(ge=-bounds.PRIORITY, le=bounds.PRIORITY)]


class JobChanges(Given, kw_only=True):
    """The options of `qyard alter`."""

    name: str | UnsetType = UNSET
    queue: str | UnsetType = UNSET
    account: str | UnsetType = UNSET
    qos: str | UnsetType = UNSET
    reservation: str | UnsetType = UNSET
    cpus: Annotated[_Some, Meta(description="For each rank, if it has ranks")] | UnsetType = UNSET
    memory: _Size | UnsetType = UNSET
    time_limit: _Time | UnsetType = UNSET
    gpus: Annotated[float, Meta(ge=0, le=bounds.GPUS_PER_NODE)] | UnsetType = UNSET
    gpu_type: str | UnsetType = UNSET
    node_count: _Some | UnsetType = UNSET
    ranks: _Some | UnsetType = UNSET
    ranks_per_node: _Some | UnsetType = UNSET
    features: _Features | UnsetType = UNSET
    nodes: _Hosts | UnsetType = UNSET
    excluded_nodes: _Hosts | UnsetType = UNSET
    resources: dict[str, Count] | UnsetType = UNSET
    exclusive: bool | UnsetType = UNSET
    priority: _Priority | UnsetType = UNSET
    start_after: Moment | UnsetType = UNSET
    dependencies: _Awaited | UnsetType = UNSET
    throttle: Count | UnsetType = UNSET
    stdin: _Path | UnsetType = UNSET
    stdout: _Path | UnsetType = UNSET
    stderr: _Path | UnsetType = UNSET
    append: bool | UnsetType = UNSET
    rerunnable: bool | UnsetType = UNSET
    retries: Count | UnsetType = UNSET
    mail_events: tuple[MailEvent, ...] | UnsetType = UNSET
    mail_to: tuple[str, ...] | UnsetType = UNSET
    comment: str | UnsetType = UNSET


class NewJob(JobChanges, kw_only=True):
    """A `command`, or a `script` with its `arguments`."""

    command: Annotated[tuple[str, ...], Meta(examples=[["echo", "hello"]])] = ()
    script: str | None = None
    arguments: tuple[str, ...] = ()
    directory: Annotated[str, Meta(description="By default, and if relative, from your home")] = ""
    environment: Annotated[
        dict[str, str], Meta(description="On top of HOME, USER, LOGNAME, SHELL and PATH")
    ] = field(default_factory=dict)
    array: Annotated[str, Meta(description="Such as 1-100, 0-20:5 or 1,4,7%2")] = ""
    hold: bool = False


def _dependency(text: str) -> Dependency:
    if text == Condition.SINGLETON:
        return Dependency(Condition.SINGLETON)
    match = re.fullmatch(r"(after[a-z]*):([0-9]{1,15})(?:_([0-9]{1,10}))?", text.strip())
    if not match or match[1] not in list(Condition):
        raise QyardError(f"{quoted(text)} is not a dependency such as afterok:12")
    return Dependency(Condition(match[1]), int(match[2]), int(match[3]) if match[3] else None)


def _hosts(lists: list[str]) -> tuple[str, ...]:
    return tuple(hostlist.expand(",".join(lists))) if lists else ()


_READERS: dict[str, Any] = {
    **dict.fromkeys(("name", "stdin", "stdout", "stderr"), os.fsencode),
    "memory": lambda given: parse_size(given) if isinstance(given, str) else given,
    "time_limit": lambda given: parse_duration(given) if isinstance(given, str) else given,
    "gpu_type": str.lower,
    "node_count": lambda count: (count, count),
    "features": lambda given: tuple(tuple(each.split("|")) for each in given),
    "nodes": _hosts,
    "excluded_nodes": _hosts,
    "dependencies": lambda given: tuple(map(_dependency, given)),
    "comment": lambda text: {"comment": os.fsencode(text)},
}
_FIELDS = {"node_count": "node_range", "ranks": "rank_count", "comment": "labels"}


def spec_changes(given: JobChanges, before: JobSpec | None = None) -> dict[str, Any]:
    changes = {
        _FIELDS.get(name, name): _READERS[name](value) if name in _READERS else value
        for name, value in asdict(given).items()
        if value is not UNSET and name in JobChanges.__struct_fields__
    }
    return shaped(changes, before)


def login_of(user: SignedIn) -> Login:
    return Login(user.name, user.home, user.shell)


def submission(given: NewJob, user: SignedIn) -> Submission:
    if bool(given.command) == (given.script is not None):
        raise QyardError("give either a command, as a list of words, or a script")
    if given.arguments and given.command:
        raise QyardError("arguments are for a script; a command's own follow it in its list")
    fields, login = spec_changes(given), login_of(user)
    script = None if given.script is None else given.script.replace("\r\n", "\n").encode()
    if script and (dialect := registry.dialect_of(script)):
        fields["warnings"] = (f"the script's {dialect} directives are not read over HTTP",)
    job = job_of_fields(
        given.command or given.arguments,
        script=script,
        environment=login.environment | given.environment,
        array=given.array,
        hold=given.hold,
        directory="/",
        **fields,
    )
    spec = replace(job.spec, directory=os.fsencode(login.path(given.directory)))
    return replace(job, spec=spec, payload=for_mpirun(job.payload) if spec.layout else job.payload)
