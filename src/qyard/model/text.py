"""Users' text on its way to a terminal.

Names, paths, arguments and environments are bytes from end to end, as they are for the kernel.
"""

import re
import sys
from collections.abc import Iterable

from qyard.model.errors import Cause, QyardError

_ENCODING = sys.getfilesystemencoding()


def printable(text: bytes | str) -> str:
    """The text on one line, with all that a terminal could act on written as an escape."""
    decoded = text.decode(_ENCODING, "surrogateescape") if isinstance(text, bytes) else text
    if decoded.isprintable():
        return decoded
    return "".join(char if char.isprintable() else _escape(char) for char in decoded)


def _escape(char: str) -> str:
    if "\udc80" <= char <= "\udcff":
        return f"\\x{ord(char) - 0xDC00:02x}"
    return char.encode("unicode_escape").decode()


def quoted(text: bytes | str, width: int = 80) -> str:
    """A user's value as part of a message."""
    return f"'{printable(text[:width])}{'...' if len(text) > width else ''}'"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def suggestion(word: str, choices: Iterable[str], prefix: str = "") -> str:
    """A hint to append to a message about an unknown word; empty if nothing is near it."""
    from difflib import get_close_matches

    known = list(choices)
    nearest = get_close_matches(word[:100], known, n=1)
    nearest = nearest or [each for each in known if each.lower() == word.lower()]
    return f" (did you mean {prefix}{printable(nearest[0])}?)" if nearest else ""


def unknown(kind: str, name: str, known: Iterable[str], cause: Cause = Cause.INVALID) -> QyardError:
    return QyardError(f"there is no {kind} {quoted(name)}{suggestion(name, known)}", cause)


def short_host(host: str) -> str:
    """What the spellings of one host's name have in common."""
    return host.lower().partition(".")[0]


def check_identifier(kind: str, name: str) -> None:
    """Names that administrators give must be safe in any command, list or file."""
    if not re.fullmatch(r"[A-Za-z0-9_][A-Za-z0-9_.-]{0,63}", name):
        raise QyardError(
            f"{quoted(name)} cannot name a {kind}: use up to 64 letters, digits, '_', '.' and '-'"
        )
