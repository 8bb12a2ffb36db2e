"""What `-l` asks for, in OpenPBS's chunks or Torque's nodes."""

import re
from collections.abc import Callable, Iterable
from typing import Any

from qyard.dialects.options import Given, Problem
from qyard.dialects.pbs import values
from qyard.model import bounds
from qyard.model.errors import QyardError
from qyard.model.text import quoted, suggestion
from qyard.model.units import parse_integer

_ONE_NODE = "a job runs on one node"
_NO_PROPERTIES = "nodes have no properties"
_SIZES = ("mem", "pmem", "vmem", "pvmem", "file")
_TIMES = ("walltime", "cput", "pcput")
_COUNTS = ("ncpus", "procs", "mpiprocs", "ompthreads")
_PROCESS_LIMITS = {"pvmem": "as", "pcput": "cpu", "file": "fsize"}
_DEVICES = ("ngpus", "gpus", "nmics", "mics", "naccelerators")
_SHARING = {"excl": True, "exclhost": True, "shared": False}
_ACCESS = {"singlejob": True, "singletask": True, "shared": False}

HONOURED = (
    *("select", "place", "nodes", "host", "vnode"),
    *_COUNTS,
    *_SIZES,
    *_TIMES,
    *("nice", "naccesspolicy", "gres"),
)
REFUSED = {
    **dict.fromkeys(_DEVICES, "GPUs and other devices are not scheduled"),
    "qos": "there are no qualities of service",
    "advres": "there are no reservations",
    "feature": _NO_PROPERTIES,
    **dict.fromkeys(("min_walltime", "max_walltime", "soft_walltime"), "give one walltime"),
    **dict.fromkeys(("prologue", "epilogue"), "put its commands into the script"),
}


