"""Sets of node names, such as `controller,worker-[0-2,5].dev`."""

import re

from qyard.model.errors import QyardError
from qyard.model.text import quoted

MOST_NODES = 250

_TERM = r"([\w.-]+)(?:\[([0-9,-]+)\]([\w.-]*))?"


def expand(text: str) -> list[str]:
    malformed = QyardError(f"{quoted(text)} is not a set of nodes: write it like worker-[0-2,5]")
    if not re.fullmatch(rf"{_TERM}(?:,{_TERM})*", text):
        raise malformed
    names: list[str] = []
    for before, runs, after in re.findall(_TERM, text):
        if not runs:
            names.append(before)
            continue
        for run in runs.split(","):
            ends = re.fullmatch(r"([0-9]{1,9})(?:-([0-9]{1,9}))?", run)
            numbers = range(int(ends[1]), int(ends[2] or ends[1]) + 1) if ends else range(0)
            if not ends or not numbers:
                raise malformed
            if len(names) + len(numbers) > MOST_NODES:
                raise QyardError(f"{quoted(text)} names more than {MOST_NODES} nodes")
            names += [f"{before}{number:0{len(ends[1])}}{after}" for number in numbers]
    return list(dict.fromkeys(names))
