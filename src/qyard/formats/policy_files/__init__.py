"""The files in which a PBS site keeps its policy, in Torque's forms and in OpenPBS's."""

import os
from collections.abc import Callable, Mapping

from qyard.formats.policy_files import calendars, hosts, resource_group, sched_config
from qyard.formats.policy_files.lines import Reading
from qyard.model import bounds
from qyard.model.declared import Declared
from qyard.model.errors import QyardError
from qyard.model.text import printable
from qyard.model.validation import check_length

READERS: dict[str, Callable[[Reading], None]] = {
    "server_priv/nodes": hosts.nodes,
    "sched_priv/holidays": calendars.holidays,
    "sched_priv/dedicated_time": calendars.dedicated_time,
    "sched_priv/resource_group": resource_group.read,
    "sched_priv/sched_config": sched_config.read,
    "mom_priv/config": hosts.mom_config,
}
"""By path in a cluster's directory. Where two give a setting, the later one counts."""

_MOST_FAULTS = 20


def present(directory: str) -> dict[str, str]:
    """The full path of each of `READERS` that is there, or may be and cannot be seen."""
    found = {}
    for name in READERS:
        found[name] = os.path.join(directory, name)
        try:
            os.lstat(found[name])
        except FileNotFoundError:
            del found[name]
        except OSError:
            continue
    return found


def read(paths: Mapping[str, str]) -> tuple[Declared, list[str]]:
    """With the remarks. Refuses them all if one has a fault, and names each line that has."""
    readings = []
    for name, path in paths.items():
        readings.append(Reading(name, read_text(path)))
        try:
            READERS[name](readings[-1])
        except QyardError as error:
            readings[-1].faults.append(f"{name}: {error}")
    if faults := [fault for reading in readings for fault in reading.faults]:
        more = [f"and {len(faults) - _MOST_FAULTS:,} more"] if len(faults) > _MOST_FAULTS else []
        raise QyardError("\n".join(faults[:_MOST_FAULTS] + more))
    settings = {key: each for reading in readings for key, each in reading.settings.items()}
    associations = [each for reading in readings for each in reading.associations]
    remarks = [remark for reading in readings for remark in reading.remarks]
    return Declared(list(settings.values()), associations), remarks


def read_text(path: str) -> str:
    name = printable(path)
    try:
        check_length(f"file {name}", os.stat(path).st_size, bounds.POLICY_FILE_BYTES)
        if not os.path.isfile(path):
            raise QyardError(f"{name} is not a plain file")
        with open(path, encoding="utf-8-sig", errors="replace") as file:
            text = file.read(bounds.POLICY_FILE_BYTES)
    except OSError as error:
        raise QyardError(f"{name}: {error.strerror}") from None
    if "\0" in text:
        raise QyardError(f"{name} is not text in ASCII or UTF-8")
    return text
