"""A whole lab: making it, finding it again, changing its workers and deleting it."""

import fcntl
import json
import os
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from qyard.formats.sind_model import (
    BACKUP,
    MOST_NODES,
    ROLES,
    SYSTEM_IDS,
    ClusterSpec,
    NodeSpec,
    User,
)
from qyard.lab import disk, host, mounts, postgres, site
from qyard.lab.hub import Hub
from qyard.lab.node import Node
from qyard.lab.record import Record
from qyard.lab.ssh import Keys
from qyard.model.errors import QyardError
from qyard.model.text import printable, quoted, suggestion

_AT_ONCE = 16


def together(steps: Iterable[Callable[[], object]]) -> None:
    """Raises the first failure, once the steps that have begun are over."""
    pool = ThreadPoolExecutor(_AT_ONCE)
    try:
        for future in [pool.submit(step) for step in steps]:
            future.result()
    finally:
        pool.shutdown(cancel_futures=True)


class Labs:
    """A directory with one user's labs, each in a directory NAME.REALM.lab."""

    def __init__(self, path: str) -> None:
        self.path = Path(os.path.realpath(path))

    @classmethod
    def find(cls, environment: Mapping[str, str]) -> "Labs":
        home = environment.get("HOME") or os.path.expanduser("~")
        state = environment.get("XDG_STATE_HOME") or f"{home}/.local/state"
        return cls(environment.get("QYARD_LAB_HOME") or f"{state}/qyard-lab")

    def directory(self, name: str, realm: str) -> Path:
        return self.path / f"{name}.{realm}.lab"

    def everything(self) -> list[tuple[str, str]]:
        """Names and realms."""
        own = (path for path in self.path.glob("*.*.lab") if path.lstat().st_uid == os.geteuid())
        words = (path.name.split(".") for path in own if path.is_dir() and not path.is_symlink())
        return sorted((each[0], each[1]) for each in words if len(each) == 3)

    def names(self, realm: str) -> list[str]:
        return [name for name, where in self.everything() if where == realm]

    def open(self, name: str, realm: str) -> "Lab":
        if name not in (names := self.names(realm)):
            hint = suggestion(name, names) or (f"; there is {', '.join(names)}" if names else "")
            raise QyardError(f"there is no cluster {quoted(name)} in the realm {realm}{hint}")
        return Lab(self.directory(name, realm))

    def delete(self, name: str, realm: str) -> None:
        """Needs no record, so it works whatever was interrupted."""
        if name in self.names(realm):
            _destroy(self.directory(name, realm))

    def create(
        self,
        spec: ClusterSpec,
        directory: str,
        environment: Mapping[str, str],
        *,
        ends_with_caller: bool = False,
        seconds: float | None = None,
        progress: Callable[[str], None] = lambda step: None,
    ) -> "Lab":
        """Nodes share `directory` with the caller. A failure leaves nothing."""
        ids = [*SYSTEM_IDS.values(), *spec.groups.values(), *(user.uid for user in spec.users)]
        host.check(max(ids))
        if spec.managed and spec.auth == "munge":
            host.tool("munged", ", or put 'qyard: {auth: key}' in the cluster file")
        host.check_identity(spec.identity)
        if spec.has_two_heads:
            postgres.programs()
        path = self.directory(spec.name, spec.realm)
        self.path.mkdir(0o700, parents=True, exist_ok=True)
        try:
            path.mkdir(0o700)
        except FileExistsError:
            raise QyardError(
                f"the cluster {spec.name} exists; 'qyard lab delete cluster {spec.name}' removes it"
            ) from None
        with _only_changer(path):
            hub = Hub(path)
            # Without the hub, whichever step is under way fails at once.
            alarm = threading.Timer(seconds or 0, hub.stop)
            try:
                progress("making the network")
                hub.start(ends_with_caller=ends_with_caller)
                if seconds:
                    alarm.start()
                data = os.path.join(directory, spec.data_source or ".")
                if spec.data_source == "":
                    disk.make_directory(path / "data", 0o1777)
                    data = str(path / "data")
                surroundings = mounts.survey(spec, directory, data, environment)
                lab = Lab(path, Record(spec, surroundings, {}))
                lab._build(progress)
            except BaseException as error:
                is_late = alarm.finished.is_set() or (alarm.is_alive() and not hub.pid)
                hub.destroy()
                if is_late and isinstance(error, QyardError):
                    raise QyardError(f"the cluster was not ready within {seconds:g} s") from None
                raise
            finally:
                alarm.cancel()
        return lab


