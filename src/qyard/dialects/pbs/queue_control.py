"""`qstart`, `qstop`, `qenable` and `qdisable`."""

from collections.abc import Sequence

from qyard.command.context import Context
from qyard.dialects.options import Grammar, Options
from qyard.dialects.pbs import frame
from qyard.dialects.pbs.ids import Server
from qyard.model.errors import QyardError

_CHANGES = {
    "qstart": {"started": True},
    "qstop": {"started": False},
    "qenable": {"enabled": True},
    "qdisable": {"enabled": False},
}

GRAMMARS = {name: Grammar(f"{name} (QUEUE | @SERVER)...", frame.COMMON) for name in _CHANGES}


def main(argv: Sequence[str], context: Context) -> int:
    return frame.run(GRAMMARS[context.command], _switch, argv, context)


def _switch(options: Options, context: Context) -> int:
    if not options.operands or not all(options.operands):
        raise frame.UsageError("no queue is named")
    server, status = Server(context), 0
    for destination in options.operands:
        try:
            name = server.queue_of(destination)
            for each in [name] if name else [queue.name for queue in server.status.job_queues]:
                context.client.edit_queue(each, _CHANGES[context.command])
        except QyardError as error:
            status = frame.complain(context, error.cause, str(error))
    return status
