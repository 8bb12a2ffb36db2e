"""A Slurm site's slurm.conf and gres.conf, for `qyard import`."""

import glob
import os
import re
from collections.abc import Iterator, Sequence
from math import prod
from typing import Any

from qyard.dialects.slurm import dump_accounts, dump_reasons, values
from qyard.dialects.slurm.scontrol_site import PARTITION_KEYS
from qyard.formats import hostlist, slurm_conf
from qyard.formats.migration import files as file_system
from qyard.formats.migration.inventory import File, Inventory, Place
from qyard.formats.slurm_time import time_limit
from qyard.model import bounds
from qyard.model.errors import QyardError
from qyard.model.setting_values import gpus, parse_names
from qyard.model.text import check_identifier, printable, quoted
from qyard.model.units import exact_size, format_duration, parse_integer

Pairs = dict[str, tuple[str, str]]
"""By key in lower case: the key as written, and its value."""

_SETTINGS = {key.lower(): row for key, row in slurm_conf.SETTINGS.items()}
_OFF_AT_ZERO = [key.lower() for key in slurm_conf.OFF_AT_ZERO]
_PARTITION = {key.lower(): convert for key, convert in PARTITION_KEYS.items()}
_OF_EVERY_PARTITION = ("defmempernode", "maxmempernode", "preemptmode")
_NOT_ENFORCED = ("wckeys", "nosteps", "nojobs")
_DEEPEST_INCLUDE = 20


def read(files: Sequence[File], site: Inventory) -> None:
    config, others = _Config(files, site), []
    for file in files:
        if dump_accounts.is_qos_table(file):
            dump_accounts.read_qos(file, site)
        elif dump_accounts.is_dump(file):
            others.append(file)
        elif re.search(r"(?m)^Configuration data as of", file.text):
            with site.at(file.path):
                found = re.search(r"(?m)^NEXT_JOB_ID\s*=\s*(\S+)", file.text)
                site.raise_next_job(found[1] if found else "1")
                site.omit("of 'scontrol show config', only NEXT_JOB_ID is read")
        else:
            config.files.append(file)
    config.read()
    for file in others:
        dump_accounts.read_dump(file, site)


def _statements(text: str) -> Iterator[tuple[int, str]]:
    first, joined = 0, ""
    for number, line in enumerate([*text.split("\n"), ""], 1):
        first = first if joined else number
        joined += re.split(r"(?<!\\)#", line)[0].rstrip()
        if joined.endswith("\\"):
            joined = joined[:-1]
        elif joined:
            yield first, joined.strip()
            joined = ""


