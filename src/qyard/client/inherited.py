"""The variables that describe a job, which a job that it submits must not inherit."""

from collections.abc import Mapping

_PREFIXES = (
    "SLURM_",
    "SLURMD_",
    "PBS_",
    "QSUB_",
    "SGE_TASK_",
    "SGE_O_",
    "SGE_STD",
    "SGE_CWD_",
    "SGE_JOB_",
    "SGE_PE_",
)
_GRID_ENGINE = frozenset(
    {"JOB_ID", "JOB_NAME", "JOB_SCRIPT", "NSLOTS", "NHOSTS", "NQUEUES", "PE", "PE_HOSTFILE"}
    | {"QUEUE", "REQUEST", "RESTARTED", "HYDRA_LAUNCHER_EXEC"}
)
_SETTINGS = frozenset(
    {"QSUB_QUEUE", "PBS_DEFAULT", "PBS_DPREFIX", "PBS_CONF_FILE", "SLURM_CONF", "SLURM_TIME_FORMAT"}
)


def without_job_variables(environment: Mapping[str, str]) -> Mapping[str, str]:
    """Outside a job, nothing is removed."""
    if "QYARD_JOB_ID" not in environment and "SLURM_JOB_ID" not in environment:
        return environment
    others = _GRID_ENGINE if "SGE_TASK_ID" in environment else frozenset()
    if environment.get("HYDRA_HOST_FILE", "").startswith(environment.get("QYARD_TMPDIR", "\0")):
        from qyard.client.mpi import launcher_variables

        others |= {name.decode() for name in launcher_variables(b"", b"")}
    return {
        name: value
        for name, value in environment.items()
        if name in _SETTINGS or not (name.startswith(_PREFIXES) or name in others)
    }
