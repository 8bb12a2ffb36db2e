"""How srun's tasks lie over the nodes of their job."""

from math import ceil
from typing import Literal

from msgspec.structs import replace

from qyard.dialects.options import Options
from qyard.dialects.slurm import values
from qyard.dialects.slurm.frontend import Failure
from qyard.dialects.slurm.job_options import value_of
from qyard.dialects.slurm.rejections import BAD_GRES, UNAVAILABLE
from qyard.dialects.slurm.shape import Shape
from qyard.model.errors import QyardError
from qyard.model.spec import JobSpec, Spread
from qyard.model.task import Task
from qyard.model.text import quoted
from qyard.model.units import parse_integer

MPI_TYPES = ("none", "pmi2")

_PINNING: dict[str, Literal["always", "never"]] = {
    **dict.fromkeys(("no", "none"), "never"),
    **dict.fromkeys(("core", "cores", "thread", "threads", "rank"), "always"),
}
_VERBOSITY = ("", "q", "quiet", "v", "verbose")


def no_step(host: Task, reason: str, hint: str = "") -> Failure:
    return Failure(f"Unable to create step for job {host.number}: {reason}", hint=hint, quiet=True)


def manner(options: Options) -> Spread:
    """All but the choice of nodes."""
    return Spread(
        order="cyclic" if value_of(options, "--distribution", values.is_cyclic, False) else "block",
        pin=_pinning(options),
        stdin="first" if options.text("--input") == "0" else "all",
        pmi=options.parsed("--mpi", _wants_pmi, True),
    )


def _wants_pmi(text: str) -> bool:
    if text not in MPI_TYPES:
        raise QyardError(
            f"{quoted(text)} is not supported: srun speaks PMI (pmi2), which MPICH uses; "
            "start Open MPI's programs with mpirun"
        )
    return text != "none"


def _pinning(options: Options) -> Literal["auto", "always", "never"]:
    if given := options.last("--cpu-bind"):
        for word in given.value.lower().split(","):
            if word in _PINNING:
                return _PINNING[word]
            if word not in _VERBOSITY:
                options.warnings.append(given.warning("ignored: the choices are cores and none"))
                break
    return "auto"


def within(
    host: Task, spec: JobSpec, shape: Shape, options: Options, inherited_tasks: int
) -> tuple[JobSpec, Spread]:
    """Of a step. What its `shape` leaves open comes from the job."""
    job = Shape.of(host.spec)
    named, usable = shape.named_nodes, _usable(host, spec, shape, options)
    nodes = max(shape.least_nodes, min(len(named), shape.most_nodes or len(named)))
    if nodes > len(usable):
        raise no_step(host, UNAVAILABLE, f"the step can use only {len(usable)} of the job's nodes")
    widest = min(shape.most_nodes or nodes or len(usable), len(usable))
    per_node = shape.tasks_per_node or (job.tasks_per_node if nodes and not shape.tasks else 0)
    ranks = shape.tasks or per_node * widest or inherited_tasks or widest
    least = min(nodes or widest, ranks)
    if per_node and not nodes:
        least = min(least, -(-ranks // per_node))
    choice = 0 < (shape.most_nodes or ranks) <= len(named)
    spread = replace(
        manner(options),
        least_nodes=least,
        most_nodes=shape.most_nodes,
        most_per_node=per_node,
        required_nodes=() if choice else named,
    )
    cpus = ranks * shape.cpus_per_task
    if shape.overcommit:
        cpus = least * (shape.cpus_per_task or 1)
    elif not cpus:
        cpus = max(ranks, min(ranks * (job.cpus_per_task or 1), host.cpus))
    part_of_all = shape.gpus if shape.gpus != host.gpus else 0
    gpus = shape.gpus_per_node or ceil(part_of_all / least)
    _check_amounts(host, spec, shape, gpus)
    as_planned = ranks == job.task_count and not (gpus or shape.gpus)
    spread = replace(spread, gpus_per_rank=shape.gpus_per_task or job.gpus_per_task * as_planned)
    allowed = named if choice else usable if len(usable) < len(host.allocation) else ()
    return replace(spec, ranks=ranks, cpus=cpus, gpus=gpus, nodes=allowed), spread


def _usable(host: Task, spec: JobSpec, shape: Shape, options: Options) -> tuple[str, ...]:
    names = [share.node for share in host.allocation]
    if "--relative" in options:
        names = names[value_of(options, "--relative", parse_integer, 0) :]
        names = names[: shape.most_nodes or None]
    usable = tuple(name for name in names if name not in spec.excluded_nodes)
    if not usable or not set(shape.named_nodes) <= set(usable):
        raise no_step(host, UNAVAILABLE)
    return usable


def _check_amounts(host: Task, spec: JobSpec, shape: Shape, gpus: float) -> None:
    if 0 < max(share.memory for share in host.allocation) < shape.memory:
        raise no_step(host, "Memory required by task is not available")
    counted = any(n > host.spec.resources.get(name, 0) for name, n in spec.resources.items())
    if counted or max(gpus, shape.gpus_per_task) > max(len(each.gpus) for each in host.allocation):
        raise no_step(host, BAD_GRES)
