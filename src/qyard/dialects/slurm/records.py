"""What `scontrol show` prints of a job, step, node or partition, as lines of KEY=VALUE."""

from qyard.dialects.slurm import VERSION, hardware, labels, nodes
from qyard.dialects.slurm.jobs import MIN_JOB_AGE, Job, exit_code
from qyard.dialects.slurm.notation import NULL, Calendar, clock, mebibytes, size
from qyard.dialects.slurm.steps import JobStep
from qyard.dialects.slurm.values import MAIL_TYPES
from qyard.formats import hostlist
from qyard.local.site import SiteConfig
from qyard.model import bounds, settings
from qyard.model.site import Queue
from qyard.model.text import printable
from qyard.wire.requests import NodeStatus, Status

Record = list[str]


def _limit(seconds: int, none: str = "UNLIMITED") -> str:
    return clock(seconds) if seconds else none


def _hosts(names: tuple[str, ...]) -> str:
    return printable(hostlist.compress(names)) or NULL


def job_record(job: Job) -> Record:
    task, spec, show = job.task, job.spec, job.calendar.show
    array = f" ArrayJobId={task.job} ArrayTaskId={job.indices}" if task.array else ""
    array += f" ArrayTaskThrottle={spec.throttle}" if spec.throttle else ""
    memory = (
        f"CPU={size(job.memory_per_cpu)}"
        if job.memory_per_cpu
        else f"Node={size(job.memory_per_node)}"
    )
    key, comment = job.label(labels.WCKEY), job.label(labels.COMMENT)
    stdin, stdout, stderr = job.paths()
    mail = [name for name in ("BEGIN", "END", "FAIL") if MAIL_TYPES[name][0] in spec.mail_events]
    return [
        f"JobId={job.number}{array} JobName={job.name}",
        f"UserId={job.user}({task.owner.uid}) GroupId={job.group}({task.owner.gid}) MCS_label=N/A",
        f"Priority={job.priority} Nice={-spec.priority} Account={job.account or NULL} "
        f"QOS={job.qos or NULL}" + (key and f" WCKey={key}"),
        f"JobState={job.state} Reason={job.reason.replace(' ', '_')} Dependency={job.dependency}",
        f"Requeue={int(spec.rerunnable)} Restarts={task.restarts} "
        f"BatchFlag={int(not spec.attached)} Reboot=0 ExitCode={exit_code(task.outcome)}",
        f"RunTime={clock(job.elapsed)} TimeLimit={_limit(spec.time_limit)} TimeMin=N/A",
        f"SubmitTime={show(task.submitted)} EligibleTime={show(job.eligible)}",
        f"AccrueTime={show(job.eligible)}",
        f"StartTime={show(job.start)} EndTime={show(job.end)} Deadline=N/A",
        f"SuspendTime={show(task.suspended_at, 'None')} "
        f"SecsPreSuspend={job.elapsed if task.suspended_at else 0} "
        f"LastSchedEval={show(task.started or task.submitted)} Scheduler=Main",
        f"Partition={spec.queue} AllocNode:Sid={NULL}:0",
        f"ReqNodeList={_hosts(job.required_nodes)} ExcNodeList={_hosts(spec.excluded_nodes)}",
        f"NodeList={job.nodes}" + f" SchedNodeList={job.planned_nodes}" * bool(job.planned_nodes),
        *[f"BatchHost={task.node}"] * bool(task.node),
        f"NumNodes={job.node_count} NumCPUs={task.cpus} NumTasks={job.ntasks} "
        f"CPUs/Task={job.cpus_per_task} ReqB:S:C:T=0:0:*:*",
        f"TRES={job.tres()}",
        f"Socks/Node=* NtasksPerN:B:S:C={job.shape.tasks_per_node}:0:*:* CoreSpec=*",
        f"MinCPUsNode={job.cpus_per_task} MinMemory{memory} MinTmpDiskNode=0",
        f"Features={job.features} DelayBoot=00:00:00",
        *[f"Reservation={printable(spec.reservation)}"] * bool(spec.reservation),
        f"OverSubscribe={'NO' if spec.exclusive else 'OK'} Contiguous=0 Licenses={job.licenses} "
        f"Network={NULL}",
        f"Command={job.command}",
        f"WorkDir={printable(spec.directory)}",
        *[f"Comment={comment} "] * bool(comment),
        *[f"StdErr={stderr}", f"StdIn={stdin}", f"StdOut={stdout}"] * (not spec.attached),
        "Power=",
        *(f"TresPer{per}={text}" for per, text in job.gpu_requests.items()),
        *[f"MailUser={','.join(spec.mail_to) or job.user} MailType={','.join(mail)}"] * bool(mail),
        "",
    ]


