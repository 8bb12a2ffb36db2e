"""The keys of slurm.conf that do not become settings, and why."""

import re

from qyard.model.text import printable

CHOICES = {
    "schedulertype=sched/builtin": ("backfill", "off"),
    "prioritytype=priority/basic": ("sort", "-priority,submitted"),
}

_ANYWAY = re.compile(
    r"""schedulertype=sched/backfill | selecttype=select/cons_(res|tres)
    | preempttype=preempt/(none|partition_prio) | enforcepartlimits=(all|any|yes)
    | grestypes=gpu | autodetect=nvml | switchtype=switch/none | mpidefault=none
    | state=(unknown|idle) | (allowqos|allocnodes)=all | (oversubscribe|shared)=no
    | (hidden|rootonly|exclusiveuser|disablerootjobs|reqresv|lln)=no
    | (inactivelimit|waittime|overtimelimit|gracetime)=0 | minnodes=[01]
    | (def|max)mempercpu=(0|unlimited)""",
    re.VERBOSE,
)

_REASONS = {
    "jobsubmitplugins|clifilterplugins": "rewrite it as a submit_filter",
    "defmempercpu|maxmempercpu|def(mem|cpu)pergpu": "only a submit_filter can scale with the size",
    "enforcepartlimits": "a job beyond its queue's limits is refused, and never waits",
    "allowqos|denyqos|minnodes|allocnodes|rootonly|reqresv": "a submit_filter can refuse such jobs",
    "oversubscribe|shared|exclusiveuser": "jobs share nodes but not CPUs; see time_shared",
    "select.*": "CPUs and memory are always counted for each job",
    "priority.*|fairshare.*": "the order goes by age, size and fair share; see docs/scheduling.md",
    "scheduler.*": "a pass is set off by each event; see backfill_depth",
    "preempt.*|gracetime": "queues preempt by their priority, with suspend or requeue",
    "(task|srun)(prolog|epilog)|(prolog|epilog)slurmctld|prologflags": "only nodes run a prolog",
    "proctracktype|taskplugin.*|jobacctgather.*|cgroup.*|constrain.*": "qyard contains jobs itself",
    "auth.*|cred.*|crypto.*|jobcredential.*|slurmd?user": "'qyard site create' chooses this",
    "slurmctld(host|addr|port)|(control|backup).*": "the server is where the site is created",
    "nodeaddr|port|slurmdport|treewidth": "a node calls the server, which needs no address of it",
    "nodehostname": "the host must join under its NodeName",
    "accountingstor.*|jobcomp.*|minjobage|dbd.*|storage.*": "the server's store keeps every job",
    ".*(logfile|pidfile|debug|spooldir)|statesavelocation|debugflags|logtimeformat": (
        "state and logs are in the site's directory"
    ),
    ".*timeout|returntoservice": "node_timeout says when a node is down, and it returns by itself",
    "suspend.*|resume.*": "nodes are not powered down",
    "topology.*|switch.*|weight|lln": "the setting placement chooses nodes",
    "state|downnodes|reason": "drain the node once it has joined",
    "max(jobcount|arraysize|jobid|stepcount|taskspernode)": "see the limits in docs/reference.md",
    "mailprog": "mail goes through the setting sendmail, which takes other arguments",
    "mpi.*": "steps offer PMI; see docs/parallel.md",
    "grestypes|autodetect": "the only devices that are scheduled are NVIDIA's GPUs",
}


def holds_anyway(key: str, value: str) -> bool:
    return bool(_ANYWAY.fullmatch(f"{key}={value}".lower()))


def why(key: str) -> str:
    """Without the value, which may be a password."""
    reasons = (why for keys, why in _REASONS.items() if re.fullmatch(keys, key.lower()))
    return f"{printable(key[:80])}: {next(reasons, 'there is no equivalent')}"
