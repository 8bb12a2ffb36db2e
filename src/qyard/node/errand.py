"""Starting an errand in a fork of its runner, and collecting what it said."""

import os
import signal
import traceback
from collections.abc import Callable
from contextlib import suppress
from importlib import import_module
from typing import NoReturn, TypeVar

import msgspec
from msgspec.structs import replace

from qyard.local.home import SYSTEM_PATH
from qyard.model.errand import ANSWER_BYTES, Errand
from qyard.model.errors import QyardError
from qyard.model.task import Outcome, State
from qyard.model.text import printable
from qyard.node.program import MARKER, LaunchError
from qyard.wire.shepherd import Run

_COMPLAINT_BYTES = 1000


Request = TypeVar("Request")


def request_of(run: Run, kind: type[Request]) -> Request:
    assert run.task.errand
    return msgspec.msgpack.decode(run.task.errand.request, type=kind)


class Child:
    def __init__(self, run: Run, errand: Errand) -> None:
        main: Callable[[Run], bytes] = _command
        if errand.program:  # Imported here, so that the runner's next errand finds it ready.
            main = import_module(f"qyard.node.programs.{errand.program}").main
        self._stdio: list[int] = []
        try:
            self._stdio += (os.memfd_create(name) for name in ("stdin", "stdout", "stderr"))
            os.pwrite(self._stdio[0], errand.request, 0)
            self.pid = os.fork()
        except OSError as error:
            self._close()
            raise LaunchError("cannot make its process", error) from None
        if not self.pid:
            self._be(main, run)

    def _be(self, main: Callable[[Run], bytes], run: Run) -> NoReturn:
        status = 1
        try:
            os.setsid()
            signal.set_wakeup_fd(-1)
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that drafts are removed.
            for target, source in enumerate(self._stdio):
                os.dup2(source, target)
            os.closerange(3, os.sysconf("SC_OPEN_MAX"))
            os.umask(run.spec.umask)
            os.write(1, main(run))
            status = 0
        except (OSError, QyardError) as error:
            os.write(2, os.fsencode(f"\n{error}"))
        except KeyboardInterrupt:
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
            signal.raise_signal(signal.SIGTERM)
        except BaseException:
            os.write(2, os.fsencode(traceback.format_exc()))
        finally:
            os._exit(status)

    def with_its_words(self, outcome: Outcome) -> Outcome:
        _, stdout, stderr = self._stdio
        tail = max(os.fstat(stderr).st_size - _COMPLAINT_BYTES, 0)
        complaint = os.pread(stderr, _COMPLAINT_BYTES, tail).strip().rpartition(b"\n")[2]
        outcome = replace(outcome, answer=os.pread(stdout, ANSWER_BYTES, 0))
        self._close()
        if complaint and outcome.state is State.FAILED:
            return replace(outcome, detail=f"failed: {printable(complaint)}")
        return outcome

    def _close(self) -> None:
        while self._stdio:
            with suppress(OSError):
                os.close(self._stdio.pop())


def _command(run: Run) -> NoReturn:
    errand = run.task.errand
    assert errand
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    own = {b"PATH": SYSTEM_PATH.encode(), b"QYARD_HOME": run.home, b"TMPDIR": run.tmpdir}
    try:
        os.execvpe(errand.argv[0], errand.argv, own | errand.variables | {MARKER: run.tmpdir})
    except OSError as error:
        raise QyardError(f"cannot run {printable(errand.argv[0])}: {error.strerror}") from None
