"""What `-l` asks for, in OpenPBS's chunks or Torque's nodes."""

import re
from collections.abc import Callable, Iterable
from typing import Any

from msgspec.structs import replace

from qyard.dialects import layouts, posix
from qyard.dialects.options import Given, Problem
from qyard.dialects.pbs import values
from qyard.dialects.pbs.chunks import GPU_TYPES, OTHER_DEVICES, Pieces
from qyard.model import bounds
from qyard.model.errors import QyardError
from qyard.model.spec import Chunk, JobSpec, Layout
from qyard.model.text import printable, quoted, suggestion
from qyard.model.units import parse_integer

_SIZES = ("mem", "pmem", "vmem", "pvmem", "file")
_TIMES = ("walltime", "cput", "pcput")
_COUNTS = ("ncpus", "procs", "mpiprocs", "ompthreads")
_PROCESS_LIMITS = {"pvmem": "as", "pcput": "cpu", "file": "fsize"}
_OF_CHUNKS = {
    "ncpus": "cpus",
    "procs": "cpus",
    "mem": "memory",
    "mpiprocs": "slots",
    "ngpus": "gpus",
}
_ARRANGEMENTS = {
    **dict.fromkeys(("pack", "group=host", "group=vnode"), "pack"),
    **dict.fromkeys(("scatter", "vscatter"), "scatter"),
    "free": "free",
}
_SHARING = {"excl": True, "exclhost": True, "shared": False}
_ACCESS = {"singlejob": True, "singletask": True, "shared": False}