class _Config:
    def __init__(self, given: Sequence[File], site: Inventory) -> None:
        self.files: list[File] = []
        self._given, self._site = given, site
        self._done: set[str] = set()
        self._general: Pairs = {}
        self._defaults: dict[str, Pairs] = {"nodename": {}, "partitionname": {}}
        self._later: dict[str, list[tuple[Place, Pairs]]] = {
            kind: [] for kind in ("nodeset", "partitionname", "name")
        }
        """The lines that need all nodes to be known."""
        self._sets: dict[str, list[str]] = {}
        self._devices: dict[str, list[str]] = {}

    def read(self) -> None:
        site = self._site
        # Those with an Include come first, since what they include depends on its place.
        for file in sorted(
            self.files, key=lambda it: not re.search(r"(?im)^\s*include\s", it.text)
        ):
            self._file(file, 0)
        readers = (self._node_set, self._partition, self._device)
        for lines, reader in zip(self._later.values(), readers, strict=True):
            for place, pairs in lines:
                with site.at(*place):
                    reader(pairs)
        self._name_gpus()
        if "clustername" in self._general or site.queues:
            site.settings.setdefault((slurm_conf.ENFORCE, ""), "none")

    def _file(self, file: File, depth: int) -> None:
        if (real := os.path.realpath(file.path)) in self._done:
            return
        self._done.add(real)
        for number, line in _statements(file.text):
            with self._site.at(file.path, number):
                if included := re.fullmatch(r'(?i)include\s+"?([^"=]+)"?', line):
                    self._include(file, included[1], depth)
                else:
                    pairs = map(slurm_conf.pair, slurm_conf.words(line))
                    self._line({key.lower(): (key, value) for key, value in pairs})

    def _include(self, parent: File, pattern: str, depth: int) -> None:
        """Copies that lie together count before what this host has at an absolute path."""
        pattern = pattern.replace("%c", self._general.get("clustername", ("", ""))[1])
        beside, parts = glob.escape(os.path.dirname(parent.path)), pattern.split("/")
        tails = ("/".join(parts[at:]) for at in range(pattern[0] == "/", len(parts)))
        places = (*(os.path.join(beside, tail) for tail in tails), os.path.join(beside, pattern))
        given = [each.path for each in self._given if os.path.basename(each.path) == parts[-1]]
        if not (paths := next(filter(None, map(glob.glob, places)), given)):
            raise QyardError(f"the included file {quoted(pattern, 200)} is not there")
        if depth == _DEEPEST_INCLUDE:
            raise QyardError(f"files may include each other at most {_DEEPEST_INCLUDE} deep")
        for path in sorted(paths):
            self._file(file_system.read(path), depth + 1)

    def _line(self, pairs: Pairs) -> None:
        kind = "name" if "name" in pairs else next(iter(pairs), "")
        if kind in self._defaults:
            if pairs[kind][1].upper() == "DEFAULT":
                self._defaults[kind] |= pairs
                return
            pairs = self._defaults[kind] | pairs
        if kind in self._later:
            self._later[kind].append((self._site.place, pairs))
        elif kind == "nodename":
            self._nodes(pairs)
        elif kind in ("downnodes", "frontendname", "switchname"):
            self._site.omit(dump_reasons.why(pairs[kind][0]))
        else:
            self._general |= pairs
            for key, value in pairs.values():
                with self._site.about(key):
                    self._setting(key, value)

    def _setting(self, written: str, value: str) -> None:
        site, key = self._site, written.lower()
        if key == "accountingstorageenforce":
            words = {"0": "none", "1": "associations", "2": "limits"}.get(value, value).split(",")
            kept = [word for word in words if word.lower() not in _NOT_ENFORCED]
            implied = ["associations"] * ("wckeys" in value.lower())
            site.set(slurm_conf.ENFORCE, ",".join(kept + implied) or "none")
            if kept != words:
                raise QyardError("there are no wckeys, and all jobs and steps are kept")
        elif key in _OFF_AT_ZERO and value == "0":
            raise QyardError("it cannot be turned off with 0, so the usual time holds")
        elif key in _SETTINGS:
            name, convert = _SETTINGS[key]
            site.set(name, convert(value))
            if key in ("prolog", "epilog"):
                raise QyardError("it is run, but is given QYARD_ variables and none of Slurm's")
        elif key == "licenses":
            for name, count in values.counted_resources(value).items():
                site.set(f"resource.{name}", str(count))
        elif key == "firstjobid":
            site.raise_next_job(value)
        elif key == "prioritydecayhalflife":
            site.set("half_life", format_duration(time_limit(value)))
        elif setting := dump_reasons.CHOICES.get(f"{key}={value.lower()}"):
            site.set(*setting)
        elif key in _OF_EVERY_PARTITION:
            _partition_fields(key, value)
        elif not dump_reasons.holds_anyway(key, value):
            site.omit(dump_reasons.why(written))

    def _nodes(self, pairs: Pairs) -> None:
        site = self._site
        if "autodetect" in pairs:
            return
        names = [site.node(name) for name in hostlist.expand(pairs.pop("nodename")[1])]
        settings: dict[str, str] = {}
        with site.about("CPUs"):
            settings |= _cpus(pairs)
        with site.about("RealMemory"):
            kept = values.memory(pairs.pop("memspeclimit", ("", "0"))[1])
            if given := pairs.pop("realmemory", None):
                settings["memory"] = exact_size(max(values.memory(given[1]) - kept, bounds.MIB))
        for key, (written, value) in pairs.items():
            with site.about(written):
                if key in ("feature", "features"):
                    settings["features"] = value
                elif key == "gres":
                    settings["gpus"] = ",".join(self._gpus(value))
                elif not dump_reasons.holds_anyway(key, value):
                    site.omit(dump_reasons.why(written))
        for key, value in settings.items():
            with site.about(key):
                for name in names if value else ():
                    site.set(key, value, name)

    def _gpus(self, text: str) -> Iterator[str]:
        for item in filter(None, re.sub(r"\([^)]*\)", "", text).split(",")):
            name, _, rest = item.partition(":")
            if name.lower() == "gpu" and "no_consume" not in rest:
                yield rest or "1"
            else:
                self._site.omit(
                    f"Gres {quoted(item)}: the only devices that are scheduled are GPUs"
                )

    def _device(self, pairs: Pairs) -> None:
        """A line of gres.conf."""
        given = {key: value for key, (_, value) in pairs.items()}
        if given["name"].lower() != "gpu":
            raise QyardError(f"{quoted(given['name'])}: only GPUs are scheduled as devices")
        count = parse_integer(given.get("count", "0"), 0, bounds.GPUS_PER_NODE)
        count = count or len(hostlist.expand(given.get("file", ""))) or 1
        having = [node for key, node in self._site.settings if key == "gpus"]
        named = hostlist.expand(given.get("nodename", ""))
        if not (nodes := [self._site.node(name) for name in named] or having):
            raise QyardError("no node of these files has GPUs")
        for node in nodes:
            self._devices.setdefault(node, []).append(f"{given.get('type', 'gpu')}:{count}")
        for key in sorted(pairs.keys() - {"name", "nodename", "type", "count", "autodetect"}):
            self._site.omit(f"{printable(pairs[key][0])}: a node asks the driver about its GPUs")

    def _name_gpus(self) -> None:
        """slurm.conf has the last word on their number, and often leaves out their types."""
        for node, items in self._devices.items():
            with self._site.about(f"the GPUs of {node}"):
                had, typed = gpus(self._site.settings.get(("gpus", node), "")), ",".join(items)
                if not had or (set(had) == {"gpu"} and len(had) == len(gpus(typed))):
                    self._site.set("gpus", typed, node)

    def _node_set(self, pairs: Pairs) -> None:
        given = {key: value for key, (_, value) in pairs.items()}
        wanted, settings = given.get("feature"), self._site.settings
        self._sets[given["nodeset"]] = self._members(given.get("nodes", "")) + [
            node
            for node in self._site.nodes
            if wanted and wanted in settings.get(("features", node), "").split(",")
        ]

    def _members(self, text: str) -> list[str]:
        site = self._site
        if text.upper() == "ALL":
            return list(site.nodes)
        found = []
        for name in hostlist.expand(text):
            if name not in self._sets and name.partition(".")[0] not in site.nodes:
                site.omit(f"no NodeName or NodeSet of these files is {quoted(name)}")
            found += self._sets[name] if name in self._sets else [site.node(name)]
        return list(dict.fromkeys(found))

    def _partition(self, pairs: Pairs) -> None:
        site, name = self._site, pairs.pop("partitionname")[1]
        site.change_queue(name)
        general = {key: self._general[key] for key in _OF_EVERY_PARTITION if key in self._general}
        pairs = general | pairs
        if pairs.get("allowaccounts", ("", "ALL"))[1].upper() in ("", "ALL"):
            pairs.pop("allowaccounts", None)
        elif pairs.pop("denyaccounts", None):
            site.omit("DenyAccounts: as in Slurm, AllowAccounts overrides it")
        nodes: list[str] = []
        with site.about("Nodes"):
            listed = pairs.pop("nodes", ("", ""))[1]
            nodes = self._members(listed)
            is_all = listed.upper() == "ALL" or len(nodes) == len(site.nodes)
            site.change_queue(name, nodes=() if is_all else tuple(nodes))
        by_partition = "partition_prio" in self._general.get("preempttype", ("", ""))[1].lower()
        for key, (written, value) in pairs.items():
            with site.about(written):
                if key == "preemptmode" and not by_partition and value.upper() != "OFF":
                    raise QyardError("only preempt/partition_prio is taken over, so none preempts")
                if (fields := _partition_fields(key, value)) is None:
                    site.omit(dump_reasons.why(written))
                elif fields.pop("default", False):
                    site.set("default_queue", name)
                else:
                    site.change_queue(name, **fields)
        queue = site.queues[name]
        if queue.max_memory and len(nodes) > 1 and queue.max_nodes != 1:
            site.omit("MaxMemPerNode: here it caps a job's memory over all its nodes")
        if not nodes and listed.upper() != "ALL":
            site.change_queue(name, started=False)
            site.omit(f"partition {name} has no nodes, so its queue is stopped")


