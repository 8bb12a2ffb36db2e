"""`pbs.conf`: `KEY=value` lines."""

import re

_ENTRY = re.compile(r"""\s*(?:export\s+)?(\w+)\s*=\s*(?:"([^"]*)"|'([^']*)'|([^\s#]*))""")


def parse_pbs_conf(text: str) -> dict[str, str]:
    entries = filter(None, map(_ENTRY.match, text.splitlines()))
    return {entry[1].upper(): entry[2] or entry[3] or entry[4] or "" for entry in entries}
