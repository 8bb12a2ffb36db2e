"""The files of a Torque or OpenPBS site, for `qyard import`."""

import os
import re
from collections.abc import Callable, Sequence

from qyard.dialects.pbs.dump_qmgr import Objects
from qyard.formats import policy_files
from qyard.formats.migration.inventory import File, Inventory
from qyard.formats.pbs_conf import parse_pbs_conf
from qyard.formats.policy_files.lines import Reading
from qyard.model.accounts import Person
from qyard.model.errors import QyardError
from qyard.model.text import quoted

_POLICY = {os.path.basename(name): reader for name, reader in policy_files.READERS.items()}
_DIRECTIVE = re.compile(
    r"""(?im)(^\s*|qmgr\s.*["'])(create|set|c|s)\s+(queue|server|node|resource|sched|q|s|n)\s"""
)
_NOT_READ = {
    "usage": "import the accounting logs, from which usage is worked out",
    "maui": "Maui's policy is not read; see docs/scheduling.md and docs/accounts.md",
    "moab": "Moab's policy is not read; see docs/scheduling.md and docs/accounts.md",
}
_CONF_REASONS = {
    "PBS_DAEMON_SERVICE_USER": "'qyard site create' reads it from /etc/pbs.conf itself",
    "PBS_START_.*": "a host runs what 'qyard site create' or 'qyard site join' set up",
    "PBS_(HOME|EXEC)": "the site's directory is /var/lib/qyard, or QYARD_HOME",
    "PBS_(PRIMARY|SECONDARY)": "see docs/availability.md for a site with several heads",
    ".*_PORT": "'qyard site create --port' chooses the one port",
    "PBS_[RS]?CP": "jobs write their output in place",
}


def read(files: Sequence[File], site: Inventory) -> None:
    objects = Objects(site)
    for file in files:
        name = os.path.basename(file.path).lower()
        stem = name.partition(".")[0]
        with site.at(file.path):
            if _DIRECTIVE.search(file.text):
                objects.take(file)
            elif stem in _POLICY:
                _policy_file(file, _POLICY[stem], site)
            elif name.startswith("pbs.conf"):
                _conf(file, site)
            elif stem in ("pbsserver", "server_name"):
                _name(file.text.strip(), site)
            else:
                known = f"{', '.join(_POLICY)}, pbs.conf, PBSserver or server_name"
                unknown = f"it has no directive of qmgr, and its name is none of {known}"
                raise QyardError(_NOT_READ.get(stem, unknown))
    objects.translate()


def _name(server: str, site: Inventory) -> None:
    """Job ids end with the cluster's name, as they did with the server's."""
    site.set("cluster_name", re.split(r"[.:,]", server)[0])


def _conf(file: File, site: Inventory) -> None:
    for number, line in enumerate(file.text.split("\n"), 1):
        with site.at(file.path, number):
            if not (entries := parse_pbs_conf(line)) and line.partition("#")[0].strip():
                raise QyardError(f"{quoted(line)} is not KEY=value")
            for key, value in entries.items():
                if key == "PBS_SERVER":
                    _name(value, site)
                else:
                    found = (why for keys, why in _CONF_REASONS.items() if re.fullmatch(keys, key))
                    site.omit(f"{key}: {next(found, 'there is no equivalent')}")


def _policy_file(file: File, reader: Callable[[Reading], None], site: Inventory) -> None:
    reading = Reading(file.path, file.text)
    reader(reading)
    for message in (*reading.faults, *reading.remarks):
        number, _, reason = message.removeprefix(reading.name).lstrip(":").partition(" ")
        with site.at(file.path, int(number.rstrip(":") or 0)):
            site.omit(reason)
    for (key, host), each in reading.settings.items():
        node = host and site.node(host)
        if (key, each.value) != ("time_shared", "no"):
            site.set(key, each.value, node)
    for place in reading.associations:
        site.accounts.associations[place.key] = place
        if place.user:
            site.accounts.people[place.user] = Person(place.user, place.account)
