"""Slurm's reason for a job that a limit of an account or a QOS holds back."""

from qyard.model.limits import CPUS, GPUS, JOBS, MEMORY, NODES, TIME, Kind, split_limit

_OF_AMOUNTS = {
    Kind.RUNNING: "Grp{}",
    Kind.USED: "Grp{}Minutes",
    Kind.PROMISED: "Grp{}RunMinutes",
    Kind.USER_RUNNING: "Max{}PerUser",
    Kind.JOB: "Max{}PerJob",
    Kind.JOB_NODE: "Max{}PerNode",
    Kind.JOB_PROMISED: "Max{}MinutesPerJob",
}
_WORDS = {CPUS: "Cpu", MEMORY: "Mem", NODES: "Node", GPUS: "GRES"}
_IRREGULAR = {
    (Kind.RUNNING, JOBS): "GrpJobsLimit",
    (Kind.RUNNING, CPUS): "GrpCpuLimit",
    (Kind.RUNNING, MEMORY): "GrpMemLimit",
    (Kind.RUNNING, NODES): "GrpNodeLimit",
    (Kind.QUEUED, JOBS): "GrpSubmitJobsLimit",
    (Kind.USED, CPUS): "GrpCPUMinutesLimit",
    (Kind.USED, TIME): "GrpWallLimit",
    (Kind.PROMISED, CPUS): "GrpCPURunMinutesLimit",
    (Kind.USER_RUNNING, JOBS): "MaxJobs{}Limit",
    (Kind.USER_RUNNING, CPUS): "MaxCpuPerUserLimit",
    (Kind.USER_RUNNING, NODES): "MaxNodePerUserLimit",
    (Kind.USER_QUEUED, JOBS): "MaxSubmitJob{}Limit",
    (Kind.JOB, CPUS): "MaxCpuPerJobLimit",
    (Kind.JOB, NODES): "MaxNodePerJobLimit",
    (Kind.JOB, TIME): "MaxWallDurationPerJobLimit",
    (Kind.JOB_PROMISED, CPUS): "MaxCpuMinutesPerJobLimit",
}


def limit_reason(limit: str, *, of_qos: bool) -> str:
    kind, measure = split_limit(limit)
    if (kind, measure) in _IRREGULAR:
        name = _IRREGULAR[kind, measure].format("PerUser" * of_qos)
    else:
        word = "Memory" if of_qos and measure == MEMORY else _WORDS.get(measure, "License")
        name = _OF_AMOUNTS[kind].format(word)
    return ("QOS" if of_qos else "Assoc") + name
