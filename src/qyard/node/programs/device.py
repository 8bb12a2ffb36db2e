"""Serves one job on a device. All of it runs as the job's owner, who also opens the device."""

import errno
import io
import os
import re
import shutil
import signal
import subprocess
import tempfile
from contextlib import ExitStack, suppress
from typing import IO

import msgspec

from qyard.local.home import SYSTEM_PATH, Home
from qyard.model import bounds, templates
from qyard.model.devices import DEVICE_FAULTS, TRY_AGAIN, Result, split_command
from qyard.model.site import Device
from qyard.model.text import printable
from qyard.model.units import format_signal
from qyard.node.errand import request_of
from qyard.node.program import MARKER
from qyard.wire.shepherd import Run

_LP = "lp -s -d {printer} -n {copies} -t {name} -- {files}"
_COMPLAINT_BYTES = 400
_LPSTAT_SECONDS = 60


def main(run: Run) -> bytes:
    device = request_of(run, Device)
    files: list[bytes] = []
    return msgspec.msgpack.encode(_spool(run, files) or _serve(run, device, files))


def _spool(run: Run, files: list[bytes]) -> Result | None:
    """Before the device is opened, so that it never gets half of a job."""
    data = run.spec.data
    assert data
    with ExitStack() as stack:
        source: IO[bytes] = io.BytesIO(run.payload.data)
        if data.upload:
            home = Home(os.fsdecode(run.home))
            fetch = subprocess.Popen(
                [*home.python, "-m", "qyard", "device", "data", str(run.task.job)],
                env={b"QYARD_HOME": run.home, b"PATH": SYSTEM_PATH.encode(), MARKER: run.tmpdir},
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
            )
            source = stack.enter_context(fetch).stdout or source
        for position, (name, left) in enumerate(zip(run.payload.argv, data.sizes, strict=True)):
            plain = re.sub(rb"[^\w.]", b"_", name)[-100:]
            files.append(b"%s/%d-%s" % (run.tmpdir, position + 1, plain))
            with open(files[-1], "wb") as file:
                while left and (piece := source.read(min(left, bounds.MIB))):
                    left -= file.write(piece)
            if left:
                complaint = _last_line(fetch.communicate()[1]) if data.upload else ""
                is_passing = data.upload and fetch.returncode == TRY_AGAIN
                return Result(
                    "retry" if is_passing else "job failed", complaint or "data is missing"
                )
    return None


def _serve(run: Run, device: Device, files: list[bytes]) -> Result:
    # Never created and never truncated. Like a printer that is offline, a FIFO may make it wait.
    path = device.path or os.devnull
    try:
        descriptor = os.open(path, os.O_WRONLY | os.O_APPEND | os.O_NOCTTY)
    except OSError as error:
        return _trouble(f"cannot open {printable(path)}", error)
    if words := split_command(_LP if device.printer else device.server):
        return _run_server(run, device, words, files, descriptor)
    try:
        with open(descriptor, "wb") as sink:
            _copy(files * run.spec.copies, sink)
    except OSError as error:
        return Result("device failed", f"cannot write {printable(path)}: {error.strerror}")
    return Result("done")


def _trouble(what: str, error: OSError) -> Result:
    """That one user lacks a right must not take the device from the others."""
    detail = f"{what}: {error.strerror}"
    if error.errno in (errno.EACCES, errno.EPERM, errno.E2BIG):
        return Result("job failed", detail)
    is_passing = error.errno in (errno.EBUSY, errno.EAGAIN, errno.ENOMEM, errno.ETXTBSY)
    return Result("retry" if is_passing else "device failed", detail)


def _copy(files: list[bytes], sink: IO[bytes]) -> None:
    for path in files:
        with open(path, "rb") as file:
            shutil.copyfileobj(file, sink)


def _run_server(
    run: Run, device: Device, words: list[str], files: list[bytes], descriptor: int
) -> Result:
    spec, environment = run.spec, _environment(run, device)
    known: templates.Facts = {
        **templates.facts(run.task),
        b"copies": spec.copies,
        b"form": spec.form.encode(),
        b"device": device.name.encode(),
        b"printer": device.printer.encode(),
    }
    # A program that is not told the number of copies gets the files so many times.
    files = files if any("{copies}" in word for word in words) else files * spec.copies
    argv: list[bytes] = []
    for word in words:
        argv += files if word == "{files}" else [templates.expand(word.encode(), known)]
    with tempfile.TemporaryFile(dir=run.tmpdir) as said:
        try:
            server = subprocess.Popen(
                argv, stdin=subprocess.PIPE, stdout=descriptor, stderr=said, env=environment
            )
        except OSError as error:
            return _trouble(f"cannot run {printable(argv[0])}", error)
        os.close(descriptor)
        assert server.stdin
        with suppress(BrokenPipeError), server.stdin as sink:
            _copy([] if "{files}" in words else files, sink)
        status = server.wait()
        said.seek(max(said.seek(0, os.SEEK_END) - _COMPLAINT_BYTES, 0))
        complaint = _last_line(said.read())
    if not status:
        return Result("done")
    ending = f"was killed by {format_signal(-status)}" if status < 0 else f"exited with {status}"
    detail = f"its server program {ending}" + f" ({complaint})" * bool(complaint)
    is_out = device.printer and status > 0 and not _takes_jobs(device.printer, environment)
    if is_out or status in (*DEVICE_FAULTS, -signal.SIGPIPE):
        return Result("device failed", detail)
    code = 128 - status if status < 0 else status
    return Result("retry" if status == TRY_AGAIN else "job failed", detail, code)


def _environment(run: Run, device: Device) -> dict[bytes, bytes]:
    own = {
        b"PATH": SYSTEM_PATH.encode(),
        b"HOME": os.path.expanduser(b"~"),
        b"USER": os.fsencode(run.task.owner.name),
        b"TMPDIR": run.tmpdir,
        b"QYARD_HOME": run.home,
        b"QYARD_JOB_ID": b"%d" % run.task.job,
        b"QYARD_JOB_NAME": run.spec.name,
        b"QYARD_DEVICE": device.name.encode(),
        b"QYARD_FORM": run.spec.form.encode(),
    }
    given = {name.encode(): value.encode() for name, value in device.variables.items()}
    return own | given | {MARKER: run.tmpdir}


def _takes_jobs(printer: str, environment: dict[bytes, bytes]) -> bool:
    """`lp` exits with 1 whether the printer or the document is at fault."""
    try:
        told = subprocess.run(
            ["lpstat", "-a", printer],
            env=environment | {b"LC_ALL": b"C"},
            capture_output=True,
            timeout=_LPSTAT_SECONDS,
            check=True,
        ).stdout
    except (OSError, subprocess.SubprocessError):
        return False
    return told.split()[1:2] == [b"accepting"]


def _last_line(text: bytes) -> str:
    return printable(text.strip().rpartition(b"\n")[2])
