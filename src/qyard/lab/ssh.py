"""Keys and configuration for each node's sshd, and for the host's ssh.

As a program, it is the ProxyCommand: it connects from inside the lab's network and hands the
socket to ssh, so the host needs no route.
"""

import shlex
import socket
import sys
from collections.abc import Iterable, Mapping
from pathlib import Path

from qyard.formats.sind_model import User
from qyard.lab import disk, host
from qyard.lab.record import Record
from qyard.local import kernel, locks

_CONNECT_SECONDS = 5
_ALIAS = "qyard-lab"


def _generate(path: Path) -> None:
    command = [host.tool("ssh-keygen"), "-q", "-t", "ed25519", "-N", "", "-C", _ALIAS]
    host.run("make an ssh key", [*command, "-f", str(path)])


def _quoted(text: object) -> str:
    escaped = str(text).replace("\\", "\\\\").replace('"', '\\"')
    return f'"{escaped}"'


class Keys:
    """All nodes have one host key, and one key logs in as anybody."""

    def __init__(self, lab: Path) -> None:
        self.private, self.public = lab / "id_ed25519", lab / "id_ed25519.pub"
        self.known_hosts = lab / "known_hosts"
        self.config = lab / "ssh_config"
        self._host = lab / "host_key"

    def create(self) -> None:
        _generate(self.private)
        _generate(self._host)
        disk.write(self.known_hosts, f"{_ALIAS} {self._host.with_suffix('.pub').read_text()}")

    @staticmethod
    def create_for(user: User, home: Path) -> None:
        """So that users get from node to node as themselves."""
        directory = home / ".ssh"
        disk.make_directory(directory, 0o700)
        _generate(directory / "id_ed25519")
        disk.write(directory / "authorized_keys", (directory / "id_ed25519.pub").read_bytes())

    def install(self, root: Path, environment: Mapping[str, str]) -> None:
        etc = root / "etc/ssh"
        variables = " ".join(_quoted(f"{key}={text}") for key, text in environment.items())
        server = (
            "HostKey /etc/ssh/ssh_host_ed25519_key",
            "AuthorizedKeysFile /etc/ssh/authorized_keys .ssh/authorized_keys",
            "AuthenticationMethods publickey",
            "Subsystem sftp internal-sftp",
            f"SetEnv {variables}",
        )
        disk.write(etc / "sshd_config", disk.lines(server))
        disk.write(etc / "ssh_config", f"HostKeyAlias {_ALIAS}\n")
        disk.write(etc / "ssh_known_hosts", self.known_hosts.read_bytes())
        disk.write(etc / "authorized_keys", self.public.read_bytes())
        disk.write(etc / "ssh_host_ed25519_key", self._host.read_bytes(), 0o600)
        disk.make_directory(root / "root/.ssh", 0o700)
        disk.write(root / "root/.ssh/id_ed25519", self.private.read_bytes(), 0o600)

    def configure(self, record: Record, lock: str, nodes: Iterable[tuple[str, str]]) -> None:
        """Write the host's configuration for these names and addresses."""
        proxy = [record.surroundings.python, "-P", "-m", __name__, lock]

        def literal(text: object) -> str:
            return str(text).replace("%", "%%")

        text = []
        for names, address in nodes:
            text += [
                f"Host {names}",
                "    User root",
                f"    ProxyCommand {literal(shlex.join([*proxy, address]))}",
                "    ProxyUseFdpass yes",
                f"    IdentityFile {_quoted(literal(self.private))}",
                "    IdentitiesOnly yes",
                f"    HostKeyAlias {_ALIAS}",
                f"    UserKnownHostsFile {_quoted(literal(self.known_hosts))}",
            ]
        disk.write(self.config, disk.lines(text))


def enter_network(hub: int) -> None:
    for kind in ("net",) if host.is_root() else ("user", "net"):
        kernel.enter_namespace(hub, kind)


def _connect(lock: str, address: str) -> None:
    if not (hub := locks.holder(lock)):
        sys.exit("qyard lab: the cluster is not running")
    try:
        enter_network(hub)
        connection = socket.create_connection((address, 22), _CONNECT_SECONDS)
    except OSError as error:
        sys.exit(f"qyard lab: cannot reach {address}: {error.strerror or error}")
    connection.setblocking(True)
    socket.send_fds(socket.socket(fileno=1), [b"\0"], [connection.fileno()])


if __name__ == "__main__":
    _connect(*sys.argv[1:])
