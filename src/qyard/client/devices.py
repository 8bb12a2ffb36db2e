"""`Client.devices`: devices, and sending files to them."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import nullcontext, suppress
from typing import IO, Any

from msgspec.structs import replace

from qyard.client.channel import Channel
from qyard.client.jobs import Text, command_summary, default_name, job_of_fields
from qyard.model import bounds
from qyard.model.errors import QyardError
from qyard.model.indices import Ref
from qyard.model.site import DeviceStatus
from qyard.model.spec import Data, Payload, Submission
from qyard.model.text import quoted
from qyard.model.validation import check_length
from qyard.wire import requests as rq

Source = Text | IO[bytes]


class DevicesClient:
    def __init__(self, channel: Channel, submit: Callable[[Submission], int]) -> None:
        self._channel, self._submit = channel, submit

    def statuses(self) -> list[DeviceStatus]:
        return self._channel.call(rq.GetStatus(), rq.Status).devices

    def create(self, name: str, changes: Mapping[str, Any]) -> None:
        """`changes` has values for fields of `Device`."""
        self._channel.call(rq.CreateDevice(name, dict(changes)), rq.Done)

    def edit(self, name: str, changes: Mapping[str, Any]) -> None:
        """`{"enabled": True}` also brings back one that has failed."""
        self._channel.call(rq.EditDevice(name, dict(changes)), rq.Done)

    def remove(self, name: str) -> None:
        self._channel.call(rq.RemoveDevice(name), rq.Done)

    def send(self, files: Sequence[Source], *, hold: bool = False, **fields: Any) -> int:
        """Queue a copy of these paths or open files as one job, and return its id.

        `fields` are those of `JobSpec`, such as `queue`, `form`, `copies` and `priority`.
        """
        if isinstance(files, str | bytes) or not files:
            raise QyardError("give the files as a list of one or more")
        names = [os.fsencode(f) if isinstance(f, str | bytes | os.PathLike) else b"" for f in files]
        shown = [name or b"stdin" for name in names]
        usual: dict[str, Any] = {
            "name": default_name(shown[0]),
            "command": command_summary(shown),
            "stdout": b"",
        }
        argv = [default_name(name) for name in shown]
        job = job_of_fields(argv, environment={}, hold=hold, **(usual | fields))
        # A refusal need not wait for the data.
        trial = replace(job, spec=replace(job.spec, data=Data((0,) * len(files))))
        self._channel.call(rq.Examine(trial), rq.Examined)
        sizes, upload = [0] * len(files), os.urandom(bounds.UPLOAD_NAME_BYTES)
        try:
            inline = self._keep(_pieces(files, names, sizes), upload)
        except BaseException:
            with suppress(QyardError):
                self._channel.call(rq.PutPiece(upload, 0, b""), rq.Done)
            raise
        if not sum(sizes):
            raise QyardError("there is nothing to send: the data is empty")
        spec = replace(job.spec, data=Data(tuple(sizes), b"" if inline else upload))
        return self._submit(replace(job, spec=spec, payload=Payload(argv=tuple(argv), data=inline)))

    def _keep(self, pieces: Iterable[bytes], upload: bytes) -> bytes:
        """Returns all of it if it fits in a payload, and else uploads it."""
        waiting: list[bytes] = []
        size = sent = 0
        for piece in pieces:
            waiting.append(piece)
            size += len(piece)
            check_length("data", size, bounds.DATA_BYTES)
            while size > bounds.INLINE_DATA_BYTES and waiting:
                self._channel.call(rq.PutPiece(upload, sent, waiting[0]), rq.Done)
                sent += len(waiting.pop(0))
        return b"".join(waiting)

    def data(self, job: Ref) -> Iterator[bytes]:
        """The files of one of your own jobs, one after the other."""
        offset = 0
        while piece := self._channel.call(rq.GetPiece(job, offset), rq.Piece).data:
            offset += len(piece)
            yield piece


def _pieces(files: Sequence[Any], names: list[bytes], sizes: list[int]) -> Iterator[bytes]:
    """Counts them in `sizes`."""
    for position, (source, name) in enumerate(zip(files, names, strict=True)):
        try:
            with nullcontext(source) if hasattr(source, "read") else open(name, "rb") as file:
                if name:
                    check_length("data", os.fstat(file.fileno()).st_size, bounds.DATA_BYTES)
                while piece := file.read(bounds.PIECE_BYTES):
                    sizes[position] += len(piece)
                    yield piece
        except OSError as error:
            raise QyardError(f"cannot read {quoted(name, 200)}: {error.strerror}") from None
