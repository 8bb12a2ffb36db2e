"""The files that make a dialect's commands runnable, bound to one cluster."""

import os
import sys
from contextlib import suppress

from qyard import launcher
from qyard.dialects import registry
from qyard.local.home import Home
from qyard.model.errors import QyardError
from qyard.model.text import quoted

_SIGNATURE = b"from qyard.dialects.launch import launch"
_LONGEST_SHEBANG = 127
# Python starts without `site`, which only the plain path needs.
_BODY = """
import gc, sys
gc.disable()
sys.path.append({packages!a})
try:
    from qyard.launcher import hand_over
except ImportError:
    pass
else:
    hand_over({home!a}, {dialect!a}, {command!a}, sys.argv[1:])
sys.path.pop()
sys.modules.pop("qyard", None)
import site
site.main()
from qyard.dialects.launch import launch
launch({dialect!a}, {command!a}, {home!a})
"""


def commands_directory(home: Home, dialect: str) -> str:
    """The cluster's own copy, which its jobs find on their PATH."""
    directory = os.path.join(home.path, "bin", dialect)
    if home.is_site and os.getuid():
        return directory  # Root installed them there.
    commands = registry.load(dialect).COMMANDS
    last = next(reversed(commands))
    if _contents(os.path.join(directory, last)) != _program(home, dialect, last):
        os.makedirs(home.path, 0o700, exist_ok=True)
        install(home, dialect, directory)
    return directory


def install(home: Home, dialect: str, directory: str) -> list[str]:
    """Never replaces a program that qyard did not write."""
    paths = {name: os.path.join(directory, name) for name in registry.load(dialect).COMMANDS}
    for path in paths.values():
        if os.path.lexists(path) and _SIGNATURE not in _contents(path):
            raise QyardError(
                f"{quoted(path, 200)} exists and is not qyard's: choose another directory"
            )
    os.makedirs(directory, 0o755, exist_ok=True)
    for name, path in paths.items():
        draft = f"{path}.{os.getpid()}.new"
        with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o755), "wb") as file:
            file.write(_program(home, dialect, name))
            os.fchmod(file.fileno(), 0o755)
        os.rename(draft, path)
    return list(paths)


def _contents(path: str) -> bytes:
    with suppress(OSError), open(path, "rb") as file:
        return file.read(1 << 16)
    return b""


def _program(home: Home, dialect: str, command: str) -> bytes:
    # A shell on the way would drop variables with odd names, such as exported functions.
    start = os.fsencode(f"#!{sys.executable} -EPS")
    if len(start) > _LONGEST_SHEBANG or len(start.split()) != 2:
        import shlex

        python = shlex.quote(sys.executable)
        start = os.fsencode(f"#!/bin/sh\n'''exec' {python} -EPS \"$0\" \"$@\"\n' '''")
    packages = os.path.dirname(os.path.dirname(launcher.__file__))
    body = _BODY.format(packages=packages, home=home.path, dialect=dialect, command=command)
    return start + body.encode()
