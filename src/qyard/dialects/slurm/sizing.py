"""From options to the nodes, CPUs, memory and GPUs of a job."""

import re

from msgspec.structs import replace

from qyard.command.context import Context
from qyard.dialects import layouts
from qyard.dialects.options import Given, Options
from qyard.dialects.slurm import hardware, values
from qyard.dialects.slurm.frontend import Failure
from qyard.dialects.slurm.hardware import Gpus
from qyard.dialects.slurm.job_options import long_name, read, value_of
from qyard.dialects.slurm.rejections import BAD_GRES, Rejection
from qyard.dialects.slurm.shape import Shape
from qyard.formats import hostlist
from qyard.model import bounds
from qyard.model.errors import Cause, QyardError
from qyard.model.spec import JobSpec
from qyard.model.text import quoted
from qyard.model.units import format_size
from qyard.wire.requests import Status

_MEMORY = {"--mem": "memory", "--mem-per-cpu": "memory_per_cpu", "--mem-per-gpu": "memory_per_gpu"}
_GPUS = ("--gres", "--gpus", "--gpus-per-node", "--gpus-per-task")
_FOR_EACH_GPU = ("--cpus-per-gpu", "--mem-per-gpu", "--ntasks-per-gpu")


def node_range(text: str) -> tuple[int, int]:
    match = re.fullmatch(r"([0-9]{1,9})(?:-([0-9]{1,9}))?", text.strip())
    if not match or not 0 < int(match[1]) <= int(match[2] or match[1]) <= bounds.CPUS:
        raise QyardError(f"{quoted(text)} is not a number of nodes such as 1 or 1-4")
    return int(match[1]), int(match[2] or match[1])


def hosts(options: Options, context: Context, *names: str) -> tuple[str, ...]:
    """A value with a slash names a file of them."""
    if (given := options.last(*names)) is None:
        return ()
    if "/" in given.value or long_name(given) == "--nodefile":
        try:
            with open(context.path(given.value), encoding="utf-8-sig", errors="replace") as file:
                text = re.sub("#.*|\r", "", file.read(bounds.MIB))
        except OSError as error:
            raise given.error(f"cannot read {quoted(given.value)}: {error.strerror}") from None
        given = replace(given, values=(text,))
    return tuple(dict.fromkeys(read(given, hostlist.expand)))


def read_shape(options: Options, context: Context) -> Shape:
    def count(name: str) -> int:
        return value_of(options, name, values.count, 0)

    least, most = value_of(options, "--nodes", node_range, (0, 0))
    shape = Shape(
        least_nodes=least,
        most_nodes=most,
        named_nodes=hosts(options, context, "--nodelist", "--nodefile"),
        spread="--spread-job" in options,
        tasks=count("--ntasks"),
        tasks_per_node=count("--ntasks-per-node"),
        cpus_per_task=count("--cpus-per-task"),
        cpus_per_node=count("--mincpus"),
        overcommit="--overcommit" in options,
        cpus_per_gpu=count("--cpus-per-gpu"),
    )
    shape = _with_gpus(_with_memory(shape, options, context), options)
    if per_gpu := count("--ntasks-per-gpu"):
        gpus = shape.gpus or int(shape.gpus_per_node * shape.node_count)
        shape = replace(shape, tasks=shape.tasks or per_gpu * gpus)
    if (given := options.last("--nodes")) and 0 < shape.tasks < least:
        note = (
            f"can't run {shape.tasks} processes on {least} nodes, setting nnodes to {shape.tasks}"
        )
        options.warnings.append(given.warning(note))
        shape = replace(shape, least_nodes=shape.tasks, most_nodes=shape.tasks)
    if 0 < shape.tasks < len(shape.named_nodes) and not most:
        shape = replace(shape, most_nodes=shape.tasks)
    return shape


