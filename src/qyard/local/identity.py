"""Giving up root."""

import os
import pwd

from qyard.model.errors import QyardError
from qyard.model.text import quoted


def account(name: str) -> pwd.struct_passwd:
    try:
        return pwd.getpwnam(name)
    except (KeyError, ValueError):
        raise QyardError(f"there is no account {quoted(name)} on this host") from None


def user_name(uid: int) -> str | None:
    try:
        return pwd.getpwuid(uid).pw_name
    except KeyError:
        return None


def become(user: pwd.struct_passwd, gid: int) -> None:
    """For good, with this host's groups for the user. Raises `OSError` unless it is complete."""
    uid = user.pw_uid
    os.setgroups(os.getgrouplist(user.pw_name, user.pw_gid))
    os.setresgid(gid, gid, gid)
    os.setresuid(uid, uid, uid)
    if os.getresuid() != (uid,) * 3 or os.getresgid() != (gid,) * 3:
        raise PermissionError(0, "the ids did not change")
    try:
        os.setuid(0)
    except PermissionError:
        return
    if uid:
        raise PermissionError(0, "root could be regained")
