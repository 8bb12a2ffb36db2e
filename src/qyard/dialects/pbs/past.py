"""The E records of PBS's and Torque's accounting logs."""

import re
from collections import Counter

from qyard.dialects.pbs import values
from qyard.formats.migration.logs import NEVER_RAN, state_of
from qyard.model.errors import QyardError
from qyard.model.past import PastJob
from qyard.model.task import State
from qyard.model.text import quoted
from qyard.model.units import parse_integer

_RECORD = re.compile(r"[0-9/]+ [0-9:.]+;(\w);([^;]*);(.*)")
_ID = re.compile(r"(([0-9]{1,15})(\[[0-9]*\]|-[0-9]+)?)(\..*)?")
_PAIR = re.compile(r"""(?<!\S)([\w.]+)=("[^"]*"|'[^']*'|\S*)""")
_IMPOSED = {
    **dict.fromkeys((-11, -12, -28, -29), State.TIMEOUT),
    **dict.fromkeys((-10, -26, -27), State.OUT_OF_MEMORY),
    **dict.fromkeys((-1, -2, -3), State.LAUNCH_FAILED),
}


class Reader:
    def __call__(self, line: str) -> PastJob | str | None:
        if not (record := _RECORD.fullmatch(line)):
            raise QyardError("it is not a record such as MM/DD/YYYY HH:MM:SS;E;ID;KEY=VALUE ...")
        if record[1] != "E":
            return None
        if not (named := _ID.fullmatch(record[2])):
            raise QyardError(f"{quoted(record[2])} is not the id of a job")
        if named[3] == "[]":
            return None  # Its tasks have records of their own.
        given = {key: value.strip("\"'") for key, value in _PAIR.findall(record[3])}
        if given.get("start", "0") == "0" and "end" in given:
            return NEVER_RAN
        if missing := {"user", "queue", "ctime", "start", "end", "Exit_status"} - given.keys():
            raise QyardError(f"the record has no {min(missing)}")
        return _job(int(named[2]), named[1], given)


def _job(number: int, name: str, given: dict[str, str]) -> PastJob:
    def asked(resource: str) -> str:
        return given.get(f"Resource_List.{resource}", "0")

    hosts, status = _hosts(given.get("exec_host", "")), parse_integer(given["Exit_status"], -1000)
    cpus = max(hosts.total(), parse_integer(asked("ncpus")), len(hosts), 1)
    code, signal = (0, status % 128) if status > 255 else (max(status, 0), 0)
    memory = values.size(asked("mem"), _quiet) or values.size(asked("pmem"), _quiet) * cpus
    torque_gpus = given.get("exec_gpus", "").count("-gpu/")
    return PastJob(
        number=number,
        id=name,
        user=given["user"],
        name=given.get("jobname", name),
        queue=given["queue"],
        account=given.get("account", ""),
        submitted=parse_integer(given["ctime"]),
        eligible=parse_integer(given.get("etime", "0")),
        started=parse_integer(given["start"]),
        ended=parse_integer(given["end"]),
        state=_IMPOSED.get(status, State.LOST) if status < 0 else state_of(code, signal),
        exit_code=code or int(status < 0),
        signal=signal,
        time_limit=values.duration(asked("walltime"), _quiet),
        cpus=cpus,
        memory=memory,
        gpus=parse_integer(asked("ngpus")) or torque_gpus,
        nodes=tuple(hosts),
        cpu_seconds=values.duration(given.get("resources_used.cput", "0"), _quiet),
    )


def _quiet(_: str) -> None:
    pass


def _hosts(text: str) -> Counter[str]:
    """The CPUs of each, from `a/0*4+b/0-2,5+b/7`."""
    found: Counter[str] = Counter()
    for piece in filter(None, text.split("+")):
        host, _, slots = piece.partition("/")
        ranges, star, count = slots.partition("*")
        ends = ([*map(parse_integer, each.split("-"))] for each in (ranges or "0").split(","))
        cpus = parse_integer(count) if star else sum(each[-1] - each[0] + 1 for each in ends)
        found[host.partition(".")[0]] += cpus
    return found
