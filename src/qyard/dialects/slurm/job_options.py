"""The options that sbatch, srun and salloc share, and how a mistake in one is reported."""

from collections.abc import Callable, Mapping
from typing import TypeVar

from qyard.dialects.options import Given, Grammar, Option, Options, ignored, refused
from qyard.dialects.slurm.frontend import CLUSTERS, STANDARD, USAGE_STATUS, Failure
from qyard.dialects.slurm.rejections import Rejection
from qyard.model.errors import QyardError
from qyard.model.text import printable

Value = TypeVar("Value")
Default = TypeVar("Default")

_NO_BINDING = "a job gets whole CPUs, and its tasks share them"
_NO_TOPOLOGY = "all nodes count as equally near"

ABSENT = {
    "--tmp": ("disk space is not counted", "Requested node configuration is not available"),
}
"""Options for what the cluster lacks, which may ask for none of it: why, and Slurm's words."""

JOB_OPTIONS = (
    Option("-J --job-name", "NAME", "the job's name"),
    Option("-p --partition", "NAMES", "the queue; of several, the first that takes the job"),
    Option("-A --account", "NAME", "the account to charge, in place of your default"),
    Option("-q --qos", "NAME", "the quality of service"),
    Option("--reservation", "NAME", "run in this reservation"),
    Option("-t --time", "LIMIT", "minutes, M:S, H:M:S, D-H or D-H:M:S; 0 for no limit"),
    Option("-n --ntasks", "N", "the number of tasks"),
    Option(
        "--ntasks-per-node --tasks-per-node",
        "N",
        "tasks on each node; with --ntasks, at most",
    ),
    Option("-c --cpus-per-task", "N", "the CPUs for each task"),
    Option("--mincpus", "N", "at least this many CPUs on each node"),
    Option("-O --overcommit", "", "let the tasks share CPUs"),
    Option("-N --nodes", "N", "a number of nodes, or a range such as 2-4"),
    Option("--spread-job", "", "spread the tasks over as many nodes as have room"),
    Option("-m --distribution", "block|cyclic", "how srun deals tasks out to nodes"),
    Option("--mem", "SIZE", "memory on each node, in MiB or with K, M, G or T; 0 for all"),
    Option("--mem-per-cpu", "SIZE", "memory for each CPU"),
    Option("--exclusive", "[WHO]", "whole nodes; in a step, CPUs of its own"),
    Option("-L --licenses", "NAME:N,...", "counted resources"),
    Option("--gres", "NAME:N,...", "gpu[:TYPE]:N, shard:N or mps:N per node; counted resources"),
    Option("-G --gpus", "TYPE:N", "GPUs in all; the type is optional"),
    Option("--gpus-per-node", "TYPE:N", "GPUs on each node"),
    Option("--gpus-per-task", "TYPE:N", "GPUs for each task"),
    Option("--cpus-per-gpu", "N", "CPUs for each GPU"),
    Option("--mem-per-gpu", "SIZE", "memory for each GPU"),
    Option("--ntasks-per-gpu", "N", "tasks for each GPU"),
    Option("-C --constraint", "FEATURES", "only nodes with these, such as intel&(ib|opa)"),
    Option("-w --nodelist", "NODES", "run on these nodes, and on others if it needs more"),
    Option("-F --nodefile", "FILE", "the same, from a file"),
    Option("-x --exclude", "NODES", "do not run on these nodes"),
    Option("-D --chdir --workdir", "DIRECTORY", "where the job starts"),
    Option("-d --dependency", "LIST", "after, afterok, afternotok, afterany, aftercorr, singleton"),
    Option("--kill-on-invalid-dep", "yes", "cancel the job if a dependency fails, as always"),
    Option("-b --begin", "TIME", "do not start before, such as now+1hour or 16:00"),
    Option("-H --hold", "", "do not start until released"),
    Option("--nice", "[N]", "lower the priority by N, or by 100"),
    Option("--priority", "N", "set the priority; 10000 is normal"),
    Option("--signal", "SIG@SECONDS", "warn the steps before the limit; B:SIG warns the script"),
    Option("--mail-type", "TYPES", "BEGIN, END, FAIL, ALL or NONE"),
    Option("--mail-user", "ADDRESSES", "who gets the mail"),
    Option("--comment", "TEXT", "kept with the job"),
    Option("--wckey", "TEXT", "kept with the job"),
    Option("-Q --quiet", "", "print only errors"),
    CLUSTERS,
    *STANDARD,
    *(Option(names, "NONE", f"only empty or 0: {why}") for names, (why, _) in ABSENT.items()),
    *(
        ignored(names, "VALUE", _NO_BINDING)
        for names in (
            "--hint",
            "--mem-bind --mem_bind",
            "--ntasks-per-core",
            "--ntasks-per-socket",
            "--threads-per-core",
            "--cores-per-socket",
            "--sockets-per-node",
            "-B --extra-node-info",
        )
    ),
    ignored("--contiguous", "", _NO_TOPOLOGY),
    ignored("--switches", "N", _NO_TOPOLOGY),
    ignored("--use-min-nodes", "", "a range gets as many nodes as have room"),
    ignored("-k --no-kill", "[off]", "the loss of a node ends the whole job"),
    ignored("--wait-all-nodes", "N", "a job always starts on all of its nodes together"),
    ignored("-s --oversubscribe --share", "", "jobs never share CPUs"),
    ignored("--time-min", "LIMIT", "the job gets all of its --time"),
    ignored("--prefer", "FEATURES", "only --constraint affects placement"),
    ignored("--cpu-freq", "RATE", "the CPUs' frequency is left alone"),
    ignored("--profile", "KINDS", "no profiles are collected"),
    ignored("--acctg-freq", "RATE", "usage is sampled at qyard's own rate"),
    ignored("--propagate", "[LIMITS]", "a job has the process limits of its node"),
    ignored("--gres-flags", "FLAGS", "GPUs are not tied to sockets"),
    ignored("--gpu-bind", "HOW", "only --gpus-per-task gives a task GPUs of its own"),
    ignored("-v --verbose", "", "there is no more to tell"),
    ignored("--gpu-freq", "RATE", "the GPUs' frequency is left alone"),
    refused("--gpus-per-socket", "N", "use --gpus-per-node"),
    refused("--deadline", "TIME", "jobs have no deadline; use --time"),
    refused("-S --core-spec --thread-spec", "N", "no cores are set aside"),
    refused("--bb --bbf", "VALUE", "there are no burst buffers"),
    refused("--container", "PATH", "start the container in the job's command"),
    refused("--uid --gid", "ID", "a job runs as the user who submits it"),
    refused("--reboot", "", "nodes are never rebooted for a job"),
)

