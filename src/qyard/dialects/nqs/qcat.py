"""`qcat`."""

import os
from collections.abc import Iterable, Sequence

from qyard.client.logs import Log
from qyard.command.context import Context
from qyard.dialects.nqs import frame, requests
from qyard.dialects.options import Option, Options
from qyard.model.errors import QyardError
from qyard.model.indices import Ref
from qyard.model.output import STREAMS
from qyard.model.task import Task
from qyard.model.templates import output_paths
from qyard.model.text import quoted

GRAMMAR = frame.grammar(
    "qcat [-i | -o | -e] ID...",
    Option("-i", "", "its script, or the data of a device request; as without options"),
    Option("-o", "", "what it has written to stdout so far"),
    Option("-e", "", "the same of stderr"),
)


def main(argv: Sequence[str], context: Context) -> int:
    return frame.run(GRAMMAR, _show, argv, context)


def _show(options: Options, context: Context) -> int:
    chosen = options.last("-i", "-o", "-e")
    stream = {"-o": 0, "-e": 1}.get(chosen.spelling) if chosen else None

    def show(ref: Ref) -> None:
        task = context.client.job(ref)[0]
        pieces = _input(task, ref, context) if stream is None else _output(task, stream, context)
        for piece in pieces:
            context.stdout.buffer.write(piece)

    return requests.for_each(options.operands, context, show)


def _input(task: Task, ref: Ref, context: Context) -> Iterable[bytes]:
    if task.spec.data:
        return context.client.devices.data(ref)
    payload = context.client.payload(ref)
    return [payload.script or b" ".join(payload.argv) + b"\n"]


def _output(task: Task, stream: int, context: Context) -> Iterable[bytes]:
    if not (task.started or task.restarts):
        raise QyardError(f"request {requests.request_id(task)} has not started")
    if (path := output_paths(task)[stream]) is None:
        raise QyardError(f"request {requests.request_id(task)} writes to no file")
    if path == os.devnull.encode():
        return
    with Log(context.client, task, STREAMS[stream]) as log:
        for piece in log.pieces():
            if not piece.exists:
                raise QyardError(f"cannot read {quoted(path, 200)}: No such file or directory")
            yield piece.data
