"""The environment of a job or step, and the lines that tell it why it was stopped."""

import os
import re
from collections.abc import Mapping, Sequence

from qyard.command.context import Context
from qyard.dialects.environment import login_environment
from qyard.dialects.options import Options
from qyard.dialects.slurm import labels
from qyard.local.home import host_name
from qyard.model.indices import Indices
from qyard.model.spec import JobSpec
from qyard.model.task import State
from qyard.model.templates import literal

Variables = dict[bytes, bytes]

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
        JOB_NODELIST=b"{host}",
        NODELIST=b"{host}",
        JOB_NUM_NODES=b"1",
        NNODES=b"1",
        JOB_CPUS_PER_NODE=b"{cpus}",
    )


def of_request(spec: JobSpec, options: Options, context: Context) -> Variables:
    """Slurm sets most of these only if an option asked for them."""
    kept = spec.labels
    variables = _named(
        SUBMIT_DIR=literal(os.fsencode(context.directory)),
        SUBMIT_HOST=literal(os.fsencode(host_name())),
        TASKS_PER_NODE=kept.get(labels.TASKS, b"1" if labels.CPUS_PER_TASK in kept else b"{cpus}"),
    )
    if count := kept.get(labels.TASKS):
        variables |= _named(NTASKS=count, NPROCS=count)
    if per_node := options.text("--ntasks-per-node"):
        variables |= _named(NTASKS_PER_NODE=b"%d" % int(per_node))
    if each := kept.get(labels.CPUS_PER_TASK):
        variables |= _named(CPUS_PER_TASK=each)
    if per_cpu := kept.get(labels.MEMORY_PER_CPU):
        variables |= _named(MEM_PER_CPU=per_cpu)
    elif spec.memory:
        variables |= _named(MEM_PER_NODE=b"{memory_mb}")
    if "--overcommit" in options:
        variables |= _named(OVERCOMMIT=b"1")
    if spec.append:
        variables |= _named(OPEN_MODE=b"a")
    return variables


def of_process(ranks: int) -> Variables:
    return {b"SLURMD_NODENAME": b"{host}"} | _named(
        CPUS_ON_NODE=b"{cpus}",
        JOB_USER=b"{user}",
        JOB_UID=b"%d" % os.getuid(),
        JOB_GID=b"%d" % os.getgid(),
        NODEID=b"0",
        PROCID=b"{rank}",
        LOCALID=b"{rank}",
        GTIDS=b",".join(b"%d" % rank for rank in range(ranks)),
    )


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
        STEP_NODELIST=b"{host}",
        STEP_NUM_NODES=b"1",
        STEP_NUM_TASKS=count,
        STEP_TASKS_PER_NODE=count,
        NTASKS=count,
        NPROCS=count,
        TASKS_PER_NODE=count,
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
