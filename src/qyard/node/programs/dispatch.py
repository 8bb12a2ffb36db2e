"""The end of a delivery on the job's node. Its answer is a receipt for each parcel."""

import os
from contextlib import suppress

import msgspec
from msgspec.structs import replace

from qyard.model.delivery import Item, Leg, Receipt
from qyard.node import carrying, spool
from qyard.node.errand import request_of
from qyard.stream import meeting
from qyard.wire.shepherd import Run

_MEET_SECONDS = 30
_WORTH_A_SHORTCUT = 8 << 20


def main(run: Run) -> bytes:
    leg = request_of(run, Leg)
    directory = spool.working_directory(leg.directory, run.home)
    items = [replace(item, path=os.path.join(directory, item.path)) for item in leg.items]
    gone = [item for item in items if _is_spooled(item) and not os.path.lexists(item.path)]
    receipts = [
        Receipt(item.position, "" if item.in_doubt else "it has gone from the spool", lasting=True)
        for item in gone
    ]
    if items := [item for item in items if item not in gone]:
        receipts += (_copy if items[0].shared_path else _send)(run, leg, items)
    return msgspec.msgpack.encode(receipts)


def _copy(run: Run, leg: Leg, items: list[Item]) -> list[Receipt]:
    receipts, own = [], spool.of_user(run.home, os.getuid())
    for item in items:
        target = replace(item, path=item.shared_path)
        receipt, unpacking = carrying.copy(item, target, own, repeat=leg.repeat)
        if not receipt.problem:
            _let_go(item)
            unpacking.forget()
        receipts.append(receipt)
    return receipts


def _send(run: Run, leg: Leg, items: list[Item]) -> list[Receipt]:
    ticket = meeting.for_call(carrying.the_ticket(run.payload.meetings), leg.label)
    line = meeting.meet(ticket, _MEET_SECONDS, on_node=True)
    receipts: list[Receipt] = []
    try:
        line = carrying.ask_shortcut(line, leg.may_shortcut and any(map(_is_large, items)))
        for item in items:
            receipts.append(carrying.send(line, item))
            if not receipts[-1].problem:
                _let_go(item)
    except OSError as error:
        problem = str(carrying.broken(error))
        return receipts + [Receipt(item.position, problem) for item in items[len(receipts) :]]
    carrying.finish(line)
    return receipts


def _is_spooled(item: Item) -> bool:
    return item.kind in ("stdout", "stderr")


def _is_large(item: Item) -> bool:
    if os.path.isfile(item.path):
        return os.path.getsize(item.path) >= _WORTH_A_SHORTCUT
    return item.kind == "stage-out"


def _let_go(item: Item) -> None:
    if _is_spooled(item):
        with suppress(OSError):
            os.unlink(item.path)
