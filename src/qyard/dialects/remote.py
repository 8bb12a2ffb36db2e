"""Running a command on named nodes of a job, as the launchers of PBS and Grid Engine do."""

import os
from collections.abc import Mapping, Sequence

from qyard.client.jobs import command_summary, default_name, packed
from qyard.client.session import Session
from qyard.command.attached import cancelling, plain_sink
from qyard.command.context import Context
from qyard.model.errors import Cause, QyardError
from qyard.model.indices import Ref
from qyard.model.spec import JobSpec, Payload, Spread, pack_environment, unpack_environment
from qyard.model.task import ON_NODE, Outcome, Task
from qyard.model.text import quoted, short_host
from qyard.wire.stream import Exit


class Launcher:
    """Its steps have the job's environment and directory, and share the job's CPUs."""

    def __init__(self, job: Ref, context: Context) -> None:
        running = [task for task in context.client.job(job) if task.state in ON_NODE]
        if len(running) != 1:
            raise QyardError(f"job {job} is not running", Cause.WRONG_STATE)
        self.task: Task = running[0]
        self.directory = self.task.spec.directory
        self._context = context
        payload = context.client.payload(job.job)
        self.environment = unpack_environment(payload.environment)
        self.variables = dict(payload.variables)

    def export(self, variables: Mapping[str, str]) -> None:
        self.environment |= unpack_environment(packed(variables))

    def node(self, name: str) -> str:
        """Launchers shorten host names, or lengthen them."""
        nodes = [share.node for share in self.task.allocation]
        alike = (node for node in nodes if short_host(node) == short_host(name))
        if found := name if name in nodes else next(alike, None):
            return found
        message = f"{quoted(name)} is not among the nodes of job {self.task.id}: {', '.join(nodes)}"
        raise QyardError(message, Cause.UNKNOWN_NODE)

    def run(
        self, nodes: Sequence[str], argv: Sequence[str], name: str, *, with_input: bool
    ) -> Exit:
        """A copy for each entry of `nodes`."""
        context, words = self._context, tuple(map(os.fsencode, argv))
        spec = JobSpec(
            name=default_name(os.fsencode(name)) or b"task",
            directory=self.directory,
            command=command_summary(words),
            ranks=len(nodes),
            cpus=len(set(nodes)),
            umask=context.umask,
            stdin=b"" if with_input else os.fsencode(os.devnull),
        )
        payload = Payload(
            argv=words,
            environment=pack_environment(self.environment),
            variables=self.variables,
            spread=Spread(required_nodes=tuple(nodes), order="listed"),
        )
        with Session(context.client) as session, cancelling(session):
            session.start_step(self.task.ref, spec, payload, shares_cpus=True)
            if isinstance(started := session.await_start(), Outcome):
                raise QyardError(f"the task {started.detail}")
            return session.relay(
                context.stdin.fileno() if with_input else None, plain_sink(context)
            )


def first_word(line: str) -> str:
    """What a line for a shell seems to run; only for naming its step."""
    words = line.rpartition(";")[2].replace('"', " ").split()
    return next((word for word in words if "=" not in word), "sh")
