"""All about one job: `qstat -j` and `qsub -verify`."""

import grp
import os
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress

from msgspec import Struct

from qyard.client.api import Client
from qyard.command.context import Context
from qyard.dialects.environment import login
from qyard.dialects.sge import labels, resources
from qyard.dialects.sge.entries import (
    parallel_environment,
    predecessors,
    slot_range,
)
from qyard.dialects.sge.frontend import items
from qyard.dialects.sge.job_table import memory_integral
from qyard.dialects.sge.request import EXIT_ERROR, MAIL_EVENTS, SIGUSR2
from qyard.dialects.sge.values import format_time, scaled
from qyard.model.errors import Cause, QyardError
from qyard.model.events import Happening
from qyard.model.spec import Payload, Submission, unpack_environment
from qyard.model.task import ON_NODE, ArrayShape, Owner, Task
from qyard.model.templates import output_paths
from qyard.model.text import printable

RULE = "=" * 62

_SUBMITTER = {
    "HOME": "sge_o_home",
    "LOGNAME": "sge_o_log_name",
    "PATH": "sge_o_path",
    "SHELL": "sge_o_shell",
    "TZ": "sge_o_tz",
    "WORKDIR": "sge_o_workdir",
    "HOST": "sge_o_host",
}


class Job(Struct):
    rows: list[Task]
    arguments: tuple[bytes, ...]
    environment: dict[str, str]
    """Empty for a job that the caller may not look into."""
    successors: list[int] = []
    error: str = ""

    @property
    def submitter(self) -> dict[str, str]:
        names = (name for name in _SUBMITTER if f"SGE_O_{name}" in self.environment)
        return {name: self.environment[f"SGE_O_{name}"] for name in names}

    @property
    def variables(self) -> dict[str, str]:
        names = items(labels.read(self.rows[0].spec, labels.VARIABLES))
        return {name: self.environment[name] for name in names if name in self.environment}

    @property
    def mail_to(self) -> Sequence[str]:
        row, host = self.rows[0], self.environment.get("SGE_O_HOST")
        given = [each if "@" in each else f"{each}@NONE" for each in row.spec.mail_to]
        return given or [f"{row.owner.name}@{host}" if host else row.owner.name]

    @property
    def script_file(self) -> bytes:
        spec = self.rows[0].spec
        return spec.labels.get(labels.BINARY) or spec.command or b"STDIN"

    @property
    def is_foreign(self) -> bool:
        """It came by another command than qsub, so its labels do not tell its paths."""
        return EXIT_ERROR not in self.rows[0].spec.hold_on_exit

    @property
    def directory(self) -> bytes:
        spec = self.rows[0].spec
        return spec.directory if self.is_foreign or labels.CWD in spec.labels else b""

    def path(self, label: str) -> bytes:
        row = self.rows[0]
        if self.is_foreign and label in (labels.STDOUT, labels.STDERR):
            return output_paths(row)[label == labels.STDERR] or b""
        return row.spec.labels.get(label, b"")

    @property
    def scheduling(self) -> list[str]:
        if any("error" in row.holds for row in self.rows):
            return ["Job is in error state"]
        return list(dict.fromkeys(f"job {row.waiting.detail}" for row in self.rows if row.waiting))


def _job(rows: list[Task], payload: Payload) -> Job:
    variables = unpack_environment(payload.environment)
    environment = {os.fsdecode(name): os.fsdecode(value) for name, value in variables.items()}
    whole_command = payload.script is None and labels.BINARY in rows[0].spec.labels
    arguments = payload.argv[whole_command:] if whole_command or payload.script else ()
    return Job(rows, arguments, environment)


def describe(client: Client, rows: list[Task], waiting: Sequence[Task]) -> Job:
    number = rows[0].job
    try:
        job = _job(rows, client.payload(number))
    except QyardError as error:
        if error.cause is not Cause.DENIED:
            raise
        job = Job(rows, (), {})
    job.successors = list(dict.fromkeys(r.job for r in waiting if str(number) in predecessors(r)))
    if any("error" in row.holds for row in rows):
        for event in client.history(number):
            if event.happening is Happening.REQUEUED:
                job.error = event.detail
    return job