HONOURED = (
    *("select", "place", "nodes", "host", "vnode"),
    *_COUNTS,
    *_SIZES,
    *_TIMES,
    *("ngpus", "gpus", *GPU_TYPES, "feature"),
    *("nice", "naccesspolicy", "advres", "gres", "qos"),
)
REFUSED = {
    **dict.fromkeys(OTHER_DEVICES, "the only devices that are scheduled are GPUs"),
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
        self._plain: dict[str, Any] = {}
        """Fields that need no further work."""
        self._exclusive: bool | None = None
        self._chunks: tuple[Chunk, ...] = ()
        self._arrangement = ""
        self._named: dict[str, tuple[str, Given]] = {}
        for given in lists:
            for item in posix.split_list(given.value):
                name, _, value = item.partition("=")
                if not value.strip():
                    raise given.error(f"{quoted(item)} has no value: write RESOURCE=VALUE")
                self._named[name.strip()] = value.strip(), given
        # The chunks come first, so that the rest can be checked against them.
        for name in sorted(self._named, key=lambda name: name not in ("select", "nodes")):
            self._read(name, *self._named[name])

    def fields(self, before: JobSpec | None = None) -> dict[str, Any]:
        """The fields of `JobSpec` that were asked about, for a new job or one to alter."""
        amounts = self.amounts
        fields = self._plain | self._size(before)
        plain = {
            "walltime": "time_limit",
            "cput": "cpu_time_limit",
            "nice": "nice",
        }
        fields |= {field: amounts[name] for name, field in plain.items() if name in amounts}
        limits = {
            kind: amounts[name] for name, kind in _PROCESS_LIMITS.items() if amounts.get(name)
        }
        optional = {"process_limits": limits, "resources": self._counted}
        fields |= {field: value for field, value in optional.items() if value}
        if self._exclusive is not None:
            fields["exclusive"] = self._exclusive
        return fields

    def _size(self, before: JobSpec | None) -> dict[str, Any]:
        amounts, chunks = self.amounts, self._chunks
        kept = before.layout if before and "ncpus" not in amounts else None
        asked = amounts.keys() & {"ncpus", "mem", "pmem", "vmem", "ngpus"}
        chunks = chunks or (kept.chunks if kept and (asked or self._arrangement) else ())
        cpus = sum(chunk.count * chunk.cpus for chunk in chunks) or amounts.get("ncpus", 0)
        memory = amounts.get("pmem", 0) * (cpus or (before.cpus if before else 1))
        memory = amounts.get("mem") or memory or amounts.get("vmem", 0)
        if not chunks:
            fields: dict[str, Any] = {"cpus": cpus, "layout": None} if cpus else {}
            fields |= {"memory": memory} if asked - {"ncpus", "ngpus"} else {}
            return fields | ({"gpus": amounts["ngpus"]} if "ngpus" in asked else {})
        if before and not (memory or any(chunk.memory for chunk in chunks)):
            memory = before.total_memory
        if memory and not (self._chunks and any(chunk.memory for chunk in chunks)):
            chunks = tuple(replace(each, memory=-(-memory * each.cpus // cpus)) for each in chunks)
        arrangement = self._arrangement or ("scatter" if kept and kept.most_per_node else "free")
        most = {"pack": 1, "scatter": sum(chunk.count for chunk in chunks)}.get(arrangement, 0)
        layout = Layout(chunks, most_nodes=most, most_per_node=int(arrangement == "scatter"))
        gpus = 0 if any(chunk.gpus for chunk in chunks) else amounts.get("ngpus", 0)
        fields = layouts.spec_fields(layout, gpus=gpus, features=self._plain.get("features", ()))
        unsized = len(chunks) == chunks[0].count == 1 and not self._names("ncpus=", "ppn=")
        return fields | {"cpus": 0} if unsized and "procs" not in self._named else fields

    def _names(self, *words: str) -> bool:
        texts = (f"{name}={value}" for name, (value, _) in self._named.items())
        return any(word in text for text in texts for word in words)

    @property
    def mpiprocs(self) -> int:
        """0 if nothing says that there are several processes."""
        slots = sum(chunk.count * chunk.slots for chunk in self._chunks)
        stated = slots > 1 or self._names("mpiprocs=", "ppn=", "procs=")
        return self.amounts.get("mpiprocs") or slots * stated

    def _read(self, name: str, value: str, given: Given) -> None:
        def warn(message: str) -> None:
            self.warnings.append(given.warning(f"{name}: {message}"))

        readers: dict[str, Callable[[str, values.Warn], None]] = {
            "select": self._select,
            "nodes": self._nodes,
            "place": self._place,
            "naccesspolicy": self._access,
            "gres": self._gres,
            "feature": self._features,
        }
        try:
            if name in readers:
                readers[name](value, warn)
            else:
                self._job_wide(name, value, warn)
        except QyardError as error:
            raise given.error(f"{quoted(name)}: {error}", Problem.BAD_VALUE) from None

    def _job_wide(self, name: str, value: str, warn: values.Warn) -> None:
        if name in GPU_TYPES:
            self._plain["gpu_type"] = value.lower()
        elif name in ("host", "vnode"):
            self._plain["nodes"] = (value,)
        elif name == "qos":
            self._plain["qos"] = printable(value)
        elif name == "advres":
            self._plain["reservation"] = printable(value)
        elif name == "nodect":
            if parse_integer(value) != (sum(chunk.count for chunk in self._chunks) or 1):
                raise QyardError("ask for nodes with select or nodes")
        else:
            self._count("ngpus" if name == "gpus" else name, self._amount(name, value, warn), warn)

    def _count(self, name: str, amount: int, warn: values.Warn) -> None:
        if self._chunks and name in _OF_CHUNKS:
            style = next(each for each in ("select", "nodes", "procs") if each in self._named)
            each = [getattr(chunk, _OF_CHUNKS[name]) for chunk in self._chunks]
            total = sum(chunk.count * own for chunk, own in zip(self._chunks, each, strict=True))
            if len(each) == self._chunks[0].count == 1 and total <= (name in _COUNTS):
                self._chunks = (replace(self._chunks[0], **{_OF_CHUNKS[name]: amount}),)
            elif total not in (0, amount):
                raise QyardError(f"it cannot be used with {style}, which gives another amount")
            if style == "select":
                warn("PBS would want it inside select; it counts for the whole job")
        elif name == "procs":
            self._chunks = (Chunk(amount),)
        elif name in ("vmem", "pmem") and (
            "mem" in self._named or any(c.memory for c in self._chunks)
        ):
            warn("ignored: the job has one limit on memory, which is mem")
        self._keep(name, amount)

    def _amount(self, name: str, value: str, warn: values.Warn) -> int:
        if name in _SIZES:
            return values.size(value, warn)
        if name in _TIMES:
            return values.duration(value, warn)
        if name in _COUNTS:
            return parse_integer(value, int(name != "mpiprocs"), bounds.CPUS)
        if name == "nice":
            return parse_integer(value, 0, 19)
        if name in ("ngpus", "gpus"):
            return parse_integer(value, 0, bounds.GPUS_PER_NODE)
        if (name in OTHER_DEVICES and value == "0") or (name, value) == ("arch", "linux"):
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
        if "nodes" in self._named:
            raise QyardError("it cannot be used with nodes: write the request in one style")
        pieces = Pieces(warn)
        pieces.read_select(text)
        self._take(pieces)
        first, *others = self._chunks
        self.threads = pieces.threads or (first.cpus if others or first.count > 1 else 0)
        if "vmem" in pieces.totals and any(chunk.memory for chunk in self._chunks):
            warn("vmem is ignored: the job has one limit on memory, which is mem")

    def _nodes(self, text: str, warn: values.Warn) -> None:
        pieces = Pieces(warn)
        pieces.read_nodes(text)
        self._take(pieces)
        self._arrangement = "scatter"

    def _take(self, pieces: Pieces) -> None:
        self._chunks = tuple(pieces.chunks)
        self._exclusive = pieces.exclusive or None
        if pieces.gpu_type:
            self._plain["gpu_type"] = pieces.gpu_type
        for name, total in pieces.totals.items():
            self._keep(name, total)

    def _place(self, text: str, _: values.Warn) -> None:
        for word in text.split(":"):
            if word in _SHARING:
                self._exclusive = _SHARING[word]
            elif word in _ARRANGEMENTS:
                self._arrangement = _ARRANGEMENTS[word]
            elif not word.startswith("group="):
                raise QyardError(
                    f"{quoted(word)} is none of free, pack, scatter, excl, exclhost and shared"
                )
            elif sum(chunk.count for chunk in self._chunks) > 1:
                raise QyardError(f"{quoted(word)} is not supported: name the feature in select")
        if self._arrangement == "pack" and len({c.node for c in self._chunks if c.node}) > 1:
            raise QyardError("the chunks name several hosts, and cannot be packed on one")

    def _features(self, text: str, _: values.Warn) -> None:
        """Moab's: `a:b` is both, and `a|b` is either."""
        self._plain["features"] = tuple(tuple(each.split("|")) for each in re.split("[:&]", text))

    def _access(self, text: str, _: values.Warn) -> None:
        if text.lower() not in _ACCESS:
            raise QyardError(f"{quoted(text)} is none of {', '.join(_ACCESS)}")
        self._exclusive = _ACCESS[text.lower()]

    def _gres(self, text: str, _: values.Warn) -> None:
        for item in text.split("%"):
            name, count = (*re.split("[:+]", item, maxsplit=1), "1")[:2]
            self._counted[name] = parse_integer(count, 1)
