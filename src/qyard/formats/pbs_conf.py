"""`pbs.conf`: `KEY=value` lines."""

import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

SERVICE_USER = "PBS_DAEMON_SERVICE_USER"

_ENTRY = re.compile(r"""\s*(?:export\s+)?(\w+)\s*=\s*(?:"([^"]*)"|'([^']*)'|([^\s#]*))""")


def parse_pbs_conf(text: str) -> dict[str, str]:
    entries = filter(None, map(_ENTRY.match, text.splitlines()))
    return {entry[1].upper(): entry[2] or entry[3] or entry[4] or "" for entry in entries}


def service_user(environment: Mapping[str, str]) -> str:
    """The one that this host's PBS would take; empty if none is named."""
    configured = {}
    with suppress(FileNotFoundError):
        path = Path(environment.get("PBS_CONF_FILE", "/etc/pbs.conf"))
        configured = parse_pbs_conf(path.read_text("utf-8-sig", "replace"))
    return environment.get(SERVICE_USER) or configured.get(SERVICE_USER, "")
