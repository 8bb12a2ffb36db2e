"""`qyard show` and `qyard why`."""

import os
import shlex
import time
from collections.abc import Iterator, Sequence

from msgspec.structs import asdict

from qyard.cli.parser import Parser, checked
from qyard.cli.views import print_json
from qyard.client.summary import Summary, hosts_of, step_json, summary_of
from qyard.command.columns import table
from qyard.command.context import Context
from qyard.dialects.registry import PACKAGES
from qyard.formats import hostlist
from qyard.model import ceilings
from qyard.model.efficiency import Efficiency, efficiency
from qyard.model.errors import QyardError
from qyard.model.filters import Filter
from qyard.model.indices import parse_ref
from qyard.model.plan import Prospect
from qyard.model.spec import JobSpec, Payload, unpack_environment
from qyard.model.task import ON_NODE, WHOLE_GPU, Obstacle, Share, State, Step, Task
from qyard.model.templates import output_paths
from qyard.model.text import counted, printable
from qyard.model.units import format_duration, format_moment, format_signal, format_size


def show(argv: Sequence[str], context: Context) -> int:
    parser = Parser(
        "show", context, "Show all about a job or a task.", "12", "12_7 --json", "12 --script"
    )
    parser.add_argument("id", type=checked(parse_ref), metavar="ID")
    parser.add_argument("--script", action="store_true", help="print the script as it was copied")
    parser.add_argument("--env", action="store_true", help="also show its environment")
    parser.add_json()
    options = parser.parse(argv)
    summary = summary_of(context.client.job(options.id), options.id)
    payload = context.client.payload(options.id)
    environment = unpack_environment(payload.environment) if options.env else {}
    steps = _steps(summary, context)
    if options.script:
        _print_script(context, payload)
    elif options.json:
        spec = summary.task.spec
        details = {
            "arguments": list(map(os.fsdecode, payload.argv)),
            "on": spec.nodes,
            "not_on": spec.excluded_nodes,
            "dependencies": list(map(str, spec.dependencies)),
            "holds": summary.task.holds,
            "start_after": spec.start_after or None,
            "retries": spec.retries,
            "labels": {name: os.fsdecode(value) for name, value in spec.labels.items()},
            "warnings": spec.warnings,
            "steps": list(map(step_json, steps)),
            "efficiency": (used := _used(summary)) and asdict(used),
        }
        if options.env:
            details["environment"] = {
                os.fsdecode(k): os.fsdecode(v) for k, v in environment.items()
            }
        print_json(context, {**summary.to_json(time.time()), **details})
    else:
        variables = [("env", printable(b"=".join(entry))) for entry in environment.items()]
        print_fields(context, [*job_fields(summary, payload), *map(_step_field, steps), *variables])
    return 0


def _used(summary: Summary) -> Efficiency | None:
    return None if summary.is_many else efficiency(summary.task, time.time())


def _usage_fields(task: Task, used: Efficiency | None) -> Iterator[tuple[str, str]]:
    cpu = f"{task.usage.cpu_seconds:.2f}s"
    memory = format_size(task.usage.peak_memory) if task.usage.peak_memory else ""
    if used and used.seconds >= 1:
        cpu += f" ({used.cpu_share:.0%} of {counted(used.cpus, 'CPU')})"
    if used and used.memory_share:
        memory += f" ({used.memory_share:.0%} of {format_size(used.memory)})"
    yield from (("CPU time", cpu), ("peak memory", memory))
    yield from (("advice", f"it {words}") for words in (used.advice if used else ()))


def _steps(summary: Summary, context: Context) -> list[Step]:
    task = summary.task
    if summary.is_many or not task.steps_started:
        return []
    steps = context.client.steps(Filter(refs=(task.ref,)))
    return [step for step in steps if (step.task, step.attempt) == task.attempt_id]


def _step_field(step: Step) -> tuple[str, str]:
    outcome, hosts = step.outcome, hostlist.compress(place.node for place in step.places)
    lasted = format_duration(max((outcome.at if outcome else time.time()) - step.started, 0))
    how = (outcome.detail or "completed") if outcome else "is running"
    where = f"{counted(step.ranks, 'rank')} on {hosts}"
    return f"step {step.number}", f"{printable(step.name)}, {where}, {lasted}; it {how}"


def print_fields(context: Context, fields: Sequence[tuple[str, str]]) -> None:
    context.print(*table([field for field in fields if field[1]]))


def _print_script(context: Context, payload: Payload) -> None:
    if payload.script is None:
        raise QyardError("this job is a command and has no script")
    if context.stdout.isatty():
        context.print(*(printable(line.expandtabs()) for line in payload.script.splitlines()))
    else:
        context.stdout.buffer.write(payload.script)


