"""Grid Engine's `host_aliases`: a host on each line, with its usual name first."""

import re


def parse_host_aliases(text: str) -> dict[str, tuple[str, ...]]:
    """All the names of each host, in lower case, under each of them."""
    hosts: dict[str, tuple[str, ...]] = {}
    for line in text.lower().splitlines():
        names = tuple(re.findall(r"[^\s,;]+", line.partition("#")[0]))
        hosts |= dict.fromkeys(names, names)
    return hosts
