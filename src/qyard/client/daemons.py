"""Starting and stopping the daemons that this host runs for a cluster."""

import os
import signal
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress

from qyard.client.channel import Channel
from qyard.local import locks, site
from qyard.local.claim import claim
from qyard.local.home import SITE_HOME, SYSTEM_PATH, Home, agent_name, host_name
from qyard.local.polling import READ, wait_ready
from qyard.model.errors import Cause, QyardError
from qyard.model.text import printable
from qyard.wire.requests import Done, GetStatus, RemoveNode, Status

OWN_SCOPE = ["systemd-run", "--scope", "--quiet", "--collect", "--property=Delegate=yes"]
"""For an agent: there shepherds and jobs outlive its service, and may have cgroups. Delegating the
service's own would not do, since older systemd cannot start it again while jobs are beneath it."""
SCOPE_MARK = "use-systemd"
"""In a personal cluster's directory, from `qyard autostart`."""
UNIT_DIRECTORY = "/etc/systemd/system"

_START_SECONDS = 120
_STOP_SECONDS = 30
_JOIN_SECONDS = 20
_SERVER_SECONDS = 3
# The first submitter's other variables are no business of the daemons, or of later jobs.
_PASSED_ON = (
    "HOME",
    "PATH",
    "LANG",
    "LC_ALL",
    "TZ",
    "PYTHONPATH",
    "PYTHONHOME",
    "PYTHONUSERBASE",
    "LD_LIBRARY_PATH",
    "QYARD_STORE",
)
_USABLE_GPUS = "CUDA_VISIBLE_DEVICES"


def node_labels(home: Home) -> list[str]:
    """The names of a personal cluster's nodes; the usual single one, the host, has the label ""."""
    with suppress(OSError):
        return [f"node-{n}" for n in range(1, int(os.readlink(home.file("nodes"))) + 1)]
    return [""]


def daemons_of(home: Home) -> dict[str, list[str]]:
    """The module and arguments of each."""
    server, agent = ["qyard.server", home.path], ["qyard.node", home.path]
    if not home.is_site:
        labels = node_labels(home)
        return {"server": server} | {agent_name(each): [*agent, *each.split()] for each in labels}
    config = site.load(home)
    on_head = {"server": server} | ({"relay": ["qyard.stream", home.path]} if config.server else {})
    return (on_head if config.head else {}) | {"agent": agent}


def start(
    home: Home,
    *,
    take_over: bool = False,
    with_agent: bool = True,
    nodes: int | None = None,
    configure: Callable[[Status], None] | None = None,
) -> None:
    """Start whichever daemon is missing, and return once the cluster takes jobs."""
    with _only_starter(home):
        claim(home, take_over=take_over)
        if nodes:
            _set_nodes(home, nodes)
        # Where heads hold an election, commands reach a server only through the agent.
        with_agent = with_agent or (home.is_site and site.load(home).dials)
        missing = {
            name: words
            for name, words in daemons_of(home).items()
            if locks.holder(home.lock(name)) is None and (with_agent or name == "server")
        }
        if missing and "QYARD_TMPDIR" in os.environ and Home.find(os.environ).path == home.path:
            # They would be part of the job, and end with it.
            message = (
                "the cluster is not running, and a job cannot start it: run 'qyard up' outside"
            )
            raise QyardError(message, Cause.UNREACHABLE)
        if missing and _has_units(home):
            systemctl("start", *(f"qyard-{name}.service" for name in missing))
        else:
            _start_directly(home, missing)
        status = _await_nodes(home) if with_agent else None
        if configure and status:
            configure(status)


def stop(home: Home) -> bool:
    """Say whether anything was running. Jobs carry on."""
    if not os.path.islink(home.claim):
        return False
    with _only_starter(home):
        claim(home)
        names = [name for name in daemons_of(home) if locks.holder(home.lock(name))]
        if _has_units(home):
            systemctl("stop", *(f"qyard-{name}.service" for name in daemons_of(home)))
        for name in names:  # The server first, so that it can suspend the leases.
            _stop(home, name)
        return bool(names)


def systemd_is_running() -> bool:
    return os.path.isdir("/run/systemd/system")


def systemctl(*words: str) -> None:
    done = subprocess.run(["systemctl", *words], capture_output=True, check=False)
    if done.returncode:
        raise QyardError(f"systemctl {words[0]} failed: {printable(done.stderr.strip())}")


def _has_units(home: Home) -> bool:
    if not (home.is_site and home.path == SITE_HOME and systemd_is_running()):
        return False
    return all(
        os.path.exists(f"{UNIT_DIRECTORY}/qyard-{name}.service") for name in daemons_of(home)
    )


def _set_nodes(home: Home, count: int) -> None:
    wanted = [f"node-{n}" for n in range(1, count + 1)] if count > 1 else [""]
    surplus = [label for label in node_labels(home) if label not in wanted]
    if surplus and home.has_store:
        _start_directly(
            home,
            {} if locks.holder(home.lock("server")) else {"server": daemons_of(home)["server"]},
        )
        with closing(Channel(home)) as channel:
            names = {label or host_name() for label in surplus}
            leaving = [
                node for node in channel.call(GetStatus(), Status).nodes if node.name in names
            ]
            if busy := [node.name for node in leaving if node.tasks]:
                raise QyardError(f"node {busy[0]} still runs jobs, so the nodes cannot be changed")
            for label in surplus:
                _stop(home, agent_name(label))
            for node in leaving:
                channel.call(RemoveNode(node.name), Done)
    with suppress(FileNotFoundError):
        os.unlink(home.file("nodes"))
    if count > 1:
        os.symlink(str(count), home.file("nodes"))


