"""Reading output that is still in the spool of a job's node, as its owner."""

import os
from collections.abc import Iterator

from qyard.client.api import Client
from qyard.model.actions import Peek
from qyard.model.errors import Cause, QyardError
from qyard.model.task import Task
from qyard.stream import meeting
from qyard.wire.parcels import Chunk, Read

_MEET_SECONDS = 30


class Spool:
    """What it has opened stays readable after its delivery."""

    def __init__(self, client: Client, task: Task) -> None:
        self.parcels = task.delivery.spooled if task.delivery else {}
        self._line: meeting.Line | None = None
        tickets, label = client.payload(task.ref).meetings, f"peek{os.urandom(8).hex()}"
        if not tickets:
            raise QyardError(f"only {task.owner.name} may read job {task.id}", Cause.DENIED)
        if not tickets[0].relay:
            return  # The cluster is this one machine.
        (result,) = client.control(Peek(label), [task.ref])
        if result.cause:
            raise QyardError(result.message, result.cause)
        ticket = meeting.for_call(tickets[-1], label)
        self._line = meeting.meet(ticket, _MEET_SECONDS, on_node=False)

    def close(self) -> None:
        if self._line:
            self._line.close()

    def read(self, position: int, offset: int = 0) -> Iterator[bytes]:
        """Up to its present end. Raises `FileNotFoundError` if it is not there."""
        while data := self._chunk(position, offset):
            offset += len(data)
            yield data

    def _chunk(self, position: int, offset: int) -> bytes:
        if self._line is None:
            with open(self.parcels[position].local, "rb") as file:
                return os.pread(file.fileno(), 1 << 20, offset)
        try:
            self._line.send(Read(position, offset))
            answer = self._line.receive()
        except OSError as error:
            message = f"lost the connection to the job's node: {error.strerror or error}"
            raise QyardError(message, Cause.UNREACHABLE) from None
        if not isinstance(answer, Chunk):
            raise FileNotFoundError
        return answer.data
