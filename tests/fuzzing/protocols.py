"""What programs send: frames, the session protocol, PMI and deliveries."""

import hashlib
import os
import shutil
import socket
import struct
from functools import partial, reduce
from operator import or_

from fuzzing.table import target
from msgspec.msgpack import encode

from qyard.local import sockets
from qyard.local.polling import wait_ready
from qyard.model.actions import Alter
from qyard.model.delivery import Item
from qyard.model.errors import QyardError
from qyard.model.indices import Indices, Ref
from qyard.model.peering import Command, PeerMessage
from qyard.model.reports import Report
from qyard.model.settings import Settings
from qyard.model.site import Machine
from qyard.model.spec import JobSpec, Payload, Submission, Ticket
from qyard.model.task import Outcome, Owner, State, Task, Transfer
from qyard.node.unpacking import Unpacking
from qyard.server.permissions import LEAST_ROLE
from qyard.stream.escapes import Escapes
from qyard.stream.job_end import JobEnd
from qyard.stream.pmi import Exchange
from qyard.wire import agent, parcels, site, stream
from qyard.wire import requests as rq
from qyard.wire.framing import VERSION, Unpacker, pack
from qyard.wire.shepherd import Run

_BETWEEN = b"\xc1"
"""MessagePack has no use for it. It parts messages, so that a mutation need not mend a length."""
_MSGPACK = [
    *(_BETWEEN, b"\xc0", b"\xc3", b"\x90", b"\x91", b"\x80", b"\x81", b"\xa0", b"\xc4\x00"),
    *(bytes([kind]) + b"\x7f\xff\xff\xff" for kind in b"\xc6\xc9\xce\xdb\xdd\xdf"),
    *(bytes([kind]) + b"\xff" * 8 for kind in b"\xcb\xcf\xd3"),
    b"\xd3\x80" + bytes(7),
]
_SPEC = JobSpec(name=b"job", directory=b"/", resources={"a": 1}, time_limit=5)
_TASK = Task(job=1, owner=Owner("", "ada", 1, 1), spec=_SPEC, payload=b"", submitted=0, order=1)
_OUTCOME = Outcome(State.FAILED, 1.5, 1)


def _joined(*messages):
    return _BETWEEN.join(map(encode, messages))


def _framed(data):
    bodies = data.split(_BETWEEN)
    return b"".join(struct.pack(">2sHI", b"qy", VERSION, len(body)) + body for body in bodies)


def _unpacked(expected, *pieces):
    unpacker, messages = Unpacker(expected), []
    for piece in pieces:
        unpacker.feed(piece)
        messages += iter(unpacker.pop, None)
    return messages


@target("frames", [pack(rq.Hello()) * 2, pack(rq.Assign("a", "b"))], _MSGPACK)
def _frames(data, _):
    expected, third = reduce(or_, LEAST_ROLE), len(data) // 3
    whole = _unpacked(expected, data)
    parted = _unpacked(expected, data[:1], data[1 : third + 1], data[third + 1 :])
    assert list(map(type, parted)) == list(map(type, whole))


def _messages(expected, data, _):
    for message in _unpacked(expected, _framed(data)):
        (again,) = _unpacked(expected, pack(message))
        assert type(again) is type(message)
        assert len(pack(again)) == len(pack(message))  # Sets have no order, and NaN no equal.


for _name, (_expected, *_samples) in {
    "requests": (
        reduce(or_, LEAST_ROLE),
        rq.Submit(b"key", [Submission(_SPEC, Payload(argv=(b"true",)), (Indices(1, 9, 2),))]),
        rq.Control(Alter({"cpus": 2}), [Ref(12, (Indices(1, 3),))]),
    ),
    "openings": (
        site.HostProof | site.Enrol | site.PeerProof | site.PeerEnrol,
        site.HostProof("n1", b"nonce", b"signature", False),
    ),
    "agent-messages": (
        agent.Join | agent.FromAgent | agent.ToAgent,
        agent.Join(Machine("n1", 2, 1 << 30, "boot"), [Report((1, 1), outcome=_OUTCOME)]),
        agent.Launch((1, 1), _TASK, Payload(script=b"true"), Settings()),
    ),
    "peer-messages": (PeerMessage, Command(1, Transfer(1, 1.5, 1), (), Alter({"cpus": 2}))),
}.items():
    target(_name, map(encode, _samples), _MSGPACK)(partial(_messages, _expected))


