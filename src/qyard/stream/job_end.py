"""The end of a stream that holds a job's pipes."""

import os

from qyard.local import sockets
from qyard.local.polling import READ, WRITE, wait_ready
from qyard.model.spec import Ticket
from qyard.model.task import Task
from qyard.stream.conduit import CHUNK, Conduit
from qyard.wire.stream import STDERR, Consumed, Data, Exit, Open

_CONNECT_SECONDS = 10


class JobEnd:
    """Input goes to every rank. Once the command is gone, output is read and dropped."""

    def __init__(self, ticket: Ticket, task: Task) -> None:
        if ticket.port:
            from qyard.stream import network

            connection = network.connect(ticket, _CONNECT_SECONDS)
        else:
            connection = sockets.connect(os.fsdecode(ticket.address), _CONNECT_SECONDS)
        self._conduit = Conduit(connection)
        self._conduit.send(Open(ticket.token, task))
        self._outputs: dict[int, tuple[int, int]] = {}
        """The channel and rank of each pipe."""
        self._inputs: dict[int, bytearray] = {}
        """What each pipe has yet to take."""
        self._input_held = 0
        self._input_ended = False

    @property
    def abandoned(self) -> bool:
        return self._conduit.broken

    def output_pipe(self, channel: int, rank: int) -> int:
        """The job's end of a new pipe, which the caller closes."""
        ours, theirs = os.pipe()
        os.set_blocking(ours, False)
        self._outputs[ours] = channel, rank
        return theirs

    def input_pipe(self) -> int:
        theirs, ours = os.pipe()
        os.set_blocking(ours, False)
        self._inputs[ours] = bytearray()
        return theirs

    def say(self, text: bytes) -> None:
        """Write to the command's stderr as nobody's rank."""
        self._conduit.send(Data(STDERR, -1, text))

    def interests(self) -> dict[int, int]:
        interests = self._conduit.interest
        if self._conduit.credit > 0 or self.abandoned:
            interests |= dict.fromkeys(self._outputs, READ)
        return interests | {pipe: WRITE for pipe, pending in self._inputs.items() if pending}

    def service(self, ready: dict[int, int]) -> None:
        for message in self._conduit.service(ready):
            if isinstance(message, Data):
                self._input_ended = not message.data
                self._input_held += len(message.data)
                for pending in self._inputs.values():
                    pending += message.data
        self._feed_inputs()
        for pipe in ready.keys() & self._outputs.keys():
            self._forward(pipe)

    def finish(self, notice: bytes, result: Exit) -> None:
        """After the last process: send what is left, at the pace of the reader, and close."""
        self._input_ended = True
        for pending in self._inputs.values():
            pending.clear()
        while self._outputs and not self.abandoned:
            if self._conduit.credit > 0:
                self._forward(next(iter(self._outputs)), last=True)
            else:
                self._conduit.service(wait_ready(self._conduit.interest))
        if notice:
            self.say(notice)
        self._conduit.send(result)
        # The command closes first: closing with its input unread could discard our last bytes.
        while not self.abandoned:
            self._conduit.service(wait_ready(self._conduit.interest))
        for pipe in (*self._outputs, *self._inputs):
            os.close(pipe)
        self._conduit.close()

    def _forward(self, pipe: int, *, last: bool = False) -> None:
        try:
            data = os.read(pipe, CHUNK)
        except BlockingIOError:
            if not last:
                return
            data = b""  # Someone outside the job was handed the pipe; do not wait for them.
        if data:
            self._conduit.send(Data(*self._outputs[pipe], data))
        else:
            del self._outputs[pipe]
            os.close(pipe)

    def _feed_inputs(self) -> None:
        for pipe, pending in list(self._inputs.items()):
            try:
                if pending:
                    del pending[: os.write(pipe, pending)]
                done = not pending and (self._input_ended or self.abandoned)
            except BlockingIOError:
                done = False
            except BrokenPipeError:
                done = True
            if done:
                del self._inputs[pipe]
                os.close(pipe)
        held = max(map(len, self._inputs.values()), default=self._input_held)
        if held < self._input_held:
            self._conduit.send(Consumed(self._input_held - held))
            self._input_held = held
