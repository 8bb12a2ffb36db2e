"""srun: run tasks, as a job of their own or as a step of the job that calls it."""

import errno
import os
import re
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress

from msgspec.structs import replace

from qyard.client.inherited import without_job_variables
from qyard.client.jobs import command_summary, default_name, packed
from qyard.client.session import Session, exit_status, spans_nodes
from qyard.command.attached import cancelling, follow_step_signals
from qyard.command.context import Context
from qyard.command.lines import relay_lines
from qyard.command.terminal import forward_x11, with_terminal
from qyard.dialects.environment import with_commands
from qyard.dialects.options import Grammar, Option, Options, ignored, refused
from qyard.dialects.slurm import (
    job_options,
    labels,
    pty,
    queueing,
    request,
    sizing,
    spreading,
    task_output,
    values,
    variables,
)
from qyard.dialects.slurm.allocation import IMMEDIATE, X11, allocate, deadline, inform, wants_x11
from qyard.dialects.slurm.frontend import Failure, command
from qyard.dialects.slurm.job_options import from_environment, value_of
from qyard.dialects.slurm.rejections import BAD_GRES, UNAVAILABLE, WORDS
from qyard.dialects.slurm.shape import Shape, main_step
from qyard.model.errors import Cause, QyardError
from qyard.model.filters import Filter
from qyard.model.indices import parse_ref
from qyard.model.spec import JobSpec, Payload, Submission
from qyard.model.task import LIVE, Outcome, Place, State, Task
from qyard.model.text import printable
from qyard.model.units import parse_flag
from qyard.wire.stream import Exit

GRAMMAR = Grammar(
    "srun [OPTION...] COMMAND [ARGUMENT...]",
    (
        Option("--jobid", "ID", "start a step in this job; by default in $SLURM_JOB_ID"),
        Option("-l --label", "", "start each line of output with its task's number"),
        Option("-u --unbuffered", "", "pass on output without waiting for whole lines"),
        Option("-K --kill-on-bad-exit", "[0|1]", "end all tasks when one fails"),
        Option("--overlap", "", "the step shares CPUs with the job's other steps"),
        Option("--exact", "", "the step takes only the CPUs that it asks for, as always"),
        Option("--mpi", "pmi2|none|list", "whether the tasks get PMI, as they do by default"),
        Option("--cpu-bind --cpu_bind", "cores|none", "whether each task keeps to CPUs of its own"),
        Option("-r --relative", "N", "in a job, leave out its first N nodes"),
        Option("--pty", "", "give the first task a terminal; the others get /dev/null"),
        X11,
        IMMEDIATE,
        *job_options.FILE_OPTIONS,
        *job_options.JOB_OPTIONS,
        ignored("-W --wait", "SECONDS", "srun waits for all of its tasks"),
        ignored("-X --disable-status", "", "one Ctrl+C always ends the tasks"),
        ignored("--quit-on-interrupt", "", "one Ctrl+C always ends the tasks"),
        refused("--multi-prog", "", "choose the program by $SLURM_PROCID in a script"),
        refused("--prolog --epilog --task-prolog --task-epilog", "FILE", "run it in a script"),
        refused("--bcast", "[PATH]", "files are not copied to nodes"),
        refused("--het-group", "GROUPS", "there are no heterogeneous jobs"),
    ),
    permute=False,
)

_VARIABLES = {
    "SLURM_CPU_BIND": "--cpu-bind",
    "SLURM_DISTRIBUTION": "--distribution",
    "SLURM_EXPORT_ENV": "--export",
    "SLURM_KILL_BAD_EXIT": "--kill-on-bad-exit",
    "SLURM_LABELIO": "--label",
    "SLURM_MPI_TYPE": "--mpi",
    "SLURM_OPEN_MODE": "--open-mode",
    "SLURM_OVERCOMMIT": "--overcommit",
    "SLURM_OVERLAP": "--overlap",
    "SLURM_UNBUFFEREDIO": "--unbuffered",
    "SRUN_CPUS_PER_TASK": "--cpus-per-task",
}
_JOB_VARIABLES = {
    "SLURM_NNODES": "--nodes",
    "SLURM_NTASKS": "--ntasks",
    **{f"SLURM_{ending}": name for ending, name in job_options.SHARED_VARIABLES.items()},
}
_ONLY_FOR_JOBS = (
    "--partition",
    "--dependency",
    "--begin",
    "--hold",
    "--signal",
    "--mail-type",
    "--constraint",
    "--account",
    "--qos",
    "--reservation",
    "--nice",
    "--priority",
)
_EXEC_ERRORS = {127: errno.ENOENT, 126: errno.EACCES}


