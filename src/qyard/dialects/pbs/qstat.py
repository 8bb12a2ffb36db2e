"""`qstat`."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain

from qyard.command.context import Context
from qyard.dialects.options import Grammar, Option, Options, ignored
from qyard.dialects.pbs import estimates, frame, job_attributes, job_tables, render, site_tables
from qyard.dialects.pbs.ids import Server, parse_id
from qyard.dialects.pbs.listing import FINISHED, Entry, Listing
from qyard.dialects.pbs.site import Site
from qyard.model.errors import Cause, QyardError
from qyard.model.filters import Filter
from qyard.model.limits import POOL
from qyard.model.task import ON_NODE

GRAMMAR = Grammar(
    "qstat [OPTION...] [ID | QUEUE | @SERVER]...",
    (
        Option("-f", "", "all attributes"),
        Option("-F", "json|dsv", "all attributes, in this format"),
        Option("-D", "TEXT", "what separates the values of dsv, in place of |"),
        Option("-x", "", "finished jobs too; Torque: all attributes as XML"),
        Option("-H", "", "only finished jobs"),
        Option("-i", "", "only jobs that wait"),
        Option("-r", "", "only jobs that run or are suspended"),
        Option("-c", "", "no finished jobs"),
        Option("-u", "USER,...", "only these users' jobs"),
        Option("-t", "", "each subjob of an array"),
        Option("-J", "", "only arrays; with -t, only their subjobs"),
        Option("-a", "", "the alternate layout, which -H -i -r -u -n -s -T -G -M choose too"),
        Option("-n", "", "add each job's hosts"),
        Option("-s", "", "add each job's comment, which says why it waits"),
        Option("-T", "", "the estimated start in place of the time used, and in that order"),
        Option("-G", "", "memory in gigabytes"),
        Option("-M", "", "memory in megawords"),
        Option("-p", "", "the percentage done in place of the CPU time"),
        Option("-w", "", "wider columns; with -f, no wrapping"),
        Option("-1", "", "keep a job, or with -f an attribute, on one line"),
        Option("-Q", "", "queues and their jobs"),
        Option("-q", "", "queues and their limits"),
        Option("-B", "", "the server"),
        *frame.COMMON,
        ignored("-E", "", "ids are always asked for together"),
        ignored("-e", "", "jobs in route queues are listed too"),
        ignored("-l", "", "-f shows whole names"),
    ),
)
FIELDS = {"Attributes of a job": tuple(job_attributes.FIELDS)}

_ALTERNATE = ("-a", "-H", "-i", "-r", "-u", "-n", "-s", "-T", "-G", "-M")
_STATES = {"-H": FINISHED, "-i": "TQHW", "-r": "RSEB", "-c": "TQHWRSEB"}
_OF_ONE_OPERAND = (Cause.INVALID, Cause.UNKNOWN_JOB, Cause.ENDED, Cause.UNKNOWN_QUEUE)


def main(argv: Sequence[str], context: Context) -> int:
    return frame.run(GRAMMAR, _show, argv, context)


def _show(options: Options, context: Context) -> int:
    if sum(name in options for name in ("-Q", "-q", "-B")) > 1:
        raise frame.UsageError("conflicting options: give only one of -Q, -q and -B")
    render.chosen_format(options)
    query = _Query(options, context)
    if "-B" in options:
        lines = query.server()
    else:
        lines = query.queues() if options.last("-Q", "-q") else query.jobs()
    for line in lines:
        context.print(line)
    return query.status


class _Query:
    def __init__(self, options: Options, context: Context) -> None:
        self._options, self._context = options, context
        self._server = Server(context)
        self._torque = frame.is_torque(context)
        self._xml = self._torque and "-x" in options
        self._full = self._xml or options.last("-f", "-F") is not None
        self.status = 0

    def server(self) -> Iterable[str]:
        for name in self._options.operands:
            self._server.check_name(name.removeprefix("@"))
        site = Site(self._server, self._context)
        if not self._full:
            return site_tables.server(site)
        return self._rendered("Server: ", "Server", [(site.server.name, site.server_attributes())])

    def queues(self) -> Iterable[str]:
        site, chosen = Site(self._server, self._context), []
        for destination in self._options.operands or [""]:
            try:
                name = self._server.known_queue_of(destination)
                chosen += [site.queue(name)] if name else site.status.job_queues
            except QyardError as error:
                self.status = frame.complain(self._context, error.cause, str(error))
        if not chosen:
            return ()
        if self._full:
            named = ((queue.name, site.queue_attributes(queue)) for queue in chosen)
            return self._rendered("Queue: ", "Queue", named)
        return (site_tables.queues if "-Q" in self._options else site_tables.limits)(site, chosen)

    def jobs(self) -> Iterable[str]:
        options, torque = self._options, self._torque
        listing = Listing(
            self._server,
            self._context,
            history=options.last("-x", "-H") is not None,
            subjobs="-t" in options,
            whole_arrays=self._full or "-s" in options,
        )
        entries = self._entries(listing)
        if self._full:
            describer = job_attributes.Describer(self._server, self._context, listing.now)
            named = ((entry.id, describer.attributes(entry)) for entry in entries)
            if not self._xml:
                return self._rendered("Job Id: ", "Jobs", named)
            jobs = list(named)
            return ['<?xml version="1.0"?>', render.as_xml("Job", "Job_Id", jobs)] if jobs else []
        if "-T" in options:
            entries = iter(estimates.by_start(entries, self._context.client))
        if options.last(*_ALTERNATE):
            table = job_tables.alternate(entries, options, torque, self._server, listing.now)
            return chain(table, self._pool_in_use())
        return job_tables.default(entries, options, torque, listing.now)

    def _pool_in_use(self) -> Iterator[str]:
        if (pool := self._server.status.settings.resource.get(POOL)) is not None:
            running = self._context.client.tasks(Filter(states=ON_NODE))
            used = sum(task.spec.resources.get(POOL, 0) for task in running)
            yield from ("", f"Total compute nodes in use: {used} of {pool}")

    def _entries(self, listing: Listing) -> Iterator[Entry]:
        options = self._options
        users = tuple(user.partition("@")[0] for user in options.text("-u").split(",") if user)
        with suppress(QyardError):  # Each bad id gets its own message below.
            listing.prefetch([parse_id(text)[0] for text in options.operands if text[:1].isdigit()])
        found = [self._of_operand(listing, text, users) for text in options.operands]
        entries: Iterator[Entry] = chain(*found) if found else listing.of_queue("", users)
        if states := "".join(letters for name, letters in _STATES.items() if name in options):
            entries = (entry for entry in entries if entry.state in states)
        if "-J" in options:
            parents = "-t" not in options
            entries = (e for e in entries if e.task.array and bool(e.rows) == parents)
        return (entry for entry in entries if not users or entry.task.owner.name in users)

    def _of_operand(self, listing: Listing, text: str, users: tuple[str, ...]) -> Iterable[Entry]:
        server = self._server
        is_queue = any(queue.name == text.partition("@")[0] for queue in server.status.queues)
        is_id = not text or (text[0].isdigit() and (text.isdigit() or not is_queue))
        try:
            return (
                listing.of_id(text)
                if is_id
                else listing.of_queue(server.known_queue_of(text), users)
            )
        except QyardError as error:
            if error.cause not in _OF_ONE_OPERAND:
                raise
            job = server.full_id(text) if is_id and error.cause is not Cause.INVALID else ""
            if error.cause is Cause.ENDED:
                self._context.warn(
                    f"qstat: {job} Job has finished, use -x or -H to obtain historical "
                    "job information"
                )
                self.status = frame.exit_status(self._context, error.cause)
            else:
                self.status = frame.complain(self._context, error.cause, str(error), job)
            return ()

    def _rendered(self, title: str, section: str, objects: render.Named) -> Iterable[str]:
        options = self._options
        form = render.chosen_format(options)
        if form == "json":
            return [
                render.as_json(section, objects, self._server.name, frame.version(self._context))
            ]
        if form == "dsv":
            return render.delimited(title, objects, options.text("-D", "|"))
        return render.full(title, objects, wrap=not options.last("-w", "-1"))
