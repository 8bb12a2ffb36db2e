"""`sacctmgr dump` and `sacctmgr -P show qos`, for `qyard import`."""

import re
from collections.abc import Callable, Iterator
from functools import partial

from qyard.formats import sacctmgr_dump
from qyard.formats import slurm_limits as slurm
from qyard.formats.migration.inventory import File, Inventory
from qyard.model.accounts import ROOT, Qos
from qyard.model.errors import QyardError
from qyard.model.text import check_identifier, quoted

_UNSET = re.compile(r"(?i)[^=]*=|gracetime=[0:]+|preemptmode=cluster|usagefactor=1(\.0*)?")
_PARENT = str(2**31 - 1)
_COLUMNS = {"grpsubmit": "grpsubmitjobs", "usagethres": "usagethreshold", "descr": "description"}


def is_dump(file: File) -> bool:
    return bool(re.search(r"""(?im)^\s*(Cluster|Parent|QOS)\s*-\s*['"\w]""", file.text))


def is_qos_table(file: File) -> bool:
    return bool(re.match(r"(?i)\s*Name(\||\s+Priority\s)", file.text))


def read_dump(file: File, site: Inventory) -> None:
    parent = ROOT
    for number, line in enumerate(map(str.strip, file.text.split("\n")), 1):
        if line and not line.startswith("#"):
            with site.at(file.path, number):
                title = line.partition("-")[0].strip().lower()
                if title == "parent":
                    parent = ""  # Those below an account that was refused must not go elsewhere.
                elif not parent:
                    raise QyardError("the account above it is left out")
                changes = slurm.qos_changes if title == "qos" else slurm.association_changes
                sift = partial(_usable, site, changes)
                parent = sacctmgr_dump.read_line(site.accounts, parent, line, sift)


def read_qos(file: File, site: Inventory) -> None:
    lines = ((number, line.strip()) for number, line in enumerate(file.text.split("\n"), 1))
    (_, header), *rows = (each for each in lines if each[1])
    if "|" not in header:
        raise QyardError(f"{file.path}: its columns are cut short: print it with sacctmgr -P")
    keys = [_COLUMNS.get(key, key) for key in header.lower().split("|")]
    for number, line in rows:
        with site.at(file.path, number):
            if len(cells := line.split("|")) != len(keys):
                raise QyardError(f"it has {len(cells)} columns, and the header {len(keys)}")
            check_identifier("QOS", name := cells[0])
            settings = dict(zip(keys[1:], cells[1:], strict=True))
            changes = slurm.qos_changes(_usable(site, slurm.qos_changes, settings))
            site.accounts.qos[name] = slurm.changed(Qos(name), changes)


def _usable(
    site: Inventory, changes: Callable[[dict[str, str]], object], settings: dict[str, str]
) -> dict[str, str]:
    """One TRES or flag that has no equivalent does not take the others with it."""

    def items(key: str, value: str) -> Iterator[str]:
        for item in value.split(",") if "tres" in key or key == "flags" else [value]:
            with site.about(quoted(f"{key}={item}")):
                if key in ("qos", "qoslevel") and item.startswith("-"):
                    yield item  # What is left depends on the parent.
                    continue
                changes({key: "parent" if (key, item) == ("fairshare", _PARENT) else item})
                yield item

    given = (
        (key, value) for key, value in settings.items() if not _UNSET.fullmatch(f"{key}={value}")
    )
    return {key: kept for key, value in given if (kept := ",".join(items(key, value)))}
