"""The output of several ranks, line by line."""

from qyard.client.session import Session
from qyard.command.attached import plain_sink
from qyard.command.context import Context
from qyard.model.spec import JobSpec
from qyard.stream.command_end import Sink
from qyard.wire.stream import STDERR, Exit

_LONGEST_LINE = 1 << 20
_OPEN_MPI_UNDER_SRUN = b'direct launched using "srun"'
"""It then stops before it reads the variable that says what to do, and advises rebuilding it."""


class Lines:
    """Keeps the lines of several ranks apart, and can start each with its rank."""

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


def relay_lines(
    session: Session, spec: JobSpec, context: Context, *, labelled: bool, unbuffered: bool = False
) -> Exit:
    sink = plain_sink(context)
    lines = Lines(sink, spec.ranks, labelled=labelled)
    by_line = labelled or (spec.ranks > 1 and not unbuffered)
    stdin = None if spec.stdin else context.stdin.fileno()
    write, hints = lines.write if by_line else sink, set()

    def watch(channel: int, rank: int, data: bytes) -> None:
        if channel == STDERR and _OPEN_MPI_UNDER_SRUN in data:
            hints.add("qyard: Open MPI cannot join ranks that are started so. Use mpirun.")
        write(channel, rank, data)

    ended = session.relay(stdin, watch)
    lines.flush()
    for hint in hints:
        context.warn(hint)
    return ended
