"""A session at a terminal: raw mode, escapes, window size, suspension, and leaving."""

import errno
import os
import signal
import termios
import tty
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from typing import Any

from msgspec.structs import replace

from qyard.client.session import Session
from qyard.command.attached import plain_sink
from qyard.command.context import Context
from qyard.model.errors import QyardError
from qyard.model.spec import Size, Submission
from qyard.model.units import format_duration
from qyard.stream.escapes import CTRL_Z, Escape, Escapes
from qyard.stream.strand import Break
from qyard.wire.stream import Asleep, Awake, Data, Exit, Resize

_LOST = 255
_FALLBACK_SIZE = (60, 80)
_HELP = (
    "{0}.   disconnect",
    "{0}^Z  stop this command, and leave the job running",
    "{0}?   this help",
    "{0}{0}   send {0}",
    "(Escapes count only at the start of a line.)",
)


def window_size(context: Context) -> Size:
    for stream in (context.stdout, context.stdin):
        with suppress(termios.error, OSError):
            rows, columns = termios.tcgetwinsize(stream.fileno())
            if rows and columns:
                return rows, columns
    return _FALLBACK_SIZE


def with_terminal(job: Submission, context: Context) -> Submission:
    """The first rank gets a terminal. A shell ignores TERM, so ending it is a hang-up."""
    variables = job.payload.variables | {
        b"TERM": os.fsencode(context.environment.get("TERM", "dumb").replace("{", ""))
    }
    payload = replace(job.payload, terminal=window_size(context), variables=variables)
    spec = replace(job.spec, stop_signal=int(signal.SIGHUP), stdin=b"", stdout=b"", stderr=b"")
    return replace(job, spec=spec, payload=payload)


def forward_x11(session: Session, context: Context) -> None:
    """Call it before the job is submitted or attached to. Without a display, only warns."""
    from qyard.stream.x11 import LocalDisplay

    try:
        session.display = LocalDisplay(context.environment)
    except QyardError as error:
        context.warn(f"{context.command}: warning: X11 is not forwarded: {error}")


def interact(
    session: Session,
    context: Context,
    *,
    with_input: bool = True,
    suspends: bool = False,
    suspend_remote: bool = False,
    redraw: bool = False,
    ending: Sequence[int] = (signal.SIGINT, signal.SIGQUIT),
    received: list[int] | None = None,
) -> Exit | Break:
    """Run a started session until its job ends, or this command leaves it or loses it.

    The signals in `ending` end the job, and a hang-up or TERM otherwise leaves it. Those that came
    are added to `received`. At a raw terminal, Ctrl+C is a byte for the job and no signal.
    With `suspends`, Ctrl+Z also stops this command, and with `suspend_remote` the whole job.
    """
    came = [] if received is None else received

    def on_signal(number: int) -> None:
        came.append(number)
        if number not in ending:
            session.leave()
        elif len(came) > 1:
            raise KeyboardInterrupt
        else:
            session.cancel()

    with ExitStack() as stack:
        for number in {signal.SIGHUP, signal.SIGTERM, *ending}:
            stack.enter_context(_handling(number, partial(on_signal, number)))
        result = _Console(session, context, suspends, suspend_remote).run(with_input, redraw)
        session.parted = isinstance(result, Break)
        return result


def part(session: Session, why: Break, context: Context, way_back: str = "qyard attach") -> int:
    """Say what became of the job after `interact` returned without its end. Returns a status."""
    grace, job = session.end.opening.terms.grace, session.ref
    cause = "disconnected" if why is Break.LEFT else why.value
    if why is Break.REPLACED or session.watching:
        words = f"job {job}: {cause}"
    elif session.step:
        words = f"{cause}; the step is ended, and job {job} goes on"
    elif grace:
        words = f"{cause}; within {format_duration(grace)}, return with: {way_back} {job}"
    else:
        words = f"{cause}; job {job} is ended"
    with suppress(OSError):  # The terminal may be what went away.
        context.warn(f"{context.command}: {words}")
    return 0 if why is Break.LEFT else _LOST


