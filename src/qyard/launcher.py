"""Handing a command to a warm process (`cli.warm`), which has done the imports already.

Every command pays for this module, so it imports only what Python has built in.

The launcher connects, each end makes sure that the other is of its `kind`, and the warm end says
READY. Up to here nothing has happened, and after any failure the command runs where it is. The
launcher then sends the request, and from there on only DECLINED lets it run the command itself.
"""

import _signal  # type: ignore[import-not-found]
import _socket
import marshal
import posix
import sys

READY, DECLINED, EXITED, KILLED = b"r", b"d", b"e", b"k"
"""Each is followed by a number of four bytes: a pid, nothing, a status, a signal."""
MOST_DESCRIPTORS = 250

_IDLE_SECONDS = 300
_ANSWER_SECONDS = 2
_MOST_PROCESSES = 8
_LOST = 255

_NATIVE = (
    " run submit step check wait jobs show logs report why history cancel hold release alter move"
    " suspend resume signal deliver requeue rerun status queue node limits reserve config account"
    " usage export env "
)
# These start programs that expect their caller's session, or start, stop or examine daemons.
_NEVER = " salloc qrsh qlogin qsh qrsh_starter qconf pbs_server pbs_sched pbs_mom pbs_probe "
_NOT_AT_A_TERMINAL = " run step srun qsub pbsdsh pbs_tmrsh qmgr sacctmgr "
_WORDS_FOR_A_TERMINAL = ("--pt", "/dev/tty")

# What Python and its libraries read once, at their start.
_FIXED = (b"HOME=", b"LANG", b"LC_", b"LOCPATH", b"LD_", b"GLIBC_", b"OPENSSL_", b"SSL_", b"KRB5")
_RIGHTS = (b"Uid", b"Gid", b"Groups", b"Cap", b"NoNewPrivs", b"Seccomp")
_NAMESPACES = ("cgroup", "ipc", "mnt", "net", "pid", "user", "uts")


def hand_over(home: str, dialect: str, command: str, argv: list[str]) -> None:
    """Have the command run and exit as it does. If this returns, nothing of it has run."""
    try:
        idle = _idle_seconds()
        if not idle or not _suits(dialect, command, argv):
            return
        inherited = _inherited()
        if len(inherited) > MOST_DESCRIPTORS:
            return
        own = kind(posix.getpid())
        opened = [_own_directory(home)]
    except (OSError, AttributeError):
        return
    try:
        place = f"/proc/self/fd/{opened[0]}"
        connection = _socket.socket(_socket.AF_UNIX)
        try:
            connection.settimeout(_ANSWER_SECONDS)
            try:
                connection.connect(f"{place}/{name_of(own)}")
            except (FileNotFoundError, ConnectionRefusedError):
                _start(home, opened[0], name_of(own), idle)
                return
            if peer_of_kind(connection, own) and (answer := connection.recv(5))[:1] == READY:
                opened.append(posix.pidfd_open(int.from_bytes(answer[1:])))
                opened.append(posix.open(".", posix.O_PATH))
                opened += posix.pipe()  # The command is killed when the far end of this closes.
                request = (home, dialect, command, argv, posix.environ, inherited)
                _delegate(connection, opened[1], command, request, [*opened[2:4], *inherited])
        finally:
            connection.close()
    except OSError:
        pass
    finally:
        for descriptor in opened:
            posix.close(descriptor)


def kind(pid: int) -> bytes:
    """All that the kernel says of a process which a command cannot take on after a fork."""
    at = f"/proc/{pid}/"
    facts = [line for line in read(at + "status").splitlines() if line.startswith(_RIGHTS)]
    facts += [read(at + "cgroup"), read(at + "limits")]
    for optional in ("attr/current", "sessionid"):
        try:
            facts.append(read(at + optional))
        except OSError as error:
            facts.append(b"%d" % (error.errno or 0))
    facts += [posix.readlink(f"{at}ns/{name}").encode() for name in _NAMESPACES]
    for link in ("root", "exe"):
        status = posix.stat(at + link)
        facts.append(b"%d %d" % (status.st_dev, status.st_ino))
    niceness = posix.getpriority(posix.PRIO_PROCESS, pid)
    facts.append(b"%d %d" % (niceness, posix.sched_getscheduler(pid)))
    return b"\n".join(facts)


