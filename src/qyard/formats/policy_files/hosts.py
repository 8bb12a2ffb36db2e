"""The server's `nodes` and the MOM's `config`."""

import re

from qyard.formats import hostlist
from qyard.formats.policy_files.lines import Reading
from qyard.model.errors import QyardError
from qyard.model.text import check_identifier, quoted

_NODE_KEYS = {"np": "cpus", "gpus": "gpus"}
_MOST_NODES = 10_000
_MOM_KEYS = {
    "$cplant_grace": "cplant_grace",
    "$prologalarm": "script_timeout",
    "$max_load": "max_load",
    "$ideal_load": "ideal_load",
    "$tmpdir": "tmpdir",
}
_MOM_REASONS = {
    **dict.fromkeys(
        ("$clienthost", "$restricted", "$pbsclient"),
        "nothing connects to a node; its agent calls the server that it joined",
    ),
    "$pbsserver": "a node calls the server that it joined",
    **dict.fromkeys(("$logevent", "$loglevel"), "the daemons' logs have one level"),
    **dict.fromkeys(("$cputmult", "$wallmult"), "times are counted as they are"),
}


def nodes(reading: Reading) -> None:
    seen: dict[str, int] = {}
    for line in reading.lines:
        with reading.at(line):
            first, *words = "=".join(map(str.strip, line.text.split("="))).split()
            pattern, colon, kind = first.partition(":")
            if colon and kind.lower() != "ts":
                raise QyardError(f"{quoted(colon + kind)} is not :ts, which means time-shared")
            if colon:
                reading.set("placement", "least_loaded")
            settings = {"time_shared": "yes" if colon else "no"}
            if properties := [word for word in words if "=" not in word]:
                settings["features"] = ",".join(properties)
            for name, _, value in (word.partition("=") for word in words if "=" in word):
                if name.lower() not in _NODE_KEYS:
                    reading.remark(f"{quoted(name)} has no effect: only np and gpus are read")
                elif value.lower() != "auto":
                    settings[_NODE_KEYS[name.lower()]] = value
            for host in hostlist.expand(pattern):
                check_identifier("node", short := host.partition(".")[0])
                if short in seen:
                    raise QyardError(f"node {short} is also on line {seen[short]}")
                if len(seen) == _MOST_NODES:
                    reading.faults.append(f"{reading.name} has more than {_MOST_NODES:,} nodes")
                    return
                seen[short] = line.number
                for key, value in settings.items():
                    reading.set(key, value, host)


def mom_config(reading: Reading) -> None:
    """One file, on the server's host, stands for all the nodes."""
    copies = []
    for line in reading.lines:
        with reading.at(line):
            name, value, *_ = (*line.text.split(None, 1), "")
            name = name.lower()
            if not value:
                raise QyardError(f"{quoted(name)} has no value")
            if key := _MOM_KEYS.get(name):
                reading.set(key, value)
            elif name == "$usecp":
                if not re.fullmatch(r"[^\s:]+:/\S*\s+/\S*", value):
                    raise QyardError("write it like $usecp *:/home /home")
                copies.append(" ".join(value.split()))
            elif value.startswith("!"):
                reading.remark(f"{quoted(name)} has no effect: use server_dyn_res for a script")
            elif name[0] != "$":
                reading.remark(f"{quoted(name)} has no effect: give nodes properties in 'nodes'")
            else:
                reason = _MOM_REASONS.get(name, f"those read are $usecp, {', '.join(_MOM_KEYS)}")
                reading.remark(f"{quoted(name)} has no effect: {reason}")
    if copies:
        reading.set("usecp", ", ".join(copies))
