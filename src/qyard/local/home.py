"""The state directory of a cluster."""

import os
from collections.abc import Mapping


def host_name() -> str:
    return os.uname().nodename.partition(".")[0] or "localhost"


class Home:
    """Only `path` itself may be open to others; all that is in it is private."""

    def __init__(self, path: str) -> None:
        self.path = os.path.abspath(path)
        self.socket = self.file("server.sock")
        self.store = self.file("qyard.db")
        self.claim = self.file("host")
        self.spool = self.file("spool")
        self.streams = self.file("streams")

    @classmethod
    def find(cls, environment: Mapping[str, str]) -> "Home":
        """The default has the host's name in it, so hosts that share a home share no store."""
        if chosen := environment.get("QYARD_HOME"):
            return cls(os.path.expanduser(chosen))
        user_home = environment.get("HOME") or os.path.expanduser("~")
        state = environment.get("XDG_STATE_HOME") or os.path.join(user_home, ".local", "state")
        return cls(os.path.join(state, "qyard", host_name()))

    def file(self, name: str) -> str:
        return os.path.join(self.path, name)

    def lock(self, holder: str) -> str:
        return self.file(f"{holder}.lock")

    def log(self, daemon: str) -> str:
        return self.file(f"{daemon}.log")
