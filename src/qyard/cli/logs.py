"""`qyard logs`."""

import os
from collections.abc import Iterator, Sequence

from qyard.cli.parser import Parser, checked
from qyard.cli.views import print_json
from qyard.client.channel import patiently
from qyard.client.logs import LOOK_SECONDS, Log, LogPiece
from qyard.command.context import Context
from qyard.model.errors import Cause, QyardError
from qyard.model.indices import Ref, parse_ref
from qyard.model.output import STREAMS, Stream, output_of
from qyard.model.task import LIVE, Task
from qyard.model.templates import output_paths
from qyard.model.text import printable
from qyard.model.units import parse_integer


class _Reader:
    """Gives what has been added to each file of a job since the last look."""

    def __init__(self, context: Context, only: Stream | None, tail: int | None) -> None:
        self._client, self._only, self._tail = context.client, only, tail
        self._logs: dict[object, Log] = {}
        self.found_any = False

    def catch_up(self, task: Task, *, following: bool) -> Iterator[LogPiece]:
        for stream in _streams(task, self._only):
            if (output := output_of(task, stream)) is None:
                continue
            # The tasks of an array may share a file, but never a spool.
            key = (task.key, stream) if task.delivery else output.path
            try:
                if key not in self._logs:
                    log = Log(self._client, task, stream)
                    log.seek(0 if self._tail is None else log.tail(self._tail))
                    self._logs[key] = log
                for piece in self._logs[key].catch_up(task):
                    self.found_any |= piece.exists
                    yield piece
            except QyardError as error:
                if not (following and task.array and error.cause is Cause.BUSY):
                    raise  # Else there are more tasks than may be read at once; its turn comes.
            if key in self._logs and not (following and (task.delivery or self._logs[key].is_far)):
                self._logs[key].close()

    def stop_tailing(self) -> None:
        """Files that appear from now on are shown whole."""
        self._tail = None


def _streams(task: Task, only: Stream | None) -> list[Stream]:
    by_path: dict[bytes, Stream] = {}
    for stream, path in zip(STREAMS, output_paths(task), strict=True):
        if path and path != os.devnull.encode() and only in (None, stream):
            by_path.setdefault(path, stream)
    return list(by_path.values())


def logs(argv: Sequence[str], context: Context) -> int:
    about = "Print the output of a job, or of tasks of an array."
    parser = Parser("logs", context, about, "12", "-f --tail 20 12", "12_7 --stderr")
    parser.add_argument("id", type=checked(parse_ref), metavar="ID")
    parser.add_argument("-f", "--follow", action="store_true", help="go on until the job ends")
    parser.add_argument(
        "-n", "--tail", type=checked(parse_integer), metavar="N", help="only the last N lines"
    )
    for name in STREAMS:
        parser.add_argument(
            f"--{name}", dest="only", action="store_const", const=name, help=f"only {name}"
        )
    parser.add_json()
    options = parser.parse(argv)
    if options.json and options.follow:
        parser.error("--json cannot follow")
    ref: Ref = options.id
    rows = context.client.job(ref)
    if not any(output_paths(rows[0])):
        raise QyardError(f"the output of job {ref} went to the command that ran it")
    if options.json:
        found = (_json(_Reader(context, options.only, options.tail), task) for task in rows)
        print_json(context, [each for files in found for each in files])
        return 0
    reader = _Reader(context, options.only, options.tail)
    several = sum(task.count for task in rows) > 1
    titled, last = several or (options.only is None and bool(rows[0].spec.stderr)), ""
    finished: set[int] = set()
    while True:
        for task in (task for task in rows if task.key not in finished):
            for piece in reader.catch_up(task, following=options.follow and task.state in LIVE):
                if piece.data and titled and piece.path != last:
                    context.warn(f"==> {printable(last := piece.path)} <==")
                context.stdout.buffer.write(piece.data)
                context.stdout.flush()
        reader.stop_tailing()
        finished = {task.key for task in rows if task.state not in LIVE}
        if not options.follow or len(finished) == len(rows):
            break
        patiently(lambda: context.client.wait([ref], LOOK_SECONDS))
        rows = patiently(lambda: context.client.job(ref))
    if not reader.found_any:
        _explain_absence(context, ref, rows[0], options.only)
    return 0


def _json(reader: _Reader, task: Task) -> list[dict[str, str]]:
    files: dict[str, list[bytes]] = {}
    for piece in reader.catch_up(task, following=False):
        if piece.exists:
            files.setdefault(piece.path, []).append(piece.data)
    return [
        {"id": task.id, "path": path, "text": b"".join(data).decode(errors="surrogateescape")}
        for path, data in files.items()
    ]


def _explain_absence(context: Context, ref: Ref, task: Task, only: Stream | None) -> None:
    if task.state in LIVE:
        context.warn(f"qyard: job {ref} has no output yet")
    elif task.outcome and task.outcome.exit_code is None:
        raise QyardError(f"job {ref} has no output: it {task.outcome.detail}")
    elif not (output := output_of(task, only or "stdout")):
        raise QyardError("there is no such file")
    elif _streams(task, only):
        raise QyardError(f"{printable(output.path)} does not exist")