def peer_of_kind(connection: _socket.socket, own: bytes) -> int:
    """The pid of the other end, or 0 if it differs from this process."""
    pid, uid, gid = _peer(connection)
    alike = pid and (uid, gid) == (posix.geteuid(), posix.getegid()) and kind(pid) == own
    return pid if alike else 0


def fixed_variables() -> list[bytes]:
    prefixes = _FIXED if sys.flags.ignore_environment else (*_FIXED, b"PYTHON")
    entries = (name + b"=" + value for name, value in posix.environ.items())
    return sorted(entry for entry in entries if entry.startswith(prefixes))


def name_of(own: bytes) -> int:
    """Of the socket at which this process's like are served."""
    text = own + ascii((sys.executable, __file__, fixed_variables())).encode()
    return int.from_bytes(text) % 4_611_686_018_427_387_847  # A prime; hashlib is slow to import.


def read(path: str) -> bytes:
    descriptor = posix.open(path, posix.O_RDONLY)
    try:
        text = b""
        while piece := posix.read(descriptor, 8192):
            text += piece
        return text
    finally:
        posix.close(descriptor)


def _peer(connection: _socket.socket) -> list[int]:
    credentials = connection.getsockopt(_socket.SOL_SOCKET, _socket.SO_PEERCRED, 12)
    return memoryview(credentials).cast("I").tolist()


def _idle_seconds() -> int:
    if b"QYARD_TMPDIR" in posix.environ:
        return 0  # What a job runs must be counted, frozen and ended with it.
    given = posix.environ.get(b"QYARD_WARM", b"").strip().lower()
    if given in (b"", b"yes", b"on", b"true"):
        return _IDLE_SECONDS
    return int(given[:9]) if given.isdigit() else 0


def _suits(dialect: str, command: str, argv: list[str]) -> bool:
    name = f" {command if dialect or not argv else argv[0]} "
    if name in _NEVER or not (dialect or name in _NATIVE):
        return False
    if any(word.startswith(_WORDS_FOR_A_TERMINAL) for word in argv):
        return False
    if posix.isatty(0) and posix.tcgetpgrp(0) != posix.getpgrp():
        return False  # In the background it must stop rather than take what is typed.
    return name not in _NOT_AT_A_TERMINAL or not any(map(posix.isatty, range(3)))


def _inherited() -> list[int]:
    listed = map(int, posix.listdir("/proc/self/fd"))
    return [each for each in listed if posix.access(f"/proc/self/fd/{each}", posix.F_OK)]


def _own_directory(home: str) -> int:
    """Within a site's directory, users can write only to `streams`."""
    base = f"{home}/streams" if posix.access(f"{home}/qyard.toml", posix.F_OK) else home
    path = f"{base}/warm-{posix.geteuid()}"
    if not posix.access(path, posix.F_OK):
        posix.close(_watch_server(home))
        posix.mkdir(path, 0o700)
    directory = posix.open(path, posix.O_RDONLY | posix.O_DIRECTORY | posix.O_NOFOLLOW)
    status = posix.fstat(directory)
    if status.st_uid != posix.geteuid() or status.st_mode & 0o077:
        posix.close(directory)
        raise PermissionError
    return directory


def _delegate(
    connection: _socket.socket, process: int, command: str, request: object, descriptors: list[int]
) -> None:
    came = []

    def forward(number: int, _: object) -> None:
        came.append(number)
        try:
            if number in (_signal.SIGTSTP, _signal.SIGTTIN, _signal.SIGTTOU):
                _signal.pidfd_send_signal(process, _signal.SIGSTOP)
                _signal.signal(number, _signal.SIG_DFL)
                _signal.raise_signal(number)
                _signal.signal(number, forward)
                number = _signal.SIGCONT
            _signal.pidfd_send_signal(process, number)
        except ProcessLookupError:
            pass

    names = "HUP INT QUIT USR1 USR2 ALRM TERM TSTP TTIN TTOU"  # By others, both simply die.
    before = {}
    for number in (getattr(_signal, f"SIG{name}") for name in names.split()):
        if _signal.getsignal(number) != _signal.SIG_IGN:
            before[number] = _signal.signal(number, forward)
    ignored = [number for number in range(1, 32) if _signal.getsignal(number) == _signal.SIG_IGN]
    posix.umask(umask := posix.umask(0))
    body = marshal.dumps(
        (request, umask, ignored, _signal.pthread_sigmask(_signal.SIG_BLOCK, ()))  # type: ignore[arg-type]
    )
    packed = b"".join(each.to_bytes(4, sys.byteorder) for each in descriptors)
    try:
        connection.settimeout(None)
        connection.sendmsg(
            [len(body).to_bytes(4)], [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, packed)]
        )
        connection.sendall(body)
    except OSError:
        answer = DECLINED  # Nothing starts on part of a request.
    else:
        try:
            answer = connection.recv(5)
        except OSError:
            answer = b""
    if answer[:1] != DECLINED:
        _leave(command, answer)
    for number, handler in before.items():
        _signal.signal(number, handler)
    for number in came:
        _signal.raise_signal(number)


