"""Adding, changing and removing real Slurms."""

from msgspec.msgpack import encode

from qyard.engine.cluster import Cluster
from qyard.model import bounds
from qyard.model.devices import split_command
from qyard.model.errors import Cause, QyardError
from qyard.model.setting_values import absolute_path
from qyard.model.site import Slurm
from qyard.model.text import check_identifier, counted, quoted, unknown
from qyard.model.validation import check_length, check_range


def put(cluster: Cluster, slurm: Slurm) -> None:
    site, name = cluster.site, slurm.name
    check_identifier("cluster", name)
    if name == cluster.settings.cluster_name or name in site.peers:
        raise QyardError(f"{name} is the name of this cluster or of a peer")
    check_range("the number of Slurms", len({name, *site.slurms}), 1, bounds.SLURMS)
    check_length("description of the Slurm", len(encode(slurm)), bounds.LABEL_BYTES)
    check_range("the poll time", slurm.poll_time, 1, 3600)
    paths = (*filter(None, [slurm.commands]), *slurm.directories, *slurm.directories.values())
    for text in (slurm.ssh, slurm.account, *paths):
        if not text.isprintable():
            raise QyardError(f"{quoted(text)} holds a control character")
    for path in paths:
        absolute_path(path)
    if slurm.ssh.startswith("-") or " " in slurm.ssh:
        raise QyardError(f"{quoted(slurm.ssh)} is no host for ssh, such as login or me@login")
    if split_command(slurm.ssh_options) and not slurm.ssh:
        raise QyardError(f"{name} has options for ssh, but no host")
    split_command(slurm.options)
    before = site.slurms.get(name, Slurm(name))
    if slurm.host not in ("", before.host, *cluster.hosts, *site.members):
        raise unknown("host", slurm.host, cluster.hosts, Cause.UNKNOWN_NODE)
    site.slurms[name] = slurm
    cluster.site_changed()


def remove(cluster: Cluster, name: str) -> None:
    if name not in cluster.site.slurms:
        raise unknown("Slurm", name, cluster.site.slurms)
    aways = ([task.away for task in rows if task.away] for rows in cluster.jobs.values())
    if jobs := sum(any(away.peer == name for away in each) for each in aways):
        raise QyardError(f"{name} still has {counted(jobs, 'job')} from here", Cause.BUSY)
    for queue in cluster.site.queues.values():
        if any(text.endswith(f"@{name}") for text in queue.destinations):
            raise QyardError(f"{name} is a destination of queue {queue.name}: change that first")
    del cluster.site.slurms[name]
    cluster.site_changed()
