"""On a cluster that only passed a job on: joins its two links, and reads nothing."""

import socket
import threading
import time
from contextlib import suppress
from itertools import cycle

from qyard.model.delivery import Leg
from qyard.model.errors import QyardError
from qyard.node.errand import request_of
from qyard.stream import meeting, network
from qyard.wire.shepherd import Run

_WAIT_SECONDS = 60


def main(run: Run) -> bytes:
    leg = request_of(run, Leg)
    if len(run.payload.meetings) != 2:
        raise QyardError("its job has ended")
    to_node, to_origin = (meeting.for_call(each, leg.label) for each in run.payload.meetings)
    deadline = time.monotonic() + _WAIT_SECONDS
    relays = cycle(meeting.by_relay(to_node))
    while not (leg.once and time.monotonic() > deadline):
        try:
            with (
                meeting.wait_at_relay(to_origin, _WAIT_SECONDS) as far,
                network.to_relay(next(relays), is_command=False) as near,
            ):
                if _splice(far, near) and leg.once:
                    break
        except OSError:
            time.sleep(meeting.PAUSE_SECONDS)
    return b""


def _splice(far: socket.socket, near: socket.socket) -> bool:
    """Whether the node's end was there."""
    for each in (far, near):
        each.settimeout(None)
    outward = threading.Thread(target=_pass, args=(far, near))
    outward.start()
    answered = _pass(near, far)
    outward.join()
    return answered


def _pass(source: socket.socket, sink: socket.socket) -> bool:
    heard = False
    with suppress(OSError):
        while data := source.recv(1 << 18):
            heard = True
            sink.sendall(data)
    with suppress(OSError):
        sink.shutdown(socket.SHUT_RDWR)
    return heard