@target(
    "session",
    [
        _joined(stream.Data(stream.STDIN, 0, b"typed"), stream.Probe(), stream.Ack(1, 5)),
        _joined(stream.Resize((24, 80)), stream.Asleep(True), stream.Awake(True), stream.Leave()),
        _joined(stream.Data(stream.PMI, 0, b"cmd=x\n"), stream.Halt(_OUTCOME)),
    ],
    _MSGPACK,
)
def _session(data, directory):
    """A job's end of a stream, with a terminal, hears this from its command."""
    path = f"{directory}/stream"
    payload = Payload(ticket=Ticket(os.fsencode(path), b"token"))
    run = Run(_TASK, _SPEC, payload, None, b"", os.fsencode(directory), b"", 0, stream.Terms())
    with sockets.full(sockets.listen(path)) as listener:
        end, (command, _) = JobEnd(run, lambda _: None), listener.accept()
    os.unlink(path)
    with command, open(end.stdio.terminal((24, 80)), "rb"):
        end.say(b"output")
        command.setblocking(False)
        command.send(_framed(data))
        command.shutdown(socket.SHUT_WR)
        try:
            for _ in range(3):
                end.service(wait_ready(end.interests(), 0))
        finally:
            end.close(None)


@target("escapes", [b"a\r~~b\r~.\n~?"], [b"~", b"\x1a"])
def _escapes(data, _):
    def keys(*groups):
        escapes = Escapes("~")
        pieces = (piece for group in groups for piece in escapes.feed(group))
        return [key for piece in pieces for key in (piece if type(piece) is bytes else [piece])]

    assert keys(data) == keys(data[: len(data) // 2], data[len(data) // 2 :])


@target(
    "pmi",
    [
        b"cmd=init pmi_version=1\ncmd=put key=a value=b c\n|cmd=get key=a\ncmd=barrier_in\n",
        b"cmd=barrier_in\n|cmd=barrier_in\n|cmd=finalize\n||cmd=abort exitcode=3\n",
    ],
    [b"|", b"cmd=get_maxes\n", b"cmd=get_universe_size\n"],
)
def _pmi(data, _):
    exchange = Exchange([0, 1])
    for turn, said in enumerate(data.split(b"|")):
        for rank, reply in exchange.hear(turn % 2, said):
            assert rank in (0, 1) and reply.index(b"\n") == len(reply) - 1
    assert exchange.problem.isprintable()


def _file(name):
    digest = parcels.Sum(hashlib.sha256(b"text").digest())
    return parcels.Entry(name, "file", 0o644, 10**18), parcels.Chunk(b"text"), digest


@target(
    "deliveries",
    [
        _joined(*_file(b"a")),
        _joined(parcels.Entry(b"d", "directory", 0o755), *_file(b"d/a"), parcels.End()),
        _joined(parcels.Entry(b"d", "directory"), parcels.Entry(b"d/l", "link", target=b"../..")),
    ],
    [*_MSGPACK, b"..", b"/..", _BETWEEN + _joined(*_file(b"d/l/a"))],
)
def _deliveries(data, directory):
    """Whatever is sent, it is answered with a receipt, and nothing lands beside its place."""
    pieces = _unpacked(parcels.Piece, _framed(data))
    for piece in pieces:  # Were a guard to fail, the damage would stay within `directory`.
        for path in (piece.name, piece.target) if isinstance(piece, parcels.Entry) else ():
            if path.startswith(b"/") or data.count(b"..") > 2:
                raise QyardError("it is not tried")
    outer = directory / "a/b/c"
    (outer / "place").mkdir(parents=True)
    try:
        item = Item(0, "stage-out", b"%s/place/" % os.fsencode(outer), "name")
        Unpacking(item, os.fsencode(outer), repeat=True).take([*pieces, parcels.End()])
        for level in (outer, *outer.parents[:3]):
            assert len(os.listdir(level)) == 1, os.listdir(level)
    finally:
        shutil.rmtree(directory / "a")
