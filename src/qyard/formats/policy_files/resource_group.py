"""`resource_group`: the tree of fair shares."""

from qyard.formats.policy_files.lines import Line, Reading
from qyard.model import bounds
from qyard.model.accounts import ROOT, Association
from qyard.model.errors import QyardError
from qyard.model.setting_values import parse_names
from qyard.model.text import check_identifier, quoted, suggestion
from qyard.model.units import parse_integer

_MOST_HINTS = 3


def read(reading: Reading) -> None:
    """A name that is some line's parent is an account, and any other a user."""
    entries: dict[str, tuple[Line, str, int]] = {}
    for line in reading.lines:
        with reading.at(line):
            words = line.text.split()
            if len(words) != 4:
                raise QyardError(f"{quoted(line.text)} is not NAME ID PARENT SHARES")
            name, number, parent, count = words
            parse_integer(number)
            if name in entries:
                raise QyardError(f"{quoted(name)} is also on line {entries[name][0].number}")
            entries[name] = line, parent, parse_integer(count, 0, bounds.PRIORITY)
    parents = {parent for _, parent, _ in entries.values()} - {ROOT}
    accounts = {ROOT}
    for name, (line, parent, shares) in entries.items():
        with reading.at(line):
            is_known = parent in accounts
            if name in parents:
                accounts.add(name)
            if not is_known:
                # Each hint takes a look at every name.
                is_hinted = parent not in entries and len(reading.faults) < _MOST_HINTS
                hint = suggestion(parent, [ROOT, *entries]) if is_hinted else ""
                raise QyardError(f"no earlier line has the group {quoted(parent)}{hint}")
            if name in parents:
                check_identifier("group", name)
                reading.associations.append(Association(name, parent=parent, shares=shares))
            elif parse_names(name) == (name,):
                reading.associations.append(Association(parent, name, shares=shares))
            else:
                raise QyardError(f"{quoted(name)} is not the name of a user")
