"""Device queues: giving each job a device, and acting on what the server program said.

A device is busy while a row on its host names it, so a restart has nothing else to rebuild.
"""

from collections import Counter

import msgspec
from msgspec.structs import replace

from qyard.engine import errands, lifecycle
from qyard.engine.cluster import Cluster
from qyard.engine.traffic import pause_after
from qyard.model.devices import PURPOSE, Result
from qyard.model.errand import Errand
from qyard.model.errors import Cause, QyardError
from qyard.model.site import Device, DeviceStatus, Queue
from qyard.model.spec import JobSpec
from qyard.model.task import Obstacle, Outcome, State, Task, Waiting
from qyard.model.text import counted, printable, unknown
from qyard.model.units import format_duration

_DETAIL_LENGTH = 500


def default_queue(cluster: Cluster) -> str:
    if name := cluster.settings.default_device_queue:
        return name
    queues = (q for q in cluster.site.queues.values() if q.kind == "device" and not q.pipe_only)
    if queue := max(queues, key=lambda each: (each.enabled, each.priority), default=None):
        return queue.name
    raise QyardError("there is no device queue; see 'qyard device --help'", Cause.UNKNOWN_QUEUE)


def fitted(cluster: Cluster, spec: JobSpec, queue: Queue) -> JobSpec:
    """For a device job in a queue that runs jobs, or any job in a device queue."""
    if queue.kind != "device":
        raise QyardError(f"queue {queue.name} runs batch jobs, and has no devices")
    if spec.data is None:
        raise QyardError(f"queue {queue.name} takes only files, from 'qyard device send'")
    form = spec.form or cluster.settings.default_form
    if form and form not in (known := forms(cluster)):
        raise unknown("form", form, known)
    if queue.max_time and spec.time_limit > queue.max_time:
        message = f"queue {queue.name} allows at most {format_duration(queue.max_time)}"
        raise QyardError(message, Cause.TOO_MUCH_TIME)
    limit = spec.time_limit or queue.default_time or queue.max_time
    return replace(spec, queue=queue.name, form=form, time_limit=limit, cpus=0, memory=0)


def forms(cluster: Cluster) -> set[str]:
    loaded = (form for device in cluster.site.devices.values() for form in device.forms)
    return {*cluster.settings.forms, *loaded}


def _host(cluster: Cluster, device: Device) -> str:
    return device.host or errands.head(cluster)


def at_work(cluster: Cluster) -> dict[str, Task]:
    """By device."""
    names = {device.host for device in cluster.site.devices.values()}
    if "" in names:
        names |= (cluster.hosts.keys() - cluster.site.members.keys()) | cluster.site.heads.keys()
    hosts = (cluster.hosts[name] for name in names & cluster.hosts.keys())
    return {task.device: task for host in hosts for task in host.tasks.values() if task.device}


def _problem(cluster: Cluster, device: Device) -> str:
    name = _host(cluster, device)
    is_up = cluster.is_up(name) and name not in cluster.resting
    return cluster.site.failed_devices.get(device.name) or ("" if is_up else f"host {name} is down")


def statuses(cluster: Cluster) -> list[DeviceStatus]:
    busy, failed = at_work(cluster), cluster.site.failed_devices
    found = []
    for name, device in cluster.site.devices.items():
        task, problem = busy.get(name), _problem(cluster, device)
        accepts = device.enabled and name not in failed
        found.append(
            DeviceStatus(
                device,
                _host(cluster, device),
                "enabled" if accepts else "closed" if task else "disabled",
                "active" if task else "failed" if problem else "inactive",
                problem,
                *((task.id, task.spec.name, task.owner.name) if task else ()),
            )
        )
    return found


def advance(cluster: Cluster) -> None:
    lines = cluster.scheduler.side_lines
    queues = lines.queues("device")
    busy = at_work(cluster) if queues else {}
    for queue in queues:
        listed = (cluster.site.devices[name] for name in queue.devices if name not in busy)
        free = [each for each in listed if each.enabled and not _problem(cluster, each)]
        users = Counter(task.owner.uid for task in busy.values() if task.spec.queue == queue.name)
        for task in lines.rows(queue):
            if not free or 0 < queue.run_limit <= users.total():
                break
            device = next((each for each in free if each.takes(task.spec.form)), None)
            if device and not 0 < queue.user_run_limit <= users[task.owner.uid]:
                free.remove(device)
                busy[device.name], task.device = task, device.name
                users[task.owner.uid] += 1
                request = msgspec.msgpack.encode(device)
                errand = Errand(PURPOSE, PURPOSE, request=request, urgent=True)
                errands.start(cluster, task, _host(cluster, device), errand)


def judged(cluster: Cluster, task: Task, outcome: Outcome) -> Outcome | None:
    """How an attempt on a device has ended, or None if the job is back in its queue."""
    result = errands.answer_in(outcome, Result)
    if result is None or outcome.state is not State.COMPLETED:
        return replace(outcome, answer=b"")
    if result.kind == "done":
        return Outcome(State.COMPLETED, outcome.at, 0)
    detail = printable(result.detail[:_DETAIL_LENGTH])
    failure = Outcome(State.FAILED, outcome.at, result.exit_code or 1)
    failure = replace(failure, detail=f"failed on device {task.device}: {detail}")
    if task.stop:
        return replace(failure, state=State.CANCELLED)
    queue = cluster.site.queues[task.spec.queue]
    if result.kind == "device failed":
        cluster.site.failed_devices[task.device] = f"{detail} (job {task.id})"
        cluster.site_changed()
        lifecycle.requeue(cluster, task, f"device {task.device} failed: {detail}", failure)
        return None
    if result.kind == "job failed" or 0 < queue.retry_time <= cluster.now - task.submitted:
        return failure
    pause = pause_after(task.restarts, queue.retry_wait)
    later = replace(task.spec, start_after=cluster.now + pause)
    why = f"device {task.device} is to be tried again in {format_duration(pause)}: {detail}"
    lifecycle.requeue(cluster, task, why, failure, spec=later)
    return None


def waiting_in(cluster: Cluster, queue: Queue, task: Task) -> Waiting:
    busy = at_work(cluster)
    owners = [each.owner.uid for each in busy.values() if each.spec.queue == queue.name]
    rule = f"waits because queue {queue.name} runs at most"
    if 0 < queue.run_limit <= len(owners):
        return Waiting(Obstacle.RUN_LIMIT, f"{rule} {counted(queue.run_limit, 'job')} at once")
    if 0 < queue.user_run_limit <= owners.count(task.owner.uid):
        most = counted(queue.user_run_limit, "job")
        return Waiting(Obstacle.USER_RUN_LIMIT, f"{rule} {most} of each user at once")
    reasons = []
    for device in map(cluster.site.devices.__getitem__, queue.devices):
        if not device.takes(task.spec.form):
            reasons.append(f"{device.name} does not have form {task.spec.form}")
        elif problem := _problem(cluster, device):
            reasons.append(f"{device.name} cannot be used: {problem}")
        elif not device.enabled:
            reasons.append(f"{device.name} is disabled")
        elif other := busy.get(device.name):
            reasons.append(f"{device.name} is busy with job {other.id}")
    told = "; ".join(reasons) if queue.devices else f"queue {queue.name} has none"
    return Waiting(Obstacle.RESOURCES, "waits for a device" + f" ({told})" * bool(told))