def step_record(step: JobStep) -> Record:
    job = step.job
    return [
        f"StepId={step.id} UserId={job.task.owner.uid} StartTime={job.calendar.show(step.started)}",
        f"State={step.state} Partition={job.spec.queue} NodeList={step.nodes}",
        f"Nodes={len(step.hosts)} CPUs={step.cpus} Tasks={step.tasks} Name={step.name} "
        f"Network={NULL}",
    ]


def node_record(node: NodeStatus, status: Status) -> Record:
    queues = [
        queue.name
        for queue in status.job_queues
        if settings.nodes_of(queue, status.settings, [node.name])
    ]
    used = [f"cpu={node.used_cpus}"] * bool(node.used_cpus)
    used += [f"mem={size(node.used_memory)}"] * bool(node.used_memory)
    held = hardware.show_tres(sum(bool(gpu.holders) for gpu in node.gpus))
    return [
        f"NodeName={node.name} CoresPerSocket=1 ",
        f"CPUAlloc={node.used_cpus} CPUEfctv={node.cpus} CPUTot={node.cpus} CPULoad=N/A",
        f"AvailableFeatures={nodes.features(node)}",
        f"ActiveFeatures={nodes.features(node)}",
        f"Gres={nodes.gres(node)}",
        f"NodeAddr={node.name} NodeHostName={node.name} Version={VERSION}",
        f"RealMemory={mebibytes(node.memory)} AllocMem={mebibytes(node.used_memory)} "
        f"FreeMem={mebibytes(node.memory - node.used_memory)} Sockets={node.cpus} Boards=1",
        f"State={nodes.flagged_state(node).upper()} ThreadsPerCore=1 TmpDisk=0 Weight=1 "
        "Owner=N/A MCS_label=N/A",
        f"Partitions={','.join(queues)} ",
        f"CfgTRES=cpu={node.cpus},mem={size(node.memory)},billing={node.cpus}"
        + hardware.show_tres(len(node.gpus)),
        f"AllocTRES={','.join(used)}{held}",
        *[f"Reason={printable(nodes.reason(node))}"] * bool(nodes.reason(node)),
    ]


def _accounts(queue: Queue) -> str:
    allowed = [name for name in queue.accounts if not name.startswith("!")]
    if queue.accounts and not allowed:
        return f"DenyAccounts={','.join(name[1:] for name in queue.accounts)}"
    return f"AllowAccounts={','.join(allowed) or 'ALL'}"


