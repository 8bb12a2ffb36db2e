"""The private folder through which an `Executor` and its jobs pass what does not fit a script."""

import os
import pickle
import shutil
import sys
import tempfile
from contextlib import suppress
from typing import Any, BinaryIO

from msgspec.structs import replace

from qyard.client import call
from qyard.client.options import make_job
from qyard.model.delivery import Staged
from qyard.model.errors import Cause, QyardError
from qyard.model.spec import Submission
from qyard.model.task import State, Task
from qyard.model.templates import literal
from qyard.model.text import quoted

_INLINE_BYTES = 16 << 10
"""The server keeps scripts for good, so a larger call is staged."""
_LAST_WORDS_BYTES = 2000

_SCRIPT = """\
if __name__ == "__main__":
    import sys
    sys.path[:] = {path!a}
    from qyard.client.call import main
    sys.exit(main({call!a}))
"""


class JobError(QyardError):
    """A function's job gave no answer. `state` says how it ended."""

    def __init__(self, message: str, job: int = 0, state: State = State.FAILED) -> None:
        super().__init__(message, Cause.ENDED)
        self.job, self.state = job, state


class RemoteTraceback(Exception):
    """The `__cause__` of an exception that a function raised in its job."""


class CallFiles:
    def __init__(self, parent: str) -> None:
        try:
            self.path = tempfile.mkdtemp(prefix=".qyard-calls-", dir=os.path.abspath(parent))
        except OSError as error:
            message = f"cannot make a folder in {quoted(parent, 200)}: {error.strerror}"
            raise QyardError(f"{message}; name another with Executor(folder=...)") from None
        # Whatever happens to its path, answers are only read from this very folder.
        self._folder = os.open(self.path, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)

    def remove(self) -> None:
        os.close(self._folder)
        shutil.rmtree(self.path, ignore_errors=True)

    def job_for(self, pickled: bytes, options: dict[str, Any]) -> Submission:
        """The function's output is the job's stderr, because its stdout is the answer."""
        inline = len(pickled) <= _INLINE_BYTES
        path = list(map(os.path.abspath, sys.path))
        own = literal(os.fsencode(self.path))
        ours: dict[str, Any] = {
            "stdout": own + b"/{job}.answer",
            "stderr": options.get("stdout") or own + b"/{job}.log",
            "shell": options.get("shell") or sys.executable,
        }
        script = _SCRIPT.format(path=path, call=pickled if inline else None)
        job = make_job(script=script, **options | ours)
        if inline:
            return job
        descriptor, name = tempfile.mkstemp(".call", dir=self.path)
        with open(descriptor, "wb") as file:
            file.write(pickled)
        staged = Staged(b"{tmpdir}/" + call.STAGED_NAME.encode(), "", literal(os.fsencode(name)))
        return replace(job, spec=replace(job.spec, stage_in=(*job.spec.stage_in, staged)))

    def collect(self, task: Task) -> tuple[Any, BaseException | None]:
        """The result of a job that has ended, or its exception. What it printed is passed on."""
        last_words = self._echo(f"{task.job}.log")
        answer = None
        if task.state in (State.COMPLETED, State.FAILED):
            with suppress(FileNotFoundError), self._open(f"{task.job}.answer") as file:
                answer = call.last_answer(file)
        if answer is None or answer.restarts != task.restarts:
            return None, JobError(self._why_none(task, last_words), task.job, task.state)
        if not answer.traceback:
            return pickle.loads(answer.pickled), None
        try:
            error = pickle.loads(answer.pickled)
        except Exception:
            said = answer.traceback.strip().splitlines()[-1]
            message = f"job {task.job} raised what cannot be pickled: {said}"
            error = JobError(message, task.job, task.state)
        error.__cause__ = RemoteTraceback(f"in job {task.job} on {task.node}\n{answer.traceback}")
        return None, error

    def forget(self, task: Task) -> None:
        staged = (os.path.basename(each.remote) for each in task.spec.stage_in[-1:])
        for name in (b"%d.log" % task.job, b"%d.answer" % task.job, *staged):
            with suppress(OSError):
                os.unlink(name, dir_fd=self._folder)

    def _open(self, name: str) -> BinaryIO:
        descriptor = os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=self._folder)
        if os.fstat(descriptor).st_uid != os.getuid():
            os.close(descriptor)
            raise QyardError(f"{quoted(name)} in {self.path} is another user's", Cause.DENIED)
        return open(descriptor, "rb")

    def _echo(self, name: str) -> str:
        """Returns the end of it."""
        text = ""
        with suppress(FileNotFoundError), self._open(name) as file:
            while lines := file.readlines(1 << 20):
                text = b"".join(lines).decode(errors="replace")
                with suppress(OSError, ValueError):  # A closed stderr must not cost the result.
                    print(text, end="", file=sys.stderr, flush=True)
        return text[-_LAST_WORDS_BYTES:].strip()

    def _why_none(self, task: Task, last_words: str) -> str:
        detail = task.outcome.detail if task.outcome else ""
        if task.delivery and task.delivery.undelivered:
            parcel = task.delivery.undelivered[0]
            detail = f"{detail or 'completed'}, but its answer was {parcel.whereabouts}"
        elif not detail and not os.path.exists(f"{self.path}/{task.job}.answer"):
            detail = (
                f"completed, but its answer is not in {self.path}: if node {task.node} does not "
                "share that folder, name one that it does with Executor(folder=...)"
            )
        ending = f"; its last words:\n{last_words}" if task.state is State.FAILED else ""
        return f"job {task.job} {detail or 'exited without an answer'}{ending * bool(last_words)}"
