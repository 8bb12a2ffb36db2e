"""squeue: list the jobs that wait or run."""

import time
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain

from qyard.command.context import Context
from qyard.dialects.options import Grammar, Option, Options, ignored
from qyard.dialects.slurm import jobs, layout, selection
from qyard.dialects.slurm.frontend import QUERY, Failure, command, listed, named_cluster
from qyard.dialects.slurm.job_options import with_defaults
from qyard.dialects.slurm.jobs import MIN_JOB_AGE, STATE_CODES, Job, Target
from qyard.dialects.slurm.layout import Field, Layout, Row
from qyard.dialects.slurm.notation import Calendar
from qyard.dialects.slurm.squeue_fields import JOB_FIELDS, JOB_ORDERS, STEP_FIELDS, UNCONVERTED
from qyard.dialects.slurm.steps import steps_of
from qyard.model.filters import Filter
from qyard.model.task import LIVE, State, Task
from qyard.model.text import printable
from qyard.model.units import parse_integer

GRAMMAR = Grammar(
    "squeue [OPTION...]",
    (
        Option("-j --jobs --job", "IDS", "only these jobs"),
        Option("-u --user --users", "USERS", "only jobs of these users"),
        Option("--me", "", "only your own jobs"),
        Option("-t --states --state", "STATES", "only these states; all includes recent ends"),
        Option("-p --partition --partitions", "NAMES", "only jobs in these queues"),
        Option("-n --name", "NAMES", "only jobs with these names"),
        Option("-w --nodelist --nodes", "NODES", "only jobs on these nodes"),
        Option("-L --licenses", "NAMES", "only jobs that ask for these counted resources"),
        Option("-A --account --accounts", "NAMES", "only jobs charged to these"),
        Option("-q --qos", "NAMES", "only jobs with these"),
        Option("-R --reservation", "NAME", "only jobs in this reservation"),
        Option("-a --all", "", "jobs in all queues, as always"),
        Option("-r --array", "", "a line for each task of an array"),
        Option("-s --steps", "[IDS]", "list running steps"),
        Option("-h --noheader", "", "no header"),
        Option("-o --format", "FORMAT", "columns by letter, such as '%.8i %j %T'"),
        Option("-O --Format", "FIELDS", "columns by name, such as JobID:.8,Name,State"),
        Option("-l --long", "", "more columns"),
        Option("--start", "", "pending jobs, with their estimated start"),
        Option("--only-job-state", "", "only the id and the state"),
        Option("--noconvert", "", "memory always in MiB"),
        Option("-S --sort", "LETTERS", "the order, such as P,t,-p"),
        Option("-i --iterate", "SECONDS", "list again and again"),
        ignored("--hide", "", "no queue is hidden"),
        ignored("-P --priority", "", "a job is in one queue"),
        ignored("--array-unique --sibling", "", "each job is listed once"),
        *QUERY,
    ),
)
FIELDS = {
    "Fields of jobs": layout.documented(JOB_FIELDS),
    "Fields of steps": layout.documented(STEP_FIELDS),
}

_VARIABLES = {
    "SQUEUE_FORMAT": "--format",
    "SQUEUE_FORMAT2": "--Format",
    "SQUEUE_NAMES": "--name",
    "SQUEUE_PARTITION": "--partition",
    "SQUEUE_SORT": "--sort",
    "SQUEUE_STATES": "--states",
    "SQUEUE_USERS": "--user",
}
_DEFAULT_FORMAT = "%.18i %.9P %.8j %.8u %.2t %.10M %.6D %R"
_STEP_FORMAT = "%.15i %.8j %.9P %.8u %.9M %N"
_BATCH_ROWS = 250
_FROM_THE_PLAN = "SeYQp"
_FORMATS = {
    "--only-job-state": "%.18i %.2t",
    "--start": "%.18i %.9P %.8j %.8u %.2t %.19S %.6D %20Y %R",
    "--long": "%.18i %.9P %.8j %.8u %.8T %.10M %.9l %.6D %R",
}


def _squeue(given: Options, context: Context) -> int:
    options = with_defaults(given, _VARIABLES, context.environment)
    for word in options.operands:
        if not word[:1].isdigit():
            raise Failure(f"Unrecognized option: {printable(word)}")
    interval = options.parsed("--iterate", lambda text: parse_integer(text, 1, 86400), 0)
    cluster = named_cluster(options, context)
    while True:
        lines = _listing(options, context)
        if "--noheader" not in options:
            context.print(*[time.ctime()] * bool(interval or "--long" in options))
            context.print(*[f"CLUSTER: {cluster}"] * bool(cluster))
        context.print(*lines)
        if not interval:
            return 0
        context.print("")
        context.stdout.flush()
        time.sleep(interval)


