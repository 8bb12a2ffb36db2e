"""Which of a job's files must travel, and between which paths."""

import os

from msgspec.structs import replace

from qyard.engine.cluster import Cluster
from qyard.model.delivery import Call, Delivery, Kind, Parcel
from qyard.model.errors import Cause, QyardError
from qyard.model.settings import Settings
from qyard.model.spec import JobSpec
from qyard.model.task import Task
from qyard.model.templates import expand, expand_path, facts, literal, truncates
from qyard.model.text import quoted, short_host


def find_host(cluster: Cluster, name: str, submit_host: str) -> str:
    """The host that a job means by a name, if it is one where its owner could have submitted."""
    short = short_host(name)
    if short in ("", "localhost", short_host(submit_host)):
        return submit_host
    listed = set(map(short_host, cluster.settings.submit_hosts))
    named = (each for each in cluster.hosts if name.lower() == each.lower() or short == each)
    return next((each for each in named if not listed or short_host(each) in listed), "")


def _shared_as(settings: Settings, host: str, path: bytes) -> bytes | None:
    """By the first rule of `usecp` that covers it."""
    for pattern, prefix, local in settings.usecp:
        start = os.fsencode(prefix).rstrip(b"/")
        hosts = pattern.startswith("*") or short_host(pattern) == short_host(host)
        if hosts and (path + b"/").startswith(start + b"/"):
            return os.fsencode(local).rstrip(b"/") + path[len(start) :] or b"/"
    return None


def checked(cluster: Cluster, spec: JobSpec, submit_host: str) -> JobSpec:
    """A script from another site may name that site's host for its output, and should run."""

    def is_unknown(host: str, path: bytes) -> bool:
        mapped = _shared_as(cluster.settings, host, os.path.join(spec.directory, path))
        return not (mapped or find_host(cluster, host, submit_host or "localhost"))

    for each in (*spec.stage_in, *spec.stage_out):
        if is_unknown(each.host, each.remote):
            message = (
                f"{quoted(each.host)} is no submit host of this cluster, so it stages no files"
            )
            raise QyardError(message, Cause.UNKNOWN_NODE)
    for kind, host in spec.output_hosts.items():
        if is_unknown(host, getattr(spec, kind)):
            warning = f"{quoted(host)} is no submit host, so the {kind} goes to that path here"
            others = {key: kept for key, kept in spec.output_hosts.items() if key != kind}
            spec = replace(spec, output_hosts=others, warnings=(*spec.warnings, warning))
    return spec


def far_end(task: Task, kind: Kind, item: int) -> tuple[str, bytes]:
    """The host as the job names it, and the path there. Both are empty if it has no such file."""
    spec, host, template = task.spec, "", b""
    if kind == "stage-in" or kind == "stage-out":
        if 0 <= item < len(staged := spec.stage_in if kind == "stage-in" else spec.stage_out):
            host, template = staged[item].host, staged[item].remote
    else:
        host, template = spec.output_hosts.get(kind, ""), getattr(spec, kind)
    known = facts(task) | {b"rank": 0, b"step": 0}
    return host, template and expand_path(template, spec.directory, known)


def plan(cluster: Cluster, task: Task) -> Delivery | None:
    """For an attempt that has just got its nodes. None if all is written in place."""
    spec, settings = task.spec, cluster.hosts[task.node].settings
    far_from_home = task.guest is not None or not settings.shared_files
    if task.errand or not (far_from_home or spec.moves_files or task.delivery or settings.usecp):
        return None
    earlier = task.delivery.parcels if task.delivery else ()
    kept = (each for each in earlier if each.state == "kept" and each.is_spooled)
    parcels = [replace(each, appends=True) for each in kept]
    written = {"stdout": spec.stdout, "stderr": spec.stderr}
    wanted: list[tuple[Kind, int]] = [("stdout", 0), ("stderr", 0), ("report", 0)]
    wanted += [("stage-in", item) for item in range(len(spec.stage_in))]
    wanted += [("stage-out", item) for item in range(len(spec.stage_out))]
    for kind, item in wanted:
        parcel = _parcel(cluster, task, kind, item)
        if parcel is None:
            continue
        mode = spec.output_modes.get(kind)
        if kind == "stderr" and far_end(task, kind, 0) == far_end(task, "stdout", 0):
            written[kind] = b""
        elif kind in written and mode != "keep" and (parcel.shared or mode == "direct"):
            mapped = parcel.path != far_end(task, kind, 0)[1]
            whole = os.path.join(literal(spec.directory), written[kind])
            written[kind] = literal(parcel.path) if mapped else whole
        else:
            parcels.append(parcel)
            if kind in written:
                written[kind] = literal(parcel.local)
    directory = None if task.guest else _shared_as(settings, task.submit_host, spec.directory)
    return Delivery(
        directory=directory or spec.directory,
        stdout=written["stdout"],
        stderr=written["stderr"],
        far_from_home=far_from_home,
        parcels=tuple(parcels),
        calls=_calls_for_staging(task, parcels),
    )


def _parcel(cluster: Cluster, task: Task, kind: Kind, item: int) -> Parcel | None:
    named, path = far_end(task, kind, item)
    if not path:
        return None
    spec, machine = task.spec, cluster.site.nodes[task.node].machine
    settings = cluster.hosts[task.node].settings
    host, shared = named or task.submit_host, path == os.devnull.encode()
    if not task.guest:
        host = find_host(cluster, named, task.submit_host) or host
        mapped = _shared_as(settings, host, path)
        alone = machine.relay is None or host == task.node
        shared = shared or alone or bool(mapped) or (settings.shared_files and not named)
        path = path if alone and host == task.node else mapped or path
    local, appends = b"", False
    if kind in ("stdout", "stderr"):
        name = b"%d.%d.%d.%s" % (task.number, task.attempt, task.submitted, kind.encode())
        local = b"%s/%d/%s" % (machine.output_spool, task.owner.uid, name)
        appends = not truncates(task, spec, getattr(spec, kind))
    elif kind != "report":
        staged = spec.stage_in if kind == "stage-in" else spec.stage_out
        local = expand(staged[item].local, facts(task))

    return Parcel(
        kind=kind,
        item=item,
        local=local,
        path=path,
        shared=shared,
        appends=appends,
        node=task.node,
        host=host,
    )


def _calls_for_staging(task: Task, parcels: list[Parcel]) -> tuple[Call, ...]:
    by_host: dict[str, list[int]] = {}
    for position, parcel in enumerate(parcels):
        if parcel.kind == "stage-in" and not parcel.shared:
            by_host.setdefault(parcel.host, []).append(position)
    return tuple(
        Call(f"in {task.key} {task.attempt} {each[0]}", tuple(each)) for each in by_host.values()
    )
