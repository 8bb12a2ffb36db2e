"""The files of a node, which last from its creation to its deletion."""

import os
import shlex
import stat
import uuid
from collections.abc import Iterable
from pathlib import Path

from msgspec.structs import replace

from qyard.formats.sind_model import SYSTEM_IDS, ClusterSpec, NodeSpec
from qyard.lab.mounts import OWN_ETC, OWN_TOP
from qyard.lab.record import Record

_NAME_SERVICES = {"passwd": "files systemd", "group": "files systemd"} | dict.fromkeys(
    ("shadow", "gshadow", "hosts", "networks", "protocols", "services"), "files"
)
_HOSTS_OWN = ("passwd-", "group-", "subuid", "subgid", "subuid-", "subgid-", "pbs.conf")


def make_directory(path: Path, mode: int = 0o755) -> None:
    """The mode holds whatever the caller's umask is."""
    path.mkdir()
    path.chmod(mode)


def write(path: Path, content: str | bytes, mode: int = 0o644) -> None:
    """A link that was made inside a node would lead to a file of the host here."""
    flags = os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_NOFOLLOW
    with open(os.open(path, flags, mode), "wb") as file:
        os.fchmod(file.fileno(), mode)
        file.write(os.fsencode(content))


def lines(each: Iterable[str]) -> str:
    return "".join(f"{line}\n" for line in each)


def _account_files(spec: ClusterSpec, node: NodeSpec) -> dict[str, str]:
    if not spec.has_users(node):
        spec = replace(spec, users=(), groups={})
    users = ["root:x:0:0:root:/root:/bin/bash"]
    users += [
        f"{name}:x:{n}:{n}::/nonexistent:/usr/sbin/nologin" for name, n in SYSTEM_IDS.items() if n
    ]
    users += [f"{u.name}:x:{u.uid}:{u.gid}:{u.name}:/home/{u.name}:/bin/bash" for u in spec.users]
    groups = (
        f"{name}:x:{gid}:{','.join(user.name for user in spec.users if name in user.groups)}"
        for name, gid in (SYSTEM_IDS | spec.groups).items()
    )
    return {
        "passwd": lines(users),
        "group": lines(groups),
        "shadow": lines(f"{user.partition(':')[0]}:*:::::::" for user in users),
    }


def _copy_from_host(source: str, target: Path, skipped: Iterable[str], *, files: bool) -> None:
    """Links, and files that anyone may read. Directories are mounted instead."""
    for name in set(os.listdir(source)).difference(skipped):
        path = Path(source, name)
        mode = path.lstat().st_mode
        if stat.S_ISLNK(mode):
            os.symlink(os.readlink(path), target / name)
        elif files and stat.S_ISREG(mode) and mode & stat.S_IROTH:
            write(target / name, path.read_bytes(), mode & 0o755)


def create(disk: Path, node: NodeSpec, record: Record) -> None:
    var = ("var", "var/cache", "var/empty", "var/lib", "var/lib/munge", "var/log", "var/spool")
    for directory in ("", "root", "etc", *(f"etc/{each}" for each in OWN_ETC), *var):
        make_directory(disk / directory)
    make_directory(disk / "etc/systemd/system")
    if node.managed and record.spec.auth != "munge":
        os.symlink(os.devnull, disk / "etc/systemd/system/munge.service")
    make_directory(disk / "var/tmp", 0o1777)
    os.symlink("/run", disk / "var/run")
    os.symlink("/run/lock", disk / "var/lock")
    variables = record.surroundings.environment.items()
    etc = _account_files(record.spec, node) | {
        "hostname": f"{node.name}\n",
        "hosts": "127.0.0.1 localhost\n::1 localhost\n",
        "machine-id": f"{uuid.uuid4().hex}\n",
        "nsswitch.conf": lines(f"{kind}: {how}" for kind, how in _NAME_SERVICES.items()),
        "resolv.conf": "",
        "profile.d/lab.sh": lines(f"export {key}={shlex.quote(text)}" for key, text in variables),
    }
    for file, content in etc.items():
        write(disk / "etc" / file, content, 0o600 if file == "shadow" else 0o644)
    _copy_from_host("/etc", disk / "etc", (*etc, *OWN_ETC, *_HOSTS_OWN), files=True)
    _copy_from_host("/", disk, (*OWN_TOP, record.spec.data_path.split("/")[1]), files=False)


def edit_hosts(disk: Path, add: Iterable[str] = (), remove: Iterable[str] = ()) -> None:
    """Keeps what was written there by hand."""
    path, unwanted = disk / "etc/hosts", set(remove)
    present = os.fsdecode(path.read_bytes()).splitlines() if path.exists() else []
    write(path, lines([*(line for line in present if line not in unwanted), *add]))
