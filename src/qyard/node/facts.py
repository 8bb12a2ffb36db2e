"""What templates may tell of the nodes of a job or step. Those that take work are made on demand.

| Fact                                 | Example                                                 |
|--------------------------------------|---------------------------------------------------------|
| `hosts`, `step_hosts`                | `n[1-3]`                                                |
| `host_names`                         | `n1,n2,n3`                                              |
| `cpus_per_node`, `slots_per_node`    | `4(x2),1`                                               |
| `ranks_per_node`                     | The same, of the step                                   |
| `node_ranks`                         | `4,5`: the step's ranks on this node                    |
| `step_nodes`, `step_node_index`      | How many nodes the step has, and which of them this is  |
| `step_node_cpus`                     | The step's CPUs on this node                            |
| `step_from_one`                      | The step's number, if the main program counts as 0      |
| `node_gpus`                          | How many GPUs the job or step has on this node          |
| `job_gpu_list`, `step_gpu_list`      | `0,2`: their positions there                            |
| `ranks`, `rank`, `local_rank`        | In the whole step, and on this node                     |
"""

from collections.abc import Callable

from qyard.formats import hostlist
from qyard.model import templates
from qyard.model.templates import Facts, expand
from qyard.wire.shepherd import Run

_ON_DEMAND: dict[bytes, Callable[[Run], str]] = {
    b"hosts": lambda run: hostlist.compress(share.node for share in run.task.allocation),
    b"host_names": lambda run: ",".join(share.node for share in run.task.allocation),
    b"cpus_per_node": lambda run: hostlist.repeats(share.cpus for share in run.task.allocation),
    b"slots_per_node": lambda run: hostlist.repeats(share.slots for share in run.task.allocation),
    b"step_hosts": lambda run: hostlist.compress(place.node for place in run.places),
    b"ranks_per_node": lambda run: hostlist.repeats(len(place.ranks) for place in run.places),
    b"node_ranks": lambda run: ",".join(map(str, run.place.ranks)),
    b"node_gpus": lambda run: str(len(run.place.gpus or run.share.gpus)),
    b"job_gpu_list": lambda run: ",".join(map(str, run.share.gpus)),
    b"step_gpu_list": lambda run: ",".join(map(str, run.place.gpus or run.share.gpus)),
}
_last_on_demand: tuple[object, dict[bytes, bytes]] = None, {}


def of_run(run: Run) -> dict[bytes, bytes | int]:
    known = templates.facts(run.task, run.part)
    known[b"tmpdir"], known[b"script"] = run.tmpdir, run.script_path
    known[b"step"], known[b"ranks"] = run.step or 0, run.spec.ranks
    known[b"rank"], known[b"local_rank"] = run.place.ranks[0], 0
    known[b"step_nodes"], known[b"step_node_index"] = len(run.places), run.place_index
    known[b"step_from_one"] = (run.step or 0) + 1
    known[b"step_node_cpus"] = run.place.cpus
    return known | _on_demand(run)


def _on_demand(run: Run) -> dict[bytes, bytes]:
    """The tasks of an array that follow each other on a CPU have the same."""
    global _last_on_demand
    payload = run.payload
    basis = payload.variables, payload.files, run.task.allocation, run.part, run.places, run.place
    if basis != _last_on_demand[0]:
        used = b"".join((*payload.variables.values(), *payload.files.values()))
        made = {name: value(run).encode() for name, value in _ON_DEMAND.items() if name in used}
        _last_on_demand = basis, made
    return _last_on_demand[1]


class Variables:
    """Expands again only the templates whose facts differ from those of the last process."""

    def __init__(self) -> None:
        self._templates: dict[bytes, bytes] = {}
        self._known: dict[bytes, bytes | int] = {}
        self._values: dict[bytes, bytes] = {}
        self._users: dict[bytes, list[bytes]] = {}
        """By fact, the variables that may hold it."""

    def expanded(self, given: dict[bytes, bytes], known: Facts) -> dict[bytes, bytes]:
        if given != self._templates or known.keys() != self._known.keys():
            self._templates, self._users = given, {}
            self._values = {name: expand(template, known) for name, template in given.items()}
        else:
            for fact, _ in known.items() - self._known.items():
                if fact not in self._users:
                    self._users[fact] = [name for name, text in given.items() if fact in text]
                for name in self._users[fact]:
                    self._values[name] = expand(given[name], known)
        self._known = dict(known)
        return self._values


def file_text(run: Run, template: bytes, known: Facts) -> bytes:
    """After a leading `{each_node}`, `{each_slot}` or `{each_cpu}`, the rest is so repeated."""
    opening, _, line = template.partition(b"}")
    if opening not in (b"{each_node", b"{each_slot", b"{each_cpu"):
        return expand(template, known)
    return b"".join(
        expand(line, {**known, **templates.node_facts(run.task, part)})
        * {b"{each_slot": share.slots, b"{each_cpu": share.cpus}.get(opening, 1)
        for part, share in enumerate(run.task.allocation)
    )
