"""The program of an `Executor`'s job: it makes one call, and writes the answer to its stdout.

What the function prints goes to stderr. The answer ends with its length, because the file may
begin with that of an earlier attempt.
"""

import os
import pickle
import struct
import sys
from collections.abc import Callable, Iterable
from typing import Any, BinaryIO, NamedTuple

import cloudpickle

STAGED_NAME = ".call"

_END = struct.Struct(">Q8s")
_MARK = b"qyard-re"


class Answer(NamedTuple):
    restarts: int
    pickled: bytes
    """The result, or with a traceback the exception. Empty if that could not be pickled."""
    traceback: str = ""


def each(function: Callable[..., Any], arguments: Iterable[tuple[Any, ...]]) -> list[Any]:
    return [function(*given) for given in arguments]


def main(call: bytes | None) -> int:
    restarts = int(os.environ["QYARD_RESTARTS"])
    with open(os.dup(1), "wb") as output:
        os.dup2(2, 1)
        try:
            if call is None:
                with open(os.path.join(os.environ["QYARD_TMPDIR"], STAGED_NAME), "rb") as file:
                    call = file.read()
            function, arguments, keywords = pickle.loads(call)
            del call
            answer = Answer(restarts, cloudpickle.dumps(function(*arguments, **keywords)))
        except BaseException as error:
            answer = Answer(restarts, *_described(error))
        sys.stdout.flush()
        record = pickle.dumps(tuple(answer))
        output.write(record)
        output.write(_END.pack(len(record), _MARK))
    return int(bool(answer.traceback))


def _described(error: BaseException) -> tuple[bytes, str]:
    from traceback import format_exception

    frames = error.__traceback__ and (error.__traceback__.tb_next or error.__traceback__)
    text = "".join(format_exception(type(error), error, frames))
    try:
        return cloudpickle.dumps(error), text
    except Exception:
        return b"", text


def last_answer(file: BinaryIO) -> Answer | None:
    end = file.seek(0, os.SEEK_END) - _END.size
    file.seek(max(end, 0))
    length, mark = _END.unpack(file.read()) if end > 0 else (0, b"")
    if mark != _MARK or length > end:
        return None
    file.seek(end - length)
    return Answer(*pickle.load(file))
