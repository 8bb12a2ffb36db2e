"""The environment of a job."""

import os

from qyard.client.inherited import without_job_variables
from qyard.command.context import Context
from qyard.dialects.environment import login_environment, with_commands
from qyard.dialects.options import Options
from qyard.dialects.sge import labels
from qyard.dialects.sge.frontend import architecture, this_host
from qyard.dialects.sge.values import split_pairs
from qyard.model.indices import Indices
from qyard.model.spec import JobSpec
from qyard.model.templates import literal

SUBMITTER = ("HOME", "LOGNAME", "PATH", "SHELL", "TZ", "MAIL")
"""Each is passed on as `SGE_O_NAME`."""
HOST_FILE = {"pe_hostfile": b"{each_node}{host} {node_cpus} {queue}@{host} UNDEFINED\n"}


def environment(options: Options, context: Context) -> dict[str, str]:
    own = context.environment
    result = login_environment(context)
    if "-V" in options:
        result |= without_job_variables(own)
    for name, value in named(options).items():
        result[name] = own.get(name, "") if value is None else value
    result |= {f"SGE_O_{name}": own[name] for name in SUBMITTER if name in own}
    result |= {"SGE_O_HOST": this_host(), "SGE_O_WORKDIR": context.directory}
    return with_commands(result, context)


def named(options: Options) -> dict[str, str | None]:
    return dict(pair for given in options.all("-v") for pair in split_pairs(given.value))


def templates(spec: JobSpec, array: tuple[Indices, ...], context: Context) -> dict[bytes, bytes]:
    directory = literal(spec.directory)
    home = literal(os.fsencode(context.client.home.path))
    binary = labels.BINARY in spec.labels
    result = {
        b"ARC": architecture().encode(),
        b"ENVIRONMENT": b"BATCH",
        b"HOSTNAME": b"{host}",
        b"JOB_ID": b"{job}",
        b"JOB_NAME": b"{name}",
        b"JOB_SCRIPT": literal(spec.labels[labels.BINARY]) if binary else b"{script}",
        b"NHOSTS": b"{nodes}",
        b"NQUEUES": b"{nodes}",
        b"NSLOTS": b"{cpus}",
        b"QUEUE": b"{queue}",
        b"REQNAME": b"{name}",
        b"REQUEST": b"{name}",
        b"RESTARTED": b"{restarted}",
        b"SGE_ACCOUNT": literal(labels.account(spec).encode()),
        b"SGE_ARCH": architecture().encode(),
        b"SGE_BINARY_PATH": home + b"/bin/sge",
        b"SGE_CELL": b"default",
        b"SGE_CWD_PATH": directory,
        b"SGE_JOB_SPOOL_DIR": b"{tmpdir}",
        b"SGE_ROOT": home,
        b"SGE_STDERR_PATH": os.path.join(directory, spec.stderr or spec.stdout),
        b"SGE_STDIN_PATH": os.path.join(directory, spec.stdin or b"/dev/null"),
        b"SGE_STDOUT_PATH": os.path.join(directory, spec.stdout),
        b"SGE_TASK_ID": b"{index}" if array else b"undefined",
        b"SGE_TASK_FIRST": b"%d" % array[0].first if array else b"undefined",
        b"SGE_TASK_LAST": b"%d" % array[-1].last if array else b"undefined",
        b"SGE_TASK_STEPSIZE": b"%d" % array[0].step if array else b"undefined",
        b"TMP": b"{tmpdir}",
    }
    if name := spec.labels.get(labels.ENVIRONMENT):
        result |= {b"PE": name, b"PE_HOSTFILE": b"{tmpdir}/.pe_hostfile"}
    if spec.layout:
        result[b"HYDRA_LAUNCHER_EXEC"] = b"qrsh"  # MPICH would look in $SGE_ROOT/bin/$ARC.
    return result