class Request:
    """All the `-l` of a command. Of a resource that is named twice, the last value counts."""

    def __init__(self, lists: Iterable[Given]) -> None:
        self.warnings: list[str] = []
        self.amounts: dict[str, int] = {}
        """By PBS's name, for the whole job."""
        self.threads = 0
        """For each process, if that is not all the job's CPUs."""
        self._counted: dict[str, int] = {}
        self._hosts: set[str] = set()
        self._exclusive: bool | None = None
        self._chunks = 1
        self._named: dict[str, tuple[str, Given]] = {}
        for given in lists:
            for item in values.split_list(given.value):
                name, _, value = item.partition("=")
                if not value.strip():
                    raise given.error(f"{quoted(item)} has no value: write RESOURCE=VALUE")
                self._named[name.strip()] = value.strip(), given
        # The chunks come first, so that the rest can be checked against them.
        for name in sorted(self._named, key=lambda name: name not in ("select", "nodes")):
            self._read(name, *self._named[name])

    def fields(self, cpus: int = 1) -> dict[str, Any]:
        """The fields of `JobSpec` that were asked about. `cpus` counts where none are named."""
        amounts = self.amounts
        fields: dict[str, Any] = {}
        if asked := amounts.get("ncpus") or amounts.get("procs"):
            fields["cpus"] = cpus = asked
        if "pmem" in amounts or "vmem" in amounts:
            fields["memory"] = amounts.get("pmem", 0) * cpus or amounts.get("vmem", 0)
        plain = {
            "mem": "memory",
            "walltime": "time_limit",
            "cput": "cpu_time_limit",
            "nice": "nice",
        }
        fields |= {field: amounts[name] for name, field in plain.items() if name in amounts}
        limits = {
            kind: amounts[name] for name, kind in _PROCESS_LIMITS.items() if amounts.get(name)
        }
        optional = {"process_limits": limits, "resources": self._counted, "nodes": (*self._hosts,)}
        fields |= {field: value for field, value in optional.items() if value}
        if self._exclusive is not None:
            fields["exclusive"] = self._exclusive
        return fields

    @property
    def mpiprocs(self) -> int:
        return self.amounts.get("mpiprocs") or self.amounts.get("procs", 0)

    def _read(self, name: str, value: str, given: Given) -> None:
        def warn(message: str) -> None:
            self.warnings.append(given.warning(f"{name}: {message}"))

        readers: dict[str, Callable[[str, values.Warn], None]] = {
            "select": self._select,
            "nodes": self._nodes,
            "place": self._place,
            "naccesspolicy": self._access,
            "gres": self._gres,
        }
        try:
            if name in readers:
                readers[name](value, warn)
            else:
                self._job_wide(name, value, warn)
        except QyardError as error:
            raise given.error(f"{quoted(name)}: {error}", Problem.BAD_VALUE) from None

    def _job_wide(self, name: str, value: str, warn: values.Warn) -> None:
        amount = self._amount(name, value, warn)
        if "select" in self._named and name in ("mem", *_COUNTS):
            if self.amounts.get(name, amount) != amount:
                raise QyardError("it cannot be used with select, which gives another amount")
            warn("PBS would want it inside select; it counts for the whole job")
        if name in ("ncpus", "procs") and "ppn" in self.amounts:
            if amount != self.amounts["ppn"]:
                raise QyardError("it cannot be used with nodes, whose ppn gives another amount")
        elif name in ("vmem", "pmem") and ("mem" in self._named or "mem" in self.amounts):
            warn("ignored: the job has one limit on memory, which is mem")
        self._keep(name, amount)

    def _amount(self, name: str, value: str, warn: values.Warn) -> int:
        if name in _SIZES:
            return values.size(value, warn)
        if name in _TIMES:
            return values.duration(value, warn)
        if name in _COUNTS or name == "ppn":
            return parse_integer(value, int(name != "mpiprocs"), bounds.CPUS)
        if name == "nice":
            return parse_integer(value, 0, 19)
        if name in ("host", "vnode"):
            self._hosts.add(value)
            if len(self._hosts) > 1:
                raise QyardError(f"several hosts are not supported: {_ONE_NODE}")
            return 0
        if (name in _DEVICES and value == "0") or (name, value) in (
            ("arch", "linux"),
            ("nodect", "1"),
        ):
            return 0
        if name in REFUSED:
            raise QyardError(f"{name} is not supported: {REFUSED[name]}")
        if not re.fullmatch(r"[0-9]{1,15}", value):
            hint = suggestion(name, HONOURED)
            raise QyardError(
                f"Unknown resource {quoted(name)}{hint}; a site's own take a whole number"
            )
        return int(value)

    def _keep(self, name: str, amount: int) -> None:
        if name == "ompthreads":
            self.threads = amount
        elif name in HONOURED:
            self.amounts[name] = amount
        elif amount:
            self._counted[name] = amount

    def _select(self, text: str, warn: values.Warn) -> None:
        """Chunks may share a node unless they are scattered, so they add up."""
        if "nodes" in self._named:
            raise QyardError("it cannot be used with nodes: write the request in one style")
        totals: dict[str, int] = {}
        self._chunks = 0
        for chunk in text.split("+"):
            parts = chunk.split(":")
            count = parse_integer(parts.pop(0), 1, bounds.CPUS) if "=" not in parts[0] else 1
            amounts = {"ncpus": 1}
            for part in parts:
                name, _, value = part.partition("=")
                if not value or name in (*_TIMES, "nice", "select", "nodes", "place", "ppn"):
                    raise QyardError(
                        f"{quoted(part)} does not belong in a chunk; write it like "
                        "select=1:ncpus=4:mem=8gb,walltime=1:00:00"
                    )
                amounts[name] = self._amount(name, value, warn)
            threads = amounts.pop("ompthreads", 0)
            if not self._chunks:
                several = count > 1 or "+" in text
                self.threads = threads or (amounts["ncpus"] if several else 0)
            self._chunks += count
            amounts.setdefault("mpiprocs", int(count > 1 or "+" in text))
            for name, amount in amounts.items():
                totals[name] = totals.get(name, 0) + count * amount
        if "vmem" in totals and "mem" in totals:
            warn("vmem is ignored: the job has one limit on memory, which is mem")
        for name, total in totals.items():
            if total and not (name == "ncpus" and "ncpus=" not in text and self._chunks == 1):
                self._keep(name, total)

    def _nodes(self, text: str, warn: values.Warn) -> None:
        first, *parts = text.split(":")
        if "+" in text or (first.isdecimal() and parse_integer(first, 1) > 1):
            raise QyardError(f"several nodes are not supported: {_ONE_NODE}")
        if "=" in first:
            parts.insert(0, first)
        elif not first.isdecimal():
            self._hosts.add(first)
        for part in parts:
            name, _, value = part.partition("=")
            if name in ("ppn", "ncpus"):
                count = self._amount(name, value, warn)
                self.amounts |= {"ppn": count, "ncpus": count, "mpiprocs": count}
            elif name in _DEVICES:
                self._amount(name, value, warn)
            elif value:
                raise QyardError(f"{quoted(part)} does not belong here: put ',' before it, not ':'")
            else:
                raise QyardError(f"{quoted(part)} is not supported: {_NO_PROPERTIES}")

    def _place(self, text: str, _: values.Warn) -> None:
        for word in text.split(":"):
            if word in _SHARING:
                self._exclusive = _SHARING[word]
            elif word in ("scatter", "vscatter") and self._chunks > 1:
                raise QyardError(f"several nodes are not supported: {_ONE_NODE}; use place=pack")
            elif word not in ("free", "pack", "scatter", "vscatter") and word[:6] != "group=":
                raise QyardError(
                    f"{quoted(word)} is none of free, pack, scatter, excl, exclhost and shared"
                )

    def _access(self, text: str, _: values.Warn) -> None:
        if text.lower() not in _ACCESS:
            raise QyardError(f"{quoted(text)} is none of {', '.join(_ACCESS)}")
        self._exclusive = _ACCESS[text.lower()]

    def _gres(self, text: str, _: values.Warn) -> None:
        for item in text.split("%"):
            name, count = (*re.split("[:+]", item, maxsplit=1), "1")[:2]
            self._counted[name] = parse_integer(count, 1)