def _cpus(pairs: Pairs) -> dict[str, str]:
    """Takes the keys that count them out of `pairs`."""
    keys = ("cpus", "procs", "sockets", "boards", "socketsperboard")
    taken = {key: pairs.pop(key, None) for key in (*keys, "corespersocket", "threadspercore")}
    counts = {key: values.count(pair[1]) for key, pair in taken.items() if pair}
    if "socketsperboard" in counts:
        counts.pop("sockets", 0)
    elif "sockets" in counts:
        counts.pop("boards", 0)
    total = counts.get("cpus") or counts.get("procs") or prod(counts.values())
    return {"cpus": str(total)} if counts else {}


def _partition_fields(key: str, value: str) -> dict[str, Any] | None:
    if key in ("allowaccounts", "denyaccounts"):
        mark = "!" * (key == "denyaccounts")
        return {"accounts": tuple(mark + name for name in parse_names(value.lower()))}
    if key == "qos":
        check_identifier("QOS", value)
        return {"qos": value.lower()}
    if key == "maxcpuspernode":
        slots = _PARTITION[key](value)["slots"]
        return {"slots": slots if slots["*"] else {}}
    if key == "priority":
        key = "prioritytier"
    if key in _PARTITION:
        return _PARTITION[key](value)
    return {} if dump_reasons.holds_anyway(key, value) else None
