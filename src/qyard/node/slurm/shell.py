"""A login shell where Slurm's commands are, here or over ssh.

ssh is given a constant command. All else goes to that shell's stdin, with every word quoted.
"""

import os
import subprocess
import tempfile
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from typing import NamedTuple, Self

from qyard.local.home import SYSTEM_PATH
from qyard.model.devices import split_command
from qyard.model.errors import QyardError
from qyard.model.site import Slurm
from qyard.model.text import printable

_SSH = (
    *("-T", "-a", "-x", "-oBatchMode=yes", "-oConnectTimeout=20", "-oServerAliveInterval=20"),
    # It may use a shared connection, but must not start one that would end with its errand.
    *("-oControlMaster=no", "-oClearAllForwardings=yes", "-oRemoteCommand=none"),
)
_LINE_BYTES = 1 << 20
_COMPLAINT_BYTES = 600

_OUR_OWN = b"from qyard.dialects.launch"
"""Is in every command that `qyard env` writes, which a profile may have put first."""
_FIND = b"""
IFS=:
for directory in %s; do
    if [[ $directory = /* && -x $directory/sbatch ]] &&
        ! grep -qsF '%s' "$directory/sbatch"; then
        printf '%%s\\0%%s' "$directory" "$HOME"
        break
    fi
done"""


class OutOfReach(QyardError):
    pass


class Reply(NamedTuple):
    status: int
    output: bytes
    complaint: str


def quote(word: bytes | str) -> bytes:
    """sbatch refuses a script with CR LF in it, so the two are kept apart."""
    return b"'%s'" % os.fsencode(word).replace(b"'", b"'\\''").replace(b"\r\n", b"\r''\n")


def join(words: Iterable[bytes | str]) -> bytes:
    return b" ".join(map(quote, words))


def real_commands(path: str) -> str:
    """The first directory of a PATH with an sbatch that is not qyard's; empty if there is none."""
    for directory in filter(os.path.isabs, path.split(":")):
        with suppress(OSError), open(os.path.join(directory, "sbatch"), "rb") as file:
            if _OUR_OWN not in file.read(_LINE_BYTES):
                return directory
    return ""


class Shell:
    def __init__(self, slurm: Slurm, variables: Mapping[bytes, bytes]) -> None:
        """Of `variables`, only those that lead to an ssh agent or a Kerberos ticket are used."""
        self.slurm = slurm
        self._own_home = os.path.expanduser(b"~")
        self._mark = os.urandom(16).hex().encode()
        self._errors = tempfile.TemporaryFile()  # noqa: SIM115
        argv = ["bash", "-l"]
        if slurm.ssh:  # Of two values for an option, ssh takes the first.
            argv = ["ssh", *split_command(slurm.ssh_options), *_SSH, "--", slurm.ssh, "bash -l"]
        kept = variables.keys() & {b"SSH_AUTH_SOCK", b"KRB5CCNAME"}
        environment = {b"PATH": SYSTEM_PATH.encode(), b"HOME": self._own_home}
        try:
            self._process = subprocess.Popen(
                argv,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=self._errors,
                env=environment | {name: variables[name] for name in kept},
                cwd="/",
            )
        except OSError as error:
            raise OutOfReach(f"cannot run {argv[0]}: {error.strerror}") from None
        try:
            self._locate()
        except OutOfReach:
            self.close()
            raise

    def _locate(self) -> None:
        self.run(b":")  # What a profile prints comes before this reply.
        self._send(b'unset "${!SQUEUE_@}" "${!SACCT_@}" "${!SCANCEL_@}" "${!SINFO_@}"\n')
        self._send(b"unset SBATCH_WAIT SBATCH_ARRAY_INX SLURM_CLUSTERS\n")
        commands = self.slurm.commands
        found = self.run(_FIND % (quote(commands) if commands else b"$PATH", _OUR_OWN)).output
        self.commands, _, self.home = found.partition(b"\0")
        if not self.commands:
            where = f"in {commands}" if commands else "on the PATH of a login shell"
            raise OutOfReach(f"there is no sbatch {where}, or only qyard's own")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._process.terminate()
        with suppress(OSError), self._errors, self._process:
            pass

    def there(self, path: bytes) -> bytes:
        """What a path of this host is called on that one."""
        pairs = {os.fsencode(a): os.fsencode(b) for a, b in self.slurm.directories.items()}
        if self.slurm.ssh and self._own_home != b"/":
            pairs.setdefault(self._own_home, self.home)
        for here in sorted(pairs, key=len, reverse=True):
            if path and (path + b"/").startswith(top := here.rstrip(b"/") + b"/"):
                return os.path.join(pairs[here], path[len(top) :]).rstrip(b"/") or b"/"
        return path

    def call(self, command: str, *words: bytes | str, before: bytes = b"") -> Reply:
        """One of Slurm's. `before` is shell text: assignments, or the start of a pipe."""
        return self.run(
            b"%s %s" % (before, join([self.commands + b"/" + command.encode(), *words]))
        )

    def run(self, text: bytes, each_line: Callable[[bytes], object] | None = None) -> Reply:
        self._send(
            b"{ said=$({ %s\n} 2>&1 >&3 3>&- </dev/null); status=$?; } 3>&1\n"
            b"printf '\\n%s %%d %%s\\n' $status \"${said//$'\\n'/; }\"\n" % (text, self._mark)
        )
        lines: list[bytes] = []
        assert self._process.stdout
        while line := self._process.stdout.readline(_LINE_BYTES):
            if line.startswith(self._mark):
                _, status, said = line.split(b" ", 2)
                complaint = printable(said.strip()[-_COMPLAINT_BYTES:])
                return Reply(int(status), b"".join(lines)[:-1], complaint)
            (each_line or lines.append)(line)
        raise self._lost()

    def _send(self, text: bytes) -> None:
        assert self._process.stdin
        try:
            self._process.stdin.write(text)
            self._process.stdin.flush()
        except OSError:
            raise self._lost() from None

    def _lost(self) -> OutOfReach:
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(5)
        self._errors.seek(max(self._errors.seek(0, os.SEEK_END) - _COMPLAINT_BYTES, 0))
        said = printable(self._errors.read().strip().rpartition(b"\n")[2])
        return OutOfReach(said or "the connection broke")
