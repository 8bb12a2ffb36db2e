"""sacct: the record of jobs and their steps."""

import math
import time
from collections import defaultdict
from collections.abc import Iterator

from qyard.command.context import Context
from qyard.dialects.environment import login
from qyard.dialects.options import Grammar, Option, Options, ignored, refused
from qyard.dialects.slurm import jobs, labels, report, selection, values
from qyard.dialects.slurm.frontend import QUERY, Failure, command, listed, named_cluster
from qyard.dialects.slurm.jobs import Job, Target
from qyard.dialects.slurm.notation import UNITS, Calendar
from qyard.dialects.slurm.sacct_fields import EMPTY, MEASURED, Entry, job_state
from qyard.dialects.slurm.steps import names, steps_of
from qyard.model.errors import QyardError
from qyard.model.filters import Filter
from qyard.model.task import Step
from qyard.model.text import printable

GRAMMAR = Grammar(
    "sacct [OPTION...]",
    (
        Option("-j --jobs --job", "IDS", "these jobs or steps, whenever and by whomever"),
        Option("-u --user --uid --users", "USERS", "jobs of these users, in place of your own"),
        Option("-a --allusers", "", "jobs of all users"),
        Option("-g --group --gid", "GROUPS", "only jobs of these groups"),
        Option("-S --starttime", "TIME", "only jobs not ended by then; by default midnight"),
        Option("-E --endtime", "TIME", "only jobs submitted by then"),
        Option("-s --state --states", "STATES", "only jobs in these states, now or since -S"),
        Option("--name", "NAMES", "only jobs with these names"),
        Option("-r --partition", "NAMES", "only jobs in these queues"),
        Option("-N --nodelist", "NODES", "only jobs on these nodes"),
        Option("-W --wckeys", "TEXTS", "only jobs with these keys"),
        Option("-A --account --accounts", "NAMES", "only jobs charged to these"),
        Option("-q --qos", "NAMES", "only jobs with these"),
        Option("-L --allclusters", "", "jobs of every cluster: there is one"),
        Option("-X --allocations", "", "jobs without their steps"),
        Option("--array", "", "a line for each task of an array"),
        Option("-o --format --fields", "FIELDS", "such as JobID,State%20,NodeList%-30"),
        Option("-b --brief", "", "JobID, State and ExitCode"),
        Option("-l --long", "", "many columns"),
        Option("-e --helpformat", "", "list the fields"),
        *report.OPTIONS,
        Option("--delimiter", "TEXT", "in place of the |"),
        Option("--units", "K|M|G|T|P", "the unit of sizes"),
        Option("--noconvert", "", "requests in MiB and use in KiB"),
        ignored("-D --duplicates", "", "only the latest run of a job is kept"),
        ignored("-c --completion", "", "there is one record of jobs"),
        refused("-T --truncate", "", "times are shown as they were"),
        refused("-B --batch-script", "", "use scontrol write batch_script"),
        *QUERY,
    ),
)
FIELDS = {
    "Fields": [item.name for item in MEASURED],
    "Always empty": [item.name for item in EMPTY],
}

_DEFAULT = "JobID,JobName,Partition,Account,AllocCPUS,State,ExitCode"
_FORMATS = {
    "--brief": "JobID,State,ExitCode",
    "--long": (
        "JobID,JobIDRaw,JobName,Partition,MaxVMSize,MaxVMSizeNode,MaxVMSizeTask,AveVMSize,MaxRSS,"
        "MaxRSSNode,MaxRSSTask,AveRSS,MaxPages,MaxPagesNode,MaxPagesTask,AvePages,MinCPU,"
        "MinCPUNode,MinCPUTask,AveCPU,NTasks,AllocCPUS,Elapsed,State,ExitCode,AveCPUFreq,"
        "ReqCPUFreqMin,ReqCPUFreqMax,ReqCPUFreqGov,ReqMem,ConsumedEnergy,MaxDiskRead,"
        "MaxDiskReadNode,MaxDiskReadTask,AveDiskRead,MaxDiskWrite,MaxDiskWriteNode,"
        "MaxDiskWriteTask,AveDiskWrite,ReqTRES,AllocTRES,TRESUsageInAve,TRESUsageInMax,"
        "TRESUsageInMaxNode,TRESUsageInMaxTask,TRESUsageInMin,TRESUsageInMinNode,"
        "TRESUsageInMinTask,TRESUsageInTot,TRESUsageOutMax,TRESUsageOutMaxNode,"
        "TRESUsageOutMaxTask,TRESUsageOutAve,TRESUsageOutTot"
    ),
}


