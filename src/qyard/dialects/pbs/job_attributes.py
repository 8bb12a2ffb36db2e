"""The attributes of a job, as `qstat -f` shows them."""

import os
import time
from collections import Counter
from collections.abc import Callable, Mapping
from contextlib import suppress
from itertools import groupby

from qyard.command.context import Context
from qyard.dialects.pbs import labels
from qyard.dialects.pbs.frame import is_torque
from qyard.dialects.pbs.ids import Server
from qyard.dialects.pbs.listing import FINISHED, Entry, letter, queue_name
from qyard.dialects.pbs.outputs import join_of
from qyard.dialects.pbs.render import Attributes, Scalar, Value
from qyard.formats import accounting_fields as fields
from qyard.model.delivery import Staged
from qyard.model.errors import QyardError
from qyard.model.indices import format_indices, normalise
from qyard.model.spec import Chunk, JobSpec, unpack_environment
from qyard.model.task import State, Task
from qyard.model.templates import expand, expand_path, facts

HOLD_LETTERS = {"user": "u", "operator": "o", "system": "s", "error": "s"}

_MAIL_LETTERS = {"fail": "a", "start": "b", "end": "e"}
_SUBSTATES = {"T": 1, "Q": 10, "H": 20, "W": 30, "R": 42, "S": 43, "E": 51, "B": 70, "C": 59}
_DEPENDENCY_HOLD, _PRERUN, _TERMINATED, _FINISHED, _FAILED = 22, 41, 91, 92, 93


class Describer:
    def __init__(self, server: Server, context: Context, now: float) -> None:
        self.server, self.now = server, now
        self.torque = is_torque(context)
        self._client = context.client
        self._environments: dict[bytes, dict[str, bytes]] = {}

    def attributes(self, entry: Entry) -> Attributes:
        absent = _ONLY_PRO if self.torque else _ONLY_TORQUE
        return {name: get(entry, self) for name, get in FIELDS.items() if name not in absent}

    def host(self, task: Task) -> bytes:
        """The one from which the job came."""
        return task.spec.labels.get(labels.HOST) or self.server.status.host.encode()

    def variables(self, task: Task) -> Mapping[str, Scalar]:
        if task.payload not in self._environments:
            self._environments[task.payload] = self._passed_on(task)
        passed_on = self._environments[task.payload]
        origin = {name: value for name, value in passed_on.items() if name.startswith("PBS_O_")}
        # Some tools read the directory up to the next ",PBS".
        return {
            "PBS_O_LOGNAME": task.owner.name,
            **{name: origin[name] for name in origin if name[6:] not in ("WORKDIR", "HOST")},
            "PBS_O_WORKDIR": workdir(task.spec),
            "PBS_O_QUEUE": task.spec.queue,
            "PBS_O_HOST": self.host(task),
            **{name: value for name, value in passed_on.items() if name not in origin},
        }

    def _passed_on(self, task: Task) -> dict[str, bytes]:
        if labels.WORKDIR not in task.spec.labels:
            return {}
        named = task.spec.labels.get(labels.EXPORTED, b"").split(b",")
        with suppress(QyardError):  # Another user's environment is private.
            environment = unpack_environment(self._client.payload(task.job).environment)
            return {
                os.fsdecode(name): value
                for name, value in environment.items()
                if name.startswith(b"PBS_O_") or name in named
            }
        return {}


def workdir(spec: JobSpec) -> bytes:
    return spec.labels.get(labels.WORKDIR, spec.directory)


def job_name(entry: Entry, torque: bool) -> bytes:
    task = entry.task
    subjob = torque and task.array and not entry.rows
    return task.spec.name + (b"-%d" % task.indices.first if subjob else b"")


def hold_types(task: Task) -> str:
    held = {HOLD_LETTERS[hold] for hold in task.holds}
    if task.awaits_dependencies and task.state is State.PENDING:
        held.add("s")
    return "".join(sorted(held, key="uos".index)) or "n"


def exec_host(task: Task, torque: bool) -> str:
    if not torque:
        return fields.exec_host(task)
    return "+".join(
        f"{share.node}/0-{share.cpus - 1}" if share.cpus > 1 else f"{share.node}/0"
        for share in task.allocation
    )


def comment(entry: Entry) -> str | None:
    task, outcome = entry.task, entry.task.outcome
    if entry.rows and entry.state in "BRFC":
        began = _began(entry)
        text = f"Job Array Began at {_at(began)}" if began else "Job Array"
        return text + (f" and {_array_ending(entry)}" if entry.state in FINISHED else "")
    if task.waiting:
        return f"Not Running: Job {task.waiting.detail}"
    if task.started is None:
        return f"Job {outcome.detail}" if outcome else None
    text = f"Job run at {_at(task.started)} on {fields.exec_vnode(task)}"
    if task.unknown:
        return f"{text}; its node is down, so this state is the last that was heard"
    return f"{text} and {outcome.detail or 'finished'}" if outcome else text


