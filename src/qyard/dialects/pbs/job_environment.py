"""The variables and the node file that a PBS job finds."""

import os

from qyard.client.inherited import without_job_variables
from qyard.client.mpi import launcher_files, launcher_variables
from qyard.command.context import Context
from qyard.dialects.environment import login, login_environment
from qyard.dialects.options import Options
from qyard.dialects.pbs.frame import is_torque
from qyard.dialects.pbs.outputs import id_template
from qyard.dialects.pbs.resources import Request
from qyard.local.home import host_name

_NODEFILE = b"{tmpdir}/.nodefile"
_REMEMBERED = ("HOME", "LANG", "LOGNAME", "MAIL", "PATH", "SHELL", "TZ")


def environment(options: Options, workdir: str, context: Context) -> dict[str, str]:
    own, basics = context.environment, login_environment(context)
    variables = basics.copy()
    if "-V" in options:
        variables |= without_job_variables(own)
    origin = basics | dict(own)
    variables |= {f"PBS_O_{name}": origin[name] for name in _REMEMBERED if name in origin}
    if "-I" in options:
        variables["PBS_ENVIRONMENT"] = "PBS_INTERACTIVE"
    else:
        variables |= {"PBS_ENVIRONMENT": "PBS_BATCH", "ENVIRONMENT": "BATCH"}
    return variables | {
        "PBS_O_WORKDIR": workdir,
        "PBS_O_SYSTEM": os.uname().sysname,
        "PBS_O_HOST": host_name(),
        "PBS_JOBDIR": login(context).home,
        "PBS_TASKNUM": "1",
    }


def templates(
    request: Request, array: bool, named: dict[str, str], context: Context
) -> dict[bytes, bytes]:
    threads = b"%d" % request.threads if request.threads else b"{node_cpus}"
    spread = request.fields().get("layout") is not None
    variables = {
        b"PBS_JOBID": id_template(array),
        b"PBS_JOBNAME": b"{name}-{index}" if array and is_torque(context) else b"{name}",
        b"PBS_QUEUE": b"{queue}",
        b"PBS_O_QUEUE": b"{queue}",
        b"PBS_SERVER": b"{cluster}",
        b"PBS_NODEFILE": _NODEFILE,
        b"PBS_NODENUM": b"{node_index}",
        b"PBS_NP": b"{slots}" if spread else b"{cpus}",
        b"PBS_NUM_PPN": b"{node_slots}" if spread else b"{node_cpus}",
        b"PBS_NUM_NODES": b"{nodes}",
        b"PBS_NNODES": b"{size_if_any}",
        b"PBS_WALLTIME": b"{time_limit}",
    }
    if "NCPUS" not in named:
        variables[b"NCPUS"] = threads
    if "OMP_NUM_THREADS" not in named and (request.threads or not is_torque(context)):
        variables[b"OMP_NUM_THREADS"] = threads
    if request.mpiprocs:
        for_mpirun = launcher_variables(b"pbs_tmrsh", _NODEFILE)
        variables |= {name: each for name, each in for_mpirun.items() if name.decode() not in named}
    if array:
        variables[b"PBS_ARRAY_INDEX"] = variables[b"PBS_ARRAYID"] = b"{index}"
        variables[b"PBS_ARRAY_ID"] = b"{origin_job}[].{origin}"
    return variables


def files(request: Request) -> dict[str, bytes]:
    fields = request.fields()
    if not request.mpiprocs:
        return {"nodefile": b"{each_node}{host}\n"}
    if fields.get("layout"):
        nodefile, slots = b"{each_slot}{host}\n", b"{node_slots}"
    elif request.mpiprocs == fields.get("cpus"):
        nodefile, slots = b"{each_cpu}{host}\n", b"{node_cpus}"
    else:
        nodefile, slots = b"{host}\n" * request.mpiprocs, b"%d" % request.mpiprocs
    return {"nodefile": nodefile} | launcher_files(slots)
