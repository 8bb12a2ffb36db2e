"""From the body of a request to a job, or to changes of one.

Nothing is looked up on this host: this process is not the job's owner, and sees other files.
"""

import os
from typing import Annotated, Any

from msgspec import UNSET, Meta, UnsetType, field
from msgspec.structs import replace

from qyard.client.options import make_job
from qyard.dialects import registry
from qyard.dialects.environment import Login
from qyard.model import bounds
from qyard.model.errors import QyardError
from qyard.model.spec import MailEvent, Submission
from qyard.web.shapes import Count, Given, Moment
from qyard.wire.tokens import SignedIn

_Some = Annotated[int, Meta(ge=1, le=bounds.CPUS)]
_Size = Annotated[Count | str, Meta(description="Bytes, or text such as 4G; on each node")]
_Time = Annotated[Count | str, Meta(description="Seconds, or text such as 2h30m")]
_Path = Annotated[str, Meta(description="From `directory`; {job}, {index}, {name} are filled in")]
_Hosts = Annotated[list[str], Meta(description="Names, or lists such as n[1-4]", max_length=1000)]
_Nodes = Annotated[_Some | str, Meta(description="How many; with ranks also a range such as 2-4")]
_Awaited = Annotated[list[Count | str], Meta(description="Job ids, such as 12 or 12_3")]
_Features = Annotated[list[str], Meta(description="That its nodes have; A|B is either")]
_Gpus = Annotated[float | str, Meta(description="On each node: 2, 0.25 or a100:2")]
_Priority = Annotated[int, Meta(ge=-bounds.PRIORITY, le=bounds.PRIORITY)]


class JobChanges(Given, kw_only=True):
    """What a job asks for, by the names that it has in Python."""

    name: str | UnsetType = UNSET
    queue: str | UnsetType = UNSET
    account: str | UnsetType = UNSET
    qos: str | UnsetType = UNSET
    reservation: str | UnsetType = UNSET
    cpus: Annotated[_Some, Meta(description="For each rank, if it has ranks")] | UnsetType = UNSET
    memory: _Size | UnsetType = UNSET
    time_limit: _Time | UnsetType = UNSET
    gpus: _Gpus | UnsetType = UNSET
    nodes: _Nodes | UnsetType = UNSET
    ranks: _Some | UnsetType = UNSET
    ranks_per_node: _Some | UnsetType = UNSET
    features: _Features | UnsetType = UNSET
    on: _Hosts | UnsetType = UNSET
    not_on: _Hosts | UnsetType = UNSET
    resources: dict[str, Count] | UnsetType = UNSET
    exclusive: bool | UnsetType = UNSET
    priority: _Priority | UnsetType = UNSET
    start_after: Moment | UnsetType = UNSET
    after: _Awaited | UnsetType = UNSET
    afterok: _Awaited | UnsetType = UNSET
    afternotok: _Awaited | UnsetType = UNSET
    afterany: _Awaited | UnsetType = UNSET
    aftereach: _Awaited | UnsetType = UNSET
    aftereachany: _Awaited | UnsetType = UNSET
    singleton: bool | UnsetType = UNSET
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


def options_of(given: JobChanges) -> dict[str, Any]:
    values = ((name, getattr(given, name)) for name in JobChanges.__struct_fields__)
    return {name: value for name, value in values if value is not UNSET}


def submission(given: NewJob, user: SignedIn) -> Submission:
    if bool(given.command) == (given.script is not None):
        raise QyardError("give either a command, as a list of words, or a script")
    if given.arguments and given.command:
        raise QyardError("arguments are for a script; a command's own follow it in its list")
    login = Login(user.name, user.home, user.shell)
    job = make_job(
        given.command or given.arguments,
        script=given.script,
        environment=login.environment | given.environment,
        array=given.array or None,
        hold=given.hold,
        directory="/",
        umask=0o022,
        **options_of(given),
    )
    warnings = job.spec.warnings
    if dialect := registry.dialect_of(job.payload.script or b""):
        warnings += (f"the script's {dialect} directives are not read over HTTP",)
    directory = os.fsencode(login.path(given.directory))
    return replace(job, spec=replace(job.spec, directory=directory, warnings=warnings))
