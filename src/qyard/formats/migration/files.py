"""Finding and reading the files of an old site."""

import os
from collections.abc import Iterable, Iterator

from qyard.formats.migration.inventory import File
from qyard.formats.policy_files import read_text
from qyard.model import bounds
from qyard.model.errors import QyardError
from qyard.model.text import printable


def below(paths: Iterable[str]) -> Iterator[str]:
    """A directory stands for all the files in it. None comes twice."""
    seen: set[str] = set()
    for given in paths:
        os.stat(given)
        inside = (os.path.join(at, name) for at, _, names in os.walk(given) for name in names)
        for path in sorted(inside) if os.path.isdir(given) else [given]:
            if len(seen) == bounds.IMPORTED_FILES:
                raise QyardError(f"at most {bounds.IMPORTED_FILES:,} files are read at once")
            if (real := os.path.realpath(path)) not in seen:
                seen.add(real)
                yield path


def read(path: str) -> File:
    return File(printable(path), read_text(path))
