"""The namespaces that hold a whole lab, with the bridge between its nodes."""

import os
import threading
from contextlib import suppress
from pathlib import Path

from qyard.lab import host
from qyard.lab.record import SWITCH_ADDRESS
from qyard.local import locks
from qyard.model.errors import QyardError


class Hub:
    BRIDGE = "switch"
    OUTER_BRIDGE = "outer"
    CABLE = "cable"
    """From the outer bridge to that of a linked lab."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self.homes = directory / "home"
        self.lock = str(directory / "hub.lock")
        self._link = directory / "link"
        self._starting = threading.Lock()

    @property
    def pid(self) -> int | None:
        return locks.holder(self.lock)

    @property
    def side(self) -> int:
        """1 or 2, of a lab that is linked to another."""
        return int(self._link.read_bytes()[:1]) if self._link.exists() else 0

    @property
    def linked_to(self) -> Path | None:
        return Path(os.fsdecode(self._link.read_bytes()[1:])) if self._link.exists() else None

    def open_side(self, side: int, other: Path) -> None:
        """Get ready for a new cable."""
        self._link.write_bytes(b"%d%s" % (side, os.fsencode(other)))
        self.remove(self.CABLE)

    def remove(self, device: str) -> None:
        with suppress(QyardError):  # It may have gone with the namespace of its other end.
            self.ip(f"link delete {device}")

    def running_pid(self) -> int:
        if not (pid := self.pid):
            raise QyardError("the cluster is not running")
        return pid

    def start(self, *, ends_with_caller: bool = False) -> None:
        with self._starting:
            if self.pid:
                return
            namespaces = [*host.as_lab_root(), "unshare", "--net", "--pid"]
            caller = os.pidfd_open(os.getpid())
            try:
                owner = [caller] if ends_with_caller else []
                host.start_init("start the lab", namespaces, "hub", (self.lock, owner), *owner)
            finally:
                os.close(caller)
            self.ip(
                f"link add {self.BRIDGE} address 02:00:00:00:00:fe type bridge",
                f"address add {SWITCH_ADDRESS}/24 dev {self.BRIDGE}",
                f"link set {self.BRIDGE} up",
                f"link add {self.OUTER_BRIDGE} type bridge",
                f"link set {self.OUTER_BRIDGE} up",
                "link set lo up",
            )

    def ip(self, *commands: str) -> None:
        host.ip(self.running_pid(), *commands)

    def stop(self) -> None:
        host.stop_init(self.lock)

    def destroy(self) -> None:
        self.stop()
        host.remove(str(self.directory))