def partition_record(queue: Queue, status: Status) -> Record:
    members = nodes.nodes_of(queue, status)
    cpus, memory = sum(node.cpus for node in members), sum(node.memory for node in members)
    default = "YES" if queue.name == status.settings.default_queue else "NO"
    return [
        f"PartitionName={queue.name}",
        f"AllowGroups={','.join(queue.groups) or 'ALL'} {_accounts(queue)} AllowQos=ALL",
        f"AllocNodes=ALL Default={default} QoS={queue.qos or 'N/A'}",
        f"DefaultTime={_limit(queue.default_time, 'NONE')} DisableRootJobs=NO ExclusiveUser=NO "
        "GraceTime=0 Hidden=NO",
        f"MaxNodes={queue.max_nodes or 'UNLIMITED'} MaxTime={_limit(queue.max_time)} MinNodes=0 "
        f"LLN=NO MaxCPUsPerNode={queue.slots.get('*', 'UNLIMITED')}",
        f"Nodes={_hosts(tuple(node.name for node in members))}",
        f"PriorityJobFactor=1 PriorityTier={queue.priority + 1} RootOnly=NO ReqResv=NO "
        "OverSubscribe=NO",
        f"OverTimeLimit=NONE PreemptMode={nodes.PREEMPT_MODES[queue.preempt]}",
        f"State={nodes.availability(queue).upper()} TotalCPUs={cpus} TotalNodes={len(members)} "
        "SelectTypeParameters=NONE",
        f"JobDefaults={NULL}",
        f"DefMemPerNode={mebibytes(queue.default_memory) or 'UNLIMITED'} "
        f"MaxMemPerNode={mebibytes(queue.max_memory) or 'UNLIMITED'}",
        f"TRES=cpu={cpus},mem={size(memory)},node={len(members)},billing={cpus}",
    ]


def license_record(name: str, status: Status) -> Record:
    total, free = status.settings.resource[name], status.free_resources[name]
    return [
        f"LicenseName={name}",
        f"Total={total} Used={total - free} Free={free} Reserved=0 Remote=no",
    ]


def _authentication(config: SiteConfig | None) -> dict[str, str]:
    """One machine goes by the kernel's word, for which Slurm has no name."""
    kinds = {"key": "slurm", "munge": "munge", "unsafe-trust-names": "none"}
    kind = kinds[config.auth] if config and config.server else "none"
    identity = config.identity if config else "local"
    return {
        "AuthInfo": "use_client_ids" if identity == "clientIds" else NULL,
        "AuthType": f"auth/{kind}",
        "CredType": f"cred/{kind}",
        "LaunchParameters": NULL if identity == "local" else "enable_nss_slurm",
    }


def configuration(status: Status, config: SiteConfig | None, calendar: Calendar) -> list[str]:
    settings = status.settings
    heads = [each.head.name for each in status.heads] or [status.host]
    entries = {
        "AccountingStorageEnforce": ",".join(settings.accounting_storage_enforce) or "none",
        # Tools take any other value to mean that sacct does not work.
        "AccountingStorageType": "accounting_storage/slurmdbd",
        **_authentication(config),
        "BOOT_TIME": calendar.show(status.started),
        "ClusterName": settings.cluster_name,
        "GresTypes": "gpu" if any(node.gpus for node in status.nodes) else NULL,
        "JobRequeue": 1,
        "KillWait": f"{settings.kill_grace} sec",
        "Licenses": ",".join(f"{name}:{n}" for name, n in settings.resource.items()) or NULL,
        "MailProg": printable(settings.sendmail),
        "MaxArraySize": bounds.ARRAY_TASKS,
        "MaxTasksPerNode": bounds.RANKS,
        "MinJobAge": f"{MIN_JOB_AGE} sec",
        "MpiDefault": "pmi2",
        "NEXT_JOB_ID": status.next_job,
        "SelectType": "select/cons_tres",
        "SelectTypeParameters": "CR_CPU_MEMORY",
        **{f"SlurmctldHost[{index}]": name for index, name in enumerate(heads)},
        "SlurmctldTimeout": f"{settings.takeover_timeout} sec",
        "SLURM_VERSION": VERSION,
        "TmpFS": printable(settings.tmpdir),
    }
    return [
        f"Configuration data as of {calendar.show(calendar.now)}",
        *(
            f"{key:<23} = {value}"
            for key, value in sorted(entries.items(), key=lambda entry: entry[0].lower())
        ),
    ]
