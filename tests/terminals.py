"""A real terminal with a real interactive shell in it, and the screen that a person would see."""

import fcntl
import os
import select
import signal
import termios
from contextlib import suppress

import pyte

from harness import eventually

PROMPT = "local$"


class Terminal:
    def __init__(self, shell, *argv, rows=24, columns=100, env=None):
        """By default `bash`, which gives job control to what is typed."""
        self._master, self.slave = os.openpty()
        termios.tcsetwinsize(self._master, (rows, columns))
        self.screen = pyte.Screen(columns or 80, rows or 60)
        self._stream = pyte.ByteStream(self.screen)
        self.cooked = termios.tcgetattr(self.slave)
        self.process = shell.popen(
            *(argv or ("bash", "--norc", "--noediting")),
            env={"TERM": "linux", "PS1": f"{PROMPT} ", "SHELL": "/bin/bash"} | (env or {}),
            stdin=self.slave,
            stdout=self.slave,
            stderr=self.slave,
            start_new_session=True,
            preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0),
        )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.hang_up()
        with suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()

    def hang_up(self):
        if self._master is not None:
            os.close(self._master)
            os.close(self.slave)
            self._master = None

    @property
    def text(self):
        while select.select([self._master], [], [], 0)[0]:
            self._stream.feed(os.read(self._master, 1 << 16))
        return "\n".join(line.rstrip() for line in self.screen.display)

    @property
    def is_raw(self):
        return not termios.tcgetattr(self.slave)[3] & termios.ISIG

    @property
    def is_restored(self):
        return termios.tcgetattr(self.slave) == self.cooked

    def type(self, keys):
        os.write(self._master, keys.encode())

    def see(self, words):
        try:
            eventually(lambda: words in self.text)
        except AssertionError:
            raise AssertionError(f"{words!r} never appeared on:\n{self.text}") from None

    def enter_session(self, command):
        self.type(f"{command}\r")
        self.await_raw()

    def await_raw(self):
        eventually(lambda: self.text is not None and self.is_raw, "the terminal to become raw")

    def await_restored(self):
        eventually(lambda: self.text is not None and self.is_restored, "the terminal's modes")

    def resize(self, rows, columns):
        self.screen.resize(rows, columns)
        termios.tcsetwinsize(self._master, (rows, columns))
