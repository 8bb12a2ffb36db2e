"""`qrsh_starter`: the node's side of an external transport.

With `-serve` it is the job, and puts the daemon on one connection. Through that daemon the client
runs it again, and it then runs the user's command with the job's directory and environment.
"""

import os
import shlex
import socket
import subprocess
from collections.abc import Sequence
from contextlib import suppress

from msgspec import msgpack

from qyard.command.context import Context
from qyard.dialects.install import commands_directory
from qyard.dialects.options import Option, Options
from qyard.dialects.sge import transport
from qyard.dialects.sge.frontend import grammar, run
from qyard.local.polling import READ, wait_ready
from qyard.local.sockets import listen_everywhere
from qyard.model.errors import QyardError
from qyard.model.settings import resolve
from qyard.model.text import quoted
from qyard.stream.network import first_free

GRAMMAR = grammar(
    "qrsh_starter JOB-DIRECTORY | -serve SERVICE -- COMMAND...",
    Option(
        "-serve", "SERVICE", "put that service's daemon on a port; qrsh runs this, people do not"
    ),
)

_PATIENCE_SECONDS = 60
_COMMAND, _STATUS = ".qrsh_command", ".qrsh_status"
_Command = tuple[list[bytes], bytes, dict[bytes, bytes]]
"""Its words, directory and environment."""


def main(argv: Sequence[str], context: Context) -> int:
    return run(GRAMMAR, _starter, argv, context)


def _starter(options: Options, context: Context) -> int:
    if "-serve" in options and "QYARD_TMPDIR" in context.environment:
        return _serve(options.text("-serve"), options.operands, context)
    if "-serve" in options or len(options.operands) != 1:
        raise QyardError("this is a part of qrsh, which runs it inside a job")
    return _run_command(options.operands[0], context)


def _serve(service: str, words: list[str], context: Context) -> int:
    directory, node = context.environment["QYARD_TMPDIR"], context.environment["HOSTNAME"]
    settings = resolve(context.client.status().assignments, node)
    context.client.close()
    if not (daemon := transport.configured(f"{service}_daemon", settings)):
        raise QyardError(f"{service}_daemon is no longer an external program on {node}")
    command: _Command = list(map(os.fsencode, words)), os.getcwdb(), dict(os.environb)
    with open(os.path.join(directory, _COMMAND), "wb") as file:
        file.write(msgpack.encode(command))
    home = context.client.home
    with first_free(listen_everywhere if home.is_site else _on_loopback, settings) as listener:
        host = (settings.stream_address or node) if home.is_site else "127.0.0.1"
        starter = os.path.join(commands_directory(home, context.dialect), context.command)
        offer = shlex.join([host, str(listener.getsockname()[1]), starter, directory])
        os.write(1, os.fsencode(offer + "\n"))
        if listener.fileno() not in wait_ready(
            {listener.fileno(): READ, 0: READ}, _PATIENCE_SECONDS
        ):
            raise QyardError(f"{service}_command did not connect to {host}")
        connection, _ = listener.accept()
    with connection:
        server = subprocess.Popen(daemon, stdin=connection.fileno(), stdout=connection.fileno())
    server.wait()
    if service != "rsh":
        return 0  # Only the client program knows how the login shell ended.
    with suppress(FileNotFoundError), open(os.path.join(directory, _STATUS)) as status:
        return int(status.read() or 1)
    raise QyardError("the connection ended before the command did")


def _on_loopback(port: int) -> socket.socket:
    return socket.create_server(("127.0.0.1", port))


def _run_command(directory: str, context: Context) -> int:
    with open(os.path.join(directory, _COMMAND), "rb") as file:
        words, start, environment = msgpack.decode(file.read(), type=_Command)
    # What the daemon has set up for this connection, such as ssh's own X11 forwarding.
    for name in (b"DISPLAY", b"XAUTHORITY", b"SSH_AUTH_SOCK"):
        if name in os.environb:
            environment[name] = os.environb[name]
    try:
        code = subprocess.call(words, cwd=start, env=environment)
    except OSError as error:
        context.warn(f"qrsh: cannot run {quoted(words[0], 200)}: {error.strerror}")
        code = 127 if isinstance(error, FileNotFoundError) else 126
    code = code if code >= 0 else 128 - code
    with open(os.path.join(directory, _STATUS), "w") as status:
        status.write(str(code))
    return code
