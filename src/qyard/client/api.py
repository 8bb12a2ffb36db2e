"""The client of a cluster."""

import os
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import TYPE_CHECKING, Self

from qyard.client.administration import Administration
from qyard.client.channel import PATIENCE_SECONDS as PATIENCE_SECONDS
from qyard.client.channel import REPLY_SECONDS, Channel
from qyard.client.controls import Controls, JobIds, to_refs
from qyard.client.controls import JobId as JobId
from qyard.client.controls import to_ref as to_ref
from qyard.local.home import Home
from qyard.model import bounds
from qyard.model.errors import Cause, QyardError
from qyard.model.events import Event
from qyard.model.filters import Count, Filter, Window
from qyard.model.plan import Prospect
from qyard.model.site import Queue
from qyard.model.spec import Attachment, JobSpec, Payload, Submission
from qyard.model.task import LIVE, State, Step, Task
from qyard.wire import requests as rq

if TYPE_CHECKING:
    from qyard.client.accounts import AccountsClient
    from qyard.client.devices import DevicesClient
    from qyard.client.feed import Feed
    from qyard.client.job_json import JobView
    from qyard.client.logs import Log
    from qyard.client.pages import Page
    from qyard.client.peers import PeersClient
    from qyard.client.summary import Summary
    from qyard.client.tokens import TokensClient
    from qyard.model.efficiency import Efficiency
    from qyard.model.output import Stream
    from qyard.wire.measures import Measures
    from qyard.wire.pages import Bookings
    from qyard.wire.tokens import SignedIn


_SUBMIT_TRIES = 5
_SITE_RETRY_SECONDS = 1
_SETTLE_SECONDS = 30
_BATCH_BYTES = 8 * bounds.MIB


def _listed(words: str | Iterable[str]) -> tuple[str, ...]:
    return (words,) if isinstance(words, str) else tuple(words)


def _made(job: Submission) -> Submission:
    if not isinstance(job, Submission):
        raise QyardError(f"submit what qyard.make_job returns, not {job!r:.200}")
    return job


