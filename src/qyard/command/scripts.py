"""Reading a job script as people save it."""

from msgspec import Struct

from qyard.client.jobs import mended_script
from qyard.command.context import Context
from qyard.model import bounds
from qyard.model.errors import QyardError
from qyard.model.text import quoted

_FROM_STDIN = ("-", "/dev/stdin")


class Script(Struct):
    text: bytes
    path: str
    """Absolute; empty for one that came from stdin."""
    warnings: list[str]


def read_script(given: str | None, context: Context) -> Script:
    """From a file, or for None and `-` from stdin."""
    if given is None or given in _FROM_STDIN:
        return clean_script(bytes(context.stdin.buffer.read(bounds.SCRIPT_BYTES + 1)), "")
    path = context.path(given)
    try:
        with open(path, "rb") as file:
            return clean_script(file.read(bounds.SCRIPT_BYTES + 1), path)
    except OSError as error:
        raise QyardError(f"cannot read the script {quoted(given, 200)}: {error.strerror}") from None


def clean_script(text: bytes, path: str) -> Script:
    text, warnings = mended_script(text)
    return Script(text, path, warnings)
