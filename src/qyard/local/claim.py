"""Which host a state directory belongs to. Locks alone do not hold on every shared file system."""

import os
from pathlib import Path

from qyard.local.home import Home, host_name
from qyard.model.errors import Cause, QyardError
from qyard.model.text import printable


def _this_host() -> bytes:
    machine_id = Path("/etc/machine-id")
    identity = machine_id.read_bytes().strip() if machine_id.exists() else b""
    return os.fsencode(host_name()) + b" " + identity


def claim(home: Home, *, take_over: bool = False) -> None:
    # A symbolic link is made whole or not at all, over NFS too.
    if take_over:
        Path(home.claim).unlink(missing_ok=True)
    try:
        os.symlink(_this_host(), home.claim)
    except FileExistsError:
        owner = os.readlink(os.fsencode(home.claim))
        if owner != _this_host():
            raise QyardError(
                f"the cluster in {printable(home.path)} belongs to another host, "
                f"{printable(owner.partition(b' ')[0])}. Use it there, or set QYARD_HOME to "
                "another directory. If that host is gone or is this one renamed: "
                "qyard up --take-over",
                Cause.DENIED,
            ) from None
