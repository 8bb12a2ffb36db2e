"""The verbs with which a client acts on jobs."""

import os
from collections.abc import Iterable
from typing import TYPE_CHECKING, Unpack

from qyard.client.channel import Channel
from qyard.model import actions
from qyard.model.errors import Cause, QyardError
from qyard.model.filters import Filter
from qyard.model.indices import Ref, parse_ref
from qyard.model.task import LIVE, UNSUCCESSFUL
from qyard.model.text import quoted
from qyard.wire import requests as rq

if TYPE_CHECKING:
    from qyard.client.options import JobOptions

JobId = int | str | Ref
JobIds = JobId | Iterable[JobId]


def to_ref(job: JobId) -> Ref:
    if isinstance(job, Ref | str):
        return job if isinstance(job, Ref) else parse_ref(job)
    if isinstance(job, bool) or not hasattr(job, "__index__"):
        raise QyardError(f"{quoted(repr(job))} is not a job id such as 12 or '12_3'")
    return Ref(int(job))


def to_refs(jobs: JobIds) -> list[Ref]:
    if isinstance(jobs, str | bytes) or not isinstance(jobs, Iterable):
        return [to_ref(os.fsdecode(jobs) if isinstance(jobs, bytes) else jobs)]
    return list(map(to_ref, jobs))


class Controls:
    """Part of `Client`.

    Each verb takes one id or several, and returns how many tasks it reached. It acts on all that
    it can, and then raises the first refusal.
    """

    _channel: Channel

    def control(self, action: actions.Action, jobs: JobIds) -> list[actions.Result]:
        """One result for each id; one that fails does not keep the action from the others."""
        return self._channel.call(rq.Control(action, to_refs(jobs)), rq.Results).results

    def cancel(self, jobs: JobIds) -> int:
        """End jobs. One that has ended already is no error."""
        return _reached(self.control(actions.Cancel(), jobs), Cause.ENDED)

    def hold(self, jobs: JobIds) -> int:
        """Keep pending jobs from starting."""
        return _reached(self.control(actions.PutOnHold(), jobs))

    def release(self, jobs: JobIds) -> int:
        return _reached(self.control(actions.Release(), jobs))

    def suspend(self, jobs: JobIds) -> int:
        return _reached(self.control(actions.Suspend(), jobs))

    def resume(self, jobs: JobIds) -> int:
        return _reached(self.control(actions.Resume(), jobs))

    def requeue(self, jobs: JobIds, *, hold: bool = False) -> int:
        """Run jobs again from the start, under the same id. Running ones are stopped first."""
        return _reached(self.control(actions.Requeue(hold=hold), jobs))

    def rerun(self, jobs: JobIds) -> int:
        """Run again only the tasks that ended without completing."""
        return _reached(self.control(actions.Requeue(UNSUCCESSFUL), jobs))

    def signal(self, jobs: JobIds, signal: int | str) -> int:
        """To every process of running jobs."""
        from qyard.model.units import parse_signal

        number = parse_signal(signal) if isinstance(signal, str) else int(signal)
        return _reached(self.control(actions.SendSignal(number), jobs))

    def alter(self, jobs: JobIds, **options: "Unpack[JobOptions]") -> int:
        """Change what jobs ask for."""
        from qyard.client.jobs import checked_directory
        from qyard.client.options import changes_of

        if not (changes := changes_of(options)):
            raise QyardError("nothing to change: give an option, such as time_limit")
        if "directory" in changes:
            changes["directory"] = checked_directory(os.fsencode(changes["directory"]))
        return _reached(self.change(changes, to_refs(jobs)))

    def change(self, changes: dict[str, object], refs: list[Ref]) -> list[actions.Result]:
        """With what `job_words.settled` gives."""
        from qyard.client.job_shape import SHAPING, shaped

        if isinstance(resources := changes.get("resources"), dict):
            changes = changes | {"resources": {name: n or None for name, n in resources.items()}}
        if not changes.keys() & {"cpus", *SHAPING}:
            return self.control(actions.Alter(changes), refs)
        results = []
        for ref in refs:  # What these options mean depends on the shape that each job has.
            pages = self._channel.pages(rq.ListTasks(Filter(refs=(ref,), states=LIVE)), rq.TaskPage)
            rows = [task for page in pages for task in page.tasks]
            action = actions.Alter(shaped(changes, rows[-1].spec if rows else None))
            results += self.control(action, ref)
        return results


def _reached(results: list[actions.Result], harmless: Cause | None = None) -> int:
    for result in results:
        if result.cause and result.cause is not harmless:
            raise QyardError(result.message, result.cause)
    return sum(result.tasks for result in results)
