"""The warm process from which shepherds are forked: `python -m qyard.node.zygote HOME NOFILE`.

It is not the agent, so that no shepherd inherits the agent's memory or connections. Requests
arrive on stdin, a socket, and it exits when that closes.
"""

import gc
import logging
import os
import resource
import signal
import socket
import sys

import msgspec

from qyard.local import logs
from qyard.node import processes
from qyard.node.shepherd import Shepherd
from qyard.wire.agent import ToShepherd
from qyard.wire.shepherd import FromRunner, Hatch, ToRunner


def main() -> None:
    processes.set_name(b"qyard-zygote")
    logs.start("shepherd")
    _forget_inherited_signals()
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (int(sys.argv[2]), hard))  # Not the agent's own.
    requests = socket.socket(fileno=os.dup(0))
    os.dup2(os.open(os.devnull, os.O_RDWR), 0)
    for expected in (ToShepherd, ToRunner, FromRunner):
        msgspec.msgpack.Decoder(expected)  # Worked out once here, and inherited by all.
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    gc.freeze()
    while True:
        data, descriptors, _, _ = socket.recv_fds(requests, 1 << 16, 1, socket.MSG_CMSG_CLOEXEC)
        if not data:
            return
        with socket.socket(fileno=descriptors[0]) as listener:
            try:
                if not os.fork():
                    requests.close()
                    _become_shepherd(msgspec.msgpack.decode(data, type=Hatch), listener)
            except OSError as error:
                logging.error("cannot start a shepherd: %s", error)


def _forget_inherited_signals() -> None:
    """What `nohup` or `&` made the first submitter ignore would reach every job."""
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    kept = {signal.SIGKILL, signal.SIGSTOP, signal.SIGPIPE, signal.SIGXFSZ}
    for number in signal.valid_signals() - kept:
        signal.signal(number, signal.SIG_DFL)


def _become_shepherd(hatch: Hatch, listener: socket.socket) -> None:
    try:
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        Shepherd(hatch, listener, os.fsencode(sys.argv[1])).serve()
    except BaseException:
        logging.exception("a shepherd failed")
    finally:
        os._exit(0)


if __name__ == "__main__":
    main()