def job_fields(summary: Summary, payload: Payload) -> Iterator[tuple[str, str]]:
    task, spec = summary.task, summary.task.spec
    yield "job", summary.id
    yield "state", summary.state
    if summary.is_many:
        yield "tasks", summary.tally
    yield (
        "note",
        summary.detail and f"{'task ' + task.id if summary.is_many else 'it'} {summary.detail}",
    )
    if task.result and task.result.exit_code is not None:
        yield "exit status", str(task.result.exit_code)
    yield "user", task.owner.name
    if guest := task.guest:
        yield (
            "came from",
            f"{printable(guest.user)} on {guest.origin}; its number here is {task.job}",
        )
    yield "came through", ", ".join(task.hops)
    yield "sent to", task.away.place if task.away else ""
    yield "id there", str(task.away.job or "") if task.away else ""
    if spec.data:
        files, size = counted(len(spec.data.sizes), "file"), format_size(sum(spec.data.sizes))
        yield "data", f"{files} of {size}" + f", {spec.copies} copies" * (spec.copies > 1)
        yield "form", spec.form
        yield "device", "" if task.state is State.PENDING else task.device
    yield from request_fields(spec, payload)
    stdout, stderr = (spec.stdout, spec.stderr) if summary.is_many else output_paths(task)
    parcels = task.delivery.parcels if task.delivery and not summary.is_many else ()
    for kind, path in (
        ("stdout", stdout or b"the command that waits for it" * spec.attached),
        ("stderr", stderr if stderr != stdout else b""),
        ("report", spec.report),
    ):
        if path and all(each.kind != kind for each in parcels):
            host = spec.output_hosts.get(kind)
            yield kind, f"{host}:" * bool(host) + printable(path)
    yield from ((each.kind, each.whereabouts) for each in parcels)
    for kind, staged in (("stage-in", spec.stage_in), ("stage-out", spec.stage_out)):
        for each in staged if not parcels else ():
            far = f"{each.host}:" * bool(each.host) + printable(each.remote)
            yield kind, f"{printable(each.local)} {'from' if kind == 'stage-in' else 'to'} {far}"
    yield "submitted", format_moment(task.submitted)
    yield "started", format_moment(summary.started) if summary.started else ""
    yield "ended", format_moment(summary.ended) if summary.ended else ""
    if (elapsed := summary.elapsed(time.time())) is not None:
        yield "run time", format_duration(elapsed)
    if task.started and not summary.is_many:
        pid = f", pid {task.pid}" if task.pid and task.state in ON_NODE else ""
        for share in task.allocation:
            yield "node", _share(share, task) + pid * (share.node == task.node)
        yield from _usage_fields(task, _used(summary))
        yield "restarts", str(task.restarts or "")
    yield from (("warning", printable(warning)) for warning in spec.warnings)


def _share(share: Share, task: Task) -> str:
    parts = [share.node, *[counted(share.cpus, "CPU")] * (len(task.allocation) > 1)]
    if share.cores:
        parts.append(f"cores {hostlist.ranges(map(str, sorted(share.cores)))}")
    if share.gpus:
        part = f"{share.gpu_part / WHOLE_GPU:g} of " * (share.gpu_part < WHOLE_GPU)
        parts.append(f"{part}GPU {hostlist.ranges(map(str, share.gpus))}")
    return ", ".join(parts)


def _layout_fields(spec: JobSpec) -> Iterator[tuple[str, str]]:
    if layout := spec.layout:
        least, most = spec.least_nodes, layout.most_nodes
        yield "nodes", str(least) + ("" if most == least else f"-{most}" if most else " or more")
        yield "ranks", str(sum(chunk.count * chunk.slots for chunk in layout.chunks))
    kind = f" {printable(spec.gpu_type)}" * bool(spec.gpu_type)
    each = " on each node" * bool(layout and spec.gpus)
    yield "GPUs", f"{spec.gpus or spec.total_gpus:g}{kind}{each}" if spec.total_gpus else ""
    yield "features", printable(", ".join(map(" or ".join, spec.features)))