def _srun(given: Options, context: Context) -> int:
    if given.text("--mpi") == "list":
        context.print("MPI plugin types are...", *(f"\t{name}" for name in spreading.MPI_TYPES))
        return 0
    if not given.operands:
        raise Failure("srun: fatal: No command given to execute.", bare=True)
    environment = context.environment
    job = given.text("--jobid") or environment.get("SLURM_JOB_ID")
    defaults = _VARIABLES if job else _VARIABLES | _JOB_VARIABLES
    options = from_environment(GRAMMAR, defaults, environment).then(given)
    if "--pty" in options:
        pty.check(options)
    if "--test-only" in options:
        return queueing.test_only(_own_job(options, context), options, context)
    with Session(context.client) as session, cancelling(session) as signals:
        if job:
            task, spec = _start_step(session, job, options, context)
        else:
            if wants_x11(options):
                forward_x11(session, context)
            task = allocate(session, _resumable_job(options, context), options, context)
            spec = task.spec
        follow_step_signals(session, task, context)
        if "--pty" in options:
            ended = pty.converse(session, signals, context)
        else:
            ended = relay_lines(
                session,
                spec,
                context,
                labelled="--label" in options,
                unbuffered="--unbuffered" in options,
            )
        if isinstance(ended, Exit):
            alone = (Place(task.node, tuple(range(spec.ranks)), task.cpus),)
            ended = _report(ended, session.step.places if session.step else alone, options, context)
    return 128 + signals[0] if signals else ended


def _own_fields(options: Options, *, array: bool) -> request.Fields:
    words = list(map(os.fsencode, options.operands))
    if (label := options.last("--label")) and options.text("--output", "all") != "all":
        options.warnings.append(label.warning("ignored for output that goes to a file"))
    return {
        "name": default_name(words[0]),
        "command": command_summary(words),
        "stop_on_failed_rank": value_of(
            options, "--kill-on-bad-exit", lambda text: parse_flag(text or "1"), False
        ),
        **request.files(options, array=array, step=True),
    }


def _payload(
    job: JobSpec, spec: JobSpec, options: Options, caller: Mapping[str, str], context: Context
) -> Payload:
    environment = with_commands(variables.exported(options, caller, context), context)
    program, *arguments = map(os.fsencode, options.operands)
    local = os.path.join(spec.directory, program)
    if b"/" not in program and os.path.isfile(local) and os.access(local, os.X_OK):
        from shutil import which

        # Unlike a shell, Slurm also looks in the working directory.
        program = program if which(options.operands[0], path=environment["PATH"]) else local
    return Payload(
        argv=(program, *arguments),
        environment=packed(environment),
        variables=variables.of_allocation()
        | variables.of_process(job, step=True)
        | variables.of_step(spec.ranks, value_of(options, "--cpus-per-task", values.count, 0)),
        notices=variables.notices(step=True) | {State.LAUNCH_FAILED.value: b""},
    )


def _own_job(options: Options, context: Context) -> Submission:
    if given := options.last("--relative"):
        raise given.error("it is only for a step of a running job")
    spread = spreading.manner(options)
    spec = request.describe(options, context, "srun", **_own_fields(options, array=False))
    shape = Shape.of(spec)
    spec = replace(spec, ranks=shape.task_count)
    spread = replace(spread, gpus_per_rank=shape.gpus_per_task)
    if warning := spec.warning_signal:
        spec = replace(spec, warning_signal=replace(warning, target="all"))
    payload = _payload(spec, spec, options, without_job_variables(context.environment), context)
    added = variables.of_request(spec, options, context) | payload.variables
    payload = replace(payload, variables=added, spread=spread)
    job = Submission(spec, payload, holds=request.holds(options))
    if "--pty" in options:
        job = with_terminal(replace(job, spec=replace(spec, when_detached="freeze")), context)
    return job


def _resumable_job(options: Options, context: Context) -> Submission:
    """A terminal can be returned to only if all tasks share a node, so they do where they can."""
    job = _own_job(options, context)
    if "--pty" not in options or "--nodes" in options or not spans_nodes(job.spec):
        return job
    one_node = from_environment(GRAMMAR, {"nodes": "--nodes"}, {"nodes": "1"}).then(options)
    with suppress(QyardError):
        together = _own_job(one_node, context)
        context.client.start()
        context.client.examine(replace(together, payload=Payload(argv=together.payload.argv)))
        return together
    return job


