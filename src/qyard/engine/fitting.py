"""Fitting a job to a queue: its defaults, and the refusal of what could never run there."""

from collections.abc import Callable, Sequence

from msgspec.structs import replace

from qyard.engine import ceilings, device_jobs, slaves
from qyard.engine.cluster import Cluster
from qyard.engine.limit_words import describe_amount
from qyard.engine.quotas import describe
from qyard.model import bounds
from qyard.model.errors import Cause, QyardError
from qyard.model.limits import CPUS
from qyard.model.site import Queue
from qyard.model.spec import Features, JobSpec, Layout
from qyard.model.text import counted, quoted, suggestion
from qyard.model.units import format_duration, format_size
from qyard.model.validation import check_range
from qyard.policy.placement import place
from qyard.policy.quotas import Quotas
from qyard.policy.room import Capacity, allowed_names
from qyard.policy.tallies import Amounts

_MOST_REMEMBERED = 256


def usable_nodes(cluster: Cluster, spec: JobSpec, queue: Queue) -> list[Capacity]:
    """As they would be if empty. The list is shared."""
    key = queue.nodes, spec.reservation, spec.nodes, spec.excluded_nodes, spec.features
    kind = *key, bool(queue.slave_queue and spec.layout)
    if (nodes := cluster.allowed.get(kind)) is None:
        if len(cluster.allowed) > _MOST_REMEMBERED:
            cluster.allowed.clear()
        nodes = cluster.allowed[kind] = _allowed_nodes(cluster, spec, queue)
    return nodes


def _allowed_nodes(cluster: Cluster, spec: JobSpec, queue: Queue) -> list[Capacity]:
    names = allowed_names(cluster.empty_nodes, spec, queue, cluster.settings)
    if (reservation := cluster.site.reservations.get(spec.reservation)) and reservation.nodes:
        names.intersection_update(reservation.nodes)
    return [node for name, node in cluster.empty_nodes.items() if name in names]


