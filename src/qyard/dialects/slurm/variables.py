"""The environment of a job or step, and the lines that tell it why it was stopped."""

import os
import re
from collections.abc import Mapping, Sequence

from qyard.command.context import Context
from qyard.dialects.environment import login_environment
from qyard.dialects.options import Options
from qyard.dialects.slurm.shape import Shape
from qyard.local.home import host_name
from qyard.model.bounds import MIB
from qyard.model.indices import Indices
from qyard.model.spec import JobSpec
from qyard.model.task import State
from qyard.model.templates import literal

Variables = dict[bytes, bytes]

_AS_GIVEN = {
    "GPUS": "--gpus",
    "GPUS_PER_NODE": "--gpus-per-node",
    "GPUS_PER_TASK": "--gpus-per-task",
    "DISTRIBUTION": "--distribution",
    "JOB_RESERVATION": "--reservation",
}
_EXPORTED = re.compile(r"""(?:"[^"]*"|'[^']*'|[^,])+""")


def exported(options: Options, caller: Mapping[str, str], context: Context) -> dict[str, str]:
    """What --export chooses of the caller's environment."""
    items = _EXPORTED.findall(options.text("--export")) or ["ALL"]
    if any(item.upper() == "ALL" for item in items):
        environment = dict(caller)
    else:
        environment = login_environment(context)
        environment |= {name: caller[name] for name in caller if name.startswith("SLURM_")}
    for item in items:
        name, assigned, value = re.sub(r"""^(["'])(.*)\1$""", r"\2", item).partition("=")
        if assigned:
            environment[name] = re.sub(r"""^(["'])(.*)\1$""", r"\2", value)
        elif name in caller:
            environment[name] = caller[name]
    return environment


def _named(**templates: bytes) -> Variables:
    return {b"SLURM_" + name.encode(): template for name, template in templates.items()}


def of_allocation() -> Variables:
    return _named(
        CLUSTER_NAME=b"{cluster}",
        JOB_ID=b"{number}",
        JOBID=b"{number}",
        JOB_NAME=b"{name}",
        JOB_PARTITION=b"{queue}",
        JOB_ACCOUNT=b"{account_if_any}",
        JOB_QOS=b"{qos_if_any}",
        JOB_NODELIST=b"{hosts}",
        NODELIST=b"{hosts}",
        JOB_NUM_NODES=b"{nodes}",
        NNODES=b"{nodes}",
        JOB_CPUS_PER_NODE=b"{cpus_per_node}",
    )


def of_request(spec: JobSpec, options: Options, context: Context) -> Variables:
    """Slurm sets most of these only if an option asked for them."""
    shape = Shape.of(spec)
    per_node = b"{slots_per_node}" if spec.layout else b"%d" % shape.task_count
    variables = _named(
        SUBMIT_DIR=literal(os.fsencode(context.directory)),
        SUBMIT_HOST=literal(os.fsencode(host_name())),
        TASKS_PER_NODE=per_node
        if shape.stated_tasks or shape.cpus_per_task
        else b"{cpus_per_node}",
    )
    counts = {
        "NTASKS": shape.stated_tasks,
        "NPROCS": shape.stated_tasks,
        "NTASKS_PER_NODE": shape.tasks_per_node,
        "CPUS_PER_TASK": shape.cpus_per_task,
        "CPUS_PER_GPU": shape.cpus_per_gpu,
        "MEM_PER_CPU": shape.memory_per_cpu // MIB,
        "MEM_PER_GPU": shape.memory_per_gpu // MIB,
        "OVERCOMMIT": shape.overcommit,
    }
    variables |= _named(**{name: b"%d" % count for name, count in counts.items() if count})
    if shape.memory:
        variables |= _named(MEM_PER_NODE=b"{memory_mb}")
    for name, option in _AS_GIVEN.items():
        if text := options.text(option):
            variables |= _named(**{name: literal(os.fsencode(text))})
    if spec.append:
        variables |= _named(OPEN_MODE=b"a")
    return variables


def of_process(job: JobSpec, *, step: bool) -> Variables:
    variables = {b"SLURMD_NODENAME": b"{host}"} | _named(
        CPUS_ON_NODE=b"{node_cpus}",
        JOB_USER=b"{user}",
        JOB_UID=b"%d" % os.getuid(),
        JOB_GID=b"%d" % os.getgid(),
        NODEID=b"{step_node_index}",
        PROCID=b"{rank}",
        LOCALID=b"{local_rank}",
        GTIDS=b"{node_ranks}",
    )
    if job.total_gpus:
        variables |= _named(GPUS_ON_NODE=b"{node_gpus}", JOB_GPUS=b"{job_gpu_list}")
        variables |= _named(STEP_GPUS=b"{step_gpu_list}") if step else {}
    return variables


def of_batch(array: Sequence[Indices]) -> Variables:
    variables = {b"ENVIRONMENT": b"BATCH", b"HOSTNAME": b"{host}"}
    variables |= _named(RESTART_COUNT=b"{restarts_if_any}")
    if array:
        variables |= _named(
            ARRAY_JOB_ID=b"{job}",
            ARRAY_TASK_ID=b"{index}",
            ARRAY_TASK_MIN=b"%d" % array[0].first,
            ARRAY_TASK_MAX=b"%d" % array[-1].last,
            ARRAY_TASK_STEP=b"%d" % (array[0].step if len(array) == 1 else 1),
            ARRAY_TASK_COUNT=b"%d" % sum(run.count for run in array),
        )
    return variables


def of_step(ranks: int, cpus_per_task: int) -> Variables:
    count = b"%d" % ranks
    return _named(
        STEP_ID=b"{step}",
        STEPID=b"{step}",
        STEP_NODELIST=b"{step_hosts}",
        STEP_NUM_NODES=b"{step_nodes}",
        NNODES=b"{step_nodes}",
        STEP_NUM_TASKS=count,
        STEP_TASKS_PER_NODE=b"{ranks_per_node}",
        NTASKS=count,
        NPROCS=count,
        TASKS_PER_NODE=b"{ranks_per_node}",
    ) | (_named(CPUS_PER_TASK=b"%d" % cpus_per_task) if cpus_per_task else {})


def notices(*, step: bool) -> dict[str, bytes]:
    error = b"slurmstepd-{host}: error: "
    subject = b"STEP {number}.{step}" if step else b"JOB {number}"
    cancelled = error + b"*** " + subject + b" ON {host} CANCELLED AT {now}"
    return {
        State.SIGNALLED.value: b"",
        State.CANCELLED.value: cancelled + b" ***",
        State.TIMEOUT.value: cancelled + b" DUE TO TIME LIMIT ***",
        State.OUT_OF_MEMORY.value: b"\n".join(
            (
                error + b"Job {number} exceeded memory limit ({memory_mb} MB), being killed",
                error + b"Exceeded job memory limit",
                cancelled + b" ***",
            )
        ),
    }
