"""Reading a job's output on the host where it lies, through an errand that runs as its owner."""

import os
from typing import TYPE_CHECKING

from qyard.model.actions import Peek
from qyard.model.errors import Cause, QyardError
from qyard.model.output import Stream
from qyard.model.spec import Ticket
from qyard.model.task import Task
from qyard.stream import meeting
from qyard.wire.parcels import Excerpt, Read, Unreadable

if TYPE_CHECKING:
    from qyard.client.api import Client

_MEET_SECONDS = 30


class FarFiles:
    """What `GrowingFiles` is for this host. The errand lasts until it is closed."""

    def __init__(self, client: "Client", task: Task, stream: Stream, ticket: Ticket) -> None:
        label = f"peek{os.urandom(8).hex()}"
        (result,) = client.control(Peek(label, stream), [task.ref])
        if result.cause:
            raise QyardError(result.message, result.cause)
        self._line = meeting.meet(meeting.for_call(ticket, label), _MEET_SECONDS, on_node=False)

    def close(self) -> None:
        self._line.close()

    def read(self, offset: int, limit: int) -> tuple[bytes, int] | None:
        try:
            self._line.send(Read(offset, limit))
            answer = self._line.receive()
        except OSError as error:
            message = f"lost the connection to the job's node: {error.strerror or error}"
            raise QyardError(message, Cause.UNREACHABLE) from None
        if isinstance(answer, Unreadable):
            raise QyardError(answer.message, answer.cause)
        return answer.found if isinstance(answer, Excerpt) else None
