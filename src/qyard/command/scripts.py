"""Reading a job script as people save it."""

from msgspec import Struct

from qyard.command.context import Context
from qyard.model import bounds
from qyard.model.errors import QyardError
from qyard.model.text import quoted
from qyard.model.validation import check_length

_BOM = b"\xef\xbb\xbf"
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
    warnings = []
    if text.startswith((b"\xff\xfe", b"\xfe\xff")):
        raise QyardError("the script is saved as UTF-16, which no shell reads: save it as UTF-8")
    if b"\0" in text[:256].partition(b"\n")[0]:
        raise QyardError("the script is a binary file, or text in UTF-16, and not a script")
    check_length("script", len(text), bounds.SCRIPT_BYTES)
    if text.startswith(_BOM):
        text = text.removeprefix(_BOM)
        warnings.append("the script starts with a byte order mark, which was removed")
    # A script with NUL bytes carries an archive, in which every byte counts.
    if b"\r" in text and b"\0" not in text:
        converted = text.replace(b"\r\n" if b"\n" in text else b"\r", b"\n")
        if converted != text:
            warnings.append("the script has Windows or Mac line ends, which were converted")
        text = converted
    if not text.strip():
        raise QyardError("the script is empty")
    return Script(text, path, warnings)
