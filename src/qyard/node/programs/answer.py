"""The end of a transfer on the host that asked. It tries until it succeeds or is recalled."""

import math
import os
from contextlib import closing, suppress

from qyard.model.delivery import Leg
from qyard.model.errors import QyardError
from qyard.model.settings import Settings
from qyard.node import carrying, spool
from qyard.node.errand import request_of
from qyard.stream import meeting
from qyard.wire.shepherd import Run


def main(run: Run) -> bytes:
    leg = request_of(run, Leg)
    ticket = meeting.for_call(carrying.the_ticket(run.payload.meetings), leg.label)
    settings = Settings(port_range=leg.port_range, stream_address=leg.stream_address)
    while True:
        with (
            suppress(OSError, QyardError),
            closing(meeting.meet(ticket, math.inf, on_node=False)) as relayed,
            closing(carrying.offer_shortcut(relayed, run.home, settings)) as line,
        ):
            _serve(run, leg, line)
            return b""


def _serve(run: Run, leg: Leg, line: meeting.Line) -> None:
    if leg.items[0].kind == "stage-in":
        for item in leg.items:
            carrying.send(line, item)
        carrying.finish(line)
    else:
        carrying.receive(line, leg.items, spool.of_user(run.home, os.getuid()), repeat=leg.repeat)