class _Console:
    def __init__(
        self, session: Session, context: Context, suspends: bool, suspend_remote: bool
    ) -> None:
        self._session, self._context, self._end = session, context, session.end
        self._suspends, self._suspend_remote = suspends or suspend_remote, suspend_remote
        self._escapes = Escapes(self._end.opening.terms.escape)
        self._cooked: list[Any] | None = None

    def run(self, with_input: bool, redraw: bool) -> Exit | Break:
        context, end, session = self._context, self._end, self._session
        at_terminal = context.stdin.isatty() and context.stdout.isatty()
        raw = end.opening.terminal and at_terminal and with_input
        handlers: dict[int, Callable[[], None]] = {
            signal.SIGTSTP: partial(end.soon, partial(self._suspend, self._suspend_remote)),
            signal.SIGWINCH: partial(end.soon, self._resize),
        }
        with ExitStack() as stack:
            for number, handler in handlers.items():
                stack.enter_context(_handling(number, handler))
            stack.callback(self._restore)
            if raw:
                end.keys = self._keys
                self._make_raw()
            session.on_link = self._link_changed
            self._resize(redraw)
            try:
                return session.carry(
                    context.stdin.fileno() if with_input else None, plain_sink(context)
                )
            except OSError as error:
                if not (raw and error.errno == errno.EIO):
                    raise
                end.leave()  # Output has found the terminal closed before its hang-up came.
                return Break.LEFT

    def _make_raw(self) -> None:
        descriptor = self._context.stdin.fileno()
        self._cooked = termios.tcgetattr(descriptor)
        tty.setraw(descriptor, termios.TCSADRAIN)

    def _restore(self) -> None:
        cooked, self._cooked = self._cooked, None
        if cooked:
            with suppress(termios.error):  # It may have hung up.
                termios.tcsetattr(self._context.stdin.fileno(), termios.TCSANOW, cooked)

    def _say(self, *lines: str) -> None:
        with suppress(OSError):
            ending = "\r\n" if self._cooked else "\n"
            os.write(self._context.stderr.fileno(), os.fsencode(ending.join((*lines, ""))))

    def _resize(self, redraw: bool = False) -> None:
        if self._end.opening.terminal:
            self._end.send(Resize(window_size(self._context), redraw))

    def _link_changed(self, up: bool) -> None:
        """The terminal is not raw meanwhile, so that Ctrl+C can give up."""
        if not up:
            self._restore()
        if self._context.stderr.isatty():
            self._say("[reconnected]" if up else "\n[connection lost; reconnecting]")
        if up and self._end.keys:
            self._make_raw()
        if up:
            self._resize()

    def _keys(self, typed: bytes) -> bytes:
        if self._session.watching and b"\x03" in typed:
            self._session.leave()
        for piece in self._escapes.feed(typed):
            if piece is Escape.DISCONNECT:
                self._end.leave()
                break
            if piece is Escape.SUSPEND:
                self._suspend(False)
            elif piece is Escape.HELP:
                self._say("", *(line.format(self._end.opening.terms.escape) for line in _HELP))
            elif piece and not self._session.watching:
                self._end.send(Data(0, 0, piece))
                if self._suspends and CTRL_Z in piece:
                    self._suspend(self._suspend_remote, continue_job=True)
        return b""

    def _suspend(self, freeze_job: bool, continue_job: bool = False) -> None:
        was_raw = self._cooked is not None
        self._end.send(Asleep(freeze_job))
        self._restore()
        handler = signal.signal(signal.SIGTSTP, signal.SIG_DFL)
        signal.raise_signal(signal.SIGTSTP)
        signal.signal(signal.SIGTSTP, handler)
        if was_raw:
            self._make_raw()
        self._end.awoke()
        self._end.send(Awake(freeze_job or continue_job))
        self._resize()


@contextmanager
def _handling(number: int, handler: Callable[[], None]) -> Iterator[None]:
    before = signal.getsignal(number)
    if before is not signal.SIG_IGN:
        signal.signal(number, lambda *_: handler())
    try:
        yield
    finally:
        signal.signal(number, before)
