"""Lets the owner's command read a job's output, until it hangs up."""

from contextlib import suppress

from qyard.local.growing import GrowingFiles
from qyard.model.delivery import Leg
from qyard.model.errors import QyardError
from qyard.node.errand import request_of
from qyard.stream import meeting
from qyard.wire.parcels import Excerpt, Read, Unreadable
from qyard.wire.shepherd import Run

_MEET_SECONDS = 30


def main(run: Run) -> bytes:
    leg = request_of(run, Leg)
    files = GrowingFiles([item.path for item in leg.items])
    with suppress(QyardError):
        files.read(0, 0)  # Opened at once, so that the command can read on after their delivery.
    ticket = meeting.for_call(run.payload.meetings[0], leg.label)
    line = meeting.meet(ticket, _MEET_SECONDS, on_node=True)
    line.be_patient()
    with suppress(OSError):
        while read := line.expect(Read):
            try:
                line.send(Excerpt(files.read(read.offset, read.limit)))
            except QyardError as error:
                line.send(Unreadable(error.cause, str(error)))
    return b""
