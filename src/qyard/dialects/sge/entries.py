"""Jobs as listings show them: a line for each running task, and one for tasks that wait alike."""

from collections.abc import Iterable

from msgspec import Struct
from msgspec.structs import replace

from qyard.dialects.sge import labels
from qyard.dialects.sge.values import format_tasks, parse_slots
from qyard.model.errors import QyardError
from qyard.model.indices import Indices
from qyard.model.spec import Condition, JobSpec
from qyard.model.task import ON_NODE, Share, State, Task

_LETTERS = {State.STARTING: "t", State.EXITING: "t", State.SUSPENDED: "s"}
_FOR_EACH_TASK = (Condition.EACH_OK, Condition.EACH_ENDED)


class Entry(Struct, gc=False):
    row: Task
    state: str
    tasks: list[Indices]
    share: Share | None = None
    """If it stands for one host of the job."""
    slot: int = 0
    """If it stands for one slot of that host."""

    @property
    def node(self) -> str:
        return self.share.node if self.share else self.row.node

    @property
    def slots(self) -> int:
        return self.share.cpus if self.share else self.row.cpus

    @property
    def role(self) -> str:
        return ("SLAVE" if self.slot or self.node != self.row.node else "MASTER") * self.running

    @property
    def running(self) -> bool:
        return is_placed(self.row)

    @property
    def since(self) -> float:
        return (self.running and self.row.started) or self.row.submitted

    @property
    def instance(self) -> str:
        if not self.running:
            return ""
        queue = self.row.away.place.partition("@")[0] if self.row.away else self.row.spec.queue
        return f"{queue}@{self.node}"

    @property
    def task_ids(self) -> str:
        return format_tasks(self.tasks) if self.row.array else ""

    @property
    def priority(self) -> float:
        """From 0 to 1."""
        return min(max((self.row.spec.priority + 1024) / 2048, 0), 1)


def is_placed(row: Task) -> bool:
    """An exiting job is listed on the hosts that it ran on."""
    return row.state in ON_NODE or (row.state is State.EXITING and bool(row.allocation))


def state_letters(row: Task) -> str:
    restarted = "R" * (row.restarts > 0)
    if row.state in ON_NODE or row.state is State.EXITING:
        deleted = "d" * (row.stop is not None and not row.stop.requeue)
        return deleted + restarted + _LETTERS.get(row.state, "r")
    if row.state is not State.PENDING:
        return "z"
    if "error" in row.holds:
        return "Eqw"
    return "h" * bool(row.holds or row.awaits_dependencies) + ("Rq" if restarted else "qw")


def entries(rows: Iterable[Task], each_task: bool = False) -> list[Entry]:
    """What runs comes first, then by priority and age."""
    found: dict[tuple[int, str, int], Entry] = {}
    for row in rows:
        state = state_letters(row)
        if each_task or is_placed(row):
            for index in row.indices.expand():
                found[row.job, state, index] = Entry(row, state, [Indices(index, index)])
        else:
            found.setdefault((row.job, state, -1), Entry(row, state, [])).tasks.append(row.indices)
    return sorted(
        found.values(), key=lambda each: (not each.running, -each.row.spec.priority, each.row.order)
    )


def by_host(found: Iterable[Entry], each_slot: bool = False) -> list[Entry]:
    """What runs, once for each of its hosts or slots."""
    return [
        replace(entry, share=share, slot=slot)
        for entry in found
        for share in (entry.row.allocation if entry.running else (None,))
        for slot in range(share.cpus if share and each_slot else 1)
    ]


def parallel_environment(spec: JobSpec) -> tuple[str, int, int] | None:
    """Its name and range. A job that came by another way with several CPUs is in a usual one."""
    name = labels.read(spec, labels.ENVIRONMENT) or ("mpi" if spec.layout else "smp") * (
        spec.cpus > 1
    )
    try:
        least, most = parse_slots(labels.read(spec, labels.SLOT_RANGE))
    except QyardError:
        least = most = 0
    if not least <= spec.cpus <= most:
        least = most = spec.cpus
    return (name, least, most) if name else None


def slot_range(least: int, most: int) -> str:
    return str(least) if least == most else f"{least}{',' if most == least + 1 else '-'}{most}"


def predecessors(row: Task, each_task: bool = False) -> list[str]:
    awaited = row.spec.dependencies if row.awaits_dependencies else ()
    jobs = (d.job for d in awaited if d.job and (d.condition in _FOR_EACH_TASK) == each_task)
    return list(map(str, dict.fromkeys(jobs)))
