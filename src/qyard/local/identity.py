"""This host's accounts, and giving up root."""

import grp
import os
import pwd
from collections.abc import Sequence

from qyard.model.errors import QyardError
from qyard.model.text import quoted
from qyard.model.users import Entry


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


def group_name(gid: int) -> str | None:
    try:
        return grp.getgrgid(gid).gr_name
    except KeyError:
        return None


def look_up(user: int | str) -> Entry | None:
    try:
        row = pwd.getpwuid(user) if isinstance(user, int) else pwd.getpwnam(user)
    except (KeyError, ValueError):
        return None
    gids = dict.fromkeys(os.getgrouplist(row.pw_name, row.pw_gid))
    groups = tuple((gid, group_name(gid) or "") for gid in gids)
    return Entry(
        row.pw_name, row.pw_uid, row.pw_gid, row.pw_gecos, row.pw_dir, row.pw_shell, groups
    )


def become(user: pwd.struct_passwd, gid: int) -> None:
    """With this host's groups for the user."""
    take_ids(user.pw_uid, gid, os.getgrouplist(user.pw_name, user.pw_gid))


def take_ids(uid: int, gid: int, groups: Sequence[int]) -> None:
    """For good. Raises `OSError` unless it is complete."""
    os.setgroups(groups)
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
