"""What a node sees of the host.

A node's root directory is its own. The host's software is mounted into it read-only. The caller's
directory and Python are mounted under their own names, with an open path leading to each.
"""

import os
import stat
import sys
from collections.abc import Iterator, Mapping

import qyard
from qyard.formats.sind_model import ClusterSpec, NodeSpec
from qyard.lab import host
from qyard.lab.init import Mount
from qyard.lab.record import Surroundings
from qyard.local.home import SITE_HOME, SYSTEM_PATH
from qyard.model.errors import QyardError
from qyard.model.text import quoted

OWN_TOP = ("dev", "etc", "home", "proc", "root", "run", "sys", "tmp", "var")
OWN_ETC = ("munge", "profile.d", "qyard", "slurm", "ssh", "systemd")

_NEVER_SHARED = ("/dev/pts", "/etc", "/proc", "/sys", "/run/lock", "/run/munge", SITE_HOME)


def is_within(path: str, directory: str) -> bool:
    return path == directory or path.startswith(directory.rstrip("/") + "/")


def _is_open(directory: str) -> bool:
    return bool(os.stat(directory).st_mode & stat.S_IXOTH)


def _may_share(path: str, spec: ClusterSpec) -> bool:
    """Not if it would cover something that a node must have for itself."""
    own = [f"/{name}" for name in OWN_TOP] + [f"/home/{user.name}" for user in spec.users]
    own += ["/dev/shm", "/var/log", "/var/tmp", *_NEVER_SHARED]
    return (
        os.path.isdir(path)
        and not any(is_within(each, path) for each in own)
        and not any(is_within(path, each) for each in _NEVER_SHARED)
    )


def _software(programs: list[str]) -> Iterator[str]:
    yield from (sys.prefix, sys.base_prefix, os.path.dirname(qyard.__path__[0]))
    yield from sys.path[0 if sys.flags.safe_path else 1 :]
    for directory in programs:
        yield os.path.dirname(directory)
    for python in (sys.executable, *(f"{directory}/python" for directory in programs)):
        yield os.path.dirname(os.path.dirname(os.path.realpath(python)))
        while os.path.exists(python) and os.path.islink(python):
            directory = os.path.dirname(python)
            python = os.path.normpath(os.path.join(directory, os.readlink(python)))
            yield os.path.dirname(python)


def survey(
    spec: ClusterSpec, directory: str, data: str, environment: Mapping[str, str]
) -> Surroundings:
    if not os.path.isdir(data):
        raise QyardError(f"{quoted(data, 200)} is not a directory, so it cannot be the data")
    active = [f"{path}/bin" for path in [environment.get("VIRTUAL_ENV")] if path]
    system = SYSTEM_PATH.split(":")
    programs = [p for p in (*active, os.path.dirname(sys.executable)) if p not in system]
    dialect = [f"{SITE_HOME}/bin/{spec.dialect}"] if spec.managed else []
    variables = {"PATH": ":".join(dict.fromkeys(dialect + programs + system)), "LANG": "C.UTF-8"}
    paths = {way(path) for path in _software(programs) for way in (os.path.abspath, _real)}
    software = sorted(p for p in paths if _may_share(p, spec) and not is_within(_real(p), "/usr"))
    directory = _real(directory)
    hides_software = not _is_open(directory) and any(is_within(p, directory) for p in software)
    return Surroundings(
        python=sys.executable,
        environment=variables | host.python_environment(),
        software=tuple(software),
        directory=directory if _may_share(directory, spec) and not hides_software else "",
        data=_real(data),
        has_ssh=all(map(host.find, ("sshd", "ssh-keygen"))),
    )


def _real(path: str) -> str:
    return os.path.realpath(path)


def closed_to_users(surroundings: Surroundings) -> list[str]:
    """The lab opens the way to a directory, and leaves the directory's own mode alone."""
    shared = dict.fromkeys(filter(None, (surroundings.directory, surroundings.data)))
    return [path for path in shared if not _is_open(path)]


def _host_directories(parent: str, own: tuple[str, ...]) -> list[Mount]:
    with os.scandir(parent) as entries:
        return [
            ("ro", entry.path, entry.path)
            for entry in entries
            if entry.name not in own and entry.is_dir(follow_symlinks=False)
        ]


def _kind_at(mounts: list[Mount], path: str) -> str:
    """`ro` or `rw` if a node has the host's own file there."""
    for kind, target, source in reversed(mounts):
        if is_within(path, target):
            return kind if source == target or _real(target) == source else ""
    return ""


def _share(mounts: list[Mount], path: str) -> None:
    parts = path.split("/")
    for above in ("/".join(parts[:length]) for length in range(2, len(parts))):
        if _kind_at(mounts, above) and not _is_open(above):
            mounts.append(("tmpfs", above, "mode=755"))
    kind = _kind_at(mounts, path)
    if not kind or (kind == "ro" and path == _real(path)):
        mounts.append(("rw", path, _real(path)))


def plan(node: NodeSpec, homes: str, data_path: str, surroundings: Surroundings) -> list[Mount]:
    mounts: list[Mount] = [
        *_host_directories("/", (*OWN_TOP, data_path.split("/")[1])),
        *_host_directories("/etc", OWN_ETC),
        ("rw", "/dev", "/dev"),
        ("devpts", "/dev/pts", "newinstance,gid=5,mode=620,ptmxmode=666"),
        ("tmpfs", "/dev/shm", "mode=1777"),
        ("proc", "/proc", ""),
        ("sysfs", "/sys", "ro"),
        ("tmpfs", "/run", "mode=755"),
        ("tmpfs", "/tmp", f"mode=1777,size={node.tmp_size}"),
        ("rw", "/home", _real(homes)),
        ("rw", data_path, surroundings.data),
    ]
    shared = filter(os.path.isdir, (surroundings.directory, *surroundings.software))
    # Links come last, when what they lead to is there.
    for path in sorted(shared, key=lambda path: (path != _real(path), path)):
        _share(mounts, path)
    return mounts
