"""Stream sockets. Between hosts their data may be late, repeated, cut short or held up."""

import asyncio
from collections import Counter, deque
from contextlib import suppress

from qyard.model.errors import QyardError
from qyard.wire.framing import Unpacker

_RETRANSMIT_SECONDS = 0.4
_KEEPALIVE_SECONDS = 120


class Socket:
    """One end. Within a host, what is sent is at once in the other's buffer."""

    def __init__(self, process):
        self.process, self.peer = process, None
        self.inbox, self.ended, self.closed = bytearray(), False, False
        self.route = None
        self._callback = self._wake = None
        process.at_exit.append(self.close)

    @classmethod
    def pair(cls, first, second):
        ours, theirs = cls(first), cls(second)
        ours.peer, theirs.peer = theirs, ours
        return ours, theirs

    @property
    def readable(self):
        return bool(self.inbox) or self.ended

    def watch(self, callback):
        self._callback = callback
        self._rouse()

    def _rouse(self):
        if self._callback and self.readable and not (self._wake or self.closed):
            delay = 0 if self.route else self.process.host.dice.expovariate(2000)
            self._wake = self.process.call_later(delay, self._woken)

    def _woken(self):
        self._wake = None
        if self._callback and self.readable and not self.closed:
            self._callback()
            self._rouse()

    def arrive(self, data):
        """Nothing stands for the end of the stream."""
        if not self.ended:
            self.inbox += data
            self.ended = not data
            self._rouse()

    def _pass(self, data):
        (self.route.carry if self.route else self.peer.arrive)(data)

    def send(self, data, flags=0):
        if self.peer.closed and not self.route:
            raise BrokenPipeError
        if self.process.frozen:  # In the middle of a callback.
            self.process.call_soon(self.send, bytes(data))
        elif data and self.process.alive:
            self._pass(bytes(data))
        return len(data)

    sendall = send

    def recv(self, size):
        if not self.readable:
            raise BlockingIOError
        data = bytes(self.inbox[:size])
        del self.inbox[:size]
        return data

    def shutdown(self, how):
        self._pass(b"")

    def close(self):
        if not self.closed:
            self.closed = True
            if self.process.host.powered:
                self._pass(b"")
            elif self.route:
                self.process.kernel.after(_KEEPALIVE_SECONDS, self.peer.arrive, b"")

    def fileno(self):
        return -1 if self.closed else id(self)

    def detach(self):
        return self

    def setblocking(self, flag):
        pass


class Route:
    """One direction of a connection between two hosts."""

    def __init__(self, network, source, dice):
        self._network, self._kernel = network, network.kernel
        self._source, self._dice = source, dice
        self._on_its_way = deque()
        self._free_at = 0.0
        self._may_repeat = False
        self._heard = Unpacker(dict)

    def carry(self, data):
        network, dice = self._network, self._dice
        delay = dice.expovariate(1000)
        if dice.random() < network.lateness:
            network.faults["late message"] += 1
            delay = dice.expovariate(1)
        if data and dice.random() < network.loss:
            network.faults["lost message"] += 1
            self.carry(data[: dice.randrange(len(data))])
            self.carry(b"")
            self._source.peer.route.carry(b"")
            return
        if self._may_repeat and dice.random() < network.repetition:
            network.faults["repeated message"] += 1
            data *= 2
        self._may_repeat = "agent" in (self._source.process.name, self._source.peer.process.name)
        self._on_its_way.append(data)
        self._free_at = max(self._free_at, self._kernel.now + delay)
        self._kernel.after(self._free_at - self._kernel.now, self._arrive)

    def _arrive(self):
        source, target = self._source, self._source.peer
        if source.closed and not source.process.host.powered:
            self._on_its_way.clear()
        if not self._on_its_way:
            return
        if not self._network.joins(source.process.host, target.process.host):
            self._kernel.after(_RETRANSMIT_SECONDS, self._arrive)
            self._free_at = max(self._free_at, self._kernel.now + _RETRANSMIT_SECONDS)
            return
        data = self._on_its_way.popleft()
        if target.closed:
            source.arrive(b"")
        else:
            if self._kernel.show:
                self._show(data, target.process)
            target.arrive(data)

    def _show(self, data, receiver):
        self._heard.feed(data)
        with suppress(QyardError):
            for message in iter(self._heard.pop, None):
                if message["type"] not in ("Ping", "Pong"):
                    state = message.get("outcome", {}).get("state", "")
                    words = message["type"], str(message.get("attempt", "")), state
                    self._kernel.show(f"{self._kernel.now:11.6f}   {receiver} < {' '.join(words)}")


class Network:
    def __init__(self, kernel, faults):
        self.kernel, self.faults = kernel, faults
        self.lateness = self.loss = self.repetition = 0.0
        """The chance of each, for each write."""
        self._connections = Counter()

    def joins(self, *hosts):
        return all(host.powered and host.cut_until <= self.kernel.now for host in hosts)

    def connect(self, client, server):
        ends = Socket.pair(client, server)
        self._connections[client.host.name] += 1
        dice = self.kernel.dice(client.host.name, self._connections[client.host.name])
        for end in ends:
            end.route = Route(self, end, dice)
        return ends


class Transport(asyncio.Transport):
    def __init__(self, socket, **extra):
        super().__init__({"socket": socket, **extra})
        self._socket, self._protocol = socket, None

    def set_protocol(self, protocol):
        self._protocol = protocol
        self._socket.watch(self._read)

    def _read(self):
        if data := self._socket.recv(1 << 18):
            self._protocol.data_received(data)
        else:
            self.close()

    def write(self, data):
        if not self._socket.closed:
            self._socket.send(data)

    def is_closing(self):
        return self._socket.closed

    def get_write_buffer_size(self):
        return 0

    def pause_reading(self):
        self._socket.watch(None)

    def resume_reading(self):
        self._socket.watch(self._read)

    def close(self):
        if not self._socket.closed:
            self._socket.close()
            if self._protocol:
                self._socket.process.call_soon(self._protocol.connection_lost, None)

    abort = close
