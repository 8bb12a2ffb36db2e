"""Handing a job to the cluster, for sbatch, srun and salloc."""

import time
from collections.abc import Callable
from typing import TypeVar

from msgspec.structs import replace

from qyard.command.context import Context
from qyard.dialects.options import Options
from qyard.dialects.slurm import request
from qyard.dialects.slurm.frontend import named_cluster
from qyard.dialects.slurm.rejections import rejection
from qyard.formats import hostlist
from qyard.model.errors import Cause, QyardError
from qyard.model.spec import Submission

Answer = TypeVar("Answer")


def chosen_cluster(options: Options, context: Context) -> str:
    if "--clusters" in options:
        context.client.start()
    return named_cluster(options, context)


def offer(job: Submission, options: Options, submit: Callable[[Submission], Answer]) -> Answer:
    """To each partition in turn, until one takes it."""
    refusals = []
    for name in request.partitions(options):
        spec = replace(job.spec, queue=name)
        try:
            return submit(replace(job, spec=spec))
        except QyardError as error:
            refusals.append(rejection(error, spec, gres="--gres" in options))
            if error.cause in (Cause.UNREACHABLE, Cause.STORE):
                raise refusals[-1] from None  # It may have been taken, and must not run twice.
    raise refusals[0]


def test_only(job: Submission, options: Options, context: Context) -> int:
    context.client.start()
    spec = offer(job, options, context.client.examine)
    status = context.client.status()
    queue = next(each for each in status.queues if each.name == spec.queue)
    nodes = sorted(
        (node for node in status.nodes_of(queue) if node.name in spec.nodes or not spec.nodes),
        key=lambda node: (node.name in spec.excluded_nodes, node.used_cpus - node.cpus),
    )
    names = hostlist.compress(node.name for node in nodes[: spec.least_nodes])
    where = f"using {spec.cpus or 1} processors" + f" on nodes {names}" * bool(names)
    earliest = time.localtime(max(time.time(), spec.start_after))
    context.warn(
        f"{context.command}: Job {status.next_job} to start at "
        f"{time.strftime('%Y-%m-%dT%H:%M:%S', earliest)} {where} in partition {spec.queue}"
    )
    context.advise(spec.warnings)
    return 0
