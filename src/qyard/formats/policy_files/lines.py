"""What the readers of policy files share: numbered lines in, settings and remarks out."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from qyard.model import bounds
from qyard.model.accounts import Association
from qyard.model.errors import QyardError
from qyard.model.settings import Assignment, check_key
from qyard.model.text import printable
from qyard.model.validation import check_length

_BEFORE_COMMENT = re.compile(r"""(?:[^#"]|"[^"]*"|")*+""")
_ENOUGH_FAULTS = 100


class Line(NamedTuple):
    number: int
    text: str


class Reading:
    """Of one file. A fault in a line is kept, so that all of them can be told at once."""

    def __init__(self, name: str, text: str) -> None:
        self.name = printable(name)
        kept = (_BEFORE_COMMENT.findall(line)[0].strip() for line in text.split("\n"))
        self.lines = [Line(number, line) for number, line in enumerate(kept, 1) if line]
        self.settings: dict[tuple[str, str], Assignment] = {}
        self.associations: list[Association] = []
        self.faults: list[str] = []
        self.remarks: list[str] = []
        """What the file says that has no effect, or not quite PBS's, and why."""
        self._place = self.name

    @contextmanager
    def at(self, line: Line) -> Iterator[None]:
        self._place = f"{self.name}:{line.number}"
        try:
            yield
        except QyardError as error:
            self.faults.append(f"{self._place}: {error}")
        self._place = self.name
        if len(self.faults) >= _ENOUGH_FAULTS:
            raise QyardError(f"the rest was not read, after {_ENOUGH_FAULTS} faults")

    def set(self, key: str, value: str, host: str = "") -> None:
        check_length(f"value of {key}", len(value), bounds.LABEL_BYTES)
        check_key(key, host).parse(value)
        self.settings[key, host] = Assignment(key, value, host, self.name.rpartition("/")[2])

    def remark(self, text: str) -> None:
        self.remarks.append(f"{self._place}: {text}")
