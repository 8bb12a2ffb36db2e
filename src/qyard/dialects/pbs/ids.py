"""Job ids such as `12[3].server`, and destinations such as `queue@server`."""

import re

from qyard.command.context import Context
from qyard.model.errors import Cause, QyardError
from qyard.model.filters import Filter
from qyard.model.indices import Ref, parse_indices
from qyard.model.text import printable, quoted
from qyard.wire.requests import Status

_ID = re.compile(r"([0-9]{1,15})(?:\[([^\]]*)\])?(?:\.([\w.*:-]*))?(?:@([\w.:-]+))?")


def parse_id(text: str) -> tuple[Ref, str]:
    """The job, and the name of its server if one is given."""
    match = _ID.fullmatch(text.strip())
    if not match:
        raise QyardError(f"illegally formed job identifier: {printable(text[:200])}")
    return Ref(int(match[1]), parse_indices(match[2]) if match[2] else ()), match[3] or ""


class Server:
    """The cluster, which stands for a PBS server of the same name."""

    def __init__(self, context: Context, status: Status | None = None) -> None:
        self._context = context
        self.status = status or context.client.status()
        self.name = self.status.settings.cluster_name

    def answers_to(self, name: str) -> bool:
        """Listings cut long names and mark the cut with `*`."""
        given = name.partition(":")[0]
        default = self._context.environment.get("PBS_DEFAULT", "").partition(":")[0]
        own = (self.name, self.status.host, "localhost", default)
        if given.endswith("*"):
            return any(each.startswith(given[:-1]) for each in own)
        return not given or given in own or given.partition(".")[0] in own

    def check_name(self, name: str) -> None:
        if not self.answers_to(name):
            message = f"{quoted(name)} is not this cluster, whose name is {self.name}"
            raise QyardError(message, Cause.UNREACHABLE)

    def queue_of(self, destination: str) -> str:
        """The queue of `queue[@server]`; empty for `@server`."""
        queue, _, server = destination.partition("@")
        self.check_name(server)
        return queue

    def is_peer(self, name: str) -> bool:
        return any(each.peer.name == name for each in self._context.client.peers.list())

    def destination(self, text: str) -> str:
        """`queue[@server]` as the core takes it, where the server may be a peer."""
        server = text.partition("@")[2]
        is_remote = server not in ("", self.name) and self.is_peer(server)
        return text if is_remote else self.queue_of(text)

    def known_queue_of(self, destination: str) -> str:
        queue, names = self.queue_of(destination), [each.name for each in self.status.queues]
        if queue and queue not in names:
            aliases = self.status.settings.queue_alias
            if alias := aliases.get(queue) or aliases.get("*"):
                return alias
            message = f"there is no queue {quoted(queue)}; the queues are {', '.join(names)}"
            raise QyardError(message, Cause.UNKNOWN_QUEUE)
        return queue

    def ref(self, text: str) -> Ref:
        """Another server's job is known only if it came here, even if ours has its number."""
        ref, server = parse_id(text)
        if server not in ("", self.name):
            wanted = Filter(refs=(Ref(ref.job, ref.indices, server),))
            if rows := list(self._context.client.tasks(wanted)):
                return Ref(rows[0].job, ref.indices)
        # A job keeps its id when the cluster gets a new name.
        if not self.answers_to(server) and self._context.client.job(ref)[0].owner.cluster != server:
            raise QyardError(f"there is no job {quoted(text)}", Cause.UNKNOWN_JOB)
        return ref

    def full_id(self, text: str) -> str:
        """A given id, for a message."""
        return printable(text[:200]) + ("" if "." in text or "@" in text else f".{self.name}")


def running_server(context: Context) -> Server:
    """For a submission, which starts a cluster that is not running."""
    try:
        return Server(context)
    except QyardError as error:
        if error.cause is not Cause.UNREACHABLE:
            raise
    context.client.start()
    return Server(context)
