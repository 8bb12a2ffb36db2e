"""The surroundings of a command, which is a function `main(argv, context) -> int`."""

import os
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from io import TextIOWrapper

from qyard.client.api import Client
from qyard.local.home import Home
from qyard.model.errors import QyardError
from qyard.model.text import printable

INTERRUPTED = 130
BROKEN_PIPE = 141


class Context:
    def __init__(
        self,
        environment: Mapping[str, str],
        stdin: TextIOWrapper,
        stdout: TextIOWrapper,
        stderr: TextIOWrapper,
        umask: int,
        home: Home | None = None,
    ) -> None:
        self.environment = environment
        self.stdin, self.stdout, self.stderr = stdin, stdout, stderr
        self.umask = umask
        self.dialect = ""
        self.command = "qyard"
        """With `dialect`, the name under which it was called."""
        self.client = Client(home or Home.find(environment))

    @classmethod
    def of_this_process(cls, home: Home | None = None) -> "Context":
        umask = os.umask(0)
        os.umask(umask)
        streams = []
        for stream, mode in ((sys.stdin, "r"), (sys.stdout, "w"), (sys.stderr, "w")):
            stream = stream or open(os.devnull, mode)  # noqa: SIM115
            assert isinstance(stream, TextIOWrapper)
            stream.reconfigure(errors="backslashreplace")
            streams.append(stream)
        return cls(os.environ, streams[0], streams[1], streams[2], umask, home)

    @cached_property
    def directory(self) -> str:
        """As the shell shows it, with the links by which the user came."""
        with suppress(OSError, KeyError):
            shown = self.environment["PWD"]
            if os.path.isabs(shown) and os.path.samefile(shown, "."):
                return shown
        try:
            return os.getcwd()
        except OSError:
            raise QyardError("the current directory no longer exists") from None

    def path(self, given: str) -> str:
        return given if os.path.isabs(given) else os.path.join(self.directory, given)

    def print(self, *lines: str) -> None:
        if lines:
            self.stdout.write("\n".join(lines) + "\n")

    def warn(self, line: str) -> None:
        self.stdout.flush()
        self.stderr.write(line + "\n")
        self.stderr.flush()

    def advise(self, warnings: Iterable[str]) -> None:
        """Only to a terminal: tools take anything on stderr for a failure."""
        if self.stderr.isatty():
            for warning in warnings:
                self.warn(f"{self.command}: warning: {warning}")


Main = Callable[[Sequence[str], Context], int]


def guarded(name: str, main: Main, argv: Sequence[str], context: Context) -> int:
    """Run a command so that no failure of the user's or the machine's shows as a traceback."""
    try:
        try:
            return main(argv, context)
        finally:
            context.stdout.flush()
    except KeyboardInterrupt:
        return INTERRUPTED
    except BrokenPipeError:
        return BROKEN_PIPE
    except QyardError as error:
        problem = str(error)
    except OSError as error:
        where = f"{printable(error.filename)}: " if isinstance(error.filename, str | bytes) else ""
        problem = f"{where}{error.strerror or error}"
    with suppress(OSError):
        context.stderr.write(f"{name}: {problem}\n")
        context.stderr.flush()
    return 1


def run_here(name: str, main: Main, argv: Sequence[str], home: Home | None = None) -> int:
    """With the streams and environment of this process."""
    context = Context.of_this_process(home)
    status = guarded(name, main, argv, context)
    with suppress(OSError):
        context.stderr.flush()
    return status


def exit_with(name: str, main: Main, argv: Sequence[str], home: Home | None = None) -> None:
    """Be the process. Leaving without Python's own clean-up saves a tenth of a short command."""
    os._exit(run_here(name, main, argv, home))
