"""`qyard step`: copies of a program on the nodes of a running job."""

import os
from argparse import REMAINDER, Namespace
from collections.abc import Sequence

from msgspec.structs import replace

from qyard.cli.parser import Parser, checked
from qyard.client.job_shape import parse_count
from qyard.client.job_words import limit_of, parse_hosts
from qyard.client.jobs import job_of_fields
from qyard.client.session import Session, exit_status
from qyard.command.attached import cancelling, follow_step_signals
from qyard.command.context import Context
from qyard.command.lines import relay_lines
from qyard.formats import hostlist
from qyard.model.errors import Cause, QyardError
from qyard.model.indices import Ref, parse_ref
from qyard.model.spec import Spread, Submission
from qyard.model.task import BY_ITSELF, ON_NODE, Outcome, Task
from qyard.model.units import format_signal, parse_duration
from qyard.wire.stream import Exit


def _parser(context: Context) -> Parser:
    parser = Parser(
        "step",
        context,
        "Start copies of a program, its ranks, in the job that calls it: by default one for each\n"
        "rank that the job has room for. Each has $QYARD_RANK and $QYARD_RANKS, and gets all of\n"
        "stdin. MPICH programs find each other. The exit status is the worst of theirs.",
        "-- ./solver",
        "--label --ranks-per-node 1 -- hostname",
        "--ranks 1 --cpus 4 -- ./worker a &",
        "--job 12 --overlap --on n3 -- ps ux",
        usage="[OPTION...] -- COMMAND...",
    )
    add, count = parser.add_argument, checked(parse_count)
    add("words", nargs=REMAINDER, metavar="COMMAND", help="and its arguments")
    add("--job", type=checked(parse_ref), metavar="ID", help="default: the one that calls it")
    # No -n, by which users of mpirun and srun would mean --ranks.
    add("--name", help="default: that of the program")
    add("--ranks", type=count, metavar="N", help="so many copies")
    add("-N", "--nodes", type=count, metavar="N", help="on so many of the job's nodes")
    add("--ranks-per-node", type=count, metavar="N", help="with --ranks, the most")
    add("--on", type=checked(parse_hosts), metavar="NODES", help="these; default: one rank each")
    add("--cyclic", action="store_true", help="number the ranks across the nodes, not in blocks")
    add("-c", "--cpus", type=count, metavar="N", help="for each rank; default: as in the job")
    add("-g", "--gpus", type=count, metavar="N", help="its own, on each node; default: sees all")
    add("--overlap", action="store_true", help="share CPUs with other steps, and never wait")
    add("-t", "--time", type=checked(limit_of(parse_duration)), metavar="TIME", help="its limit")
    add("-o", "--output", default="", metavar="PATH", help="{rank} and {host} are filled in")
    add("-l", "--label", action="store_true", help="start each line with its rank")
    add("--stop-on-failure", action="store_true", help="end all ranks when one fails")
    return parser


def step(argv: Sequence[str], context: Context) -> int:
    parser = _parser(context)
    options = parser.parse(argv)
    if options.words[:1] == ["--"]:
        del options.words[0]
    if not options.words:
        parser.error("give -- and a command")
    if options.label and options.output:
        parser.error("--label is for output that comes here; put {rank} in --output")
    task = _host(options.job or _calling_job(context), context)
    job = _describe(options, task, context)
    with Session(context.client) as session, cancelling(session) as signals:
        number = session.start_step(
            task.ref, job.spec, job.payload, shares_cpus=options.overlap
        ).number
        started = session.await_start()
        if isinstance(started, Outcome):
            context.warn(f"qyard: step {task.id}.{number} {started.detail}")
            return exit_status(started)
        follow_step_signals(session, task, context)
        ended = relay_lines(session, job.spec, context, labelled=options.label)
    if signals:
        return 128 + signals[0]
    if job.spec.ranks > 1 and ended.outcome.state in BY_ITSELF:
        _tell_failures(ended, context)
    return exit_status(ended.outcome)


def _calling_job(context: Context) -> Ref:
    job, index = map(context.environment.get, ("QYARD_JOB_NUMBER", "QYARD_TASK_INDEX"))
    if not job:
        raise QyardError("this is not inside a job: name one with --job, or use 'qyard run'")
    return parse_ref(f"{job}_{index}" if index else job)


def _host(ref: Ref, context: Context) -> Task:
    task, *others = context.client.job(ref)
    if others or task.count > 1:
        raise QyardError(f"job {ref} is an array: name one of its tasks")
    if task.state not in ON_NODE:
        raise QyardError(
            f"job {ref} {'has ended' if task.outcome else 'has not started'}", Cause.WRONG_STATE
        )
    return task


def _describe(options: Namespace, task: Task, context: Context) -> Submission:
    named = tuple(dict.fromkeys(options.on or ()))
    shares = [share for share in task.allocation if not named or share.node in named]
    nodes = options.nodes or len(named)
    if options.ranks:
        ranks = options.ranks
    elif options.ranks_per_node or nodes:
        ranks = (nodes or len(shares)) * (options.ranks_per_node or 1)
    else:
        ranks = (
            sum(share.cpus // options.cpus if options.cpus else share.slots for share in shares)
            or 1
        )
    usual = min((share.cpus // share.slots for share in shares if share.slots), default=1)
    fits = (
        task.spec.layout and not options.overlap and ranks <= sum(share.slots for share in shares)
    )
    spread = Spread(
        least_nodes=nodes or 1,
        most_nodes=nodes,
        most_per_node=options.ranks_per_node or 0,
        required_nodes=() if options.nodes and options.nodes < len(named) else named,
        order="cyclic" if options.cyclic else "block",
        pin="always" if options.cpus else "auto",
        pmi=True,
    )
    job = job_of_fields(
        options.words,
        environment=context.environment,
        attached=True,
        directory=context.directory,
        umask=context.umask,
        ranks=ranks,
        cpus=ranks * (options.cpus or (fits and usual) or 1),
        gpus=options.gpus or 0,
        nodes=named,
        time_limit=options.time or 0,
        stdout=options.output,
        stop_on_failed_rank=options.stop_on_failure,
    )
    spec = replace(job.spec, name=os.fsencode(options.name or job.spec.name))
    return Submission(spec, replace(job.payload, spread=spread))


def _tell_failures(ended: Exit, context: Context) -> None:
    for status in filter(None, dict.fromkeys(ended.ranks)):
        ranks = [str(rank) for rank, each in enumerate(ended.ranks) if each == status]
        how = f"exited with status {status}" if status > 0 else f"ended by {format_signal(-status)}"
        context.warn(f"qyard: rank{'s' * (len(ranks) > 1)} {hostlist.ranges(ranks)} {how}")
