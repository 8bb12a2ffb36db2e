"""What goes wrong. Each fault mends itself after a while."""

import asyncio

from simulation.nodes import Shepherd
from simulation.runners import Runner

from qyard.store.errors import StoreError, Unreachable


class Faults:
    def __init__(self, kernel, network, heads, nodes, audit):
        self._kernel, self._network, self._heads = kernel, network, heads
        self._nodes, self._audit = nodes, audit
        self._dice = kernel.dice("faults")
        self.counts = network.faults
        heads.fence = self._fence

    def plan(self, seconds, kinds=None):
        """A seed has only some kinds, so that rare ones meet often. Each in turn is the chief."""
        dice, network = self._dice, self._network
        chief = KINDS[self._kernel.seed % len(KINDS)]
        kinds = kinds or [chief, chief, *dice.sample(KINDS, dice.randint(1, 6))]
        for _ in range(dice.randint(4, 25)):
            self._kernel.after(dice.uniform(0, seconds), self._strike, dice.choice(kinds))
        network.lateness, network.loss, network.repetition = (
            dice.choice((0, 0.005, 0.03)) for _ in range(3)
        )

    def cease(self):
        self._network.lateness = self._network.loss = self._network.repetition = 0
        self._heads.at_commit = None
        for node in self._nodes:
            node.at_record = None

    def _strike(self, kind):
        kind(self, self._dice.choice(self._nodes))

    def _note(self, kind, where):
        self.counts[kind] += 1
        self._kernel.note(f"FAULT {kind}: {where}")

    def _a_while(self):
        """From a blink to longer than any timeout or lease."""
        return self._dice.choice((0.01, 0.3, 3, 10, 25)) * self._dice.uniform(0.5, 1.5)

    # The server

    def _end_server(self, kind, server):
        self._note(kind, server)
        server.host.cut_power() if self._dice.random() < 0.3 else server.kill()
        self._kernel.after(self._a_while(), self._heads.start)

    def kill_server(self, _):
        self._end_server("server killed", self._heads.leader)

    def kill_server_before_commit(self, _):
        def strike(server, commit):
            self._end_server("server killed before a commit", server)

        self._heads.at_commit = strike

    def kill_server_after_commit(self, _):
        def strike(server, commit):
            commit()
            self._end_server("server killed after a commit", server)

        self._heads.at_commit = strike

    def fail_commit(self, _):
        def strike(server, commit):
            self._note("commit failed", server)
            if self._heads.elect and self._dice.random() < 0.7:
                if self._dice.random() < 0.5:
                    commit()
                raise Unreachable("the database went away")
            raise StoreError("the disk is full")

        self._heads.at_commit = strike

    def stop_server(self, _):
        if (server := self._heads.leader).gate:
            self._note("server stopped", server)
            server.create_task(server.stop())
            server.at_exit.append(lambda: self._kernel.after(self._a_while(), self._heads.start))

    def fail_over(self, _):
        """It wakes with the effects of its last commit still to be carried out."""

        def strike(server, commit):
            commit()
            self._note("leader frozen", server)
            server.freeze(seconds := self._a_while() + 2)
            if self._heads.elect:
                self._kernel.after(self._dice.uniform(1, seconds), self._heads.depose, server)

        self._heads.at_commit = strike

    # Nodes

    def kill_agent(self, node):
        self._note("agent killed", node.name)
        node.agent.kill()
        self._kernel.after(self._a_while(), node.start_agent)

    def freeze_agent(self, node):
        self._note("agent frozen", node.name)
        node.agent.freeze(self._a_while())

    def kill_agent_at_record(self, node):
        node.at_record = lambda _: self.kill_agent(node)

    def _kill(self, process):
        self._note(f"{process.name} killed", process.host.name)
        self._audit.disturbed.add(process.host.name)
        process.kill()

    def kill_shepherd(self, node):
        if shepherds := node.living(Shepherd):
            self._kill(self._dice.choice(shepherds))

    def kill_shepherd_at_record(self, node):
        node.at_record = self._kill

    def kill_runner(self, node):
        if runners := node.living(Runner):
            self._kill(self._dice.choice(runners))

    def cut_power(self, node):
        self._note("power cut", node.name)
        self._audit.disturbed.add(node.name)
        node.cut_power()
        self._kernel.after(self._a_while(), node.boot)

    def cut_power_at_record(self, node):
        node.at_record = lambda _: self.cut_power(node)

    async def _fence(self, name):
        await asyncio.sleep(self._dice.uniform(0, 2))
        if self._dice.random() < 0.2:
            return "the fence command failed"
        self.cut_power(next(node for node in self._nodes if node.name == name))
        await asyncio.sleep(self._dice.uniform(0, 2))
        return ""

    # Between them

    def partition(self, node):
        host = self._heads.leader.host if self._dice.random() < 0.2 else node
        self._note("partition", host.name)
        host.cut_until = self._kernel.now + self._a_while()

    def step_clock(self, node):
        host = self._dice.choice((node, self._heads.leader.host))
        self._note("clock step", host.name)
        host.wall_offset += self._dice.choice((-86400, -30, -1, 1, 30, 86400))


KINDS = [
    Faults.kill_server,
    Faults.kill_server_before_commit,
    Faults.kill_server_after_commit,
    Faults.fail_commit,
    Faults.stop_server,
    Faults.fail_over,
    Faults.kill_agent,
    Faults.freeze_agent,
    Faults.kill_agent_at_record,
    Faults.kill_shepherd,
    Faults.kill_shepherd_at_record,
    Faults.kill_runner,
    Faults.cut_power,
    Faults.cut_power_at_record,
    Faults.partition,
    Faults.step_clock,
]
