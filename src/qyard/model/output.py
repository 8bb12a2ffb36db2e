"""Where the output of a task can be read just now."""

from typing import Literal

from msgspec import Struct

from qyard.model.task import Task
from qyard.model.templates import output_paths

Stream = Literal["stdout", "stderr"]
STREAMS: tuple[Stream, Stream] = ("stdout", "stderr")


class Output(Struct, frozen=True):
    path: bytes
    """As its owner knows it."""
    files: tuple[bytes, ...]
    """To be read one after the other: the spool may hold what earlier attempts left."""
    spooled_on: str = ""


def output_of(task: Task, stream: Stream) -> Output | None:
    """None before its first start, and if that stream goes to no file."""
    paths = output_paths(task)
    path = paths[STREAMS.index(stream)]
    if path is None or (task.started is None and not task.restarts):
        return None
    kinds = STREAMS if paths[0] == paths[1] else (stream,)
    spooled = task.delivery.spooled.values() if task.delivery else ()
    if parcels := [each for each in spooled if each.kind in kinds]:
        node = parcels[-1].node
        return Output(path, tuple(each.local for each in parcels if each.node == node), node)
    return Output(path, (path,))
