"""What a job asks for, as options of sbatch. What has no counterpart is refused by name."""

import os
import re
import signal
import time
from collections.abc import Callable
from math import ceil

from msgspec.structs import asdict, replace

from qyard.model import templates
from qyard.model.bounds import MIB
from qyard.model.devices import split_command
from qyard.model.errors import QyardError
from qyard.model.overflow import Handover
from qyard.model.spec import Chunk, JobSpec, Layout, Payload
from qyard.model.task import Task

Translate = Callable[[bytes], bytes]

_TRANSLATED = {
    *("name", "directory", "priority", "start_after", "throttle", "account", "qos", "reservation"),
    *("layout", "cpus", "memory", "gpus", "gpu_type", "features", "time_limit", "resources"),
    *("exclusive", "excluded_nodes", "stdin", "stdout", "stderr", "append", "shell", "umask"),
    *("nice", "process_limits", "warning_signal", "rerunnable"),
}
_OURS = {
    *("command", "labels", "warnings", "queue", "destination", "dependencies", "any_dependency"),
    *("retries", "retry_time_factor", "requeue_on_exit", "hold_on_exit", "mail_events", "mail_to"),
    *("when_detached", "stop_on_failed_rank", "stop_signal"),
}
"""This cluster sees to them, or they mean nothing for such a job."""
_USUAL = asdict(JobSpec(name=b"", directory=b""))


def no_counterpart(what: str) -> QyardError:
    return QyardError(f"Slurm has no counterpart of {what}")


def for_job(handover: Handover, payload: Payload, there: Translate) -> list[bytes | str]:
    task, slurm = handover.task, handover.slurm
    spec = task.spec
    for field, value in asdict(spec).items():
        if value != _USUAL[field] and field not in _TRANSLATED and field not in _OURS:
            raise no_counterpart(f"the job's {field.replace('_', ' ')}")
    if spec.stop_signal not in (signal.SIGTERM, signal.SIGKILL):  # Slurm sends these in turn.
        raise no_counterpart("the job's stop signal")
    if spec.gpus % 1:
        raise no_counterpart("a fraction of a GPU")
    layout = spec.layout or _on_one_node(spec, payload)
    wait, warning = ceil(spec.start_after - time.time()), spec.warning_signal
    array = ",".join(map(str, handover.array))
    stdout, stderr = templates.outputs_elsewhere(task)
    stdin = templates.path_elsewhere(task, spec.stdin) if spec.stdin else b""
    truncates = all(templates.truncates(task, spec, path) for path in (stdout, stderr) if path)
    features = (layout.chunks[0].features, spec.features)
    values: dict[str, object] = {
        "partition": handover.partition,
        "account": slurm.account or spec.account,
        "qos": spec.qos,
        "reservation": spec.reservation,
        "time": ceil(spec.time_limit / 60),
        "begin": wait > 0 and f"now+{wait}",
        "nice": max(-spec.priority, 0),
        "array": array + f"%{spec.throttle}" * bool(array and spec.throttle),
        "constraint": "&".join(_either(each) for group in features for each in group),
        "licenses": ",".join(f"{name}:{count}" for name, count in spec.resources.items()),
        "nodelist": ",".join(layout.required_nodes),
        "exclude": ",".join(spec.excluded_nodes),
        "signal": warning
        and f"{'B:' * (warning.target != 'steps')}{warning.signal}@{warning.seconds_before}",
        "open-mode": "truncate" if truncates else "append",
        **_size(spec, layout),
    }
    paths = {b"input": stdin, b"output": stdout or b"/dev/null", b"error": stderr}
    return [
        *split_command(slurm.options),
        *(f"--{name}={value}" for name, value in values.items() if value),
        *["--exclusive"] * spec.exclusive,
        "--requeue" if spec.rerunnable else "--no-requeue",
        *(b"--%s=%s" % (name, _pattern(there(path))) for name, path in paths.items() if path),
        b"--chdir=" + there(spec.directory),
        *("--parsable", "--ignore-pbs", "--export=ALL", f"--job-name={handover.tag}"),
    ]


def _either(choices: tuple[str, ...]) -> str:
    return f"({'|'.join(choices)})" if len(choices) > 1 else choices[0]


def _on_one_node(spec: JobSpec, payload: Payload) -> Layout:
    """A job from sbatch keeps its number of tasks, which its srun goes by."""
    told, cpus = payload.variables.get(b"SLURM_NTASKS", b"")[:9], spec.cpus or 1
    tasks = int(told) if told.isdigit() and int(told) and not cpus % int(told) else 1
    return Layout((Chunk(cpus=cpus, slots=tasks),), most_nodes=1, most_per_node=1)


def _size(spec: JobSpec, layout: Layout) -> dict[str, object]:
    chunk, count = layout.chunks[0], sum(each.count for each in layout.chunks)
    if chunk.node or any(replace(each, count=chunk.count) != chunk for each in layout.chunks):
        raise no_counterpart("parts that differ from each other or name their nodes")
    slots, kind = max(chunk.slots, 1), f"{spec.gpu_type}:" * bool(spec.gpu_type)
    if chunk.cpus % slots:
        raise no_counterpart(f"{slots} ranks that share {chunk.cpus} CPUs")
    size: dict[str, object] = {"ntasks": count * slots, "cpus-per-task": chunk.cpus // slots}
    memory, gpus = spec.memory, int(spec.gpus)
    if slots > 1 or layout.most_per_node == 1 or layout.most_nodes == 1:
        # Slurm keeps tasks together only by the node.
        nodes = min(count, layout.most_nodes or count)
        if count % nodes:
            raise no_counterpart(f"{count} parts on {nodes} nodes")
        each = count // nodes
        memory, gpus = memory + each * chunk.memory, gpus + each * chunk.gpus
        size |= {"nodes": nodes, "ntasks-per-node": each * slots * (nodes > 1)}
    elif (memory and chunk.memory) or (gpus and chunk.gpus):
        raise no_counterpart("memory or GPUs both for each node and for each part")
    else:
        least, most = spec.least_nodes, layout.most_nodes or count
        size |= {
            "nodes": f"{least}-{most}" if least < most else least,
            "ntasks-per-node": layout.most_per_node,
            "mem-per-cpu": ceil(chunk.memory / chunk.cpus / MIB),
            "gpus-per-task": chunk.gpus and f"{kind}{chunk.gpus}",
        }
    return size | {"mem": ceil(memory / MIB), "gres": gpus and f"gpu:{kind}{gpus}"}


def _pattern(template: bytes) -> bytes:
    def field(found: re.Match[bytes]) -> bytes:
        if found[1] == b"{":
            return b"{"
        if found[1] == b"number":
            raise no_counterpart("a task's own number in the name of a file; use its index")
        return b"%%%s%s" % (found[2] or b"", b"a" if found[1] == b"index" else b"N")

    if b"\\" in template:
        raise no_counterpart("a backslash in the name of a file")
    fields = rb"\{(\{|index|number|host|first_host)(?::([0-9]+))?\}"
    return re.sub(fields, field, template.replace(b"%", b"%%"))


def output_directories(task: Task) -> list[bytes]:
    """Slurm makes none, and a job whose output it cannot open fails without a word."""
    folders = [os.path.dirname(path) for path in templates.outputs_elsewhere(task) if path]
    if any(b"{" in folder.replace(b"{{}", b"") for folder in folders):
        raise no_counterpart("an output directory for each task or node")
    return [templates.expand(folder, {}) for folder in folders]