class Client(Controls, Administration):
    """Talks to the cluster in `home`: by default that of `QYARD_HOME`, else the user's own.

    Every refusal and failure is a `QyardError`. Submitting starts the cluster if it is not
    running; nothing else does. Use one client in each thread. With a `token` it acts as that
    token's user, and never as this process's.
    """

    def __init__(
        self, home: str | os.PathLike[str] | Home | None = None, *, token: str | None = None
    ) -> None:
        if not isinstance(home, Home):
            home = Home.find(os.environ) if home is None else Home(os.path.expanduser(home))
        self.home = home
        self.reads_files = True
        """Whether this process is the user, and so may open their files itself."""
        self._channel = Channel(home)
        if token is not None:
            self._use_token(token, "")

    def _use_token(self, token: str, user: str) -> None:
        from qyard.wire.tokens import SignIn

        self._channel.credentials = SignIn(token, user)
        self.reads_files = not self.home.is_site

    def sign_in(self, token: str, user: str = "") -> "SignedIn":
        """Act as a token's user from now on. Root's token may name another `user`."""
        from qyard.wire.tokens import SignedIn

        self._use_token(token, user)
        return self._channel.call(self._channel.credentials, SignedIn)

    def another(self) -> "Client":
        """Of the same cluster and user, for another thread."""
        other = Client(self.home)
        other.reads_files, other._channel = self.reads_files, self._channel.another()
        return other

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._channel.close()

    def start(self) -> None:
        """Start whichever daemon of a personal cluster is missing. A site is root's to start."""
        if not self.home.is_site:
            from qyard.client import daemons

            daemons.start(self.home)

    # Submitting

    def submit(self, job: Submission) -> int:
        """Queue a job (see `make_job`). Once its id is returned, it is on the disk."""
        return self.submit_together([_made(job)])[0]

    def submit_many(self, jobs: Iterable[Submission]) -> list[int]:
        """Queue jobs in batches. A refusal stops its whole batch; earlier ones stay queued."""
        ids: list[int] = []
        batch: list[Submission] = []
        size, texts = 0, set[bytes]()
        for job in map(_made, jobs):
            batch.append(job)
            payload = job.payload
            for text in {payload.environment, payload.script or b""} - texts:
                texts.add(text)
                size += len(text)
            size += sum(map(len, payload.argv)) + 32 * len(job.spec.dependencies)
            size += sum(map(len, job.spec.labels.values()))
            if len(batch) == bounds.JOBS_PER_REQUEST or size > _BATCH_BYTES:
                ids += self.submit_together(batch)
                batch, size, texts = [], 0, set()
        return ids + self.submit_together(batch) if batch else ids

    def submit_together(self, jobs: list[Submission], key: bytes = b"") -> list[int]:
        """Queue all or none. Repeated with the same `key`, it gives the first ids again."""
        request = rq.Submit(key or os.urandom(16), jobs)
        if len(jobs) > 1:
            from qyard.wire.sharing import shared

            request = shared(request)
        tries_left, unanswered = _SUBMIT_TRIES, self._channel.unanswered
        settle_by = 0.0
        while True:
            try:
                if tries_left < _SUBMIT_TRIES:
                    self.start()
                accepted = self._channel.call(request, rq.Accepted)
                break
            except QyardError as error:
                tries_left -= 1
                in_doubt = self._channel.unanswered > unanswered
                if in_doubt and self.home.is_site:  # Only an answer tells whether it was taken.
                    settle_by = settle_by or time.monotonic() + _SETTLE_SECONDS
                is_over = tries_left <= 0 and time.monotonic() > settle_by
                if error.cause is not Cause.UNREACHABLE or is_over:
                    if in_doubt and error.cause in (Cause.UNREACHABLE, Cause.STORE, Cause.BUSY):
                        message = (
                            f"{error}; the job may have been accepted, so look before you resubmit"
                        )
                        raise QyardError(message, error.cause) from None
                    raise
                if self.home.is_site:
                    time.sleep(_SITE_RETRY_SECONDS)
        if accepted.all_nodes_down:
            with suppress(QyardError):  # The jobs are safe either way, and `why` tells of the node.
                self.start()
        return accepted.jobs

    def examine(self, job: Submission) -> JobSpec:
        """What the job would be given, or the refusal that it would get. Queues nothing."""
        return self._channel.call(rq.Examine(job), rq.Examined).spec

    def start_step(
        self, job: JobId, spec: JobSpec, payload: Payload, *, shares_cpus: bool = False
    ) -> tuple[Task, Step]:
        request = rq.StartStep(to_ref(job), spec, payload, shares_cpus)
        started = self._channel.call(request, rq.StepStarted)
        return started.task, started.step

    def attach(self, job: JobId, attachment: Attachment) -> None:
        self._channel.call(rq.Attach(to_ref(job), attachment), rq.Done)

    # Waiting

    def wait(self, jobs: JobIds, timeout: float | None = None) -> bool:
        """Until all have ended, well or not, across restarts. False only after a timeout."""
        refs = to_refs(jobs)
        deadline = None if timeout is None else time.monotonic() + timeout
        if self._channel.call(rq.Wait(refs, 0), rq.Waited).ended:
            return True
        last_heard = time.monotonic()
        while True:
            began = time.monotonic()
            left = None if deadline is None else max(deadline - began, 0)
            try:
                patience = None if left is None else left + REPLY_SECONDS
                return self._channel.call(rq.Wait(refs, left), rq.Waited, patience).ended
            except QyardError as error:
                if time.monotonic() - began > 1:
                    last_heard = time.monotonic()
                absent = time.monotonic() - last_heard
                passing = error.cause in (Cause.UNREACHABLE, Cause.STORE)
                if not passing or left == 0 or absent > PATIENCE_SECONDS:
                    raise
                time.sleep(0.1)

    def follow(
        self,
        jobs: JobIds | None = None,
        *,
        users: str | Iterable[str] = (),
        idle: float | None = None,
    ) -> "Feed":
        """Changes as they are committed, across restarts of the server.

        Of given jobs it has every event from their submission on, and ends when they have. Else
        it has those of all jobs, or all of `users`, from now on, and says if it missed some.
        With `idle` an empty update comes after so many seconds without any other.
        """
        from qyard.client.feed import Feed

        names = _listed(users)
        if names and jobs is not None:
            raise QyardError("follow either given jobs or given users")
        refs = None if jobs is None else to_refs(jobs)
        return Feed(self._channel.another(), refs, names, idle)

    # Reading output

    def log(self, job: JobId, stream: "Stream" = "stdout") -> "Log":
        """The output of one task, to read from an offset or to follow. Close it afterwards.

        A file that this process cannot see is read on its host, as its owner and only for them.
        """
        from qyard.client.logs import Log

        task, *others = self.job(job)
        if others or task.count > 1:
            raise QyardError(f"job {to_ref(job)} is an array: name one of its tasks")
        return Log(self, task, stream)

    def output(self, job: JobId, stream: "Stream" = "stdout", *, tail: int | None = None) -> str:
        """What one task has written so far, or its last `tail` lines."""
        with self.log(job, stream) as log:
            pieces = log.pieces(0 if tail is None else log.tail(tail))
            return b"".join(piece.data for piece in pieces).decode(errors="replace")

    # Asking

    def show(self, job: JobId) -> "JobView":
        """A job, or tasks of an array, as `qyard jobs --json` has it."""
        from qyard.client.summary import summary_of

        return summary_of(self.job(job), to_ref(job)).to_json(time.time())

    def jobs(
        self,
        jobs: JobIds | None = None,
        *,
        states: str | Iterable[str] | None = None,
        users: str | Iterable[str] = (),
        queues: str | Iterable[str] = (),
        names: str | Iterable[str] = (),
        by_task: bool = False,
    ) -> "list[JobView]":
        """Those with tasks that match, by id. Without ids or states, all that have not ended.

        An array is one entry, unless `by_task` is set or an id names some of its tasks.
        """
        from qyard.client.summary import summaries

        refs = () if jobs is None else tuple(to_refs(jobs))
        if states is None:
            states = LIVE if jobs is None else State
        if strange := set(states := _listed(states)).difference(State):
            raise QyardError(f"{min(strange)!r} is not a state; they are {', '.join(State)}")
        if not states or (jobs is not None and not refs):
            return []  # To a filter, none means any.
        wanted = Filter(
            refs=refs,
            states=frozenset(map(State, states)),
            users=_listed(users),
            queues=_listed(queues),
            names=tuple(map(os.fsencode, _listed(names))),
        )
        found = summaries(self.tasks(wanted), by_task=by_task or any(ref.indices for ref in refs))
        return [each.to_json(time.time()) for each in found]

    def tasks(self, wanted: Filter) -> Iterator[Task]:
        """Rows by job and index, from one snapshot. Pending ones say what they wait for."""
        for page in self._channel.pages(rq.ListTasks(wanted), rq.TaskPage):
            yield from page.annotated()

    def job_page(
        self, wanted: Filter, offset: int = 0, limit: int = 100, *, newest_first: bool = False
    ) -> "Page":
        """Some of the jobs that have a wanted row, each summed up over all of its rows."""
        from qyard.client.pages import page

        return page(self._channel, wanted, Window(offset, limit, newest_first), by_task=False)

    def task_page(self, wanted: Filter, offset: int = 0, limit: int = 100) -> "Page":
        """Some of the wanted rows."""
        from qyard.client.pages import page

        return page(self._channel, wanted, Window(offset, limit), by_task=True)

    def job_summary(self, job: JobId) -> "Summary":
        """Of a job or of some of its tasks. A whole array's rows are counted, not listed."""
        from qyard.client.summary import summary_of

        ref = to_ref(job)
        for found in () if ref.indices else self.job_page(Filter(refs=(ref,))).jobs:
            if ref.origin or found.task.job == ref.job:
                return found
        return summary_of(self.job(ref), ref)

    def bookings(self, nodes: Iterable[str], most: int) -> "Bookings":
        """For each node, the `most` widest jobs that run there and the next that are planned."""
        from qyard.wire.pages import Bookings, ListBookings

        return self._channel.call(ListBookings(list(nodes), most), Bookings)

    def job(self, job: JobId) -> list[Task]:
        """All the rows of one job, or of the tasks named. Refuses an unknown id."""
        ref = to_ref(job)
        rows = list(self.tasks(Filter(refs=(ref,))))
        if not rows:
            raise QyardError(f"there is no job {ref}", Cause.UNKNOWN_JOB)
        return rows

    def efficiency(self, job: JobId) -> "list[Efficiency]":
        """What each task that has started used, against what it asked for."""
        from qyard.model.efficiency import efficiency

        return [found for task in self.job(job) if (found := efficiency(task, time.time()))]

    def prospects(self, jobs: Iterable[int], *, if_quick: bool = False) -> dict[int, Prospect]:
        """By `Task.key`, for those rows of the jobs that are in line."""
        request = rq.ListProspects(frozenset(jobs), if_quick)
        pages = self._channel.pages(request, rq.ProspectPage) if request.jobs else ()
        return {each.key: each for page in pages for each in page.prospects}

    def counts(self, wanted: Filter) -> list[Count]:
        return self._channel.call(rq.CountTasks(wanted), rq.Counts).counts

    def steps(self, wanted: Filter) -> Iterator[Step]:
        for page in self._channel.pages(rq.ListSteps(wanted), rq.StepPage):
            yield from page.steps

    def history(self, job: JobId) -> Iterator[Event]:
        for page in self._channel.pages(rq.ListEvents(to_ref(job)), rq.EventPage):
            yield from page.events

    def payload(self, job: JobId) -> Payload:
        """The script, arguments and environment with which a job was submitted."""
        return self._channel.call(rq.GetPayload(to_ref(job)), rq.PayloadReply).payload

    def measures(self) -> "Measures":
        """What the server has counted and timed since it started."""
        from qyard.wire.measures import GetMeasures, Measures

        return self._channel.call(GetMeasures(), Measures)

    def last_queues(self) -> tuple[str, list[Queue]]:
        """The cluster's name and queues as its server left them. Only its own host has them."""
        from msgspec import DecodeError, msgpack

        try:
            with open(self.home.queue_list, "rb") as file:
                return msgpack.decode(file.read(), type=tuple[str, list[Queue]])
        except (OSError, DecodeError):
            raise QyardError("this host has no list of the queues", Cause.UNREACHABLE) from None

    # Its other parts

    @property
    def accounts(self) -> "AccountsClient":
        from qyard.client.accounts import AccountsClient

        return AccountsClient(self._channel)

    @property
    def devices(self) -> "DevicesClient":
        from qyard.client.devices import DevicesClient

        return DevicesClient(self._channel, self.submit)

    @property
    def peers(self) -> "PeersClient":
        from qyard.client.peers import PeersClient

        return PeersClient(self._channel)

    @property
    def tokens(self) -> "TokensClient":
        from qyard.client.tokens import TokensClient

        return TokensClient(self._channel)
