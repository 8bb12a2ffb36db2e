"""`qstat -xml -j`."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress

from qyard.dialects.sge import labels, resources
from qyard.dialects.sge.entries import parallel_environment, predecessors
from qyard.dialects.sge.frontend import items
from qyard.dialects.sge.job_detail import Job, group_name
from qyard.dialects.sge.job_table import memory_integral
from qyard.dialects.sge.markup import DECLARATION, branch, document, leaf, leaves, list_of
from qyard.dialects.sge.request import SIGUSR2
from qyard.model.errors import QyardError
from qyard.model.task import ON_NODE, ArrayShape, Task

_RUNNING = 128
_BINARY, _ARRAY = 64, 128
_MAIL_BITS = {"fail": 0x40000, "start": 0x80000, "end": 0x100000}
_VALUE_TYPES = {"INT": 1, "STRING": 2, "TIME": 3, "MEMORY": 4, "BOOL": 5, "HOST": 7}


def unknown(words: Sequence[str]) -> list[str]:
    names = (f"    {leaf('ST_name', word)}" for word in words)
    return [DECLARATION, "<unknown_jobs >", *names, "</unknown_jobs>"]


def detailed(jobs: Sequence[Job]) -> list[str]:
    described = (line for job in jobs for line in branch("element", _elements(job)))
    texts = (
        leaves(MES_message_number=0, MES_message=text) for job in jobs for text in job.scheduling
    )
    messages = branch("element", list_of("SME_global_message_list", "element", texts))
    children = [*branch("djob_info", described), *branch("messages", messages)]
    return document("detailed_job_info", "qstat/detailed_job_info", children)


def _elements(job: Job) -> Iterator[str]:
    row, spec = job.rows[0], job.rows[0].spec

    def paths(tag: str, label: str) -> list[str]:
        entry = leaves(PN_path=job.path(label), PN_host="", PN_file_host="", PN_file_staging=False)
        return list_of(tag, "path_list", [entry] if job.path(label) else [])

    def jobs(tag: str, numbers: Sequence[object]) -> list[str]:
        return list_of(tag, "ulong_sublist", (leaves(JRE_job_number=each) for each in numbers))

    yield from leaves(
        JB_job_number=row.job,
        JB_ar=0,
        JB_exec_file=f"job_scripts/{row.job}",
        JB_submission_time=int(row.submitted),
        JB_owner=row.owner.name,
        JB_uid=row.owner.uid,
        JB_group=group_name(row.owner.gid),
        JB_gid=row.owner.gid,
        JB_account=labels.account(spec),
        JB_merge_stderr=not spec.stderr,
    )
    if spec.account:
        yield leaf("JB_project", spec.account)
    addresses = (address.partition("@") for address in job.mail_to)
    mail = (leaves(MR_user=user, MR_host=host) for user, _, host in addresses)
    yield from list_of("JB_mail_list", "mail_list" if spec.mail_to else "element", mail)
    yield from leaves(JB_notify=spec.stop_signal == SIGUSR2, JB_job_name=spec.name)
    yield from paths("JB_stdout_path_list", labels.STDOUT)
    yield leaf("JB_jobshare", 0)
    yield from _requests("JB_hard_resource_list", resources.requested(spec))
    yield from _requests("JB_soft_resource_list", resources.split(labels.read(spec, labels.SOFT)))
    for kind, label in (("hard", labels.HARD_QUEUES), ("soft", labels.SOFT_QUEUES)):
        queues = (leaves(QR_name=name) for name in items(labels.read(spec, label)))
        yield from list_of(f"JB_{kind}_queue_list", "destin_ident_list", queues)
    yield from paths("JB_shell_list", labels.SHELL)
    submitter = {f"__SGE_PREFIX__O_{name}": value for name, value in job.submitter.items()}
    yield from _variables("JB_env_list", "job_sublist", submitter | job.variables)
    yield from list_of("JB_job_args", "element", (leaves(ST_name=word) for word in job.arguments))
    yield leaf("JB_script_file", job.script_file)
    running = (_task(each) for each in job.rows if each.state in ON_NODE)
    yield from list_of("JB_ja_tasks", "ulong_sublist", running)
    yield from _variables("JB_context", "context_list", labels.context_variables(spec))
    if job.directory:
        yield leaf("JB_cwd", job.directory)
    yield from paths("JB_stderr_path_list", labels.STDERR)
    yield from jobs("JB_jid_predecessor_list", predecessors(row))
    yield from jobs("JB_jid_successor_list", job.successors)
    yield from leaves(
        JB_deadline=0,
        JB_execution_time=int(spec.start_after),
        JB_reserve=labels.RESERVE in spec.labels,
        JB_mail_options=sum(_MAIL_BITS[event] for event in set(spec.mail_events)),
    )
    yield from paths("JB_stdin_path_list", labels.STDIN)
    restart = 1 if spec.rerunnable else 2 * (labels.RESTART in spec.labels)
    yield from leaves(JB_priority=spec.priority + 1024, JB_restart=restart)
    if parallel := parallel_environment(spec):
        yield leaf("JB_pe", parallel[0])
        span = leaves(RN_min=parallel[1], RN_max=parallel[2], RN_step=1)
        yield from list_of("JB_pe_range", "ranges", [span])
    shape = row.array or ArrayShape(1, 1, 1, 1)
    span = leaves(RN_min=shape.first, RN_max=shape.last, RN_step=shape.step)
    yield from list_of("JB_ja_structure", "task_id_range", [span])
    yield leaf("JB_type", _BINARY * (labels.BINARY in spec.labels) + _ARRAY * bool(row.array))
    yield leaf("JB_ja_task_concurrency", spec.throttle)


def _variables(tag: str, item: str, values: Mapping[str, str]) -> list[str]:
    return list_of(tag, item, (leaves(VA_variable=n, VA_value=v) for n, v in values.items()))


def _requests(tag: str, requests: Mapping[str, str]) -> list[str]:
    found = []
    for name, value in requests.items():
        known, number = resources.COMPLEXES.get(name), 0
        with suppress(QyardError):  # A soft request may be anything.
            number = resources.amount(name, value)
        kind = _VALUE_TYPES[known.type if known else "INT"]
        found.append(
            leaves(CE_name=name, CE_valtype=kind, CE_stringval=value, CE_doubleval=f"{number:f}")
        )
    return list_of(tag, "qstat_l_requests", found)


def _task(row: Task) -> list[str]:
    usage = row.usage
    measured = {
        "cpu": usage.cpu_seconds,
        "mem": memory_integral(usage),
        "maxvmem": usage.peak_memory,
    }
    scaled = (leaves(UA_name=name, UA_value=f"{value:f}") for name, value in measured.items())
    return [
        *leaves(JAT_status=_RUNNING, JAT_task_number=row.indices.first if row.array else 1),
        *list_of("JAT_scaled_usage_list", "scaled", scaled),
        leaf("JAT_start_time", int(row.started or 0)),
    ]