def _leave(command: str, answer: bytes) -> None:
    number = int.from_bytes(answer[1:])
    try:
        if answer[:1] == KILLED:
            if number != _signal.SIGKILL:
                _signal.signal(number, _signal.SIG_DFL)
            _signal.raise_signal(number)
        elif answer[:1] != EXITED:
            posix.write(2, f"{command}: the process that ran this command was killed\n".encode())
    finally:
        posix._exit(number if answer[:1] == EXITED else _LOST)


def _watch_server(home: str) -> int:
    """A descriptor of the process that serves the cluster on this host."""
    connection, directory = _socket.socket(_socket.AF_UNIX), posix.open(home, posix.O_PATH)
    try:
        connection.setblocking(False)
        connection.connect(f"/proc/self/fd/{directory}/server.sock")
        return posix.pidfd_open(_peer(connection)[0])
    finally:
        connection.close()
        posix.close(directory)


def _start(home: str, directory: int, name: int, idle: int) -> None:
    """For later commands. It is nobody's child, and keeps nothing of this one's."""
    if _is_within_a_job():
        return
    opened = [_watch_server(home)]
    try:
        for file, flags in (("lock", 0), ("warm.log", posix.O_APPEND)):
            opened.append(
                posix.open(file, posix.O_WRONLY | posix.O_CREAT | flags, 0o600, dir_fd=directory)
            )
        if min(directory, *opened) < 3:
            return  # The numbers of the standard three are needed there.
        if child := posix.fork():
            posix.waitpid(child, 0)
            return
        try:
            if not posix.fork() and _take_place(opened[1], name):
                _become_warm([home, str(name), str(idle)], opened[2], [directory, *opened[:2]])
        finally:
            posix._exit(0)
    finally:
        for descriptor in opened:
            posix.close(descriptor)


def _is_within_a_job() -> bool:
    """One that has cleared its environment."""
    ancestor = posix.getppid()
    while ancestor > 1:
        try:
            title, _, rest = read(f"/proc/{ancestor}/stat").rpartition(b") ")
        except OSError:
            break
        if title.endswith((b"(qyard-runner", b"(qyard-shepherd")):
            return True
        ancestor = int(rest.split()[1])
    return False


def _take_place(lock: int, name: int) -> bool:
    """One byte of the lock file stands for each name, and the first few for the places in all."""

    def take(byte: int) -> bool:
        posix.lseek(lock, byte, 0)
        try:
            posix.lockf(lock, posix.F_TLOCK, 1)
        except OSError:
            return False
        return True

    return take(_MOST_PROCESSES + name % (1 << 30)) and any(map(take, range(_MOST_PROCESSES)))


def _become_warm(words: list[str], log: int, kept: list[int]) -> None:
    import time

    posix.setsid()
    posix.chdir("/")
    nothing = posix.open("/dev/null", posix.O_RDWR)
    for source, target in ((nothing, 0), (nothing, 1), (log, 2)):
        posix.dup2(source, target)
    for descriptor in _inherited():
        posix.set_inheritable(descriptor, descriptor < 3 or descriptor in kept)
    flags = "-EP" if sys.flags.ignore_environment else "-P"
    argv = [sys.executable, flags, "-m", "qyard.cli.warm", *words, *map(str, kept[:2])]
    environment = dict(entry.split(b"=", 1) for entry in fixed_variables())
    posix.execve(sys.executable, [*argv, str(time.time_ns())], environment)
