"""One node of a lab: its power, its cable, and commands inside it."""

import os
import signal
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from qyard.formats.sind_model import SERVICE_USER, SYSTEM_IDS, NodeSpec
from qyard.lab import host, mounts, postgres
from qyard.lab.forwarding import forwarding
from qyard.lab.hub import Hub
from qyard.lab.record import NETWORK, OUTER_NETWORK, Record
from qyard.local import locks
from qyard.local.home import SITE_HOME
from qyard.model.errors import QyardError
from qyard.model.text import quoted, suggestion

# Arguments: a directory to try, and the command.
_START = 'umask 022; cd "$1" 2>/dev/null || cd 2>/dev/null; shift; unset OLDPWD; exec "$@"'
API_PORT = 6820
_WEB_LOG = "/var/log/qyard-web.log"


class Node:
    def __init__(self, hub: Hub, record: Record, number: int, spec: NodeSpec) -> None:
        self.number, self.spec, self.name = number, spec, spec.name
        self.address = f"{NETWORK}.{number}"
        self.full_name = f"{self.name}.{record.spec.name}.{record.spec.realm}.sind"
        self.directory = hub.directory / "nodes" / self.name
        self.disk = self.directory / "root"
        """Its root directory, without what is mounted in it."""
        self._hub, self._record = hub, record
        self._lock = str(self.directory / "init.lock")
        self._frozen = self.directory / "frozen"
        self._unplugged = self.directory / "unplugged"
        self._port, self._outer_port = f"port{number}", f"outer{number}"

    @property
    def names(self) -> str:
        return f"{self.name} {self.name}.{self._record.spec.name} {self.full_name}"

    @property
    def outer_address(self) -> str:
        """At which the nodes of a linked lab reach it."""
        return f"{OUTER_NETWORK}.{self._hub.side}.{self.number}"

    @property
    def pid(self) -> int | None:
        """Of its first process, as the host counts."""
        return locks.holder(self._lock)

    @property
    def status(self) -> str:
        return "stopped" if not self.pid else "frozen" if self._frozen.exists() else "running"

    @property
    def is_connected(self) -> bool:
        return not self._unplugged.exists()

    @property
    def runs_qyard(self) -> bool:
        return self.spec.managed

    @property
    def runs_web(self) -> bool:
        return self.runs_qyard and self.spec.role == "api"

    @property
    def runs_postgres(self) -> bool:
        return self.spec.role == "db" and self._record.spec.has_two_heads

    @property
    def serves_others(self) -> bool:
        return self.spec.role == "controller" or self.runs_postgres

    @property
    def logs(self) -> dict[str, str]:
        """The path inside the node, for each of its services."""
        found = {"postgresql": postgres.LOG} if self.runs_postgres else {}
        if self.runs_web:
            found["web"] = _WEB_LOG
        if self.runs_qyard and self.spec.role == "controller":
            found["server"] = f"{SITE_HOME}/sched_logs/server.log"
            found["relay"] = f"{SITE_HOME}/relay.log"
            if self._record.spec.has_two_heads:
                found["agent"] = f"{SITE_HOME}/agent.log"
        elif self.runs_qyard:
            found["agent"] = f"{SITE_HOME}/agent.log"
            if self.spec.role == "submitter" and self._record.spec.identity == "clientIds":
                found["sackd"] = found["agent"]  # Slurm's name for what signs the users' tokens.
        if self.spec.managed and self._record.spec.auth == "munge":
            found["munge"] = "/var/log/munged.log"
        if self._record.surroundings.has_ssh:
            found["sshd"] = "/var/log/sshd.log"
        return found

    def command(
        self,
        argv: Sequence[str],
        user: str = "root",
        cwd: str = "",
        env: Mapping[str, str] | None = None,
    ) -> list[str]:
        """What to run on the host. It starts in `cwd` if the user may, and else at home."""
        self.require_running()
        return self._command(argv, user, cwd, env or {})

    def require_running(self) -> None:
        self._running_pid()
        if self._frozen.exists():
            raise QyardError(f"{self.name} is frozen; see 'qyard lab power unfreeze'")

    def _command(
        self, argv: Sequence[str], user: str, cwd: str, env: Mapping[str, str]
    ) -> list[str]:
        uid, gid, home, shell = self._account(user)
        variables = {"HOME": home, "USER": user, "LOGNAME": user, "SHELL": shell}
        variables |= self._record.surroundings.environment | dict(env)
        return [
            *host.entering(self._running_pid(), "--mount", "--uts", "--ipc", "--net", "--pid"),
            # A parent that passes signals on. That of nsenter would also stop when the node is
            # frozen, and stay so.
            *("--no-fork", host.tool("timeout"), "--foreground", "0"),
            *(host.tool("setpriv"), f"--reuid={uid}", f"--regid={gid}", "--init-groups"),
            *(host.tool("env"), "-i", *(f"{key}={text}" for key, text in variables.items())),
            *("/bin/sh", "-c", _START, self.name, cwd or home, *argv),
        ]

    def _running_pid(self) -> int:
        if not (pid := self.pid):
            raise QyardError(f"{self.name} is stopped; see 'qyard lab power on'")
        return pid

    def _account(self, user: str) -> tuple[str, str, str, str]:
        """From the node's own file, which may have been changed inside."""
        rows = os.fsdecode((self.disk / "etc/passwd").read_bytes()).splitlines()
        accounts = {row[0]: row for row in (line.split(":") for line in rows) if len(row) == 7}
        if user not in accounts:
            spec, hint = self._record.spec, suggestion(user, accounts)
            if not spec.has_users(self.spec) and any(each.name == user for each in spec.users):
                hint = f": the identity {spec.identity} gives it no accounts; {spec.login} has them"
            raise QyardError(f"{self.name} has no user {quoted(user)}{hint}")
        _, _, uid, gid, _, home, shell = accounts[user]
        return uid, gid, home, shell

    def run(
        self,
        *argv: object,
        user: str = "root",
        cwd: str = "",
        env: Mapping[str, str] | None = None,
        **options: Any,
    ) -> "subprocess.CompletedProcess[str]":
        """Like `subprocess.run`, whose other options it takes, with output captured as text."""
        words = list(map(str, argv))
        usual: dict[str, Any] = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        usual |= {"errors": "surrogateescape", "timeout": host.PATIENCE}
        if "input" not in options:
            usual["stdin"] = subprocess.DEVNULL
        done = subprocess.run(self.command(words, user, cwd, env), **usual | options)
        done.args = words
        return done

    def output(self, *argv: object, **options: Any) -> str:
        """The stdout of a command that must succeed."""
        done = self.run(*argv, **options)
        if done.returncode:
            raise QyardError(
                f"{quoted(' '.join(done.args), 200)} exited with {done.returncode} on "
                f"{self.name}: {host.complaint(done.stderr or done.stdout or '')}"
            )
        return done.stdout

    def qyard(self, *argv: str) -> str:
        return self.python(f"run 'qyard {' '.join(argv[:2])}'", "qyard", *argv)

    def python(self, what: str, module: str, *argv: str, stdin: bytes = b"") -> str:
        """As root, and of the lab's own installation."""
        command = self.command([self._record.surroundings.python, "-P", "-m", module, *argv])
        return os.fsdecode(host.run(f"{what} on {self.name}", command, stdin))

    def boot(self) -> None:
        """Start all but qyard."""
        self._frozen.unlink(missing_ok=True)
        spec, surroundings = self._record.spec, self._record.surroundings
        plan = mounts.plan(self.spec, str(self._hub.homes), spec.data_path, surroundings)
        namespaces = ["unshare", "--mount", "--uts", "--ipc", "--net", "--pid"]
        orders = (self._lock, self.name, str(self.disk), plan)
        inside_hub = host.entering(self._hub.running_pid(), "--net", "--pid")
        host.start_init(f"boot {self.name}", [*inside_hub, *namespaces], "node", orders)
        self._plug_in()
        if log := self.logs.get("sshd"):
            self._start("sshd", "-E", log)
        if log := self.logs.get("munge"):
            self._start("munged", f"--log-file={log}", f"--origin={self.address}")

    def make_postgres(self, password: str) -> None:
        make = self.command(postgres.make_command())
        host.run(f"set PostgreSQL up on {self.name}", make, password.encode())
        self.start_postgres()

    def start_postgres(self) -> None:
        start = self.command(postgres.start_command(), SERVICE_USER, "/")
        host.run(f"start PostgreSQL on {self.name}", start)

    def start_web(self) -> None:
        """Returns once it listens, which is when it prints its address."""
        nobody = SYSTEM_IDS["nobody"]
        web = [
            *(host.tool("setsid"), "--fork", host.tool("setpriv"), "--no-new-privs"),
            *(f"--reuid={nobody}", f"--regid={nobody}", "--clear-groups"),
            *(self._record.surroundings.python, "-P", "-m", "qyard", "web", "--no-link"),
            *("--host", "0.0.0.0", "--port", str(API_PORT)),
        ]
        script = f'"$@" 2>>{_WEB_LOG} | head -n 1 | grep -q . || ! tail -n 3 {_WEB_LOG} >&2'
        host.run(f"start qyard web on {self.name}", self.command(["sh", "-c", script, "sh", *web]))

    @contextmanager
    def forwarding(self, port: int = API_PORT, own_port: int = 0) -> Iterator[int]:
        """Gives a port on the host's loopback that leads to one of this node."""
        with forwarding(self._hub.running_pid(), self.address, port, own_port) as chosen:
            yield chosen

    def _start(self, daemon: str, *options: str) -> None:
        host.run(f"start {daemon} on {self.name}", self.command([host.tool(daemon), *options]))

    def _plug_in(self) -> None:
        self._add_card("eth0", self._port, 0, f"{self.address}/24")
        if self._hub.side:
            self.plug_in_outer()

    def plug_in_outer(self) -> None:
        self._hub.remove(self._outer_port)
        self._add_card("eth1", self._outer_port, self._hub.side, f"{self.outer_address}/16")

    def _add_card(self, name: str, port: str, side: int, address: str) -> None:
        pid = self._running_pid()
        # The same hardware address at every boot keeps the neighbours' caches right.
        card = f"name {name} address 02:00:00:00:{side:02x}:{self.number:02x} netns {pid}"
        master = f" master {self._ports[port]}" if self.is_connected else ""
        self._hub.ip(f"link add {port} type veth peer {card}", f"link set {port} up{master}")
        host.ip(pid, "link set lo up", f"address add {address} dev {name}", f"link set {name} up")

    @property
    def _ports(self) -> dict[str, str]:
        """With the bridge of each."""
        outer = {self._outer_port: Hub.OUTER_BRIDGE} if self._hub.side else {}
        return {self._port: Hub.BRIDGE} | outer

    def _remove_port(self) -> None:
        for port in self._ports:
            self._hub.remove(port)

    def power_on(self) -> None:
        if self.pid:
            return
        self._hub.start()
        self._remove_port()
        try:
            self.boot()
            if self.runs_postgres:
                self.start_postgres()
        except QyardError:
            self.power_cut()
            raise
        try:
            if self.runs_qyard:
                self.qyard("up")
        except QyardError:
            # A machine boots without its server too, and its agent goes on calling.
            is_calling = locks.holder(f"{self.disk}{SITE_HOME}/agent.lock")
            is_alone = self.spec.role == "controller" and not self._record.spec.has_two_heads
            if is_alone or not is_calling:
                raise
        if self.runs_web:
            self.start_web()

    def power_cut(self) -> None:
        """The port goes first: a machine that loses power closes no connection."""
        self._remove_port()
        self.kill()

    def kill(self) -> None:
        host.stop_init(self._lock)

    def destroy(self) -> None:
        self.power_cut()
        host.remove(str(self.directory))

    def shutdown(self) -> None:
        """Every process gets TERM, and ten seconds."""
        self.unfreeze()
        try:
            if self.pid and self.runs_qyard:
                self.qyard("down")
        finally:
            host.stop_init(self._lock, signal.SIGTERM)

    def _processes(self) -> Iterator[tuple[str, bool]]:
        """Each pid inside, and whether it is stopped."""
        for entry in Path(f"/proc/{self._running_pid()}/root/proc").glob("[0-9]*"):
            with suppress(OSError):
                yield entry.name, (entry / "stat").read_bytes().rpartition(b") ")[2][:1] == b"T"

    def _signal(self, name: str, *pids: str) -> None:
        script = f'kill -s {name} -- "$@"; true'  # Any of them may have ended.
        command = self._command(["sh", "-c", script, "sh", *pids], "root", "/", {})
        host.run(f"signal the processes of {self.name}", command)

    def freeze(self) -> None:
        """Stop every process. The kernel still accepts packets, as on a machine that hangs."""
        if self.status != "frozen":
            self._frozen.write_text(" ".join(pid for pid, stopped in self._processes() if stopped))
            self._signal("STOP", "-1")

    def unfreeze(self) -> None:
        """What was stopped before the freeze, such as a suspended job, stays so."""
        if self.status == "frozen":
            spared = self._frozen.read_text().split()
            self._signal("CONT", *(pid for pid, _ in self._processes() if pid not in spared))
            self._frozen.unlink()

    def cut_network(self) -> None:
        """Packets vanish in both directions, until `heal_network`, across power cycles too."""
        self._unplugged.touch()
        if self.pid:
            self._hub.ip(*(f"link set {port} nomaster" for port in self._ports))

    def heal_network(self) -> None:
        self._unplugged.unlink(missing_ok=True)
        if self.pid:
            self._hub.ip(*(f"link set {port} master {to}" for port, to in self._ports.items()))