def unsubmitted(submission: Submission, context: Context) -> list[str]:
    owner = Owner("", login(context).user, os.getuid(), os.getgid())
    runs = submission.array
    shape = ArrayShape(runs[0].first, runs[-1].last, runs[0].step, runs[0].count) if runs else None
    row = Task(
        job=0, owner=owner, spec=submission.spec, payload=b"", submitted=0, order=0, array=shape
    )
    return lines(_job([row], submission.payload))


def group_name(gid: int) -> str:
    with suppress(KeyError):
        return grp.getgrgid(gid).gr_name
    return str(gid)


def lines(job: Job) -> list[str]:
    return [
        f"{key}{printable(value)}" if key.endswith(" ") else f"{key + ':':<27} {printable(value)}"
        for key, value in _fields(job)
        if value
    ] + [
        f"{'scheduling info:' * (at == 0):<28}{printable(text)}"
        for at, text in enumerate(job.scheduling)
    ]


def _fields(job: Job) -> Iterator[tuple[str, str | bytes]]:
    row, spec = job.rows[0], job.rows[0].spec

    def path(label: str, prefix: bytes = b"NONE:NONE:") -> bytes:
        return job.path(label) and prefix + job.path(label)

    yield "job_number", str(row.job or "unassigned")
    if row.job:
        yield "exec_file", f"job_scripts/{row.job}"
        yield "submission_time", time.ctime(row.submitted)
    yield "owner", row.owner.name
    yield "uid", str(row.owner.uid)
    yield "group", group_name(row.owner.gid)
    yield "gid", str(row.owner.gid)
    yield from ((_SUBMITTER[name], value) for name, value in job.submitter.items())
    yield "execution_time", time.ctime(spec.start_after) if spec.start_after else ""
    yield "account", labels.account(spec)
    yield "cwd", job.directory
    yield "stderr_path_list", path(labels.STDERR)
    yield "reserve", labels.read(spec, labels.RESERVE)
    yield "merge", "" if spec.stderr else "y"
    yield "hard resource_list", resources.join(resources.requested(spec))
    yield "soft resource_list", labels.read(spec, labels.SOFT)
    yield "mail_options", "".join(k for k in "abe" if MAIL_EVENTS[k] in spec.mail_events)
    yield "mail_list", ",".join(job.mail_to)
    yield "notify", str(spec.stop_signal == SIGUSR2).upper()
    yield "job_name", spec.name
    yield "stdout_path_list", path(labels.STDOUT)
    yield "stdin_path_list", path(labels.STDIN)
    yield "priority", str(spec.priority or "")
    yield "jobshare", "0"
    yield "hard_queue_list", labels.read(spec, labels.HARD_QUEUES)
    yield "soft_queue_list", labels.read(spec, labels.SOFT_QUEUES)
    yield "restart", "y" if spec.rerunnable else labels.read(spec, labels.RESTART) and "n"
    yield "shell_list", path(labels.SHELL, b"NONE:")
    yield "env_list", resources.join(job.variables)
    yield "job_args", b",".join(job.arguments)
    yield "script_file", job.script_file
    if parallel := parallel_environment(spec):
        yield "parallel environment:  ", f"{parallel[0]} range: {slot_range(*parallel[1:])}"
    yield "jid_predecessor_list (req)", labels.read(spec, labels.PREDECESSORS)
    yield "jid_predecessor_list", ",".join(predecessors(row))
    yield "jid_successor_list", ",".join(map(str, job.successors))
    yield "ja_ad_predecessor_list", ",".join(predecessors(row, each_task=True))
    if shape := row.array:
        yield "job-array tasks", f"{shape.first}-{shape.last}:{shape.step}"
    yield "project", spec.account
    yield "maximum concurrency", str(spec.throttle or "")
    yield "context", resources.join(labels.context_variables(spec))
    yield "binding", "NONE"
    yield "job_type", "binary" if labels.BINARY in spec.labels else "NONE"
    for each in job.rows:
        task = each.indices.first if each.array else 1
        if each.state in ON_NODE:
            yield f"usage      {task:4}", _usage(each)
            yield f"binding    {task:4}", "NONE"
        elif "error" in each.holds:
            yield f"error reason       {task:4}:      ", job.error


def _usage(row: Task) -> str:
    peak, memory = scaled(row.usage.peak_memory), memory_integral(row.usage)
    return (
        f"cpu={format_time(row.usage.cpu_seconds)}, mem={memory:.5f} GB s, io=N/A, vmem=N/A, "
        f"maxvmem={peak}"
    )