def _fatal(message: str) -> Failure:
    return Failure(f"sacct: fatal: {message}", bare=True)


def _sacct(options: Options, context: Context) -> int:
    if options.operands:
        raise Failure("Unknown arguments:", *(f" {printable(word)}" for word in options.operands))
    if "--helpformat" in options:
        cells = sorted((item.name.ljust(19) for item in MEASURED + EMPTY), key=str.lower)
        context.print(*(" ".join(cells[at : at + 4]) for at in range(0, len(cells), 4)))
        return 0
    presets = [text for name, text in _FORMATS.items() if name in options]
    chosen = ",".join((*presets, *listed(options, "--format")))
    items = report.choose(
        MEASURED + EMPTY, chosen or context.environment.get("SACCT_FORMAT") or _DEFAULT
    )
    unit = options.text("--units").upper()[:1]
    if unit not in UNITS:
        raise Failure(f"Invalid unit type '{printable(unit)}'. Possible options are '{UNITS}'")
    named_cluster(options, context)
    entries = _entries(unit or "=" * ("--noconvert" in options), options, context)
    context.print(*report.lines(items, entries, options, options.text("--delimiter", "|")))
    return 0


def _entries(unit: str, options: Options, context: Context) -> Iterator[Entry]:
    ids = [given.value for given in options.all("--jobs")]
    targets = selection.targets(ids, lambda word: _fatal(f"Bad job/step specified: {word}"))
    wanted, found = _select(targets, options, context)
    steps: dict[int, list[Step]] = defaultdict(list)
    if any(job.task.steps_started for job in found):
        for step in context.client.steps(wanted):
            steps[step.task].append(step)
    by_step = any(target.step for target in targets)
    for job in found:
        own = steps_of(job, steps.get(job.task.key, ()))
        if not by_step or any(names(target, job) and not target.step for target in targets):
            yield Entry(job, None, unit, own)
        if "--allocations" not in options:
            chosen = (step for step in own if not by_step or step.matches(targets))
            yield from (Entry(job, step, unit, own) for step in chosen)


def _moment(options: Options, name: str) -> float | None:
    try:
        return options.parsed(name, lambda text: values.moment(text, past=True), None)
    except QyardError as error:
        line = f"Invalid time specification (pos=0): {printable(options.text(name))}"
        raise Failure(line, bare=True, hint=str(error), quiet=True) from None


def _unknown_user(name: str) -> None:
    raise Failure(f"Invalid user id: {name}")


def _select(targets: list[Target], options: Options, context: Context) -> tuple[Filter, list[Job]]:
    calendar = Calendar(context.environment)
    states = selection.states(
        listed(options, "--state"), lambda word: _fatal(f"unrecognized job state value '{word}'")
    )
    since, until = _moment(options, "--starttime"), _moment(options, "--endtime") or math.inf
    users = selection.users(options, context, _unknown_user)
    if not (users or targets or login(context).user == "root"):
        users = (login(context).user,)
    midnight = time.mktime((*time.localtime(calendar.now)[:3], 0, 0, 0, 0, 0, -1))
    refs = tuple(target.ref for target in targets)
    wanted = Filter(
        refs=refs,
        users=() if "--allusers" in options else users,
        queues=selection.queues(options),
        names=selection.job_names(options),
        ended_after=midnight if since is None and not targets else since,
    )
    rows = context.client.tasks(wanted)
    found = (
        jobs.one_by_one(rows, calendar)
        if "--array" in options
        else jobs.collapsed(rows, calendar, refs)
    )
    passes = selection.remaining_test(options)
    groups, keys = listed(options, "--group"), listed(options, "--wckeys")
    return wanted, [
        job
        for job in found
        if int(job.task.submitted) <= until
        and passes(job)
        and (not states or not states.isdisjoint(states_between(job, since, until)))
        and (not groups or job.group in groups or str(job.task.owner.gid) in groups)
        and (not keys or job.label(labels.WCKEY) in keys)
    ]


def states_between(job: Job, since: float | None, until: float) -> Iterator[str]:
    task = job.task
    if task.outcome is None or int(task.outcome.at) <= until:
        yield job_state(job)
    if since is not None and task.started is not None:
        if task.started >= since:
            yield "PENDING"
        if task.started <= until:
            yield "RUNNING"


main = command(GRAMMAR, _sacct)
