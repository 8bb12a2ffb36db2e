"""The job report: times, limits, usage and outcome, for a file or for `qyard report`."""

from collections.abc import Iterator

from qyard.model import ceilings
from qyard.model.task import Task
from qyard.model.text import printable
from qyard.model.units import format_duration, format_moment, format_size

_WIDTH = 24


def render(task: Task, now: float) -> str:
    lines = [f"Job report for {task.id} ({printable(task.spec.name)})"]
    for title, fields in (
        ("Job", _job(task)),
        ("Times", _times(task, now)),
        ("Limits", _limits(task)),
        ("Usage", _usage(task, now)),
        ("Outcome", _outcome(task)),
    ):
        if shown := [f"  {name:<{_WIDTH}} {text}" for name, text in fields if text]:
            lines += ["", title, *shown]
    return "\n".join([*lines, ""])


def _job(task: Task) -> Iterator[tuple[str, str]]:
    spec = task.spec
    yield "user", printable(task.owner.name)
    yield "account", printable(spec.account)
    yield "queue", task.away.place if task.away and task.away.place else spec.queue
    yield "passed through", ", ".join(task.hops)
    yield "submitted on", printable(task.submit_host)
    yield "directory", printable(spec.directory)
    yield "command", printable(spec.command)
    yield "nodes", ", ".join(share.node for share in task.allocation)


def _times(task: Task, now: float) -> Iterator[tuple[str, str]]:
    yield "submitted", format_moment(task.submitted)
    if task.started is not None:
        yield "started", format_moment(task.started)
    if task.result:
        yield "ended", format_moment(task.result.at)
    until = task.started or (task.result.at if task.result else now)
    yield "waited", format_duration(max(until - task.submitted, 0))
    if task.suspended_seconds:
        yield "suspended", format_duration(task.suspended_seconds)


def _limits(task: Task) -> Iterator[tuple[str, str]]:
    spec = task.spec
    yield "CPUs", str(task.cpus)
    yield "GPUs", f"{task.gpus:g}" if task.gpus else ""
    yield "memory", format_size(task.memory) if task.memory else "none"
    yield "run time", format_duration(spec.time_limit) if spec.time_limit else "none"
    yield "CPU time", format_duration(spec.cpu_time_limit) if spec.cpu_time_limit else "none"
    yield "nice", str(spec.nice or "")
    for name, text in ceilings.given(spec).items():
        if ceilings.CEILINGS[name].field.endswith("limits"):
            yield name.replace("_", " "), text
    yield from ((printable(name), str(count)) for name, count in spec.resources.items())


def _usage(task: Task, now: float) -> Iterator[tuple[str, str]]:
    if task.started is None:
        return
    usage, elapsed = task.usage, task.elapsed(now)
    yield "run time", f"{elapsed:.2f}s"
    yield "user CPU time", f"{usage.user_seconds:.2f}s"
    yield "system CPU time", f"{usage.system_seconds:.2f}s"
    if elapsed >= 1 and task.cpus:
        yield "CPU efficiency", f"{usage.cpu_seconds / elapsed / task.cpus:.0%}"
    yield "peak memory", format_size(usage.peak_memory) if usage.peak_memory else "not measured"
    yield "steps", str(task.steps_started or "")


def _outcome(task: Task) -> Iterator[tuple[str, str]]:
    outcome = task.result
    yield "state", (outcome or task).state.value
    if outcome:
        yield "exit status", "" if outcome.exit_code is None else str(outcome.exit_code)
        yield "note", outcome.detail and f"it {outcome.detail}"
    yield "restarts", str(task.restarts or "")
    yield from (("warning", printable(warning)) for warning in task.spec.warnings)