FILE_OPTIONS = (
    Option("-o --output", "FILE", "for stdout; knows %j %J %A %a %x %u %N %n %t %s"),
    Option("-e --error", "FILE", "for stderr"),
    Option("-i --input", "FILE", "for stdin"),
    Option("--open-mode", "append|truncate", "what becomes of an existing output file"),
    Option("--export", "LIST", "ALL, NONE, or names and NAME=VALUE, perhaps after ALL"),
    Option("--test-only", "", "say where the job would run, and submit nothing"),
)

SHARED_VARIABLES = {
    "ACCOUNT": "--account",
    "CONSTRAINT": "--constraint",
    "CPUS_PER_GPU": "--cpus-per-gpu",
    "DISTRIBUTION": "--distribution",
    "EXCLUSIVE": "--exclusive",
    "GPUS": "--gpus",
    "GPUS_PER_NODE": "--gpus-per-node",
    "GPUS_PER_TASK": "--gpus-per-task",
    "GRES": "--gres",
    "MEM_PER_CPU": "--mem-per-cpu",
    "MEM_PER_GPU": "--mem-per-gpu",
    "MEM_PER_NODE": "--mem",
    "PARTITION": "--partition",
    "QOS": "--qos",
    "RESERVATION": "--reservation",
    "SIGNAL": "--signal",
    "TIMELIMIT": "--time",
    "WCKEY": "--wckey",
}
"""What follows `SBATCH_` or `SALLOC_` in the variables that stand for options."""


def from_environment(
    grammar: Grammar, variables: Mapping[str, str], environment: Mapping[str, str]
) -> Options:
    options = Options(grammar)
    for variable, name in variables.items():
        if value := environment.get(variable):
            option = grammar.by_name[name]
            if option.value or value.lower() not in ("0", "no"):
                options.given.append(Given(option, name, (value,), variable))
    return options


def with_defaults(
    given: Options, variables: Mapping[str, str], environment: Mapping[str, str]
) -> Options:
    """For options whose values add up: one that is given replaces its variable."""
    unset = {variable: name for variable, name in variables.items() if name not in given}
    return from_environment(given.grammar, unset, environment).then(given)


def long_name(given: Given) -> str:
    return next(name for name in given.option.names.split() if name.startswith("--"))


def read(given: Given, parse: Callable[[str], Value]) -> Value:
    try:
        return parse(given.value)
    except QyardError as error:
        hint, name = given.warning(str(error)), long_name(given)
    if name in ("--ntasks", "--cpus-per-task", "--ntasks-per-node", "--mincpus"):
        line, status = f'Invalid numeric value "{printable(given.value[:200])}" for {name}.', 1
    elif name == "--dependency":
        raise Rejection("Job dependency problem", hint)
    elif name == "--array":
        raise Rejection("Invalid job array specification", hint)
    else:
        line, status = f"Invalid {name} specification", USAGE_STATUS
    raise Failure(line, status=status, hint=hint, quiet=not given.origin)


def value_of(
    options: Options, name: str, parse: Callable[[str], Value], default: Default
) -> Value | Default:
    given = options.last(name)
    return read(given, parse) if given else default
