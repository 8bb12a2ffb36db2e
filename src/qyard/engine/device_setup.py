"""Making, changing and removing devices, and listing them on queues."""

from collections.abc import Mapping
from typing import Any

from msgspec.msgpack import encode

from qyard.engine.cluster import Cluster
from qyard.engine.device_jobs import at_work
from qyard.engine.edits import edited
from qyard.model import bounds
from qyard.model.devices import split_command
from qyard.model.errors import Cause, QyardError
from qyard.model.setting_values import absolute_path
from qyard.model.site import Device, Queue
from qyard.model.text import check_identifier, quoted, unknown
from qyard.model.validation import check_length, check_range


def create(cluster: Cluster, name: str, changes: Mapping[str, Any]) -> None:
    if name in cluster.site.devices:
        raise QyardError(f"device {name} already exists", Cause.WRONG_STATE)
    put(cluster, edited(Device(name), {**changes, "name": name}))


def edit(cluster: Cluster, name: str, changes: Mapping[str, Any]) -> None:
    """To enable one that has failed says that it is mended."""
    device = edited(_device(cluster, name), changes)
    if device.name != name:
        raise QyardError("a device cannot be renamed")
    put(cluster, device)
    if changes.get("enabled"):
        cluster.site.failed_devices.pop(name, None)


def remove(cluster: Cluster, name: str) -> None:
    _device(cluster, name)
    for queue in cluster.site.queues.values():
        if name in queue.devices:
            raise QyardError(f"queue {queue.name} lists device {name}: change that first")
    _check_idle(cluster, name)
    del cluster.site.devices[name]
    cluster.site.failed_devices.pop(name, None)
    cluster.site_changed()


def check_queue(cluster: Cluster, queue: Queue) -> None:
    if queue.devices and queue.kind != "device":
        raise QyardError(f"queue {queue.name} is no device queue, so it has no devices")
    if len(set(queue.devices)) < len(queue.devices):
        raise QyardError(f"queue {queue.name} lists a device twice")
    for name in queue.devices:
        _device(cluster, name)


def _device(cluster: Cluster, name: str) -> Device:
    if name not in cluster.site.devices:
        raise unknown("device", name, cluster.site.devices)
    return cluster.site.devices[name]


def _check_idle(cluster: Cluster, name: str) -> None:
    if task := at_work(cluster).get(name):
        raise QyardError(f"device {name} is busy with job {task.id}", Cause.BUSY)


def put(cluster: Cluster, device: Device) -> None:
    devices = cluster.site.devices
    before = devices.get(device.name, Device(device.name))
    check_identifier("device", device.name)
    check_range("the number of devices", len({device.name, *devices}), 1, bounds.DEVICES)
    check_length("description of the device", len(encode(device)), bounds.DEVICE_BYTES)
    if not (split_command(device.server) or device.path or device.printer):
        raise QyardError(f"device {device.name} needs a path, a printer or a server program")
    if device.printer and (device.path or device.server):
        raise QyardError("a device with a CUPS printer has neither a path nor a server program")
    texts = (device.path, device.printer, *device.variables, *device.variables.values())
    if "\0" in "".join(texts):
        raise QyardError(f"the description of device {device.name} holds a NUL byte")
    if device.path:
        absolute_path(device.path)
    for name in device.variables:
        if not name or "=" in name:
            raise QyardError(f"{quoted(name)} cannot name a variable")
    for form in device.forms:
        check_identifier("form", form)
    if device.host != before.host:
        if device.host and device.host not in (*cluster.hosts, *cluster.site.members):
            raise unknown("host", device.host, cluster.hosts, Cause.UNKNOWN_NODE)
        _check_idle(cluster, device.name)
    devices[device.name] = device
    cluster.site_changed()
