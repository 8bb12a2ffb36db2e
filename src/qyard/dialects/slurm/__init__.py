"""The commands of Slurm."""

COMMANDS = {
    name: name
    for name in (
        "sbatch",
        "srun",
        "salloc",
        "squeue",
        "sinfo",
        "sprio",
        "scancel",
        "sacct",
        "scontrol",
        "sacctmgr",
        "sshare",
        "sreport",
        "seff",
    )
}
"""The module of this package that has each command's `main`."""

VERSION = "22.05.8"
"""The release whose output is followed. Tools choose their options by it."""
