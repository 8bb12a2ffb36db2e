"""A job that ran under another batch system."""

import os

from msgspec import Struct

from qyard.model import bounds
from qyard.model.errors import QyardError
from qyard.model.spec import Chunk, JobSpec, Layout
from qyard.model.task import LIVE, Outcome, Owner, Share, State, Task, Usage
from qyard.model.validation import check_length, check_range

IMPORTED_AS = "imported_as"
"""Has the id that the job had there."""


class PastJob(Struct, frozen=True, omit_defaults=True, kw_only=True, gc=False):
    number: int
    id: str
    user: str
    uid: int = -1
    name: str
    queue: str
    account: str = ""
    qos: str = ""
    submitted: float
    eligible: float = 0
    started: float
    ended: float
    state: State
    exit_code: int = 0
    signal: int = 0
    time_limit: int = 0
    cpus: int
    memory: int = 0
    gpus: int = 0
    """These three are totals."""
    nodes: tuple[str, ...] = ()
    may_span: bool = False
    """The log names only its first node."""
    cpu_seconds: float = 0

    @property
    def fingerprint(self) -> str:
        """The same in every time zone, and another for a number that came round again."""
        times = f"{self.started - self.submitted:.0f}/{self.ended - self.started:.0f}"
        return f"past/{self.id}/{self.user}/{times}"

    def check(self) -> None:
        check_range("the job's number", self.number, 1, bounds.GIVEN_JOB_ID)
        check_range("the end", self.ended, 0, bounds.EPOCH_SECONDS)
        check_range("the start", self.started, 1, self.ended)
        check_range("the submission", self.submitted, 1, self.started)
        check_range("the time of eligibility", self.eligible, 0, bounds.EPOCH_SECONDS)
        check_range("the time limit", self.time_limit, 0, bounds.SECONDS)
        check_range("the number of CPUs", self.cpus, 1, bounds.CPUS)
        check_range("the number of nodes", len(self.nodes), 0, self.cpus)
        check_range("the memory", self.memory, 0, bounds.SIZE_BYTES)
        check_range("the number of GPUs", self.gpus, 0, bounds.GPUS_PER_NODE * self.node_count)
        check_range("the CPU time", self.cpu_seconds, 0, bounds.COUNT)
        check_range("the exit status", self.exit_code, 0, 255)
        check_range("the signal", self.signal, 0, 127)
        for text in (self.id, self.user, self.name, self.queue, self.account, self.qos):
            check_length("name", len(text), bounds.NAME_BYTES)
        words = "".join((self.id, self.user, self.queue, self.account, self.qos, *self.nodes))
        if not (self.user and words.isprintable()) or "/" in self.user or self.state in LIVE:
            raise QyardError("it is not a job that has ended, with a user and printable names")

    @property
    def node_count(self) -> int:
        return len(self.nodes) or 1

    def row(self, job: int, cluster: str, payload: bytes = b"") -> Task:
        """Its CPUs and GPUs are dealt evenly to its nodes."""
        count = self.node_count
        layout = Layout((Chunk(self.cpus),), count, 0 if self.may_span else count)
        spec = JobSpec(
            name=os.fsencode(self.name),
            directory=b"/",
            labels={IMPORTED_AS: self.id.encode()},
            queue=self.queue,
            account=self.account,
            qos=self.qos,
            layout=layout if count > 1 or self.may_span else None,
            cpus=self.cpus,
            memory=self.memory // count,
            gpus=self.gpus // count,
            time_limit=self.time_limit,
        )

        def share(at: int, node: str) -> Share:
            cpus, gpus = ((total + count - 1 - at) // count for total in (self.cpus, self.gpus))
            return Share(node, cpus, spec.memory, gpus=tuple(range(gpus)))

        code = 128 + self.signal if self.signal else self.exit_code
        return Task(
            job=job,
            owner=Owner(cluster, self.user, self.uid, -1),
            spec=spec,
            payload=payload,
            submitted=self.submitted,
            eligible=self.eligible,
            order=job,
            state=self.state,
            attempt=1,
            allocation=tuple(share(*each) for each in enumerate(self.nodes or ("unknown",))),
            started=self.started,
            usage=Usage(self.cpu_seconds),
            outcome=Outcome(self.state, self.ended, code, self.signal, "ran under the old system"),
        )