@contextmanager
def _only_changer(directory: Path) -> Iterator[None]:
    descriptor = os.open(directory, os.O_RDONLY | os.O_DIRECTORY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)


def _destroy(directory: Path) -> None:
    with suppress(FileNotFoundError), _only_changer(directory):
        Hub(directory).destroy()


class Lab:
    def __init__(self, directory: Path, record: Record | None = None) -> None:
        self.directory = directory
        self.hub, self.keys = Hub(directory), Keys(directory)
        self.munge_key = directory / "munge.key"
        self.record = record or self._load()
        self.spec, self.name = self.record.spec, self.record.spec.name

    def _load(self) -> Record:
        try:
            saved = json.loads((self.directory / "lab.json").read_bytes())
            return msgspec.convert(saved, Record, str_keys=True)
        except (FileNotFoundError, ValueError):
            name = printable(self.directory.name.partition(".")[0])
            raise QyardError(
                f"the cluster {name} is incomplete; unless it is being made right now, "
                f"remove it with 'qyard lab delete cluster {name}'"
            ) from None

    def _save(self) -> None:
        # Unlike msgspec, json can keep a path that is not UTF-8.
        draft = self.directory / "lab.json.new"
        disk.write(draft, json.dumps(msgspec.to_builtins(self.record)))
        draft.rename(self.directory / "lab.json")

    @contextmanager
    def changing(self) -> Iterator[None]:
        """Wait for other changes, and take them in."""
        with _only_changer(self.directory):
            self.record = self._load()
            yield

    @property
    def nodes(self) -> list[Node]:
        found = [Node(self.hub, self.record, *each) for each in self.record.nodes.items()]
        return sorted(found, key=lambda n: (ROLES.index(n.spec.role), len(n.name), n.name))

    def __getitem__(self, name: str) -> Node:
        nodes = {node.name: node for node in self.nodes}
        if name not in nodes:
            hint = f"; it has {', '.join(nodes)}"
            raise QyardError(f"the cluster {self.name} has no node {quoted(name)}{hint}")
        return nodes[name]

    @property
    def controller(self) -> Node:
        return self["controller"]

    @property
    def in_control(self) -> Node:
        """The controller that leads; while none does, one that is running."""
        if not self.spec.has_two_heads:
            return self.controller
        running = [node for node in (self.controller, self[BACKUP]) if node.status == "running"]
        connected = [node for node in running if node.is_connected]
        with suppress(QyardError):
            if len(connected) > 1:
                return self[site.leader(connected[0])]
        return [*connected, *running, self.controller][0]

    @property
    def login(self) -> Node:
        return self.in_control if self.spec.login == "controller" else self[self.spec.login]

    @property
    def workers(self) -> list[Node]:
        return [node for node in self.nodes if node.spec.role == "worker"]

    @property
    def notes(self) -> list[str]:
        """All that whoever made the lab may expect and does not get."""
        surroundings, notes = self.record.surroundings, list(self.spec.notes)
        if not surroundings.has_ssh:
            notes.append("nodes run no sshd, since the host has none (on Debian: openssh-server)")
        for path in mounts.closed_to_users(surroundings) if self.spec.users else ():
            notes.append(f"{printable(path)} is closed to other users, and so to the lab's")
        return notes

    def inside(self, directory: str) -> str:
        """What nodes call a directory of the host; empty if they do not share it."""
        surroundings, real = self.record.surroundings, os.path.realpath(directory)
        if surroundings.directory and mounts.is_within(real, surroundings.directory):
            return real
        if mounts.is_within(real, surroundings.data):
            return os.path.join(self.spec.data_path, os.path.relpath(real, surroundings.data))
        return ""

    def delete(self) -> None:
        _destroy(self.directory)

    def _build(self, progress: Callable[[str], None]) -> None:
        disk.make_directory(self.directory / "nodes")
        disk.make_directory(self.hub.homes)
        disk.write(self.munge_key, os.urandom(128), 0o600)
        keys = [self.keys.create] if self.record.surroundings.has_ssh else []
        together([*keys, *(partial(self._make_home, user) for user in self.spec.users)])
        progress("booting the nodes")
        nodes = self._install(self.spec.nodes)
        controller, *others = nodes
        if not self.spec.managed:
            together(node.boot for node in nodes)
        else:
            tokens: list[str] = []

            db = next((node for node in others if node.runs_postgres), None)

            def found_site() -> None:
                together(node.boot for node in (controller, db) if node)
                tokens.append(site.create(controller, self.spec, db))

            together([found_site, *(node.boot for node in others if node is not db)])
            progress("joining the nodes")
            joins = [
                partial(site.join_as_head, node, controller, self.spec)
                if node.name == BACKUP
                else partial(site.join, node, *tokens)
                for node in others
                if node.runs_qyard
            ]
            configure = partial(site.configure, controller, self.spec)
            accounts = partial(site.add_accounts, controller, self.spec)
            together([partial(configure, nodes_have_joined=False), accounts, *joins])
            webs = [node.start_web for node in others if node.runs_web]
            together([partial(configure, nodes_have_joined=True), *webs])
        self._save()
        progress("ready")

    def _make_home(self, user: User) -> None:
        home = self.hub.homes / user.name
        disk.make_directory(home)
        if self.record.surroundings.has_ssh:
            self.keys.create_for(user, home)
        chown = ["chown", "-R", f"+{user.uid}:+{user.gid}", str(home)]
        host.run(f"give {user.name} a home", [*host.as_lab_root(), *chown])

    def _install(self, specs: Sequence[NodeSpec]) -> list[Node]:
        """Give new nodes their addresses and files, and tell the others of them."""
        old = self.nodes
        free = (number for number in count(1) if number not in self.record.nodes)
        for spec in specs:
            self.record.nodes[next(free)] = spec
        new = [self[spec.name] for spec in specs]
        for node in new:
            if node.directory.exists():  # Left by a change that was killed.
                node.destroy()
            disk.make_directory(node.directory)
            disk.create(node.disk, node.spec, self.record)
            disk.edit_hosts(node.disk, add=_host_lines(self.nodes))
            if "munge" in node.logs:
                disk.write(node.disk / "etc/munge/munge.key", self.munge_key.read_bytes(), 0o600)
            if "sshd" in node.logs:
                self.keys.install(node.disk, self.record.surroundings.environment)
        for node in old:
            disk.edit_hosts(node.disk, add=_host_lines(new), remove=_host_lines(new))
        self._configure_ssh()
        return new

    def _configure_ssh(self) -> None:
        entries = ((f"{n.name}.{self.name} {n.full_name}", n.address) for n in self.nodes)
        self.keys.configure(self.record, self.hub.lock, entries)

    def add_workers(self, how_many: int = 1, **changes: Any) -> list[Node]:
        """Like the newest worker, but for the fields of `NodeSpec` that are given."""
        with self.changing():
            if len(self.nodes) + how_many > MOST_NODES:
                raise QyardError(f"a cluster cannot have more than {MOST_NODES} nodes")
            workers = [spec for spec in self.record.nodes.values() if spec.role == "worker"]
            model = replace((workers or self.spec.nodes)[-1], managed=self.spec.managed)
            first = max((int(spec.name.rpartition("-")[2]) for spec in workers), default=-1) + 1
            names = [f"worker-{number}" for number in range(first, first + how_many)]
            specs = [replace(model, name=name, **changes) for name in names]
            if specs[0].managed:
                host.check_identity(self.spec.identity)
            token = site.token(self.in_control) if specs[0].managed else ""
            self.hub.start()
            new = self._install(specs)
            self._save()
            try:
                together(node.boot for node in new)
                together(partial(site.join, node, token) for node in new if node.runs_qyard)
            except BaseException:
                self._remove(new)
                raise
            return new

    def remove_workers(self, names: Iterable[str]) -> None:
        with self.changing():
            nodes = [self[name] for name in names]
            for node in nodes:
                if node.spec.role != "worker":
                    raise QyardError(f"{node.name} is not a worker, and goes with its cluster only")
                if node.runs_qyard and self.in_control.status != "running":
                    raise QyardError(f"the controller must be running to forget {node.name}")
            self._remove(nodes)

    def _remove(self, nodes: Sequence[Node]) -> None:
        together(node.kill for node in nodes)
        for node in nodes:
            if node.runs_qyard:
                site.forget(self.in_control, node)
            del self.record.nodes[node.number]
            self._save()
            node.destroy()
            for other in self.nodes:
                disk.edit_hosts(other.disk, remove=_host_lines([node]))
        self._configure_ssh()


def _host_lines(nodes: Iterable[Node]) -> list[str]:
    return [f"{node.address} {node.names}" for node in nodes]