def _with_gpus(shape: Shape, options: Options) -> Shape:
    per_node = value_of(options, "--gpus-per-node", hardware.gpus, Gpus())
    if not per_node.amount:
        per_node = value_of(options, "--gres", hardware.gres, (Gpus(), None))[0]
    total = value_of(options, "--gpus", hardware.gpus, Gpus())
    per_task = value_of(options, "--gpus-per-task", hardware.gpus, Gpus())
    kinds = {each.type for each in (per_node, total, per_task) if each.type}
    if len(kinds) > 1:
        raise Rejection(
            BAD_GRES, _located(options, "a job can ask for only one type of GPU", *_GPUS)
        )
    if not (per_node.amount or total.amount or per_task.amount):
        if given := options.last(*_FOR_EACH_GPU):
            raise Rejection(BAD_GRES, given.warning("the job asks for no GPUs"))
        return shape
    if total.amount and per_node.amount and not shape.least_nodes:
        nodes = max(int(total.amount // per_node.amount), 1)
        shape = replace(shape, least_nodes=nodes, most_nodes=nodes)
    shape = replace(
        shape,
        gpus=0 if per_node.amount else int(total.amount),
        gpus_per_node=per_node.amount,
        gpus_per_task=int(per_task.amount),
        gpu_type="".join(kinds),
    )
    on_nodes, of_tasks = per_node.amount * shape.node_count, per_task.amount * shape.task_count
    if len({on_nodes, of_tasks, total.amount} - {0}) > 1:
        problem = "the options for GPUs give different totals; keep one of them"
        raise Rejection(BAD_GRES, _located(options, problem, *_GPUS))
    return replace(shape, gpus_per_node=0) if of_tasks else shape


def _with_memory(shape: Shape, options: Options, context: Context) -> Shape:
    if (given := _memory_option(options, context)) is None:
        return shape
    memory = read(given, values.memory)
    if not values.is_slurm_memory(given.value):
        note = f"read as {format_size(memory)}; Slurm itself needs {memory // bounds.MIB}M"
        options.warnings.append(given.warning(note))
    return replace(shape, **{_MEMORY[long_name(given)]: memory})


def _memory_option(options: Options, context: Context) -> Given | None:
    """One may override another from the command line, but not stand beside it."""
    found = [given for name in _MEMORY if (given := options.last(name))]
    if len({given.origin[:4] for given in found}) < len(found):
        raise Failure(
            f"{context.command}: fatal: --mem, --mem-per-cpu, and --mem-per-gpu are mutually "
            "exclusive.",
            bare=True,
            hint=found[-1].warning(f"remove it, or else {long_name(found[0])}"),
            quiet=not found[-1].origin,
        )
    return options.last(*_MEMORY)


def sized(spec: JobSpec, shape: Shape, options: Options, context: Context) -> tuple[JobSpec, Shape]:
    """With what depends on the cluster: all of a node's memory, and a range of nodes."""
    given = options.last(*_MEMORY)
    whole = given is not None and not read(given, values.memory)
    elastic = shape.most_nodes > shape.node_count and not (shape.tasks or shape.gpus)
    if (whole or elastic) and (status := _status(context)):
        if whole:
            shape = replace(shape, memory=_whole_memory(status, spec.queue))
        if elastic:
            one = replace(shape, least_nodes=1, most_nodes=1, named_nodes=())
            part = replace(spec, **one.fields())
            free = (node.cpus - node.used_cpus for node in layouts.open_nodes(status, part))
            nodes = min(sum(cpus >= (part.cpus or 1) for cpus in free), shape.most_nodes)
            shape = replace(shape, least_nodes=max(nodes, shape.least_nodes))
    elif whole:
        spec = replace(spec, exclusive=True)  # No node is known yet, and this asks for all of any.
    if not shape.tasks:
        shape = replace(shape, most_nodes=shape.most_nodes and shape.node_count)
    try:
        return replace(spec, **shape.fields()), shape
    except QyardError as error:
        hint = _located(options, str(error), "--nodes", "--nodelist", "--ntasks-per-node")
        raise Rejection("Node count specification invalid", hint) from None


def _located(options: Options, problem: str, *names: str) -> str:
    given = options.last(*names)
    return given.warning(problem) if given else problem


def _status(context: Context) -> Status | None:
    try:
        return context.client.status()
    except QyardError as error:
        if error.cause is not Cause.UNREACHABLE:
            raise
        return None


def _whole_memory(status: Status, name: str) -> int:
    queues = {queue.name: queue for queue in status.queues}
    queue = queues.get(name or status.settings.default_queue)
    sizes = [node.memory for node in (status.nodes_of(queue) if queue else status.nodes)]
    memory = min(sizes, default=0)
    return min(memory, (queue and queue.max_memory) or memory)
