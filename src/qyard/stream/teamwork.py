"""What makes the ranks of a step, on however many nodes, one program."""

from collections.abc import Sequence
from typing import NamedTuple

from qyard.model.spec import JobSpec, Payload
from qyard.model.task import Place, State, severity
from qyard.wire.stream import Exit


class Teamwork(NamedTuple):
    nodes: Sequence[int] = (0,)
    """For each rank, its place."""
    input_to_all: bool = True
    stop_on_failure: bool = False

    @classmethod
    def of(cls, spec: JobSpec, payload: Payload, places: Sequence[Place] = ()) -> "Teamwork":
        nodes = [0] * spec.ranks
        for index, place in enumerate(places):
            for rank in place.ranks:
                nodes[rank] = index
        to_all = payload.spread.stdin == "all" and payload.terminal is None
        return cls(nodes, to_all, spec.stop_on_failed_rank)

    def is_fatal(self, ended: Exit) -> bool:
        """Whether the end of one place leaves no reason for the others to go on."""
        state = ended.outcome.state
        failed = state in (State.FAILED, State.SIGNALLED)
        return state in (State.LAUNCH_FAILED, State.LOST) or (self.stop_on_failure and failed)

    def joined(self, exits: Sequence[Exit]) -> Exit:
        if len(exits) == 1:
            return exits[0]
        worst = max((each.outcome for each in exits), key=severity)
        if sum(len(each.ranks) for each in exits) != len(self.nodes):
            return Exit(worst, [])
        statuses = [iter(each.ranks) for each in exits]
        return Exit(worst, [next(statuses[place]) for place in self.nodes])
