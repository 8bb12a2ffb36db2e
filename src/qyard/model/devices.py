"""What the engine and a device's host tell each other about a job."""

import shlex
from typing import Literal

from msgspec import Struct

from qyard.model.errors import QyardError
from qyard.model.text import quoted

PURPOSE = "device"
"""Of the errand, and the name of its program."""

TRY_AGAIN = 75
DEVICE_FAULTS = (69, 74)
"""Exit statuses of a server program: EX_TEMPFAIL, EX_UNAVAILABLE and EX_IOERR of sysexits.h."""


class Result(Struct, frozen=True, omit_defaults=True):
    kind: Literal["done", "retry", "job failed", "device failed"]
    detail: str = ""
    exit_code: int | None = None


def split_command(line: str) -> list[str]:
    """Quoted as for a shell, though none runs it."""
    try:
        if "\0" in line:
            raise ValueError("it holds a NUL byte")
        return shlex.split(line)
    except ValueError as error:
        raise QyardError(f"{quoted(line)} is no command line: {str(error).lower()}") from None
