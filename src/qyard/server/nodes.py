"""A node as `Status` shows it."""

from qyard.engine.cluster import Cluster
from qyard.model.gpus import offered_gpus
from qyard.wire import requests as rq


def node_status(cluster: Cluster, name: str, agent_pid: int | None) -> rq.NodeStatus:
    host, node = cluster.hosts[name], cluster.site.nodes[name]
    cgroups = host.settings.containment == "auto" and node.machine.cgroups
    offered = offered_gpus(node.machine.gpus, host.settings)
    foreign = host.capacity.foreign_gpus
    gpus = [rq.GpuStatus(gpu, [], position in foreign) for position, gpu in enumerate(offered)]
    for task in host.tasks.values() if gpus else ():
        for share in task.held if not task.behind else ():
            for position in share.gpus if share.node == name else ():
                if position < len(gpus):
                    holder = rq.GpuHolder(task.id, task.owner.name, share.gpu_part)
                    gpus[position].holders.append(holder)
    kept = next((r for r in cluster.site.reservations.values() if r.holds(name, cluster.now)), None)
    has_files = bool(offered) and all(gpu.minor is not None for gpu in offered)
    return rq.NodeStatus(
        name=name,
        agent_pid=agent_pid,
        drained=node.drained,
        note=node.note or "its load is above max_load" * host.overloaded,
        cpus=host.capacity.cpus,
        used_cpus=host.capacity.used_cpus,
        memory=host.capacity.memory,
        used_memory=host.capacity.used_memory,
        tasks=sum(not task.is_internal for task in host.tasks.values()),
        containment=cgroups or "subreaper, rlimits and sampling",
        settings=host.settings,
        gpus=gpus,
        overloaded=host.overloaded,
        denies_gpus=bool(cgroups) and node.machine.denies_devices and has_files,
        limits_memory=bool(cgroups) and "sampling" not in node.machine.cgroups,
        pins=bool(host.capacity.topology),
        reserved="" if kept is None else "maintenance" if kept.is_maintenance else "users",
    )
