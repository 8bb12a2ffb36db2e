"""Hints for those who type another scheduler's words at the native commands."""

import os
import re
from collections.abc import Iterator, Sequence
from itertools import pairwise

from qyard.model.spec import JobSpec

_COMMANDS = {
    "submit": "sbatch qsub",
    "run": "srun",
    "shell": "salloc qlogin qrsh",
    "jobs": "squeue qstat list ls ps",
    "cancel": "scancel qdel kill delete rm",
    "status": "sinfo info",
    "node": "pbsnodes qhost",
    "history": "sacct qacct",
    "account": "sacctmgr",
    "show": "seff",
    "up": "start",
    "down": "stop",
}
_OPTIONS = {
    "--queue": "--partition",
    "--name": "--job-name -J",
    "--cpus": "--cpus-per-task --ncpus",
    "--ranks": "--ntasks",
    "--ranks-per-node": "--ntasks-per-node",
    "--memory": "--mem --mem-per-cpu",
    "--gpus": "--gres --gpus-per-node",
    "--feature": "--constraint",
    "--on": "--nodelist -w",
    "--not-on": "--exclude -x",
    "--afterok": "--dependency -d",
    "--resource": "--licenses -L",
    "--start": "--begin",
    "--directory": "--chdir -D",
    "--mail": "--mail-type",
    "--mail-to": "--mail-user",
    "--warn": "--signal",
    "--env": "--export",
    "--note": "--reason",
}


def _native(word: str, table: dict[str, str]) -> str:
    return next((native for native, others in table.items() if word in others.split()), "")


def native_command(word: str) -> str:
    return _native(word, _COMMANDS)


def native_option(word: str) -> str:
    return _native(word, _OPTIONS)


def doubts(words: Sequence[str], spec: JobSpec) -> Iterator[str]:
    """About options that are valid here, and mean something else to sbatch."""
    for flag, value in pairwise([*words, ""]):
        if flag.startswith("--time="):
            flag, value = flag.split("=", 1)
        if not (value.isascii() and value.isdigit() and value.strip("0")):
            continue
        if flag in ("-t", "--time"):
            yield f"a time of {value} is in seconds; for minutes, write {value}m"
        elif flag == "-n":
            yield f"-n {value} names the job; for processes use --ranks, and for CPUs --cpus"
    if re.search("%[0-9]*[jAax]", os.fsdecode(spec.stdout + b" " + spec.stderr)):
        yield "a % in a path stays as it is; {job}, {index} and {name} are filled in"
