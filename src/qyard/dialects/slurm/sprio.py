"""sprio: the parts of the priority of the jobs that are in line."""

from collections.abc import Callable, Sequence

from qyard.command.context import Context
from qyard.dialects.options import Grammar, Option, Options, ignored, refused
from qyard.dialects.slurm import jobs, layout, selection
from qyard.dialects.slurm.frontend import QUERY, Failure, command, named_cluster, refuse_operands
from qyard.dialects.slurm.job_options import with_defaults
from qyard.dialects.slurm.jobs import Job, points
from qyard.dialects.slurm.layout import Field, Layout, Row, constant
from qyard.dialects.slurm.notation import NULL, Calendar
from qyard.dialects.slurm.values import NORMAL_PRIORITY
from qyard.model.filters import Filter
from qyard.model.plan import Prospect
from qyard.model.settings import Settings
from qyard.model.task import State
from qyard.model.text import printable


def _part(value: Callable[[Prospect], int]) -> Callable[[Job], int]:
    return lambda job: value(job.prospect) if job.prospect else 0


def _association(job: Job) -> int:
    return job.prospect.job_priority - job.spec.priority if job.prospect else 0


_TABLE: tuple[Field[Job], ...] = (
    Field("i", "", "JOBID", lambda job: job.number),
    Field("r", "", "PARTITION", lambda job: job.spec.queue),
    Field("u", "", "USER", lambda job: job.user),
    Field("o", "", "ACCOUNT", lambda job: printable(job.spec.account) or NULL),
    Field("n", "", "QOSNAME", lambda job: printable(job.spec.qos) or NULL),
    Field("Y", "", "PRIORITY", lambda job: job.priority),
    Field("S", "", "SITE", constant(NORMAL_PRIORITY)),
    Field("A", "", "AGE", _part(lambda each: points(each.age))),
    Field("B", "", "ASSOC", _association),
    Field("F", "", "FAIRSHARE", _part(lambda each: points(each.fair_share))),
    Field("J", "", "JOBSIZE", _part(lambda each: points(each.size))),
    Field("P", "", "PARTITION", _part(lambda each: each.queue_priority)),
    Field("Q", "", "QOS", _part(lambda each: each.qos_priority)),
    Field("N", "", "NICE", lambda job: -job.spec.priority),
    Field("T", "", "TRES", constant("")),
)

GRAMMAR = Grammar(
    "sprio [OPTION...]",
    (
        Option("-j --jobs", "IDS", "only these jobs"),
        Option("-u --user", "USERS", "only jobs of these users"),
        Option("-p --partition", "NAMES", "only jobs in these queues"),
        Option("-h --noheader", "", "no header"),
        Option("-l --long", "", "more columns"),
        Option("-o --format", "FORMAT", "columns by letter, such as '%.8i %Y'"),
        Option("-S --sort", "LETTERS", "the order, such as u,-Y; by default that of the line"),
        Option("-w --weights", "", "the points for size and fair share, and for a day's wait"),
        ignored("--sibling", "", "each job is listed once"),
        refused("-n --norm", "", "age has no ceiling to be a fraction of"),
        *QUERY,
    ),
)
FIELDS = {"Fields": [f"%{field.letter} {field.title}" for field in _TABLE]}

_FORMAT = "%.15i %9r %.10Y %.10S %.10A %.10F %.10J %.10P %.10Q"
_LONG_FORMAT = "%.15i %9r %.8u %.10Y %.10S %.10A %.10B %.10F %.10J %.10P %.10Q %.11N %.20T"


def _sprio(given: Options, context: Context) -> int:
    options = with_defaults(given, {"SPRIO_FORMAT": "--format"}, context.environment)
    refuse_operands(options)
    named_cluster(options, context)
    if "--weights" in options:
        _print(_weights(context.client.status().settings), [None], options, context)
    elif (found := _in_line(options, context)) or not options.last("--jobs", "--user"):
        _print(_TABLE, found, options, context)
    else:
        context.print("Unable to find jobs matching user/id(s) specified")
    return 0


def _print(
    table: Sequence[Field[Row]], rows: list[Row], options: Options, context: Context
) -> None:
    columns = Layout("job", table)
    columns.add_letters(options.text("--format", _LONG_FORMAT if "--long" in options else _FORMAT))
    context.print(*[columns.header()] * ("--noheader" not in options), *columns.lines(rows))


def _weights(settings: Settings) -> list[Field[None]]:
    seconds = {"A": 86400, "F": settings.fair_share_weight, "J": settings.size_weight}
    shown = {"i": "Weights", "S": 1} | {letter: points(each) for letter, each in seconds.items()}
    return [Field(f.letter, "", f.title, constant(shown.get(f.letter, ""))) for f in _TABLE]


def _in_line(options: Options, context: Context) -> list[Job]:
    def unknown(name: str) -> None:
        raise Failure(f"Invalid user: {name}")

    ids = [given.value for given in options.all("--jobs")]
    targets = selection.targets(ids, lambda word: Failure(f"Invalid job id: {word}"))
    wanted = Filter(
        refs=tuple(target.ref for target in targets),
        states=frozenset({State.PENDING}),
        users=selection.users(options, context, unknown),
        queues=selection.queues(options),
    )
    found = jobs.collapsed(context.client.tasks(wanted), Calendar(context.environment))
    jobs.foresee(found, context.client)
    found = sorted((job for job in found if job.prospect), key=_part(lambda each: each.place))
    orders = {field.letter: field.value for field in _TABLE}
    layout.sort(found, options.text("--sort"), orders | {"y": orders["Y"]})
    return found


main = command(GRAMMAR, _sprio)
