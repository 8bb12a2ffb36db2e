"""Starting the processes of a job or step. All that touches a user's paths happens here."""

import errno
import fcntl
import os
import resource
import signal
import subprocess
import termios
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache, lru_cache, partial

from qyard.model import templates
from qyard.model.spec import JobSpec, Payload, Size, unpack_environment
from qyard.model.templates import Facts, expand, expand_path
from qyard.model.text import quoted
from qyard.node.binding import Affinity, show_gpus
from qyard.node.facts import Variables, file_text
from qyard.stream.job_end import JobEnd
from qyard.wire.shepherd import Run
from qyard.wire.stream import STDERR, STDOUT

MARKER = b"QYARD_TMPDIR"
"""Its value is unique to an attempt, so it finds processes whose shepherd has died."""

_SHELLS = (b"/bin/bash", b"/bin/sh")
_IGNORED = (signal.SIGPIPE, signal.SIGXFSZ)
"""By Python, and so by its children unless they are told otherwise."""
_NO_OPEN_MPI = b"OMPI_MCA_ess_singleton_server"
_NO_OPEN_MPI_WORDS = b"file:(qyard: Open MPI cannot join ranks that are started so. Use mpirun.)"
"""Open MPI reads this only where it would run as rank 0 of 1, and then stops and prints it."""
_OF_ANOTHER_RUN = (
    *(b"QYARD_HOSTFILE", b"QYARD_STEP", b"QYARD_RANK", b"QYARD_RANKS", b"QYARD_LOCAL_RANK"),
    *(b"QYARD_TASK_INDEX", b"QYARD_DISPLAY", b"PMI_FD", b"PMI_RANK", b"PMI_SIZE", _NO_OPEN_MPI),
    *(b"QYARD_GROUP%d" % group for group in range(4)),
)
_variables = Variables()


@lru_cache(maxsize=1)
def _inherited(packed: bytes) -> dict[bytes, bytes]:
    environment = unpack_environment(packed)
    for name in _OF_ANOTHER_RUN:
        environment.pop(name, None)
    return environment


class LaunchError(Exception):
    def __init__(self, what: str, error: OSError, exit_code: int | None = None) -> None:
        super().__init__(f"could not start: {what}: {error.strerror or error}")
        self.exit_code = exit_code
        self.errno = error.errno


def prepare(run: Run, known: Facts) -> None:
    """Make the private directory and the files in it."""
    files = run.payload.files
    if run.task.spec.layout and run.step is None:
        files = {templates.HOST_FILE: b"{each_slot}{host}\n"} | files
    try:
        if run.step is None:
            os.mkdir(run.tmpdir, 0o700)
        for name, template in files.items():
            with open(b"%s/.%s" % (run.tmpdir, name.encode()), "wb") as file:
                file.write(file_text(run, template, known))
                if template.startswith(b"#!"):
                    os.fchmod(file.fileno(), 0o700)
    except OSError as error:
        raise LaunchError(f"cannot make its TMPDIR {quoted(run.tmpdir, 200)}", error) from None
    for directory in run.groups.values() if run.step is None and not run.task.errand else ():
        try:
            os.mkdir(directory, 0o700)
        except OSError as error:
            raise LaunchError(f"cannot make {quoted(directory, 200)}", error) from None
    if len(run.places) > 1:
        _empty_outputs(run, known)


@contextmanager
def first_tmpdir_here(run: Run) -> Iterator[None]:
    """A link to this node's, for launchers that copy the first node's variables to all ranks."""
    first = run.task.parts[0].tmpdir if run.part else b""
    with ExitStack() as linked:
        with suppress(OSError):
            try:
                os.symlink(run.tmpdir, first)
                linked.callback(_unlink, first)
            except FileExistsError:  # The nodes may share a file system.
                if os.lstat(first).st_uid != os.lstat(run.tmpdir).st_uid:
                    cause = OSError(0, f"another user has taken it on {run.share.node}")
                    raise LaunchError(
                        f"cannot use its TMPDIR {quoted(first, 200)}", cause
                    ) from None
        yield


def _unlink(path: bytes) -> None:
    with suppress(OSError):
        os.unlink(path)


def _empty_outputs(run: Run, known: Facts) -> None:
    """Before any node of a step starts a rank, which may write to the same file."""
    for template in (run.spec.stdout, run.spec.stderr):
        for local_rank, rank in enumerate(run.place.ranks):
            if template and templates.truncates(run.task, run.spec, template):
                own = {**known, b"rank": rank, b"local_rank": local_rank}
                with suppress(OSError):
                    os.truncate(expand_path(template, run.spec.directory, own), 0)


