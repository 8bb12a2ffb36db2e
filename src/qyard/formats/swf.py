"""Logs in the Standard Workload Format of the Parallel Workloads Archive."""

import gzip
import io
import re
import zlib
from collections.abc import Iterator
from functools import partial
from math import ceil

from msgspec import Struct

from qyard.model import bounds
from qyard.model.errors import QyardError
from qyard.model.text import printable
from qyard.model.units import format_size

FIELDS = 18

_HEADER = re.compile(r";+\s*([A-Za-z]+)\s*:\s*(.*)")
_RECORD = re.compile(
    rf"(?:[-+]?[0-9]{{1,15}}(?:\.[0-9]*)?(?:[eE][-+]?[0-9]{{1,2}})?(?:\s+|$)){{{FIELDS}}}"
)


class Record(Struct, frozen=True, gc=False):
    """The fields that a replay uses. What the log does not know is -1."""

    line: int
    submitted: float
    run_time: float
    allocated: int
    requested: int
    requested_time: int
    user: int
    group: int


class Log(Struct):
    header: dict[str, str] = {}
    """The first value of each key, which is in lower case."""
    records: list[Record] = []
    damaged: list[int] = []
    """The numbers of the lines that are neither comments nor records."""

    def number(self, key: str) -> int | None:
        """A header's value, which may be followed by a remark."""
        match = re.match(
            r"(?:[0-9]{1,3}(?:,[0-9]{3}){1,3}|[0-9]{1,12})\b", self.header.get(key, "")
        )
        return int(match[0].replace(",", "")) if match else None


def read(path: str) -> Log:
    """Plain or compressed with gzip, whatever its name."""
    log = Log()
    for number, line in enumerate(log_lines(path), 1):
        if _RECORD.fullmatch(line):
            fields = line.split()
            whole = (ceil(float(fields[position])) for position in (4, 7, 8, 11, 12))
            log.records.append(Record(number, float(fields[1]), float(fields[3]), *whole))
        elif header := _HEADER.match(line):
            log.header.setdefault(header[1].lower(), printable(header[2]))
        elif line and line[0] not in ";#":
            log.damaged.append(number)
    return log


def log_lines(path: str) -> Iterator[str]:
    name = printable(path)
    with open(path, "rb") as file:
        source = gzip.GzipFile(fileobj=file) if file.peek(2)[:2] == b"\x1f\x8b" else file
        text = io.TextIOWrapper(source, "utf-8-sig", "replace")
        size = 0
        try:
            for count, line in enumerate(iter(partial(text.readline, bounds.LABEL_BYTES), ""), 1):
                size += len(line)
                if "\0" in line and count == 1:
                    raise QyardError(f"{name} is not text in ASCII or UTF-8")
                if len(line) == bounds.LABEL_BYTES:
                    raise QyardError(f"{name}: line {count} is too long for a log")
                if count > bounds.LOG_LINES or size > bounds.LOG_BYTES:
                    most = f"{bounds.LOG_LINES:,} lines and {format_size(bounds.LOG_BYTES)}"
                    raise QyardError(f"{name} is larger than the limit of {most}")
                yield line.strip()
        except (EOFError, zlib.error, gzip.BadGzipFile) as error:
            raise QyardError(f"{name} cannot be decompressed: {error}") from None