def _host(job: str, context: Context) -> Task:
    ref = parse_ref(job)
    rows = context.client.tasks(Filter(refs=(ref,), states=LIVE))
    # An array's id is also the number of its last task.
    found = [task for task in rows if ref.indices or task.number == ref.job]
    if not found:
        raise Failure(
            f"Unable to confirm allocation for job {ref}: {WORDS[Cause.UNKNOWN_JOB]}",
            hint=f"job {ref} is not running; to start a new one, unset SLURM_JOB_ID",
        )
    return found[0]


def _start_step(
    session: Session, job: str, options: Options, context: Context
) -> tuple[Task, JobSpec]:
    host = _host(job, context)
    for given in options.all(*_ONLY_FOR_JOBS):
        options.warnings.append(given.warning("ignored in a step of a running job"))
    step = _step(host, options, context)
    context.advise(options.warnings)
    give_up, delayed = deadline(options), False

    def on_delay(error: QyardError) -> None:
        nonlocal delayed
        if time.monotonic() >= give_up:
            raise error
        if not delayed:
            delayed = True
            message = "step creation temporarily disabled, retrying (Requested nodes are busy)"
            inform(options, context, f"Job {host.number} {message}")

    if "--pty" in options:
        step = with_terminal(step, context)
    if wants_x11(options) or labels.X11 in host.spec.labels:
        forward_x11(session, context)
    try:
        session.start_step(
            host.ref, step.spec, step.payload, shares_cpus="--overlap" in options, on_delay=on_delay
        )
    except QyardError as error:
        words = WORDS | {
            Cause.TOO_MANY_CPUS: "More processors requested than permitted",
            Cause.UNKNOWN_NODE: UNAVAILABLE,
            Cause.TOO_MUCH_RESOURCE: BAD_GRES,
            Cause.BUSY: "Requested nodes are busy",
            Cause.ENDED: "Job/step already completing or completed",
        }
        raise spreading.no_step(host, words.get(error.cause, str(error)), str(error)) from None
    if delayed:
        inform(options, context, f"Step created for job {host.number}")
    started = session.await_start()
    if isinstance(started, Outcome):
        raise spreading.no_step(host, f"the step {started.detail}")
    return started, step.spec


def _step(host: Task, options: Options, context: Context) -> Submission:
    inherited = from_environment(GRAMMAR, {"SLURM_NTASKS": "--ntasks"}, context.environment)
    own = _own_fields(options, array=host.array is not None)
    spec, spread = spreading.within(
        host,
        replace(request.unsized(options, context, "srun", **own), warning_signal=None),
        sizing.read_shape(options, context),
        options,
        value_of(inherited, "--ntasks", values.count, 0),
    )
    payload = _payload(host.spec, spec, options, context.environment, context)
    step = Submission(spec, replace(payload, spread=spread))
    return _numbered_from_one(step) if main_step(host.spec) == "0" else step


def _numbered_from_one(step: Submission) -> Submission:
    def shifted(template: bytes) -> bytes:
        return re.sub(rb"\{step(?=[:}])", b"{step_from_one", template)

    spec, payload = step.spec, step.payload
    return Submission(
        replace(spec, stdout=shifted(spec.stdout), stderr=shifted(spec.stderr)),
        replace(
            payload,
            variables={name: shifted(each) for name, each in payload.variables.items()},
            notices={state: shifted(each) for state, each in payload.notices.items()},
        ),
    )


def _report(ended: Exit, places: Sequence[Place], options: Options, context: Context) -> int:
    outcome, statuses = ended.outcome, ended.ranks
    status = exit_status(outcome)
    if outcome.state is State.LAUNCH_FAILED:
        problem = outcome.detail
        if outcome.exit_code in _EXEC_ERRORS:
            status = _EXEC_ERRORS[outcome.exit_code]
            statuses = [status] * sum(len(place.ranks) for place in places)
            reason = outcome.detail.rpartition(": ")[2]
            problem = f"execve(): {printable(options.operands[0])}: {reason}"
        context.warn(f"slurmstepd-{places[0].node}: error: {problem}")
    for place in places if statuses else ():
        for line in task_output.failures(place.node, {at: statuses[at] for at in place.ranks}):
            context.warn(line)
    return status


main = command(GRAMMAR, _srun, submits=True)
