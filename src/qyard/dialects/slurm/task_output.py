"""What srun prints for its tasks: their output line by line, and how they ended."""

import signal
from collections.abc import Iterator, Mapping

from qyard.formats import hostlist
from qyard.stream.command_end import Sink

_LONGEST_LINE = 1 << 20


class Lines:
    """Keeps the lines of several tasks apart, and can start each with its task's number."""

    def __init__(self, sink: Sink, ranks: int, *, labelled: bool) -> None:
        self._sink = sink
        self._label_width = len(str(ranks - 1)) if labelled else 0
        self._unfinished: dict[tuple[int, int], bytes] = {}

    def write(self, channel: int, rank: int, data: bytes) -> None:
        data = self._unfinished.pop((channel, rank), b"") + data
        end = len(data) if len(data) > _LONGEST_LINE else data.rfind(b"\n") + 1
        if data[end:]:
            self._unfinished[channel, rank] = data[end:]
        if end:
            self._pass_on(channel, rank, data[:end])

    def flush(self) -> None:
        for (channel, rank), data in sorted(self._unfinished.items()):
            self._pass_on(channel, rank, data)
        self._unfinished.clear()

    def _pass_on(self, channel: int, rank: int, data: bytes) -> None:
        if self._label_width and rank >= 0:
            label = b"%*d: " % (self._label_width, rank)
            data = label + data.removesuffix(b"\n").replace(b"\n", b"\n" + label) + b"\n"
        self._sink(channel, rank, data)


def failures(node: str, statuses: Mapping[int, int]) -> Iterator[str]:
    """A line for each way in which a node's tasks failed. A negative status is a signal."""
    for status in filter(None, dict.fromkeys(statuses.values())):
        ranks = [str(rank) for rank, each in statuses.items() if each == status]
        how = f"Exited with exit code {status}" if status > 0 else signal.strsignal(-status)
        yield f"srun: error: {node}: task{'s' * (len(ranks) > 1)} {hostlist.ranges(ranks)}: {how}"