def request_fields(spec: JobSpec, payload: Payload) -> Iterator[tuple[str, str]]:
    """What was asked for. A field with no text is not shown."""
    yield "name", printable(spec.name)
    words = shlex.join(map(os.fsdecode, payload.argv))
    if payload.script is None:
        yield "command", printable(words or spec.command)
    else:
        yield "script", printable(spec.command) or "from stdin"
        yield "arguments", printable(words)
    yield "shell", printable(spec.shell)
    yield "directory", printable(spec.directory)
    yield "queue", printable(spec.queue)
    yield "destination", printable(spec.destination)
    yield "account", printable(spec.account)
    yield "QOS", printable(spec.qos)
    yield "reservation", printable(spec.reservation)
    yield "priority", str(spec.priority or "")
    yield "nice", str(spec.nice or "")
    yield "CPUs", "a whole node" if spec.exclusive else str(spec.cpus or "")
    yield from _layout_fields(spec)
    yield "memory", format_size(spec.memory) if spec.memory else ""
    yield "time limit", format_duration(spec.time_limit) if spec.time_limit else ""
    yield "CPU time limit", format_duration(spec.cpu_time_limit) if spec.cpu_time_limit else ""
    yield "resources", printable(", ".join(f"{n}={c}" for n, c in spec.resources.items()))
    yield "process limits", ", ".join(f"{n}={c}" for n, c in spec.process_limits.items())
    yield (
        "limits",
        ", ".join(f"{n}={c}" for n, c in ceilings.given(spec).items() if n in spec.limits),
    )
    yield "only on", printable(", ".join(spec.nodes))
    yield "not on", printable(", ".join(spec.excluded_nodes))
    yield "throttle", str(spec.throttle or "")
    yield "not before", format_moment(spec.start_after) if spec.start_after else ""
    yield "depends on", (" or " if spec.any_dependency else ", ").join(map(str, spec.dependencies))
    if warning := spec.warning_signal:
        before = format_duration(warning.seconds_before)
        yield "warning signal", f"{format_signal(warning.signal)}, {before} before the time limit"
    yield "retries", str(spec.retries or "")
    yield "rerunnable", "yes" if spec.rerunnable else ""
    if spec.mail_events:
        yield "mail", f"{', '.join(spec.mail_events)} to {', '.join(spec.mail_to) or 'the owner'}"
    for name, value in spec.labels.items():
        if name.partition(".")[0] not in PACKAGES:  # A dialect's own notes are only in the JSON.
            yield printable(name), printable(value)
    yield "stdin", printable(spec.stdin)


def why(argv: Sequence[str], context: Context) -> int:
    about = "Say in one sentence what a job waits for, and if it is in line, when it should start."
    parser = Parser("why", context, about, "12", "12_7")
    parser.add_argument("id", type=checked(parse_ref), metavar="ID")
    parser.add_json()
    options = parser.parse(argv)
    rows = context.client.job(options.id)
    waiting = [task for task in rows if task.waiting]
    summary = Summary(waiting[:1], whole=False) if waiting else summary_of(rows, options.id)
    task = summary.task
    if summary.is_many and not (waiting or task.unknown):
        words = f"waits for nothing: {summary.tally}"
    elif task.state in ON_NODE and not summary.detail:
        words = f"is {task.state} on {hosts_of(task)}"
    else:
        words = summary.detail or "has completed"
    if summary.reason == Obstacle.COUNTED_RESOURCE:
        asked = tuple(f"server_dyn_res.{name} " for name in task.spec.resources)
        warnings = context.client.status().warnings
        words = "; ".join([words, *(each for each in warnings if each.startswith(asked))])
    sentence = f"Job {summary.id} {words}."
    in_line = waiting and not (task.away or task.holds or task.awaits_dependencies)
    plan = context.client.prospects([task.job]).get(task.key) if in_line else None
    if options.json:
        answer = {"id": summary.id, "state": summary.state, "reason": summary.reason}
        print_json(context, answer | {"why": sentence, "plan": plan and _plan_json(plan)})
    else:
        context.print(sentence)
        print_fields(context, list(_plan_fields(plan)) if plan else [])
    return 0


def _plan_json(plan: Prospect) -> dict[str, object]:
    fields = asdict(plan)
    del fields["key"], fields["nodes"]
    return fields | {"node_names": plan.nodes}


def _plan_fields(plan: Prospect) -> Iterator[tuple[str, str]]:
    if plan.start:
        wait = format_duration(max(round((plan.start - time.time()) / 60), 0) * 60)
        where = hostlist.compress(plan.nodes)
        yield "  estimated start", f"{format_moment(plan.start)}, in {wait}, on {where}"
    yield "  place in line", f"{plan.place:,}"
    ranks = {"queue": plan.queue_priority, "QOS": plan.qos_priority, "job": plan.job_priority}
    yield "  priority", ", ".join(f"{name} {rank}" for name, rank in ranks.items())
    parts = {"age": plan.age, "size": plan.size, "fair share": plan.fair_share}
    yield "  head start", " + ".join(f"{_span(n)} for {name}" for name, n in parts.items())


def _span(seconds: float) -> str:
    return format_duration(seconds // 60 * 60 or seconds)
