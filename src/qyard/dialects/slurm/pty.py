"""srun --pty: the first task at the caller's terminal."""

import signal
from contextlib import suppress

from qyard.client.session import Session
from qyard.command.context import Context
from qyard.command.terminal import interact, part
from qyard.dialects.options import Options
from qyard.dialects.slurm.frontend import Failure
from qyard.dialects.slurm.job_options import long_name
from qyard.model.errors import QyardError
from qyard.wire.stream import Exit


def check(options: Options) -> None:
    if file := options.last("--input", "--output", "--error"):
        raise Failure(f"srun: fatal: {long_name(file)} incompatible with --pty", bare=True)
    if label := options.last("--label"):
        options.warnings.append(label.warning("ignored with --pty"))


def converse(session: Session, signals: list[int], context: Context) -> Exit | int:
    """How the tasks ended, or the status for an srun that left them."""
    ending = (signal.SIGINT, signal.SIGQUIT, *([] if session.step else [signal.SIGTERM]))
    result = interact(session, context, ending=ending, received=signals)
    if isinstance(result, Exit):
        return result
    if session.step:
        # Nothing returns to a step, so it need not wait out a break in the network.
        with suppress(QyardError):
            session.signal(signal.SIGHUP)
    return part(session, result, context)
