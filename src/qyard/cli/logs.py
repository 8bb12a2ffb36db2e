"""`qyard logs`."""

import codecs
import os
import stat
from collections.abc import Container, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

from qyard.cli.parser import Parser, checked
from qyard.cli.views import print_json
from qyard.cli.wait import patiently
from qyard.command.context import Context
from qyard.command.spooled import STREAMS, open_spool, wanted_parcels
from qyard.model.errors import QyardError
from qyard.model.indices import Ref, parse_ref
from qyard.model.task import LIVE, Task
from qyard.model.templates import output_paths
from qyard.model.text import printable

if TYPE_CHECKING:
    from qyard.client.spool import Spool

_FOLLOW_SECONDS = 0.2
_CHUNK = 1 << 20


class _Reader:
    """Prints what has been added to each file of a job since the last look."""

    def __init__(self, context: Context, titled: bool) -> None:
        self._context = context
        self._titled = titled
        self._last: bytes | None = None
        self.offsets: dict[bytes, int] = {}
        self._spools: dict[tuple[int, int], Spool] = {}

    def catch_up(self, task: Task, only: int | None) -> None:
        """What was begun in the spool of its node is read there to its end."""
        if (spool := self._spools.get(task.attempt_id)) is None:
            spool = open_spool(self._context, task)
        read_there = set()
        if spool:
            self._spools[task.attempt_id] = spool
            for position, parcel in wanted_parcels(spool, task, only):
                with suppress(FileNotFoundError):
                    for data in spool.read(position, self.offsets.get(parcel.local, 0)):
                        self._announce(parcel.path)
                        self._context.stdout.buffer.write(data)
                        self.offsets[parcel.local] = self.offsets.get(parcel.local, 0) + len(data)
                    self.offsets.setdefault(parcel.local, 0)
                    read_there.add(parcel.kind)
            self._context.stdout.flush()
        for path in _files(task, only, read_there):
            self._catch_up(path)

    def let_go(self, task: Task) -> None:
        if spool := self._spools.pop(task.attempt_id, None):
            spool.close()

    def _announce(self, path: bytes) -> None:
        if self._titled and path != self._last:
            self._context.warn(f"==> {printable(path)} <==")
        self._last = path

    def _catch_up(self, path: bytes) -> None:
        try:
            status = os.stat(path)
        except (FileNotFoundError, NotADirectoryError):
            return
        offset = self.offsets.setdefault(path, 0)
        if not stat.S_ISREG(status.st_mode) or status.st_size == offset:
            return
        output = self._context.stdout
        self._announce(path)
        with open(path, "rb") as file:
            file.seek(offset if offset < status.st_size else 0)
            while data := file.read(_CHUNK):
                output.buffer.write(data)
            self.offsets[path] = file.tell()
        output.flush()


def _files(task: Task, only: int | None, skipped: Container[str] = ()) -> list[bytes]:
    if task.started is None and not task.restarts:
        return []
    whole = output_paths(task)
    left_out = {path for kind, path in zip(STREAMS, whole, strict=True) if kind in skipped}
    paths = [None if path in left_out else path for path in whole]
    return list(dict.fromkeys(filter(None, paths if only is None else [paths[only]])))


def logs(argv: Sequence[str], context: Context) -> int:
    parser = Parser(
        "logs",
        context,
        "Print the output of a job, or of tasks of an array.",
        "12",
        "-f 12",
        "12_7 --stderr",
    )
    parser.add_argument("id", type=checked(parse_ref), metavar="ID")
    parser.add_argument("-f", "--follow", action="store_true", help="go on until the job ends")
    parser.add_argument("--stdout", dest="only", action="store_const", const=0, help="only stdout")
    parser.add_argument("--stderr", dest="only", action="store_const", const=1, help="only stderr")
    parser.add_json()
    options = parser.parse(argv)
    if options.json and options.follow:
        parser.error("--json cannot follow")
    ref: Ref = options.id
    rows = context.client.job(ref)
    if not any(output_paths(rows[0])):
        raise QyardError(f"the output of job {ref} went to the command that ran it")
    if options.json:
        print_json(context, [each for task in rows for each in _json(context, task, options.only)])
        return 0
    several = sum(task.count for task in rows) > 1
    reader = _Reader(context, several or (options.only is None and bool(rows[0].spec.stderr)))
    finished: set[int] = set()
    while True:
        for task in rows:
            if task.key not in finished:
                reader.catch_up(task, options.only)
            if task.state not in LIVE or not options.follow:
                reader.let_go(task)
        finished = {task.key for task in rows if task.state not in LIVE}
        if not options.follow or len(finished) == len(rows):
            break
        patiently(lambda: context.client.wait([ref], _FOLLOW_SECONDS))
        rows = patiently(lambda: context.client.job(ref))
    if not reader.offsets:
        _explain_absence(context, ref, rows[0], options.only)
    return 0


def _json(context: Context, task: Task, only: int | None) -> list[dict[str, str]]:
    found, read_there = [], set()
    if spool := open_spool(context, task):
        for position, parcel in wanted_parcels(spool, task, only):
            with suppress(FileNotFoundError):
                found.append((parcel.path, b"".join(spool.read(position))))
                read_there.add(parcel.kind)
        spool.close()
    for path in filter(os.path.isfile, _files(task, only, read_there)):
        with open(path, "rb") as file:
            found.append((path, file.read()))
    texts = ((path, codecs.decode(data, "utf-8", "surrogateescape")) for path, data in found)
    return [{"id": task.id, "path": os.fsdecode(path), "text": text} for path, text in texts]


def _explain_absence(context: Context, ref: Ref, task: Task, only: int | None) -> None:
    if task.state in LIVE:
        context.warn(f"qyard: job {ref} has no output yet")
    elif task.outcome and task.outcome.exit_code is None:
        raise QyardError(f"job {ref} has no output: it {task.outcome.detail}")
    else:
        paths = _files(task, only)
        raise QyardError(
            f"{printable(paths[0])} does not exist" if paths else "there is no such file"
        )