def start(
    run: Run,
    known: dict[bytes, bytes | int],
    stream: JobEnd | None,
    affinity: Affinity,
    pids: list[int],
) -> None:
    """Start each rank in a session of its own. `pids` has those started, even after a failure."""
    spec = run.spec
    argv = command_line(spec, run.payload, run.script_path)
    os.umask(spec.umask)
    try:
        os.chdir(run.spec.directory)
    except OSError as error:
        raise LaunchError(f"cannot enter {quoted(run.spec.directory, 200)}", error) from None
    try:
        with ExitStack() as shared:
            outputs: dict[bytes, int] = {}
            display = stream.open_display() if stream else {}
            for local_rank, rank in enumerate(run.place.ranks):
                known[b"rank"], known[b"local_rank"] = rank, local_rank
                with ExitStack() as own:
                    if stream and run.payload.terminal and rank == 0:
                        own.callback(os.close, slave := _terminal(stream, run.payload.terminal))
                        stdio = slave, slave, slave
                    else:
                        stdio = _open_stdio(run, known, stream, outputs, shared, own)
                    environment = _environment(run, known) | display
                    if stream and run.payload.spread.pmi:
                        own.callback(os.close, pmi := stream.stdio.pmi_socket(rank))
                        environment[b"PMI_FD"], environment[b"PMI_RANK"] = b"%d" % pmi, b"%d" % rank
                        environment[b"PMI_SIZE"] = b"%d" % spec.ranks
                    cores = (
                        run.place.cores_of(local_rank) if run.payload.spread.pin != "never" else ()
                    )
                    affinity.keep_to(cores or run.share.cores)
                    pids.append(_spawn(run, argv, environment, stdio, first=rank == 0))
    except OSError as error:
        raise LaunchError("cannot set up its input and output", error) from None
    finally:
        os.chdir("/")


def _terminal(stream: JobEnd, size: Size) -> int:
    try:
        return stream.stdio.terminal(size)
    except OSError as error:
        if error.errno == errno.ENOSPC:  # The usual words for it speak of a disk.
            error = OSError(error.errno, "the node has none left; see kernel.pty.max")
        raise LaunchError("could not allocate PTY", error) from None


def command_line(spec: JobSpec, payload: Payload, script_path: bytes) -> list[bytes]:
    shell, script, argv = spec.shell, payload.script, payload.argv
    if script is None:
        return [shell, b"-c", b" ".join(argv)] if shell else list(argv)
    # Reading "#!" here lets the spool be on a file system that forbids execution.
    named = script[2:].partition(b"\n")[0].strip().split(None, 1) if script[:2] == b"#!" else []
    interpreter = [shell] if shell else named or [next(filter(os.path.exists, _SHELLS), b"sh")]
    return [*interpreter, script_path, *argv]


def _environment(run: Run, known: Facts) -> dict[bytes, bytes]:
    task = run.task
    environment = _inherited(run.payload.environment).copy()
    environment[b"PWD"] = run.spec.directory
    environment[b"TMPDIR"] = environment[MARKER] = run.tmpdir
    for group, directory in run.groups.items():
        environment[b"QYARD_GROUP" + group.encode()] = directory
    environment[b"QYARD_HOME"] = run.home
    environment[b"QYARD_JOB_ID"] = task.job_id().encode()
    environment[b"QYARD_JOB_NUMBER"] = b"%d" % task.job
    environment[b"QYARD_JOB_NAME"] = task.spec.name
    environment[b"QYARD_CPUS"] = b"%d" % run.share.cpus
    environment[b"QYARD_RESTARTS"] = b"%d" % task.restarts
    if task.array:
        environment[b"QYARD_TASK_INDEX"] = b"%d" % task.indices.first
    environment[b"QYARD_NODE"] = run.share.node.encode()
    environment[b"QYARD_NODES"] = ",".join(share.node for share in task.allocation).encode()
    if task.spec.layout:
        environment[b"QYARD_HOSTFILE"] = b"%s/.%s" % (run.tmpdir, templates.HOST_FILE.encode())
    if run.step is not None:
        environment[b"QYARD_STEP"] = b"%d" % run.step
    if run.step is not None or run.spec.ranks > 1:
        for name in (b"rank", b"ranks", b"local_rank"):
            environment[b"QYARD_" + name.upper()] = expand(b"{%s}" % name, known)
    if run.spec.ranks > 1:
        environment[_NO_OPEN_MPI] = _NO_OPEN_MPI_WORDS
    if len(task.allocation) > 1:  # MPICH would give every rank the first node's variables.
        environment.setdefault(b"HYDRA_ENV", b"none")
    if run.share.cores:  # Open MPI would bind its ranks from core 0 up, whoever has that.
        environment.setdefault(b"OMPI_MCA_hwloc_base_binding_policy", b"none")
    gpus = run.place.gpus or run.share.gpus
    if each := run.payload.spread.gpus_per_rank:
        gpus = gpus[int(known[b"local_rank"]) * each :][:each]
    show_gpus(environment, run.gpus, gpus, run.share.gpu_part)
    variables = _variables.expanded(run.payload.variables, known)
    environment |= variables
    for name in [name for name, value in variables.items() if not value]:
        if run.payload.variables[name].endswith(b"_if_any}"):
            del environment[name]
    return environment


