"""A port on this machine's loopback that leads to one of a node, whose network is its own."""

import asyncio
import socket
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from qyard.lab import host, ssh
from qyard.local.splice import splice
from qyard.model.errors import QyardError


@contextmanager
def forwarding(hub: int, address: str, port: int, own_port: int = 0) -> Iterator[int]:
    """Gives the port here. A child carries the bytes, and ends with its parent."""
    try:
        listener = socket.create_server(("127.0.0.1", own_port))
    except OSError as error:
        raise QyardError(f"cannot listen on port {own_port}: {error.strerror}") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    orders = map(str, (hub, address, port, listener.fileno()))
    with (
        listener,
        subprocess.Popen(
            [sys.executable, "-P", "-m", __name__, *orders],
            stdin=subprocess.PIPE,
            pass_fds=[listener.fileno()],
            env=host.python_environment(),
            start_new_session=True,
        ),
    ):
        chosen = listener.getsockname()[1]
        listener.close()
        yield chosen


async def _serve(listener: socket.socket, address: str, port: int) -> None:
    async def carry(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with suppress(OSError, asyncio.CancelledError):
            await splice(reader, writer, *await asyncio.open_connection(address, port))
        writer.close()

    orphaned = asyncio.Event()
    asyncio.get_running_loop().add_reader(sys.stdin, orphaned.set)
    await asyncio.start_server(carry, sock=listener)
    await orphaned.wait()


if __name__ == "__main__":
    _hub, _address, _port, _descriptor = sys.argv[1:]
    ssh.enter_network(int(_hub))
    asyncio.run(_serve(socket.socket(fileno=int(_descriptor)), _address, int(_port)))
