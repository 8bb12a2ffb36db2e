"""What a lab needs of the machine that it runs on, and running that machine's tools."""

import marshal
import os
import shutil
import signal
import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from typing import Any

from qyard.formats.sind_model import SYSTEM_IDS
from qyard.local import locks, userdb
from qyard.local.home import SYSTEM_PATH
from qyard.local.polling import READ, wait_ready
from qyard.model.errors import Cause, QyardError
from qyard.model.text import printable
from qyard.model.users import IdentityMode

PATIENCE = 120

PACKAGES = {
    "unshare": "util-linux",
    "nsenter": "util-linux",
    "setpriv": "util-linux",
    "setsid": "util-linux",
    "ip": "iproute2",
    "newuidmap": "uidmap",
    "munged": "munge",
    "initdb": "postgresql",
    "sshd": "openssh-server",
    "ssh": "openssh-client",
    "ssh-keygen": "openssh-client",
}


class Unavailable(QyardError):
    """This machine, or this user, cannot have a lab."""

    def __init__(self, message: str) -> None:
        super().__init__(message, Cause.DENIED)


@cache
def find(name: str) -> str | None:
    """Among the system's programs, which are the ones that nodes have too."""
    return shutil.which(name, path=SYSTEM_PATH)


def tool(name: str, advice: str = "") -> str:
    if path := find(name):
        return path
    package = PACKAGES.get(name, "coreutils")
    raise Unavailable(f"the lab needs {name}: install it (on Debian: {package}){advice}")


def is_root() -> bool:
    return os.geteuid() == 0


def as_lab_root() -> list[str]:
    """The words before a command that must reach the files of all the lab's users."""
    return [] if is_root() else [tool("unshare"), "--map-root-user", "--map-auto"]


def entering(pid: int, *namespaces: str) -> list[str]:
    return [tool("nsenter"), f"--target={pid}", *([] if is_root() else ["--user"]), *namespaces]


def python_environment() -> dict[str, str]:
    """What this interpreter needs in order to find qyard again."""
    kept = {key: os.environ[key] for key in ("PYTHONHOME", "LD_LIBRARY_PATH") if key in os.environ}
    if search_path := os.environ.get("PYTHONPATH"):
        kept["PYTHONPATH"] = ":".join(map(os.path.abspath, search_path.split(":")))
    return kept


def run(
    what: str,
    argv: Sequence[str],
    stdin: bytes = b"",
    *,
    pass_fds: Sequence[int] = (),
) -> bytes:
    """`what` continues the word "cannot"."""
    try:
        done = subprocess.run(
            argv,
            input=stdin,
            capture_output=True,
            cwd="/",
            env={"PATH": SYSTEM_PATH} | python_environment(),
            pass_fds=pass_fds,
            timeout=PATIENCE,
        )
    except subprocess.TimeoutExpired:
        raise QyardError(f"cannot {what}: it took more than {PATIENCE} s") from None
    if done.returncode:
        raise QyardError(f"cannot {what}: {complaint(done.stderr)}")
    return done.stdout


def complaint(output: bytes | str) -> str:
    return "; ".join(map(printable, os.fsdecode(output).strip().splitlines())) or "no reason given"


def ip(pid: int, *commands: str) -> None:
    """In the network namespace of a process of the lab."""
    batch = [*entering(pid, "--net"), "ip", "-batch", "-"]
    run("set the lab's network up", batch, "\n".join([*commands, ""]).encode())


def check(highest_id: int = SYSTEM_IDS["nobody"]) -> None:
    """Raises `Unavailable` with the tool or the privilege that is missing."""
    for name in ("unshare", "nsenter", "setpriv", "setsid", "ip"):
        tool(name)
    if not is_root():
        tool("newuidmap", ", or run it as root")
    probe = [*as_lab_root(), "unshare", "--net", "--mount", "--pid", "--fork", "--mount-proc"]
    try:
        maps = run("make namespaces", [*probe, "cat", "/proc/self/uid_map", "/proc/self/gid_map"])
    except QyardError as error:
        needed = (
            "CAP_SYS_ADMIN and CAP_NET_ADMIN, which containers often withhold"
            if is_root()
            else "root, or user namespaces with 65536 ids in /etc/subuid and /etc/subgid and "
            "util-linux 2.38"
        )
        raise Unavailable(f"{error}. The lab needs {needed}") from None
    numbers = list(map(int, maps.split()))
    runs = zip(numbers[::3], numbers[2::3], strict=True)
    if sum(first <= highest_id < first + length for first, length in runs) < 2:
        raise Unavailable(
            f"the id {highest_id} lies beyond your ranges in /etc/subuid and /etc/subgid"
        )


def check_identity(mode: IdentityMode) -> None:
    """Nodes have the host's libraries."""
    if mode != "local" and (reason := userdb.missing_module()):
        raise Unavailable(f"workers cannot run jobs under the identity {mode}: {reason}")


def start_init(
    what: str, namespaces: Sequence[str], kind: str, orders: tuple[Any, ...], *pass_fds: int
) -> None:
    """`namespaces` must make a PID namespace without forking: the child of setsid is its first."""
    init = [tool("setsid"), "--fork", sys.executable, "-P", "-m", "qyard.lab.init", kind]
    # setsid has its status long before the child does, so the answer is on stdout.
    merged = ["sh", "-c", 'exec "$@" 2>&1', "sh", *init]
    answer = run(what, [*namespaces, *merged], marshal.dumps(orders), pass_fds=pass_fds)
    if not answer.endswith(b"ready"):
        raise QyardError(f"cannot {what}: {complaint(answer)}")


def stop_init(lock: str, number: int = signal.SIGKILL) -> None:
    """Returns once every process of its namespace is gone."""
    if not (pid := locks.holder(lock)):
        return
    with suppress(ProcessLookupError):
        process = os.pidfd_open(pid)
        try:
            if locks.holder(lock) == pid:  # So the descriptor is not that of a successor.
                signal.pidfd_send_signal(process, number)
                if not wait_ready({process: READ}, PATIENCE):
                    raise QyardError(f"process {pid} of the lab does not end")
        finally:
            os.close(process)


def remove(directory: str) -> None:
    """Nodes' mounts exist in their own namespaces only, so this cannot reach through one."""
    command = ["rm", "-rf", "--one-file-system", directory]
    run(f"remove {printable(directory)}", [*as_lab_root(), *command])