def _at(moment: float) -> str:
    return time.strftime("%a %b %d at %H:%M", time.localtime(moment))


def _array_ending(entry: Entry) -> str:
    return "finished" if all(task.state is State.COMPLETED for task in entry.rows) else "failed"


def _began(entry: Entry) -> float | None:
    return min((task.started for task in entry.rows or [entry.task] if task.started), default=None)


def _ended(entry: Entry) -> float | None:
    outcomes = (task.outcome for task in entry.rows or [entry.task])
    return max(each.at for each in outcomes if each) if entry.state in FINISHED else None


def _exit_status(entry: Entry, describer: Describer) -> int | None:
    if entry.rows and entry.state in FINISHED:
        states = {task.state for task in entry.rows}
        return 2 if State.CANCELLED in states else int(states != {State.COMPLETED})
    outcome = entry.task.outcome
    if outcome and entry.has_run:
        return fields.exit_status(outcome, torque=describer.torque)
    return None


def _substate(entry: Entry, _: Describer) -> int:
    if entry.state == "H" and not entry.task.holds:
        return _DEPENDENCY_HOLD
    if entry.state == "R" and entry.task.state is State.STARTING:
        return _PRERUN
    if entry.state in _SUBSTATES:
        return _SUBSTATES[entry.state]
    states = {task.state for task in entry.rows or [entry.task]}
    if State.CANCELLED in states:
        return _TERMINATED
    return _FINISHED if states == {State.COMPLETED} else _FAILED


def _path(entry: Entry, describer: Describer, kind: str) -> bytes:
    template, host = getattr(entry.task.spec, kind), entry.task.spec.output_hosts.get(kind, "")
    known = facts(entry.task) | ({b"index": b"^array_index^"} if entry.rows else {})
    path = expand_path(template or b"/dev/null", entry.task.spec.directory, known)
    return (host.encode() or describer.host(entry.task)) + b":" + path


def _staged(entry: Entry, describer: Describer, staged: tuple[Staged, ...]) -> bytes | None:
    known = facts(entry.task) | ({b"index": b"^array_index^"} if entry.rows else {})
    ends = ((s.local, s.host.encode() or describer.host(entry.task), s.remote) for s in staged)
    return expand(b",".join(b"%s@%s:%s" % each for each in ends), known) or None


def _resource_list(entry: Entry, describer: Describer) -> Value:
    listed = fields.resource_list(entry.task)
    if describer.torque:
        listed["nodes"] = "+".join(map(_torque_nodes, fields.chunks(entry.task.spec)))
        for name in ("select", "place", "mpiprocs", "ngpus"):
            listed.pop(name, None)
    return listed


def _torque_nodes(chunk: Chunk) -> str:
    gpus = [f"gpus={chunk.gpus}"] * bool(chunk.gpus)
    first = chunk.node if chunk.node and chunk.count == 1 else str(chunk.count)
    return ":".join([first, f"ppn={chunk.cpus}", *gpus, *map("|".join, chunk.features)])


def _exec_gpus(entry: Entry, _: Describer) -> str | None:
    shares = entry.task.allocation if entry.has_run else ()
    return "+".join(f"{share.node}-gpu/{gpu}" for share in shares for gpu in share.gpus) or None


def _depend(entry: Entry, _: Describer) -> str | None:
    clauses, server = [], entry.task.owner.cluster
    for condition, group in groupby(entry.task.spec.dependencies, lambda each: each.condition):
        ids = (
            f"{each.job}{'' if each.index is None else f'[{each.index}]'}.{server}"
            for each in group
            if each.job
        )
        clauses.append(":".join((condition, *ids)))
    return ",".join(clauses) or None


def _state_count(entry: Entry, describer: Describer) -> str | None:
    counts: Counter[str] = Counter()
    for task in entry.rows:
        counts[letter(task, describer.now)] += task.count
    text = (
        f"Queued:{sum(counts[each] for each in 'TQHW')} Running:{counts['R'] + counts['S']} "
        f"Exiting:{counts['E']} Expired:{counts['F']}"
    )
    return text if entry.rows else None


def _indices(entry: Entry, *states: State) -> str | None:
    shape = entry.task.array
    if not (entry.rows and shape):
        return None
    if not states and shape.step > 1:
        return f"{shape.first}-{shape.last}:{shape.step}"
    runs = [task.indices for task in entry.rows if not states or task.state in states]
    if sum(run.count for run in runs) == shape.last - shape.first + 1 > 1:
        return f"{shape.first}-{shape.last}"
    try:
        return format_indices(normalise(runs)) or "-"
    except QyardError:  # There are too many runs to join.
        return format_indices(runs)


