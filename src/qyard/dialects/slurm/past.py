"""What `sacct -P` prints, with its header."""

from datetime import datetime

from qyard.dialects.slurm import values
from qyard.formats import hostlist
from qyard.formats.migration.logs import NEVER_RAN, state_of
from qyard.formats.slurm_time import time_limit
from qyard.model.errors import QyardError
from qyard.model.past import PastJob
from qyard.model.spec import DEFAULT_QOS
from qyard.model.task import State
from qyard.model.text import quoted
from qyard.model.units import parse_integer

_NEEDED = ("User", "Partition", "Submit", "Start", "End", "State")
_NONE = ("", "unknown", "none", "none assigned")
_STATES = {
    "CANCELLED": State.CANCELLED,
    **dict.fromkeys(("TIMEOUT", "DEADLINE"), State.TIMEOUT),
    "OUT_OF_MEMORY": State.OUT_OF_MEMORY,
    "BOOT_FAIL": State.LAUNCH_FAILED,
    **dict.fromkeys(("NODE_FAIL", "PREEMPTED", "REQUEUED", "RESIZING", "REVOKED"), State.LOST),
}


class Reader:
    def __init__(self) -> None:
        self._columns: list[str] = []

    def __call__(self, line: str) -> PastJob | str | None:
        cells, columns = line.split("|"), self._columns
        if {"jobid", "jobidraw"} & set(header := line.lower().split("|")) and "state" in header:
            self._columns = []
            if missing := [name for name in _NEEDED if name.lower() not in header]:
                raise QyardError(f"the header lacks {', '.join(missing)}: add that to sacct -o")
            if not {"alloctres", "alloccpus", "ncpus"} & set(header):
                raise QyardError("the header lacks AllocTRES: add that to sacct -o")
            self._columns = header
            return None
        if not columns:
            raise QyardError("no usable header of 'sacct -P' comes before this line")
        if (surplus := len(cells) - len(columns)) > 0 and "jobname" in columns:
            name = slice(at := columns.index("jobname"), at + surplus + 1)
            cells[name] = ["|".join(cells[name])]
        if len(cells) != len(columns):
            raise QyardError(f"it has {len(cells)} columns, and the header {len(columns)}")
        given = {key: it for key, it in zip(columns, cells, strict=True) if it.lower() not in _NONE}
        if "." in (job := given.get("jobid") or given.get("jobidraw", "")):
            return None  # A step.
        if "end" not in given:
            return "have not ended"
        return _job(job, given) if "start" in given and _cpus(given) else NEVER_RAN


def _tres(given: dict[str, str]) -> dict[str, str]:
    return dict(each.partition("=")[::2] for each in given.get("alloctres", "").split(","))


def _cpus(given: dict[str, str]) -> int:
    if "alloctres" not in given and "nodelist" not in given and given["start"] == given["end"]:
        return 0  # Cancelled while it waited.
    return parse_integer(_tres(given).get("cpu") or given.get("alloccpus", given.get("ncpus", "0")))


def _job(job: str, given: dict[str, str]) -> PastJob:
    tres, word = _tres(given), given.get("state", "").partition(" ")[0].upper()
    if word not in ("COMPLETED", "FAILED", *_STATES):
        raise QyardError(f"{quoted(word)} is not the state of a job that has ended")
    code, _, signal = given.get("exitcode", f"{int(word == 'FAILED')}:0").partition(":")
    status = parse_integer(code), parse_integer(signal or "0") * (word != "OUT_OF_MEMORY")
    limit = given.get("timelimit") or given.get("timelimitraw", "0")
    nodes = tuple(hostlist.expand(given.get("nodelist", "")))
    return PastJob(
        number=parse_integer(given.get("jobidraw") or job.partition("_")[0].partition("+")[0]),
        id=job,
        user=given.get("user", ""),
        name=given.get("jobname", job),
        queue=given.get("partition", ""),
        account=given.get("account", ""),
        qos="" if given.get("qos") == DEFAULT_QOS else given.get("qos", ""),
        submitted=_moment(given.get("submit", "")),
        eligible=_moment(given.get("eligible", "0")),
        started=_moment(given["start"]),
        ended=_moment(given["end"]),
        state=_STATES.get(word) or state_of(status[0] or word == "FAILED", status[1]),
        exit_code=status[0],
        signal=status[1],
        time_limit=0 if limit == "Partition_Limit" else time_limit(limit),
        cpus=_cpus(given),
        memory=values.memory(tres.get("mem", "0")),
        gpus=parse_integer(tres.get("gres/gpu", "0")),
        nodes=nodes,
        may_span=not nodes and tres.get("node", given.get("nnodes", "1")) != "1",
    )


def _moment(text: str) -> float:
    """In this host's time zone, unless it is in seconds since 1970."""
    if text.isdecimal():
        return parse_integer(text)
    try:
        return datetime.fromisoformat(text).timestamp()
    except (ValueError, OverflowError):
        raise QyardError(f"{quoted(text)} is not a time such as 2030-01-31T08:00:00") from None
