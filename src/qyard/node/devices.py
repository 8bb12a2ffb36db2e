"""Denying a cgroup the GPUs of other jobs: by rules in v1, and by a BPF program in v2."""

import ctypes
import errno
import os
import struct
from collections.abc import Sequence

from qyard.model.site import Gpu
from qyard.node.processes import read

Minors = frozenset[int] | None
"""Those of the GPUs' device files that a job may open; None for all."""

_MAJOR = 195
_FIRST_SHARED_MINOR = 254
"""nvidia-modeset and nvidiactl, which every user of a GPU needs."""

_CAP_SYS_ADMIN = 21
_BPF_CALL = {"x86_64": 321, "aarch64": 280, "riscv64": 280, "ppc64le": 361}
_PROG_LOAD, _PROG_ATTACH = 5, 8
_PROG_TYPE_CGROUP_DEVICE, _ATTACH_CGROUP_DEVICE = 15, 6
_ALLOW_MULTI = 2
"""Programs of the groups above and below it hold as well."""
_CHARACTER_DEVICE = 2
_LOAD_WORD, _AND, _MOVE, _EXIT = 0x61, 0x57, 0xB7, 0x95
_IF_EQUAL, _IF_AT_LEAST, _IF_DIFFERENT = 0x15, 0x35, 0x55


def allowed_minors(offered: Sequence[Gpu], positions: Sequence[int]) -> Minors:
    """Declared devices have no known files, so none can be denied."""
    minors = [gpu.minor for gpu in offered if gpu.minor is not None]
    if not offered or len(minors) < len(offered):
        return None
    return frozenset(minor for position, minor in enumerate(minors) if position in positions)


def may_deny() -> bool:
    """Both ways need root of the host, not of a user namespace."""
    effective = int(read("/proc/self/status").partition(b"CapEff:")[2].split()[0], 16)
    on_host = read("/proc/self/uid_map").split() in ([], [b"0", b"0", b"4294967295"])
    return on_host and bool(effective >> _CAP_SYS_ADMIN & 1)


def denial_rules(allowed: frozenset[int]) -> list[str]:
    return [f"c {_MAJOR}:{n} rwm" for n in range(_FIRST_SHARED_MINOR) if n not in allowed]


def can_filter() -> bool:
    try:
        os.close(_load(_program(frozenset())))
    except OSError:
        return False
    return True


def attach_filter(group: str, allowed: frozenset[int]) -> None:
    """It stays until the group is removed."""
    target = os.open(group, os.O_RDONLY | os.O_DIRECTORY)
    try:
        program = _load(_program(allowed))
        try:
            attributes = struct.pack("4I", target, program, _ATTACH_CGROUP_DEVICE, _ALLOW_MULTI)
            _bpf(_PROG_ATTACH, attributes)
        finally:
            os.close(program)
    finally:
        os.close(target)


def _program(allowed: frozenset[int]) -> bytes:
    """Register 1 points at the access and type, major and minor; a result of 0 denies."""
    kind, major, minor = 2, 3, 4
    reasons_to_allow = [
        (_IF_DIFFERENT, kind, _CHARACTER_DEVICE),
        (_IF_DIFFERENT, major, _MAJOR),
        (_IF_AT_LEAST, minor, _FIRST_SHARED_MINOR),
        *((_IF_EQUAL, minor, each) for each in sorted(allowed)),
    ]
    code = [(_LOAD_WORD, 1 << 4 | into, 4 * n, 0) for n, into in enumerate((kind, major, minor))]
    code += [(_AND, kind, 0, 0xFFFF), (_MOVE, 0, 0, 1)]
    for n, (jump, register, value) in enumerate(reasons_to_allow):
        code.append((jump, register, len(reasons_to_allow) - n, value))  # To the exit.
    code += [(_MOVE, 0, 0, 0), (_EXIT, 0, 0, 0)]
    return b"".join(struct.pack("<BBhi", *instruction) for instruction in code)


def _load(code: bytes) -> int:
    buffers = ctypes.create_string_buffer(code), ctypes.create_string_buffer(b"")  # No licence.
    addresses = map(ctypes.addressof, buffers)
    attributes = struct.pack("IIQQ", _PROG_TYPE_CGROUP_DEVICE, len(code) // 8, *addresses)
    return _bpf(_PROG_LOAD, attributes)


def _bpf(command: int, attributes: bytes) -> int:
    if (number := _BPF_CALL.get(os.uname().machine)) is None:
        raise OSError(errno.ENOSYS, os.strerror(errno.ENOSYS))
    call = ctypes.CDLL(None, use_errno=True).syscall
    result: int = call(number, command, ctypes.create_string_buffer(attributes), len(attributes))
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result
