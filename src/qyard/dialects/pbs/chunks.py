"""The pieces of a job, as OpenPBS's `select` and Torque's `nodes` list them."""

import re
from collections import Counter

from msgspec.structs import replace

from qyard.dialects.layouts import all_of
from qyard.dialects.pbs import values
from qyard.model import bounds
from qyard.model.errors import QyardError
from qyard.model.spec import Chunk
from qyard.model.text import quoted
from qyard.model.units import parse_integer
from qyard.model.validation import check_length

GPU_TYPES = ("gpu_type", "gpu_model", "gputype")
OTHER_DEVICES = ("nmics", "mics", "naccelerators")

_JOB_WIDE = ("walltime", "cput", "pcput", "nice", "select", "nodes", "place", "ppn", "procs")
_SIZES = ("vmem", "pmem", "pvmem", "file")
_GPU_MODES = ("default", "shared", "exclusive_process", "exclusive_thread", "reseterr")


def cpu_count(text: str, least: int = 1) -> int:
    return parse_integer(text, least, bounds.CPUS)


def check_no_devices(name: str, value: str) -> None:
    if value != "0":
        raise QyardError(f"{name} is not supported: the only devices that are scheduled are GPUs")


def _parts(chunk: str) -> list[str]:
    check_length("text of one chunk", len(chunk), bounds.CHUNK_BYTES)
    return chunk.split(":")


class Pieces:
    def __init__(self, warn: values.Warn) -> None:
        self.chunks: list[Chunk] = []
        self.totals: Counter[str] = Counter()
        """What the chunks name, but which counts for the whole job."""
        self.gpu_type = ""
        self.threads = 0
        """The `ompthreads` of the first."""
        self.exclusive = False
        self._warn = warn

    def read_select(self, text: str) -> None:
        for piece in text.split("+"):
            parts = _parts(piece)
            chunk = Chunk(cpu_count(parts.pop(0)) if "=" not in parts[0] else 1)
            for part in parts:
                name, _, value = part.partition("=")
                if not value or name in _JOB_WIDE:
                    raise QyardError(
                        f"{quoted(part)} does not belong in a chunk; write it like "
                        "select=1:ncpus=4:mem=8gb,walltime=1:00:00"
                    )
                chunk = self._with(chunk, name, value)
            self.chunks.append(chunk)

    def _with(self, chunk: Chunk, name: str, value: str) -> Chunk:
        if name == "ncpus":
            return replace(chunk, cpus=cpu_count(value))
        if name == "mpiprocs":
            return replace(chunk, slots=cpu_count(value, 0) or 1)
        if name == "mem":
            return replace(chunk, memory=values.size(value, self._warn))
        if name in ("ngpus", "gpus"):
            return replace(chunk, gpus=parse_integer(value, 0, bounds.GPUS_PER_NODE))
        if name in ("host", "vnode"):
            return replace(chunk, node=value)
        if name == "ompthreads":
            self.threads = self.threads if self.chunks else cpu_count(value)
        elif name in GPU_TYPES:
            if self.gpu_type not in ("", value.lower()):
                raise QyardError("a job can ask for only one type of GPU")
            self.gpu_type = value.lower()
        elif name in OTHER_DEVICES:
            check_no_devices(name, value)
        elif name in _SIZES:
            self.totals[name] += chunk.count * values.size(value, self._warn)
        elif re.fullmatch(r"[0-9]{1,15}", value):
            self.totals[name] += chunk.count * int(value)
        elif value.lower() == "false":
            raise QyardError(
                f"{quoted(f'{name}={value}')}: a job cannot ask to be without a feature"
            )
        elif (name, value) != ("arch", "linux"):
            feature = name if value.lower() == "true" else f"{name}={value}"
            return replace(chunk, features=chunk.features + all_of([feature]))
        return chunk

    def read_nodes(self, text: str) -> None:
        text, _, sharing = text.partition("#")
        if sharing not in ("", "excl", "shared"):
            raise QyardError(f"{quoted('#' + sharing)} is neither #excl nor #shared")
        self.exclusive = sharing == "excl"
        for piece in text.split("+"):
            first, *parts = _parts(piece)
            if "=" in first:
                first, parts = "1", [first, *parts]
            if not all((first, *parts)):
                raise QyardError(f"{quoted(text)} is not like 2:ppn=4:fast+1:gpus=1")
            chunk = Chunk(cpu_count(first)) if first.isdecimal() else Chunk(node=first)
            for part in parts:
                name, _, value = part.partition("=")
                if name in ("ppn", "ncpus"):
                    chunk = replace(chunk, cpus=cpu_count(value), slots=cpu_count(value))
                elif name in ("gpus", "ngpus", *OTHER_DEVICES):
                    chunk = self._with(chunk, name, value)
                elif value:
                    raise QyardError(
                        f"{quoted(part)} does not belong here: put ',' before it, not ':'"
                    )
                elif chunk.gpus and part in _GPU_MODES:
                    self._warn(f"{part} is ignored: the mode of a GPU is left alone")
                else:
                    chunk = replace(chunk, features=chunk.features + all_of([part]))
            self.chunks.append(chunk)
