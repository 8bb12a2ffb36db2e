"""Reservations, as scontrol changes and shows them and sinfo lists them."""

from collections.abc import Mapping
from typing import Any

from qyard.command.context import Context
from qyard.command.reservations import warn_of_jobs
from qyard.dialects.slurm import hardware, nodes, values
from qyard.dialects.slurm.frontend import Failure
from qyard.dialects.slurm.notation import NULL, Calendar, clock
from qyard.dialects.slurm.scontrol_site import refusing
from qyard.formats import hostlist, slurm_time
from qyard.model.errors import Cause, QyardError
from qyard.model.setting_values import parse_names
from qyard.model.site import Reservation
from qyard.model.text import printable, quoted
from qyard.wire.requests import NodeStatus, Status

KEYS = (
    *("ReservationName", "StartTime", "EndTime", "Duration", "Users", "Accounts"),
    *("Nodes", "NodeCnt", "PartitionName", "Features", "Flags"),
)
RELATIVE_KEYS = ("Duration", "Users", "Accounts", "Flags")

_UNLIMITED = 365 * 86400
_FLAGS = ("MAINT", "MAINTENANCE", "IGNORE_JOBS", "STATIC_ALLOC")
"""The last two always hold."""
_NEEDED = {
    ("StartTime",): "A start time must be given.",
    ("EndTime", "Duration"): "An end time or duration must be given.",
    ("Nodes", "NodeCnt", "PartitionName"): "Nodes, NodeCnt or PartitionName must be specified.",
    ("Users", "Accounts", "Flags"): "Either Users/Groups and/or Accounts must be specified.",
}


def create(settings: Mapping[str, str], context: Context) -> int:
    for keys, complaint in _NEEDED.items():
        if not any(map(settings.get, keys)):
            raise Failure(f"{complaint}  No reservation created.")
    with refusing(
        "Error creating the reservation", {Cause.WRONG_STATE: "Duplicate reservation name"}
    ):
        blank = Reservation(printable(settings.get("ReservationName", "")), 0, 0)
        fields, count = _changes(settings, blank, context.client.status())
        if "length" in fields:
            fields["end"] = fields["start"] + fields.pop("length")
        made = context.client.create_reservation(Reservation(blank.name, **fields), count)
    warn_of_jobs(context, made)
    context.print(f"Reservation created: {made.reservation.name}")
    return 0


def update(name: str, settings: Mapping[str, str], context: Context) -> int:
    name, status = printable(name), context.client.status()
    before = next((r for r in status.reservations if r.name == name), Reservation(name, 0, 0))
    with refusing("Error updating the reservation"):
        changed = context.client.edit_reservation(name, *_changes(settings, before, status))
    warn_of_jobs(context, changed)
    context.print("Reservation updated.")
    return 0


def delete(name: str, as_given: str, context: Context) -> int:
    with refusing(
        f"delete_reservation {as_given}", {Cause.BUSY: "Requested reservation is in use"}
    ):
        context.client.remove_reservation(printable(name))
    return 0


def _changes(
    settings: Mapping[str, str], before: Reservation, status: Status
) -> tuple[dict[str, Any], int]:
    """With the number of nodes to choose."""
    changes: dict[str, Any] = {}
    for key, field in (("StartTime", "start"), ("EndTime", "end")):
        if key in settings:
            changes[field] = values.moment(settings[key])
    if text := settings.get("Duration"):
        if "end" in changes:
            raise QyardError("give EndTime or Duration, not both")
        seconds = slurm_time.time_limit(text.lstrip("+-")) or _UNLIMITED * text[-1].isalpha()
        had = before.end - before.start
        changes["length"] = {"+": had + seconds, "-": had - seconds}.get(text[0], seconds)
    for key in settings.keys() & {"Users", "Accounts"}:
        changes[key.lower()] = _names(settings[key], getattr(before, key.lower()))
    if text := settings.get("Flags", "").upper():
        if unknown := set(text.lstrip("+-").split(",")) - set(_FLAGS):
            known = ", ".join(_FLAGS)
            raise QyardError(
                f"the flag {quoted(min(unknown))} is not supported; these are: {known}"
            )
        if "MAINT" in text:
            changes["maintenance"] = text[0] != "-"
    if settings.keys() & {"Nodes", "PartitionName", "Features"}:
        changes["nodes"] = _nodes(settings, status)
    return changes, values.count(settings["NodeCnt"]) if "NodeCnt" in settings else 0