def memory_ceiling(cluster: Cluster, spec: JobSpec, queue: Queue) -> int:
    """The most memory that the job could ask for on each node."""
    count = spec.least_nodes
    nodes = usable_nodes(cluster, spec, queue)
    sizes = sorted(node.memory for node in nodes if node.cpus * count >= spec.cpus)[-count:]
    largest = sizes[0] if sizes else 0
    return min(largest, queue.max_memory // count or largest)


def fit(cluster: Cluster, spec: JobSpec, queue: Queue) -> JobSpec:
    if queue.kind == "network":
        raise QyardError(f"queue {queue.name} delivers files, and takes no jobs", Cause.DENIED)
    if queue.slave:
        raise QyardError(f"queue {queue.name} is a slave: submit to its master", Cause.DENIED)
    is_pipe = queue.kind == "pipe"
    if queue.kind == "device" or (spec.data and not is_pipe):
        return device_jobs.fitted(cluster, spec, queue)
    spec = _passing_through(spec, queue) if is_pipe else _with_defaults(cluster, spec, queue)
    slave = cluster.site.queues.get(queue.slave_queue) if spec.layout else None
    for each in (queue, slave) if slave else (queue,):
        if each.max_limits or each.default_limits:
            spec = ceilings.within_queue(spec, each)
        if spec.limits and not is_pipe:
            spec = ceilings.with_tapes(cluster, spec)
        _check_maxima(spec, each)
    if is_pipe:
        return spec
    _check_resources(cluster, spec)
    nodes = usable_nodes(cluster, spec, queue)
    if not ((len(nodes) > 8 and place(nodes[:1], spec)) or place(nodes, spec)):
        raise _misfit(cluster, spec, nodes)
    if queue.slots or (spec.resources and cluster.settings.node_resource):
        _check_each_node(cluster, spec, queue, nodes)
    if spec.limits or spec.process_limits or spec.warnings:
        return ceilings.with_warnings(cluster, spec, (node.name for node in nodes))
    return spec


def _check_each_node(cluster: Cluster, spec: JobSpec, queue: Queue, nodes: list[Capacity]) -> None:
    """The queue's slots and the nodes' own resources. A quota only makes a job wait."""
    limits = Quotas(queue, "", (), "", replace(cluster.settings, quota={}))
    amounts: Amounts = {CPUS: spec.cpus, **spec.resources}
    tries = (limits.narrowed(spec, each, amounts, lambda _: 0) for each in (nodes[:1], nodes))
    if any(place(each, spec) for each in tries):
        return
    rooms = (limits.tightest(spec, node, amounts, lambda _: 0) for node in nodes)
    short = [(cpus, row) for cpus, row in rooms if row and cpus < spec.cpus]
    meter, cap = max(short, key=lambda each: (each[0], each[1].cap))[1]
    cause = Cause.TOO_MANY_CPUS if meter.measure == CPUS else Cause.TOO_MUCH_RESOURCE
    asked = describe_amount(meter, amounts[meter.measure])
    raise QyardError(f"the job asks for {asked}, but {describe(meter, cap)}", cause)


def _check_maxima(spec: JobSpec, queue: Queue) -> None:
    maxima: list[tuple[float, int, Callable[[int], str], Cause]] = [
        (spec.cpus, queue.max_cpus, _cpus, Cause.TOO_MANY_CPUS),
        (spec.cpus, queue.cpu_limit, _cpus, Cause.TOO_MANY_CPUS),
        (spec.time_limit, queue.max_time, format_duration, Cause.TOO_MUCH_TIME),
    ]
    if queue.max_memory or queue.max_nodes:
        maxima.append((spec.total_memory, queue.max_memory, _memory, Cause.TOO_MUCH_MEMORY))
        maxima.append((spec.least_nodes, queue.max_nodes, _nodes, Cause.TOO_MANY_NODES))
    for name, count in spec.resources.items():
        shown = f"{{}} of {name.replace('{', '{{').replace('}', '}}')}".format
        maxima.append((count, queue.max_resources.get(name, 0), shown, Cause.TOO_MUCH_RESOURCE))
    for asked, most, show, cause in maxima:
        if most and asked > most:
            raise QyardError(
                f"the job asks for {show(int(asked))}, but queue {queue.name} allows at most "
                f"{show(most)}",
                cause,
            )


def _passing_through(spec: JobSpec, queue: Queue) -> JobSpec:
    """What a pipe queue has no default for is left to the queue that runs the job."""
    chunks = spec.layout.chunks if spec.layout else ()
    return replace(
        spec,
        queue=queue.name,
        cpus=sum(chunk.count * chunk.cpus for chunk in chunks) or spec.cpus or queue.default_cpus,
        time_limit=spec.time_limit or queue.default_time,
        memory=spec.memory if spec.total_memory else queue.default_memory,
        resources={name: n for name, n in queue.default_resources.items() if n} | spec.resources,
    )


def _with_defaults(cluster: Cluster, spec: JobSpec, queue: Queue) -> JobSpec:
    layout, cpus = spec.layout, spec.cpus or queue.default_cpus or 1
    if layout:
        if queue.slave_queue or any(chunk.among for chunk in layout.chunks):
            layout = slaves.divided(layout, queue, cluster.site.queues, cluster.settings.host_group)
        cpus = sum(chunk.count * chunk.cpus for chunk in layout.chunks)
        if queue.max_nodes and not 0 < layout.most_nodes <= queue.max_nodes:
            layout = replace(layout, most_nodes=max(queue.max_nodes, layout.least_nodes))
    has_memory = spec.memory or (layout and spec.total_memory)
    defaults = {name: count for name, count in queue.default_resources.items() if count}
    spec = replace(
        spec,
        queue=queue.name,
        layout=layout,
        cpus=cpus,
        time_limit=spec.time_limit or queue.default_time or queue.max_time,
        memory=spec.memory if has_memory else queue.default_memory,
        resources=defaults | spec.resources if defaults else spec.resources,
    )
    if queue.max_memory and not spec.total_memory:
        spec = replace(spec, memory=memory_ceiling(cluster, spec, queue))
    if spec.exclusive and not layout and (queue.max_cpus or queue.cpu_limit):
        # It will have a whole node, and that is what the limits must see.
        whole = [node.cpus for node in usable_nodes(cluster, spec, queue)]
        spec = replace(spec, cpus=max([spec.cpus, *whole]))
    return spec


def check_request(spec: JobSpec) -> None:
    """What a job asks of nodes, whatever the cluster."""
    check_range("the number of GPUs", spec.gpus, 0, bounds.GPUS_PER_NODE)
    if spec.gpus > 1 and spec.gpus % 1:
        raise QyardError(f"{spec.gpus} GPUs is neither a whole number nor a fraction of one")
    if spec.layout:
        _check_layout(spec, spec.layout)
    if spec.gpu_type and not spec.total_gpus:
        raise QyardError(f"the job asks for no GPU of its type {quoted(spec.gpu_type)}")


def _check_layout(spec: JobSpec, layout: Layout) -> None:
    check_range("the number of different chunks", len(layout.chunks), 1, bounds.CHUNKS)
    for chunk in layout.chunks:
        check_range("the number of chunks", chunk.count, 1, bounds.CPUS)
        check_range("the CPUs of a chunk", chunk.cpus, 1, bounds.CPUS)
        check_range("the memory of a chunk", chunk.memory, 0, bounds.SIZE_BYTES // bounds.CPUS)
        check_range("the GPUs of a chunk", chunk.gpus, 0, bounds.GPUS_PER_NODE)
        check_range("the slots of a chunk", chunk.slots, 0, bounds.CPUS)
        if chunk.gpus and spec.gpus % 1:
            raise QyardError("a job cannot have both whole GPUs and a fraction of one")
    for what in ("cpus", "slots"):
        total = sum(chunk.count * getattr(chunk, what) for chunk in layout.chunks)
        check_range(f"the job's {what}", total, 0, bounds.CPUS)
    check_range("the least number of nodes", layout.least_nodes, 1, bounds.CPUS)
    check_range("the greatest number of nodes", layout.most_nodes, 0, bounds.CPUS)
    check_range("the chunks on each node", layout.most_per_node, 0, bounds.CPUS)
    pieces, least = sum(chunk.count for chunk in layout.chunks), spec.least_nodes
    if least > min(pieces, layout.most_nodes or least):
        message = f"the job needs {_nodes(least)}, but can be split over at most "
        raise QyardError(
            f"{message}{min(pieces, layout.most_nodes or pieces)}", Cause.TOO_MANY_NODES
        )


def _cpus(count: int) -> str:
    return counted(count, "CPU")


def _nodes(count: int) -> str:
    return counted(count, "node")


def _memory(size: int) -> str:
    return f"{format_size(size, round_up=True)} of memory"


def _check_resources(cluster: Cluster, spec: JobSpec) -> None:
    totals = cluster.settings.resource
    for name, count in spec.resources.items():
        if name not in totals and name not in cluster.settings.server_dyn_res:
            raise QyardError(
                f"there is no counted resource {quoted(name)}{suggestion(name, totals)}; "
                "one is declared with: qyard config set resource.NAME COUNT",
                Cause.UNKNOWN_RESOURCE,
            )
        if count > totals.get(name, count):
            raise QyardError(
                f"the job asks for {count} of {name}, but the cluster has only {totals[name]}",
                Cause.TOO_MUCH_RESOURCE,
            )


def _misfit(cluster: Cluster, spec: JobSpec, nodes: Sequence[Capacity]) -> QyardError:
    layout = spec.layout
    chunks = layout.chunks if layout else ()
    named = (*spec.nodes, *(layout.required_nodes if layout else ()), *(c.node for c in chunks))
    if unknown := [name for name in named if name and name not in cluster.hosts]:
        return QyardError(f"there is no node {quoted(unknown[0])}", Cause.UNKNOWN_NODE)
    everywhere = cluster.empty_nodes.values()
    for features in (spec.features, *(chunk.features for chunk in chunks)):
        if not any(node.has(features) for node in everywhere):
            return _no_feature(features, {each for node in everywhere for each in node.features})
    if not nodes:
        message = f"queue {spec.queue} has no node that the job may use"
        return QyardError(message, Cause.UNKNOWN_NODE)
    gpus = spec.gpus + max((chunk.gpus for chunk in chunks), default=0)
    if gpus > (most := max(len(node.gpus_with_room(spec.gpu_type)) for node in nodes)):
        return _too_few_gpus(spec, gpus, most, nodes)
    return _layout_misfit(spec, layout, nodes) if layout else _node_misfit(spec, nodes)


def _no_feature(wanted: Features, known: set[str]) -> QyardError:
    asked = " and ".join(" or ".join(map(quoted, choices)) for choices in wanted)
    there = f"the features are {', '.join(sorted(known))}" if known else "none is declared"
    return QyardError(f"no node has the feature {asked}; {there}", Cause.UNKNOWN_FEATURE)


def _too_few_gpus(spec: JobSpec, asked: float, most: int, nodes: Sequence[Capacity]) -> QyardError:
    types = sorted({kind for node in nodes for kind in node.gpu_types})
    wanted = f"{asked:g} GPU{'s' * (asked > 1)}"
    wanted += f" of type {quoted(spec.gpu_type)}" * bool(spec.gpu_type)
    there = f"the most on one node is {most}" if most else "no node that it may use has one"
    hint = f"; the types are {', '.join(types)}" if types and not most else ""
    return QyardError(f"the job asks for {wanted}, but {there}{hint}", Cause.TOO_MANY_GPUS)


def _node_misfit(spec: JobSpec, nodes: Sequence[Capacity]) -> QyardError:
    nodes = [node for node in nodes if len(node.gpus_with_room(spec.gpu_type)) >= spec.gpus]
    kind = "node with such GPUs" if spec.gpus else "node"
    wide = [node for node in nodes if node.free_cpus >= spec.cpus]
    if not wide:
        most = max(node.cpus for node in nodes)
        return QyardError(
            f"the job asks for {_cpus(spec.cpus)}, but the largest {kind} has {most}",
            Cause.TOO_MANY_CPUS,
        )
    return QyardError(
        f"the job asks for {_memory(spec.memory)}, but the largest {kind} with {_cpus(spec.cpus)} "
        f"has {format_size(max(node.memory for node in wide))}",
        Cause.TOO_MUCH_MEMORY,
    )


def _layout_misfit(spec: JobSpec, layout: Layout, nodes: Sequence[Capacity]) -> QyardError:
    if spec.least_nodes > len(nodes):
        message = f"the job asks for {_nodes(spec.least_nodes)}, but may use only {len(nodes)}"
        return QyardError(message, Cause.TOO_MANY_NODES)
    for chunk in layout.chunks:
        piece = replace(spec, layout=None, cpus=chunk.cpus, memory=spec.memory + chunk.memory)
        if not place(nodes, piece):
            return _node_misfit(piece, nodes)
    most = layout.most_nodes or len(nodes)
    where = f"its {_nodes(min(most, len(nodes)))} can have at most"
    if spec.cpus > (cpus := sum(sorted(node.cpus for node in nodes)[-most:])):
        message = f"the job asks for {_cpus(spec.cpus)}, but {where} {cpus}"
        return QyardError(message, Cause.TOO_MANY_CPUS)
    if spec.total_memory > (memory := sum(sorted(node.memory for node in nodes)[-most:])):
        message = (
            f"the job asks for {_memory(spec.total_memory)}, but {where} {format_size(memory)}"
        )
        return QyardError(message, Cause.TOO_MUCH_MEMORY)
    return QyardError(
        f"too few of the {_nodes(len(nodes))} that the job may use have the CPUs, memory, GPUs and "
        "features that its parts ask for",
        Cause.TOO_MANY_NODES,
    )
