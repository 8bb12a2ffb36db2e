"""Making one user known to one process and its children, on a host without the account.

The process gets mounts of its own, with the user's records in /run/userdb, where the C library
finds them through nss-systemd. That module needs no daemon. As a program, this tries it out.
"""

import ctypes
import json
import logging
import os
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from qyard.local import identity, kernel
from qyard.local.site import SiteConfig
from qyard.model.errors import QyardError
from qyard.model.text import printable
from qyard.model.users import Entry, is_site_id, portable

_RECORDS = Path("/run/userdb")
_PROXIES = ("/run/nscd", "/run/systemd/userdb")
"""The sockets of daemons that would answer in the module's place, from outside the namespace."""
_MODULE = "libnss_systemd.so.2"
_TRIAL_SECONDS = 60


def become(entry: Entry, gid: int) -> None:
    """For good, but without the system groups that are others on this host."""
    entry = portable(entry)
    for key in (entry.uid, entry.name):
        if (own := identity.look_up(key)) and (own.name, own.uid) != (entry.name, entry.uid):
            raise QyardError(
                f"uid {entry.uid} clashes with this host's account {own.name}, uid {own.uid}"
            )
    groups = {number: name for number, name in entry.groups if _means_the_same(number, name)}
    if gid in dict(entry.groups) and gid not in groups:
        raise QyardError(f"gid {gid} clashes with this host's group {identity.group_name(gid)}")
    _publish(replace(entry, groups=tuple(groups.items())))
    identity.take_ids(entry.uid, gid, list(groups))


def _publish(entry: Entry) -> None:
    kernel.own_mounts()
    with suppress(FileExistsError):
        _RECORDS.mkdir()
        _RECORDS.chmod(0o755)
    for directory in filter(os.path.isdir, (str(_RECORDS), *_PROXIES)):
        kernel.mount("tmpfs", directory, "mode=755")
    fields = {"realName": entry.gecos, "homeDirectory": entry.home, "shell": entry.shell}
    user = {"userName": entry.name, "uid": entry.uid, "gid": entry.gid, "disposition": "regular"}
    _write(f"{entry.name}.user", user | {key: text for key, text in fields.items() if text})
    (_RECORDS / f"{entry.uid}.user").symlink_to(f"{entry.name}.user")
    for gid, name in entry.groups:
        if name:
            _write(f"{gid}.group", {"groupName": name, "gid": gid})
            _write(f"{name}.group", {"groupName": name, "gid": gid})
            _write(f"{entry.name}:{name}.membership", {})


def _means_the_same(gid: int, name: str) -> bool:
    """Else a member of `docker` on the login node might be one of `disk` here."""
    own = None if is_site_id(gid) else identity.group_name(gid)
    if own not in (None, name):
        logging.warning("a job does not get the group %s: gid %d is %s here", name, gid, own)
    return own in (None, name)


def _write(name: str, record: object) -> None:
    path = _RECORDS / name
    path.write_bytes(json.dumps(record, ensure_ascii=False).encode())
    path.chmod(0o644)


def missing_module() -> str:
    try:
        ctypes.CDLL(_MODULE)
    except OSError:
        return f"{_MODULE} is missing: install it (on Debian: libnss-systemd)"
    return ""


def require(config: SiteConfig) -> None:
    if config.needs_userdb and (reason := problem()):
        raise QyardError(
            f"this host cannot run jobs under the identity {config.identity}: {reason}"
        )


def problem() -> str:
    """Why jobs on this host would not know their owners; empty if they would. Needs root."""
    trial = [sys.executable, "-I", "-m", __name__]
    try:
        done = subprocess.run(trial, capture_output=True, timeout=_TRIAL_SECONDS, check=False)
    except subprocess.TimeoutExpired:
        return f"looking a user up takes more than {_TRIAL_SECONDS} s"
    return printable(done.stderr.strip() or "the trial failed") if done.returncode else ""


def _trial() -> str:
    uid, gid = 2**31 - 2, 2**31 - 3
    groups = ((uid, "qyard-trial"), (gid, "qyard-trial-group"))
    entry = Entry("qyard-trial", uid, uid, "A trial", "/", "/bin/sh", groups)
    try:
        _publish(entry)
    except OSError as error:
        return f"{error.strerror}; a job's own mount namespace takes CAP_SYS_ADMIN"
    if identity.look_up(uid) == entry:
        return ""
    return missing_module() or (
        "put 'systemd' on the passwd and group lines of /etc/nsswitch.conf (it takes systemd 249)"
    )


if __name__ == "__main__":
    sys.exit(_trial() or 0)
