"""Several clusters in memory, with links whose every message a test can delay, repeat or lose."""

from collections import deque
from itertools import combinations

import msgspec
from engine.rig import Rig
from msgspec.structs import replace

from qyard.engine import guests, peering, peers, routing
from qyard.model.access import Caller
from qyard.model.errors import QyardError
from qyard.model.peering import Offer, PeerMessage
from qyard.model.site import Peer
from qyard.model.spec import Payload


class Member(Rig):
    def __init__(self, name, world):
        super().__init__()
        self.name, self.world = name, world
        self.router = lambda question: ""
        self.groups = frozenset()

    def turn(self):
        effects = super().turn()
        for peer, message in effects.post:
            if isinstance(message, Offer):
                message = replace(message, payload=Payload(argv=(b"true",)))
            self.world.wires[self.name, peer].append(msgspec.msgpack.encode(message))
        for question in effects.questions:
            caller = Caller(question.task.owner, "", groups=self.groups)
            routing.answered(self.cluster, question, caller, self.router(question), "")
        if effects.questions:
            self.turn()

    def hear(self, peer, packed):
        """Without the turn, so that a crash can come before the commit."""
        message = msgspec.msgpack.decode(packed, type=PeerMessage)
        if not isinstance(message, Offer):
            peering.receive(self.cluster, peer, message)
            return
        there = message.rows[0].owner
        try:
            name = guests.local_name(self.cluster.site.peers[peer], there)
            user = Caller(replace(there, cluster=self.name, name=name), "", is_guest=True)
        except QyardError as error:
            user = error
        peering.offered(self.cluster, peer, message, user, b"digest")

    def trust(self, peer, **changes):
        peers.edit(self.cluster, peer, changes)
        self.turn()

    def guest(self, job, origin):
        return self.store.guests.get((origin, job))


class World:
    """All are peers, linked, and may submit to each other. Each has a node of two CPUs."""

    def __init__(self, *names):
        self.wires = {(a, b): deque() for a in names for b in names if a != b}
        self.members = {name: Member(name, self) for name in names}
        for member in self.members.values():
            member.configure("cluster_name", member.name)
            member.connect()
            for other in sorted(self.members.keys() - {member.name}):
                peers.add(member.cluster, Peer(other, b"pact"), {"may_submit": True})
            member.turn()
        self.link_all()

    def __iter__(self):
        return iter(self.members.values())

    def link_all(self):
        for a, b in combinations(self.members, 2):
            if not self.is_linked(a, b):
                self.link(a, b)

    def is_linked(self, a, b):
        return b in self.members[a].cluster.traffic.linked

    def link(self, a, b):
        self._both(a, b, peering.link_up)

    def cut(self, a, b):
        self._both(a, b, peering.link_down)

    def _both(self, a, b, step):
        self.wires[a, b].clear(), self.wires[b, a].clear()
        for here, there in ((a, b), (b, a)):
            step(self.members[here].cluster, there)
            self.members[here].turn()

    def crash(self, name):
        """What it has not committed is lost."""
        self.members[name].restart()
        self.members[name].connect()
        for other in sorted(self.members.keys() - {name}):
            self.cut(name, other)

    def deliver(self, a, b):
        self.members[b].hear(a, self.wires[a, b].popleft())
        self.members[b].turn()

    def settle(self, seconds=0):
        for member in self:
            member.wait(seconds)
        for _ in range(10_000):
            if not (busy := [ends for ends, wire in self.wires.items() if wire]):
                return
            for ends in busy:
                self.deliver(*ends)
        raise AssertionError("the clusters never fall silent")
