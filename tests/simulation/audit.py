"""The promises, judged by the programs that really ran and by what their users were told."""

from collections import Counter
from dataclasses import dataclass, field

from qyard.model.spec import Condition, JobSpec
from qyard.model.task import LIVE, State

GIB = 1 << 30
MEMORY = 4 * GIB
LICENCES = {"a": 2, "b": 1}
QUEUES = {"open": {}, "few": {"run_limit": 2}, "fair": {"user_run_limit": 1, "cpu_limit": 3}}

_MISHAPS = (State.LOST, State.SIGNALLED, State.LAUNCH_FAILED)

LOST, TWICE, EXCEEDED, ENDLESS, UNTRUE = "lost", "twice", "exceeded", "never ends", "untrue"


@dataclass
class Job:
    spec: JobSpec
    script: object
    indices: list[int]
    held: bool
    id: int = 0
    """Once its user has been told it."""
    cancelled: bool = False
    requeued: bool = False
    paused: bool = False
    last_attempts: dict | None = None
    """By index, when its user was told that it is cancelled."""
    runs: dict = field(default_factory=dict)
    """By index, the programs that were started on its first node."""


class Audit:
    def __init__(self, kernel):
        self._kernel = kernel
        self.jobs = {}
        """By name."""
        self.stored_rows = None
        """A function that gives those of a job."""
        self.disturbed = set()
        """The names of the nodes on which a shepherd, a runner or the power has failed."""
        self.running = []
        self.started = set()

    def began(self, program):
        task, fail = program.task, self._kernel.fail
        job, index = self.jobs[task.spec.name], task.indices.first
        what = f"job {task.id}, attempt {task.attempt}, on {program.host.name}"
        self._kernel.note(f"{what} begins")
        program.at_exit.append(lambda: self._ended(program, what))
        if (start := (task.spec.name, index, task.attempt, program.part)) in self.started:
            fail(TWICE, f"{what} has run before")
        self.started.add(start)
        for other in self.running:
            if other.task.key == task.key and other.task.attempt != task.attempt:
                fail(TWICE, f"{what} begins beside attempt {other.task.attempt}")
        self.running.append(program)
        if not program.part:
            runs = job.runs.setdefault(index, [])
            runs.append(program)
            if sum(not self._excuses_rerun(job, run) for run in runs[:-1]) > job.spec.retries:
                fail(TWICE, f"{what} has no reason to run again")
        if job.held:
            fail(UNTRUE, f"{what} is held")
        if job.last_attempts is not None and task.attempt > job.last_attempts[index]:
            fail(UNTRUE, f"{what} was made after its cancel")
        self._check_dependencies(job, what)
        for name, used, limit in self._measures(program, self.running):
            if used > limit and self._is_over_without_strays(program, name):
                fail(EXCEEDED, f"with {what}, {name} is {used} of {limit}")

    def _excuses_rerun(self, job, run):
        nodes = {share.node for share in run.task.allocation}
        mishap = run.task.lease or nodes & self.disturbed or len(nodes) > 1
        return job.spec.rerunnable and bool(job.requeued or mishap)

    def _ended(self, program, what):
        self.running.remove(program)
        self._kernel.note(f"{what} ends with {program.status}")

    def _check_dependencies(self, job, what):
        for dependency in job.spec.dependencies:
            (awaited,) = (each for each in self.jobs.values() if each.id == dependency.job)
            for index in awaited.indices:
                runs = awaited.runs.get(index, [])
                if any(run.alive and not self._is_stray(run) for run in runs):
                    self._kernel.fail(UNTRUE, f"{what} begins while job {awaited.id} runs")
                if dependency.condition is Condition.OK and not any(map(_succeeded, runs)):
                    self._kernel.fail(UNTRUE, f"{what} begins, and job {awaited.id} has failed")

    def _measures(self, program, running):
        task, node = program.task, program.host
        here = [each.share for each in running if each.host is node]
        yield "the node's CPUs", sum(share.cpus for share in here), node.cpus
        yield "the node's memory", sum(share.memory for share in here), MEMORY
        tasks = list({each.task.key: each.task for each in running}.values())
        for name, count in LICENCES.items():
            yield f"licence {name}", sum(t.spec.resources.get(name, 0) for t in tasks), count
        if task.spec.throttle:
            yield "the throttle", sum(t.job == task.job for t in tasks), task.spec.throttle
        in_queue = [each for each in tasks if each.spec.queue == task.spec.queue]
        used = {
            "run_limit": len(in_queue),
            "user_run_limit": sum(each.owner.uid == task.owner.uid for each in in_queue),
            "cpu_limit": sum(each.cpus for each in in_queue),
        }
        for name, limit in QUEUES[task.spec.queue].items():
            yield name, used[name], limit

    def _is_stray(self, program):
        """A part that the server has written off, for good, because its node fell silent."""
        task = program.task
        rows = (row for row in self.stored_rows(task.job) if row.key == task.key)
        return len(task.allocation) > 1 and any(
            row.state not in LIVE or program.share not in row.held for row in rows
        )

    def _is_over_without_strays(self, program, measure):
        """Its own node knows of a stray, so there it counts."""
        if measure.startswith("the node's"):
            return True
        if self._is_stray(program):
            return False
        counted = [each for each in self.running if not self._is_stray(each)]
        measures = self._measures(program, counted)
        return any(used > limit for name, used, limit in measures if name == measure)

    def cancel_confirmed(self, job):
        rows = self.stored_rows(job.id)
        job.last_attempts = Counter({i: row.attempt for row in rows for i in row.indices.expand()})

    def unfinished(self):
        rows = (row for job in self.jobs.values() for row in self.stored_rows(job.id))
        return [
            f"job {row.id} (row {row.key}) is {row.state} {row.holds or ''}"
            for row in rows
            if row.state in LIVE
        ]

    def close(self, next_job):
        """Once all is over."""
        fail = self._kernel.fail
        for name, job in self.jobs.items():
            rows = [row for row in self.stored_rows(job.id) if row.spec.name == name]
            if [index for row in rows for index in row.indices.expand()] != job.indices:
                fail(LOST, f"job {job.id} was accepted, and the store lacks it")
            for row in rows:
                for index in row.indices.expand():
                    self._check_ending(job, row, job.runs.get(index, []))
        if next_job != 1 + sum(len(job.indices) for job in self.jobs.values()):
            fail(TWICE, "more jobs were queued than were submitted")

    def _check_ending(self, job, row, runs):
        fail, what = self._kernel.fail, f"job {row.id} is {row.state} ({row.outcome.detail})"
        shared = job.spec.layout is not None
        if row.state is State.COMPLETED and not any(map(_succeeded, runs)):
            fail(LOST, f"{what}, and never ran to its end")
        elif row.state is State.FAILED and not any(run.status > 0 for run in runs):
            fail(UNTRUE, f"{what}, and never failed")
        elif row.state is State.CANCELLED and not (job.cancelled or job.spec.dependencies):
            fail(LOST, f"{what}, and nobody wished that")
        elif row.state is State.TIMEOUT and not 0 < job.spec.time_limit < job.script.seconds:
            if not (shared or job.paused):
                fail(UNTRUE, f"{what}, and was within its limit")
        elif row.state in _MISHAPS and not shared and row.node not in self.disturbed:
            fail(LOST, f"{what}, and nothing befell {row.node}")


def _succeeded(run):
    return not run.alive and run.status == 0