def _names(text: str, had: tuple[str, ...]) -> tuple[str, ...]:
    if text[:1] == "-" and not had:
        raise QyardError("name who may use it; there is no way to name all but some")
    names = parse_names(text.lstrip("+-"))
    if text[:1] == "-":
        return tuple(name for name in had if name not in names)
    return tuple(dict.fromkeys(had + names)) if text[:1] == "+" else names


def _nodes(settings: Mapping[str, str], status: Status) -> tuple[str, ...]:
    listed = printable(settings.get("Nodes") or "ALL")
    named = [] if listed.upper() == "ALL" else hostlist.expand(listed)
    if not settings.keys() & {"PartitionName", "Features"}:
        return tuple(named)
    members = status.nodes
    if name := settings.get("PartitionName"):
        queue = next((each for each in status.queues if each.name == name), None)
        if queue is None:
            raise QyardError(f"there is no queue {quoted(name)}", Cause.UNKNOWN_QUEUE)
        members = nodes.nodes_of(queue, status)
    for choices in hardware.constraint(printable(settings.get("Features", ""))):
        members = [node for node in members if set(choices) & set(node.settings.features)]
    fitting = [node.name for node in members]
    if not fitting or set(named) - set(fitting):
        raise QyardError("not all of the nodes are of that partition and have those features")
    return tuple(named or fitting)


def _members(reservation: Reservation, status: Status) -> list[NodeStatus]:
    found = (n for n in status.nodes if not reservation.nodes or n.name in reservation.nodes)
    return sorted(found, key=lambda node: hostlist.natural_order(node.name))


def _state(reservation: Reservation, calendar: Calendar) -> str:
    return "ACTIVE" if reservation.start <= calendar.now else "INACTIVE"


def _duration(reservation: Reservation) -> str:
    return clock(round(reservation.end - reservation.start))


def record(reservation: Reservation, status: Status, calendar: Calendar) -> list[str]:
    members = _members(reservation, status)
    cpus = sum(node.cpus for node in members)
    flags = ["MAINT"] * reservation.is_maintenance + ["IGNORE_JOBS", "SPEC_NODES"]
    flags += ["ALL_NODES"] * (not reservation.nodes)
    return [
        f"ReservationName={reservation.name} StartTime={calendar.show(reservation.start)} "
        f"EndTime={calendar.show(reservation.end)} Duration={_duration(reservation)}",
        f"Nodes={hostlist.compress(node.name for node in members)} NodeCnt={len(members)} "
        f"CoreCnt={cpus} Features={NULL} PartitionName={NULL} Flags={','.join(flags)}",
        f"TRES=cpu={cpus}",
        f"Users={','.join(reservation.users) or NULL} Groups={NULL} "
        f"Accounts={','.join(reservation.accounts) or NULL} Licenses={NULL} "
        f"State={_state(reservation, calendar)} BurstBuffer={NULL} Watts=n/a",
        f"MaxStartDelay={NULL}",
    ]


def listing(status: Status, calendar: Calendar, *, header: bool) -> list[str]:
    if not status.reservations:
        return ["No reservations in the system"]
    width = max(9, *(len(each.name) for each in status.reservations))
    rows = [("RESV_NAME", "STATE", "START_TIME", "END_TIME", "DURATION", "NODELIST")] * header
    for each in status.reservations:
        start, end = calendar.show(each.start), calendar.show(each.end)
        hosts = hostlist.compress(node.name for node in _members(each, status))
        rows.append((each.name, _state(each, calendar), start, end, _duration(each), hosts))
    return [f"{{:{width}}}  {{:>8}}  {{:>19}}  {{:>19}}  {{:>11}}  {{}}".format(*r) for r in rows]