def _start_directly(home: Home, wanted: dict[str, list[str]]) -> None:
    starting = {name: _spawn(home, name, words) for name, words in wanted.items()}
    try:
        for name, output in starting.items():
            _await_ready(home, name, output)
    except QyardError:
        for name, output in starting.items():
            _stop(home, name, output)
        raise
    finally:
        for output in starting.values():
            os.close(output)


@contextmanager
def _only_starter(home: Home) -> Iterator[None]:
    where = printable(home.path)
    if home.is_site and os.getuid():
        raise QyardError("only root may start and stop the daemons of a site", Cause.DENIED)
    try:
        os.makedirs(home.path, 0o700, exist_ok=True)
        status = os.stat(home.path)
        if status.st_uid != os.getuid():
            raise QyardError(f"{where} belongs to another user", Cause.DENIED)
        if status.st_mode & 0o002:
            raise QyardError(f"anyone may write to {where}; mend that with chmod", Cause.DENIED)
        lock = locks.acquire(home.lock("start"), wait=True)
        try:
            yield
        finally:
            os.close(lock)
    except OSError as error:
        raise QyardError(f"cannot keep a cluster in {where}: {error.strerror}") from None


def _spawn(home: Home, name: str, words: list[str]) -> int:
    """Returns the pipe on which the daemon says whether it is ready."""
    environment = {key: os.environ[key] for key in _PASSED_ON if key in os.environ}
    if home.is_site:
        environment = {"PATH": SYSTEM_PATH, "LANG": "C.UTF-8"}
    elif search_path := environment.get("PYTHONPATH"):
        environment["PYTHONPATH"] = ":".join(map(os.path.abspath, search_path.split(":")))
    if _USABLE_GPUS in os.environ:
        environment[_USABLE_GPUS] = os.environ[_USABLE_GPUS]
    runtime, scope = f"/run/user/{os.getuid()}", []
    needed = home.file(SCOPE_MARK), f"{runtime}/systemd/private"
    if name != "server" and not home.is_site and all(map(os.path.exists, needed)):
        scope, environment["XDG_RUNTIME_DIR"] = [*OWN_SCOPE, "--user"], runtime
    log = os.open(home.log(name), os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
    reader, writer = os.pipe()
    # The shell exits at once, so the daemon is nobody's child and has no terminal to lose.
    command = ["/bin/sh", "-c", '"$@" &', "sh", *scope, *home.python, "-m", *words]
    try:
        subprocess.run(
            command,
            stdin=subprocess.DEVNULL,
            stdout=writer,
            stderr=log,
            cwd="/",
            env=environment,
            start_new_session=True,
            check=False,
        )
    finally:
        os.close(writer)
        os.close(log)
    return reader


def _await_ready(home: Home, name: str, output: int) -> None:
    answered = wait_ready({output: READ}, _START_SECONDS)
    line = os.read(output, 1 << 16).strip() if answered else b""
    if line != b"ready":
        reason = printable(line) or f"see {printable(home.log(name))}"
        raise QyardError(f"the {name} did not start: {reason}", Cause.STORE)


def _await_nodes(home: Home) -> Status:
    """The daemons stay after a failure: on a site they go on trying to reach the server."""
    if home.is_site:
        config = site.load(home)
        wanted = {config.host_name} if config.compute else set()
    else:
        wanted = {label or host_name() for label in node_labels(home)}
    began = time.monotonic()
    deadline = began + _JOIN_SECONDS
    with closing(Channel(home)) as channel:
        while True:
            try:
                status = channel.call(GetStatus(), Status)
                if wanted <= {node.name for node in status.nodes if node.agent_pid is not None}:
                    return status
                problem = f"the agent has not joined; see {printable(home.log('agent'))}"
                if status.problem:
                    problem, deadline = status.problem, min(deadline, began + _SERVER_SECONDS)
            except QyardError as error:
                if error.cause is not Cause.UNREACHABLE or not home.is_site:
                    raise
                deadline = min(deadline, began + _SERVER_SECONDS)
                problem = f"the daemons were started, but {error}; try 'qyard doctor'"
            if time.monotonic() > deadline:
                raise QyardError(problem, Cause.UNREACHABLE)
            time.sleep(0.02 if home.is_site else 0.005)


def _stop(home: Home, name: str, output: int | None = None) -> None:
    if output is not None:
        wait_ready({output: READ}, _STOP_SECONDS)  # Until then it may not hold its lock.
    pid = locks.holder(home.lock(name))
    if not pid:
        return
    with suppress(ProcessLookupError):
        process = os.pidfd_open(pid)
        try:
            for number in (signal.SIGTERM, signal.SIGKILL):
                signal.pidfd_send_signal(process, number)
                signal.pidfd_send_signal(process, signal.SIGCONT)
                if wait_ready({process: READ}, _STOP_SECONDS):
                    break
        finally:
            os.close(process)
