"""Fetching a job's files before it starts, in its runner."""

import os
import time
from contextlib import closing

from msgspec.structs import replace

from qyard.model.delivery import Item, Receipt
from qyard.model.errors import QyardError
from qyard.model.templates import Facts, expand_path
from qyard.node import carrying, spool
from qyard.node.program import LaunchError
from qyard.stream import meeting
from qyard.wire.shepherd import Run

_MEET_SECONDS = 300
_TRIES = 5


def stage_in(run: Run, known: Facts) -> None:
    plan = run.task.delivery
    assert plan
    own = spool.of_user(run.home, os.getuid())
    items = {}
    for position, parcel in enumerate(plan.parcels):
        if parcel.kind == "stage-in":
            path = expand_path(run.spec.stage_in[parcel.item].local, run.spec.directory, known)
            items[position] = Item(position, parcel.kind, path, f"{run.task.key}.{position}")
    for position, item in items.items():
        if plan.parcels[position].shared:
            source = replace(item, path=plan.parcels[position].path)
            _check(run, carrying.copy(source, item, own, repeat=False)[0])
    for call in plan.calls:
        if wanted := [items[position] for position in call.parcels]:
            for receipt in _fetch(run, call.label, wanted, own):
                _check(run, receipt)


def _fetch(run: Run, label: str, items: list[Item], own: bytes) -> list[Receipt]:
    tries = 0
    while True:
        try:
            ticket = meeting.for_call(carrying.the_ticket(run.payload.meetings), label)
            relayed = meeting.meet(ticket, _MEET_SECONDS, on_node=True)
        except QyardError as error:
            return [Receipt(items[0].position, str(error))]
        try:
            with (
                closing(relayed),
                closing(carrying.ask_shortcut(relayed, not run.task.guest)) as line,
            ):
                came = carrying.receive(line, items, own, repeat=False)
            missing = {item.position for item in items} - {each.position for each in came}
            return came + [Receipt(position, "it was not sent") for position in missing]
        except (OSError, QyardError) as error:
            if (tries := tries + 1) == _TRIES:
                reason = carrying.broken(error) if isinstance(error, OSError) else error
                return [Receipt(items[0].position, str(reason))]
            time.sleep(meeting.PAUSE_SECONDS)


def _check(run: Run, receipt: Receipt) -> None:
    if receipt.problem and run.task.delivery:
        source = run.task.delivery.parcels[receipt.position].destination
        raise LaunchError(f"cannot stage in {source}", OSError(0, receipt.problem))
