"""The client's side of an external transport. `starter` is the node's."""

import os
import shlex
import subprocess
from contextlib import suppress
from threading import Thread

from msgspec.structs import replace

from qyard.client.session import Session, exit_status
from qyard.command.attached import plain_sink
from qyard.command.context import Context
from qyard.dialects.options import Options
from qyard.dialects.sge.request import is_yes
from qyard.model.errors import QyardError
from qyard.model.spec import Submission
from qyard.model.task import State
from qyard.wire.stream import STDOUT

_STARTER = b'exec "$QYARD_HOME/bin/sge/qrsh_starter" -serve "$@"'
_LAST_OUTPUT_SECONDS = 10


def as_starter(job: Submission, service: str, options: Options) -> Submission:
    key, is_login = f"{service}_command", service != "rsh"
    if job.payload.script is not None:
        raise QyardError(f"-b n needs the builtin transport, and {key} is another")
    if is_yes(options, "-pty", is_login) != is_login:
        raise QyardError(f"-pty needs the builtin transport, and {key} is another")
    idle = ["-X", "-suspend_remote", *["-V", "-v", "-cwd", "-wd"] * is_login]
    idle += ["-nostdin"] * (service == "qlogin")
    warnings = (f"{name}: ignored: {key} is not builtin" for name in idle if name in options)
    argv = (b"/bin/sh", b"-c", _STARTER, b"sh", service.encode(), b"--", *job.payload.argv)
    spec = replace(job.spec, warnings=(*job.spec.warnings, *warnings))
    return replace(job, spec=spec, payload=replace(job.payload, argv=argv))


def converse(
    session: Session, program: list[str], service: str, no_input: bool, context: Context
) -> int:
    """Run the client program once the starter has told its port, until both have ended."""
    show, offer = plain_sink(context), bytearray()
    lifeline, held = os.pipe()  # The starter's input ends when the client program has.
    clients: list[subprocess.Popen[bytes]] = []

    def close_after(client: subprocess.Popen[bytes]) -> None:
        client.wait()
        os.close(held)

    def sink(channel: int, rank: int, data: bytes) -> None:
        if channel != STDOUT or offer.endswith(b"\n"):
            show(channel, rank, data)
            return
        offer.extend(data)
        if offer.endswith(b"\n"):
            host, port, *starter = shlex.split(os.fsdecode(bytes(offer)))
            words = [*["-n"] * no_input, "-p", port, host]
            if service == "rsh":
                words += ["exec", *map(shlex.quote, starter)]
            try:
                clients.append(
                    subprocess.Popen([*program, *([host, port] if service == "qlogin" else words)])
                )
            except OSError as error:
                context.warn(f"{context.command}: cannot run {program[0]}: {error.strerror}")
                os.close(held)
            else:
                Thread(target=close_after, args=clients, daemon=True).start()

    try:
        outcome = session.relay(lifeline, sink).outcome
        status = exit_status(outcome)
        if clients:
            # After the job's own end, a slow reader may still have output to take.
            with suppress(subprocess.TimeoutExpired):
                own_end = outcome.state in (State.COMPLETED, State.FAILED)
                told = clients[0].wait(None if own_end else _LAST_OUTPUT_SECONDS)
                status = status or (told if told >= 0 else 128 - told)
        return status
    finally:
        for client in clients:
            client.terminate()
        os.close(lifeline)
