"""Lets the owner's command read a job's spooled output, until it hangs up."""

import os
from contextlib import suppress

from qyard.model.delivery import Leg
from qyard.node import carrying
from qyard.node.errand import request_of
from qyard.node.packing import CHUNK_BYTES, failure
from qyard.stream import meeting
from qyard.wire.parcels import Chunk, Read
from qyard.wire.shepherd import Run

_MEET_SECONDS = 30


def main(run: Run) -> bytes:
    leg = request_of(run, Leg)
    paths = {item.position: item.path for item in leg.items}
    opened: dict[int, int] = {}
    """They stay open, so that the command can read on after their delivery."""

    def descriptor(position: int) -> int:
        if position not in opened:
            opened[position] = os.open(paths.get(position, b""), os.O_RDONLY | os.O_NONBLOCK)
        return opened[position]

    for position in paths:
        with suppress(OSError):
            descriptor(position)
    ticket = meeting.for_call(carrying.the_ticket(run.payload.meetings), leg.label)
    line = meeting.meet(ticket, _MEET_SECONDS, on_node=True)
    line.be_patient()
    with suppress(OSError):
        while read := line.expect(Read):
            try:
                data = os.pread(descriptor(read.position), CHUNK_BYTES, read.offset)
            except OSError as error:
                line.send(failure("read", paths.get(read.position, b""), error))
            else:
                line.send(Chunk(data))
    return b""
