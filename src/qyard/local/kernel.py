"""The system calls that Python 3.11 lacks."""

import ctypes
import os
import struct

_libc = ctypes.CDLL(None, use_errno=True)

_MS_RDONLY = 1
_MS_BIND_RECURSIVELY = 0x1000 | 0x4000
_MS_SLAVE_RECURSIVELY = 0x80000 | 0x4000
_MNT_DETACH = 2
_CLONE_NEWNS = 0x20000
_MOUNT_SETATTR = 442  # Older C libraries have no wrapper.
_AT_FDCWD = -100
_AT_RECURSIVE = 0x8000
_READ_ONLY = struct.pack("QQQQ", 1, 0, 0, 0)


def _check(result: int, what: str) -> None:
    if result:
        number = ctypes.get_errno()
        raise OSError(number, f"cannot {what}: {os.strerror(number)}")


def mount(kind: str, target: str, options: str = "") -> None:
    name, flags = kind.encode(), ctypes.c_ulong(_MS_RDONLY if options == "ro" else 0)
    result = _libc.mount(name, os.fsencode(target), name, flags, options.encode())
    _check(result, f"mount {kind} on {target}")


def bind(source: str, target: str) -> None:
    flags = ctypes.c_ulong(_MS_BIND_RECURSIVELY)
    result = _libc.mount(os.fsencode(source), os.fsencode(target), None, flags, None)
    _check(result, f"mount {target}")


def own_mounts() -> None:
    """The host's later mounts still arrive, an automounter's among them. None made here leave."""
    _check(_libc.unshare(_CLONE_NEWNS), "make a mount namespace")
    flags = ctypes.c_ulong(_MS_SLAVE_RECURSIVELY)
    _check(_libc.mount(None, b"/", None, flags, None), "part its mounts from the host's")


def make_read_only(target: str) -> None:
    call, directory, flags, size = map(
        ctypes.c_long, (_MOUNT_SETATTR, _AT_FDCWD, _AT_RECURSIVE, len(_READ_ONLY))
    )
    result = _libc.syscall(call, directory, os.fsencode(target), flags, _READ_ONLY, size)
    _check(result, f"make {target} read-only, which takes Linux 5.12")


def pivot_root(new: str, old: str) -> None:
    _check(_libc.pivot_root(os.fsencode(new), os.fsencode(old)), "change the root directory")


def detach(target: str) -> None:
    _check(_libc.umount2(os.fsencode(target), _MNT_DETACH), f"unmount {target}")


def enter_namespace(pid: int, kind: str) -> None:
    with open(f"/proc/{pid}/ns/{kind}", "rb") as namespace:
        _check(_libc.setns(namespace.fileno(), 0), f"enter the lab's {kind} namespace")