def _subjob(entry: Entry) -> bool:
    return bool(entry.task.array) and not entry.rows


def _mail_points(spec: JobSpec) -> str:
    return "".join(sorted(_MAIL_LETTERS[event] for event in spec.mail_events)) or "n"


FIELDS: dict[str, Callable[[Entry, Describer], Value | None]] = {
    "Job_Name": lambda e, d: job_name(e, d.torque),
    "Job_Owner": lambda e, d: os.fsencode(e.task.owner.name) + b"@" + d.host(e.task),
    "resources_used": lambda e, d: fields.resources_used(e.task, d.now) if e.has_run else None,
    "job_state": lambda e, d: e.state,
    "queue": lambda e, d: queue_name(e.task),
    "server": lambda e, d: d.server.name,
    "Account_Name": lambda e, d: e.task.spec.account or None,
    "Checkpoint": lambda e, d: "n",
    "ctime": lambda e, d: e.task.submitted,
    "depend": _depend,
    "Error_Path": lambda e, d: _path(e, d, "stderr" if e.task.spec.stderr else "stdout"),
    "exec_host": lambda e, d: exec_host(e.task, d.torque) if e.has_run else None,
    "exec_vnode": lambda e, d: fields.exec_vnode(e.task) if e.has_run else None,
    "exec_gpus": _exec_gpus,
    "Execution_Time": lambda e, d: float(e.task.spec.start_after) or None,
    "Hold_Types": lambda e, d: hold_types(e.task) if e.state == "H" else "n",
    "interactive": lambda e, d: "True" if e.task.spec.attached else None,
    "Join_Path": lambda e, d: join_of(e.task.spec),
    "Keep_Files": lambda e, d: "n" if d.torque else "oed",
    "Mail_Points": lambda e, d: _mail_points(e.task.spec),
    "Mail_Users": lambda e, d: ",".join(e.task.spec.mail_to) or None,
    "mtime": lambda e, d: _ended(e) or _began(e) or e.task.submitted,
    "Output_Path": lambda e, d: _path(e, d, "stdout"),
    "Priority": lambda e, d: e.task.spec.priority,
    "qtime": lambda e, d: e.task.submitted,
    "Rerunable": lambda e, d: str(e.task.spec.rerunnable),
    "Resource_List": _resource_list,
    "stime": lambda e, d: _began(e),
    "obittime": lambda e, d: _ended(e),
    "session_id": lambda e, d: e.task.pid if e.has_run else None,
    "jobdir": lambda e, d: e.task.spec.directory if e.has_run else None,
    "Shell_Path_List": lambda e, d: e.task.spec.shell or None,
    "stagein": lambda e, d: _staged(e, d, e.task.spec.stage_in),
    "stageout": lambda e, d: _staged(e, d, e.task.spec.stage_out),
    "substate": _substate,
    "Variable_List": lambda e, d: d.variables(e.task),
    "euser": lambda e, d: e.task.owner.name,
    "comment": lambda e, d: comment(e),
    "etime": lambda e, d: (
        None if e.state in "HW" else max(e.task.submitted, e.task.spec.start_after)
    ),
    "run_count": lambda e, d: e.task.restarts + e.has_run or None,
    "Exit_status": _exit_status,
    "exit_status": _exit_status,
    "start_time": lambda e, d: _began(e),
    "start_count": lambda e, d: e.task.restarts + e.has_run or None,
    "comp_time": lambda e, d: _ended(e),
    "submit_host": lambda e, d: d.host(e.task),
    "init_work_dir": lambda e, d: workdir(e.task.spec),
    "job_array_id": lambda e, d: e.task.index if _subjob(e) else None,
    "job_array_request": lambda e, d: _indices(e),
    "array": lambda e, d: "True" if e.rows else None,
    "array_id": lambda e, d: fields.job_id(e.task) if _subjob(e) else None,
    "array_index": lambda e, d: e.task.index if _subjob(e) else None,
    "array_state_count": _state_count,
    "array_indices_submitted": lambda e, d: _indices(e),
    "array_indices_remaining": lambda e, d: _indices(e, State.PENDING),
    "max_run_subjobs": lambda e, d: (e.task.spec.throttle or None) if e.rows else None,
    "project": lambda e, d: fields.project(e.task.spec),
    "Submit_Host": lambda e, d: d.host(e.task),
}

_ONLY_TORQUE = frozenset(
    {
        *("exit_status", "start_time", "start_count", "comp_time", "submit_host"),
        *("init_work_dir", "job_array_id", "job_array_request", "exec_gpus"),
    }
)
_ONLY_PRO = frozenset(
    {
        *("exec_vnode", "stime", "obittime", "jobdir", "run_count", "Exit_status", "project"),
        *(name for name in FIELDS if name.startswith("array")),
        *("max_run_subjobs", "Submit_Host"),
    }
)