def _listing(options: Options, context: Context) -> list[str]:
    ids = [given.value for given in options.all("--jobs", "--steps")] + options.operands
    targets = selection.targets(ids, lambda word: Failure(f"Invalid job id: {word}"))
    batches = _select(options, targets, context)
    if "--steps" in options:
        found = chain.from_iterable(batches)
        steps = [step for job in found for step in steps_of(job, job.task.steps)]
        steps = [step for step in steps if not targets or step.matches(targets)]
        steps.sort(key=lambda step: (step.job.task.job, step.job.task.position, step.number))
        of_steps = _columns("job step", STEP_FIELDS, _STEP_FORMAT, options)
        return [*_header(of_steps, options), *of_steps.lines(steps)]
    fields = JOB_FIELDS + UNCONVERTED * ("--noconvert" in options)
    default = next((text for name, text in _FORMATS.items() if name in options), _DEFAULT_FORMAT)
    columns = _columns("job", fields, default, options)
    letters = {*options.text("--sort"), *(field.letter for field in columns.fields)}
    if "--start" in options or not letters.isdisjoint(_FROM_THE_PLAN):
        everything = list(chain.from_iterable(batches))
        jobs.foresee(everything, context.client, if_quick="--start" not in options)
        batches = iter([everything])
    usual = "S,-p" if "--start" in options else "P,t,-p"
    order = layout.Order(options.text("--sort", usual), JOB_ORDERS)
    lines: list[str] = []
    for batch in batches:  # While the server prepares the next.
        order.note(batch)
        lines += columns.lines(batch)
    return _header(columns, options) + order.arranged(lines)


def _columns(kind: str, table: Sequence[Field[Row]], default: str, options: Options) -> Layout[Row]:
    columns, chosen = Layout(kind, table), options.last("--format", "--Format")
    if chosen and chosen is options.last("--Format"):
        columns.add_names(chosen.value)
    else:
        columns.add_letters(chosen.value if chosen else default)
    return columns


def _header(columns: Layout[Row], options: Options) -> list[str]:
    return [columns.header()] * ("--noheader" not in options)


def _wanted_states(options: Options) -> set[str]:
    words = listed(options, "--states")
    if "all" in map(str.lower, words):
        return set(STATE_CODES)
    default = {"PENDING"} if "--start" in options else {jobs.STATE_NAMES[each] for each in LIVE}
    valid = f"Valid job states include: {','.join(STATE_CODES)}\n"
    chosen = selection.states(
        words, lambda word: Failure(f"Invalid job state specified: {word}", valid)
    )
    return chosen or default


def _select(options: Options, targets: list[Target], context: Context) -> Iterator[list[Job]]:
    calendar, states = Calendar(context.environment), _wanted_states(options)
    refs = tuple(target.ref for target in targets)
    wanted = Filter(
        refs=refs,
        states=frozenset(
            state for state in State if state in LIVE or jobs.STATE_NAMES[state] in states
        ),
        users=selection.users(
            options, context, lambda name: Failure(f"Invalid user: {name}\n").tell(context)
        ),
        queues=selection.queues(options),
        names=selection.job_names(options),
        ended_after=calendar.now - MIN_JOB_AGE,
    )
    passes, licenses = selection.remaining_test(options), set(listed(options, "--licenses"))
    for rows in _whole_jobs(context.client.tasks(wanted)):
        if len(refs) == 1 and not rows:
            selection.check_known(refs[0].job, calendar.now - MIN_JOB_AGE, context)
        found = (
            jobs.one_by_one(rows, calendar)
            if "--array" in options
            else jobs.collapsed(rows, calendar, refs)
        )
        yield [
            job
            for job in found
            if job.state in states
            and passes(job)
            and not (licenses and licenses.isdisjoint(job.spec.resources))
        ]


def _whole_jobs(rows: Iterable[Task]) -> Iterator[list[Task]]:
    """In batches, of which there is at least one."""
    batch: list[Task] = []
    for task in rows:
        if len(batch) >= _BATCH_ROWS and task.job != batch[-1].job:
            yield batch
            batch = []
        batch.append(task)
    yield batch


main = command(GRAMMAR, _squeue)
