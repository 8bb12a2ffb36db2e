"""`qyard logs`."""

import codecs
import os
import stat
from collections.abc import Sequence

from qyard.cli.parser import Parser, checked
from qyard.cli.views import print_json
from qyard.cli.wait import patiently
from qyard.command.context import Context
from qyard.model.errors import QyardError
from qyard.model.indices import Ref, parse_ref
from qyard.model.task import LIVE, Task
from qyard.model.templates import output_paths
from qyard.model.text import printable

_FOLLOW_SECONDS = 0.2
_CHUNK = 1 << 20


class _Reader:
    """Prints what has been added to each file of a job since the last look."""

    def __init__(self, context: Context, titled: bool) -> None:
        self._context = context
        self._titled = titled
        self._last: bytes | None = None
        self.offsets: dict[bytes, int] = {}

    def catch_up(self, path: bytes) -> None:
        try:
            status = os.stat(path)
        except (FileNotFoundError, NotADirectoryError):
            return
        offset = self.offsets.setdefault(path, 0)
        if not stat.S_ISREG(status.st_mode) or status.st_size == offset:
            return
        output = self._context.stdout
        if self._titled and path != self._last:
            self._context.warn(f"==> {printable(path)} <==")
        self._last = path
        with open(path, "rb") as file:
            file.seek(offset if offset < status.st_size else 0)
            while data := file.read(_CHUNK):
                output.buffer.write(data)
            self.offsets[path] = file.tell()
        output.flush()


def _files(task: Task, only: int | None) -> list[bytes]:
    if task.started is None and not task.restarts:
        return []
    paths = output_paths(task)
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
        files = [(task, path) for task in rows for path in _files(task, options.only)]
        print_json(context, [_as_json(task, path) for task, path in files if os.path.isfile(path)])
        return 0
    several = sum(task.count for task in rows) > 1
    reader = _Reader(context, several or (options.only is None and bool(rows[0].spec.stderr)))
    finished: set[int] = set()
    while True:
        for task in rows:
            for path in _files(task, options.only) if task.key not in finished else ():
                reader.catch_up(path)
        finished = {task.key for task in rows if task.state not in LIVE}
        if not options.follow or len(finished) == len(rows):
            break
        patiently(lambda: context.client.wait([ref], _FOLLOW_SECONDS))
        rows = patiently(lambda: context.client.job(ref))
    if not reader.offsets:
        _explain_absence(context, ref, rows[0], options.only)
    return 0


def _as_json(task: Task, path: bytes) -> dict[str, str]:
    with open(path, "rb") as file:
        text = codecs.decode(file.read(), "utf-8", "surrogateescape")
    return {"id": task.id, "path": os.fsdecode(path), "text": text}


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
