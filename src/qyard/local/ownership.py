"""Who must own what in a site's state directory."""

import os
import stat
from collections.abc import Iterator
from typing import NamedTuple

from qyard.local.home import Home
from qyard.local.identity import account
from qyard.local.site import SiteConfig
from qyard.model.text import printable

SERVICE_DIRECTORIES = {
    "sched_priv": 0o700,
    "sched_logs": 0o750,
    "accounting": 0o750,
    "public": 0o755,
}
ROOT_DIRECTORIES = {"": 0o755, "node_priv": 0o700, "spool": 0o711, "streams": 0o1733}


class Rule(NamedTuple):
    path: str
    user: str
    mode: int | None
    """None for what lies inside a directory, which only others must not be able to write."""

    @property
    def complaint(self) -> str:
        path = printable(self.path)
        return f"{path} has incorrect permissions, make sure it is owned by {self.user}"


def service_rules(home: Home, config: SiteConfig) -> list[Rule]:
    directories = SERVICE_DIRECTORIES if config.head else {}
    return [Rule(home.file(name), config.service_user, mode) for name, mode in directories.items()]


def rules(home: Home, config: SiteConfig) -> list[Rule]:
    own = [
        Rule(home.file(name).rstrip("/"), "root", mode) for name, mode in ROOT_DIRECTORIES.items()
    ]
    return [*own, *service_rules(home, config)]


def faults(rule: Rule) -> Iterator[Rule]:
    """The directory if it breaks its rule, and for the service user's what lies in it."""
    uid = account(rule.user).pw_uid
    try:
        status = os.stat(rule.path)
    except FileNotFoundError:
        yield rule
        return
    assert rule.mode
    mode = stat.S_IMODE(status.st_mode)
    if status.st_uid != uid or mode & 0o700 != 0o700 or mode & 0o022 & ~rule.mode:
        yield rule
    elif (rule.mode == 0o700 and mode != 0o700) or (rule.mode & 0o001 and mode != rule.mode):
        yield rule  # Secrets must be hidden, and the way to sockets and scripts open.
    if os.path.basename(rule.path) in SERVICE_DIRECTORIES and os.access(rule.path, os.R_OK):
        for entry in os.scandir(rule.path):
            inside = entry.stat(follow_symlinks=False)
            if inside.st_uid != uid or (inside.st_mode & 0o022 and not entry.is_symlink()):
                yield Rule(entry.path, rule.user, None)


def repair(rule: Rule) -> None:
    """As root. The service user may have put links here, so none is followed."""
    user = account(rule.user)
    if rule.mode:
        os.makedirs(rule.path, exist_ok=True)
        os.chown(rule.path, user.pw_uid, user.pw_gid)
        os.chmod(rule.path, rule.mode)
        return
    descriptor = os.open(rule.path, os.O_PATH | os.O_NOFOLLOW)
    try:
        status = os.fstat(descriptor)
        if stat.S_ISLNK(status.st_mode) or (stat.S_ISREG(status.st_mode) and status.st_nlink > 1):
            raise PermissionError(0, "it is a link; remove it by hand", rule.path)
        os.chown(f"/proc/self/fd/{descriptor}", user.pw_uid, user.pw_gid)
        os.chmod(f"/proc/self/fd/{descriptor}", stat.S_IMODE(status.st_mode) & 0o755)
    finally:
        os.close(descriptor)