def _open_stdio(
    run: Run,
    known: Facts,
    stream: JobEnd | None,
    outputs: dict[bytes, int],
    shared: ExitStack,
    own: ExitStack,
) -> tuple[int, int, int]:
    spec, rank = run.spec, int(known[b"rank"])
    pipes = stream.stdio if stream and not run.payload.terminal else None

    def closed_by(stack: ExitStack, descriptor: int) -> int:
        stack.callback(os.close, descriptor)
        return descriptor

    def output(template: bytes, channel: int) -> int:
        if not template:
            return closed_by(own, pipes.output_pipe(channel, rank)) if pipes else _null()
        path = expand_path(template, spec.directory, known)
        if path not in outputs:
            truncate = len(run.places) == 1 and templates.truncates(run.task, run.spec, template)
            outputs[path] = closed_by(shared, _open_output(path, truncate))
        return outputs[path]

    # stderr comes first, so that it is there to explain a failure with the other two.
    stderr = output(spec.stderr or spec.stdout, STDERR)
    stdout = output(spec.stdout, STDOUT)
    if not spec.stdin:
        reads = rank == 0 or run.payload.spread.stdin == "all"
        return closed_by(own, pipes.input_pipe()) if pipes and reads else _null(), stdout, stderr
    path = expand_path(spec.stdin, spec.directory, known)
    try:
        return closed_by(own, os.open(path, os.O_RDONLY | os.O_NOCTTY)), stdout, stderr
    except OSError as error:
        raise LaunchError(f"cannot read {quoted(path, 200)}", error) from None


@cache
def _null() -> int:
    return os.open(os.devnull, os.O_RDWR)


def _open_output(path: bytes, truncate: bool) -> int:
    flags = os.O_WRONLY | os.O_CREAT | os.O_APPEND | os.O_NOCTTY | (os.O_TRUNC if truncate else 0)
    try:
        try:
            return os.open(path, flags, 0o666)
        except FileNotFoundError:
            os.makedirs(os.path.dirname(path), exist_ok=True)
            return os.open(path, flags, 0o666)
    except OSError as error:
        raise LaunchError(f"cannot write {quoted(path, 200)}", error) from None


def append_line(path: bytes, line: bytes) -> None:
    """As well as it can be done: the job's record says the same."""
    with suppress(OSError):
        flags = os.O_WRONLY | os.O_CREAT | os.O_APPEND | os.O_NOCTTY | os.O_NONBLOCK
        descriptor = os.open(path, flags, 0o666)
        try:
            os.write(descriptor, line)
        finally:
            os.close(descriptor)


def _spawn(
    run: Run,
    argv: list[bytes],
    environment: dict[bytes, bytes],
    stdio: tuple[int, int, int],
    *,
    first: bool,
) -> int:
    limits, on_terminal = run.spec.process_limits, first and run.payload.terminal is not None
    if run.data_limit:
        limits = {"data": run.data_limit} | limits
    try:
        if not (limits or run.spec.nice or on_terminal):
            # Takes a third less time than `Popen`, but can set no limits and give no terminal.
            os.putenv(b"PATH", environment.get(b"PATH", os.defpath.encode()))
            moves = [(os.POSIX_SPAWN_DUP2, source, target) for target, source in enumerate(stdio)]
            return os.posix_spawnp(
                argv[0], argv, environment, file_actions=moves, setsid=True, setsigdef=_IGNORED
            )
        process = subprocess.Popen(
            argv,
            stdin=stdio[0],
            stdout=stdio[1],
            stderr=stdio[2],
            env=environment,
            pass_fds=[int(environment[b"PMI_FD"])] if b"PMI_FD" in environment else [],
            start_new_session=True,
            preexec_fn=partial(_restrict, run.spec.nice, limits, on_terminal),
        )
    except ValueError:
        raise LaunchError(
            "cannot run it", OSError(0, "its #! line holds a NUL byte"), 126
        ) from None
    except OSError as error:
        status = 127 if isinstance(error, FileNotFoundError) else 126
        raise LaunchError(f"cannot run {quoted(argv[0], 200)}", error, status) from None
    process.returncode = 0  # The runner reaps it along with the orphans.
    return process.pid


def _restrict(nice: int, limits: dict[str, int], on_terminal: bool) -> None:
    if on_terminal:
        fcntl.ioctl(0, termios.TIOCSCTTY, 0)
    os.nice(nice)
    for name, limit in limits.items():
        kind = getattr(resource, f"RLIMIT_{name.upper()}")
        hard = resource.getrlimit(kind)[1]
        allowed = limit if hard == resource.RLIM_INFINITY else min(limit, hard)
        resource.setrlimit(kind, (allowed, allowed))
