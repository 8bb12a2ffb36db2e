"""The agent's knowledge of its GPUs: which there are, and which are in use outside any job."""

import asyncio
import ctypes
import logging
import os
from collections.abc import Sequence
from contextlib import suppress

import msgspec
from msgspec import Struct

from qyard.local.home import Home
from qyard.model.site import Gpu
from qyard.node.processes import read

_POLL_SECONDS = 2
_SEARCH_SECONDS = 60
_ANSWER_SECONDS = 10
_LINE_BYTES = 1 << 22


class Device(Struct):
    number: int
    """As nvidia-smi counts."""
    gpu: Gpu
    pids: list[int]
    """Of the processes that compute on it. A desktop's drawing does not count."""


class Reading(Struct):
    devices: list[Device] = []
    problem: str = ""


def has_driver() -> bool:
    """Loading the library does not yet touch the hardware."""
    try:
        ctypes.CDLL("libnvidia-ml.so.1")
    except OSError:
        return False
    return True


def visible(devices: Sequence[Device], wanted: str | None) -> tuple[Gpu, ...]:
    """Those that a value of CUDA_VISIBLE_DEVICES leaves. As in CUDA, a bad entry ends the list."""
    if wanted is None:
        return tuple(device.gpu for device in devices)
    found: list[Gpu] = []
    for word in map(str.strip, wanted.split(",")):
        named = [
            device.gpu
            for device in devices
            if word == str(device.number) or (word[:4] == "GPU-" and device.gpu.id.startswith(word))
        ]
        if len(named) != 1 or named[0] in found:
            break
        found += named
    return tuple(found)


class GpuWatch:
    def __init__(self, home: Home) -> None:
        self._command = [*home.python, "-m", "qyard.node.nvml"]
        self._shepherds = b"qyard.node.zygote\0%s\0" % os.fsencode(home.path)
        self._process: asyncio.subprocess.Process | None = None
        self._problem = ""
        self._devices: list[Device] = []
        self.gpus: tuple[Gpu, ...] = ()
        """Once found they stay, because running jobs hold them by position."""

    async def look(self) -> None:
        """While the driver is silent, the last reading holds."""
        try:
            async with asyncio.timeout(_ANSWER_SECONDS):
                reading = await self._ask()
        except TimeoutError:
            reading = Reading(self._devices, f"no answer within {_ANSWER_SECONDS} seconds")
            self.close()
        except (OSError, ValueError, msgspec.DecodeError):
            reading = Reading(self._devices, "the process that asks it has died")
            self.close()
        if reading.problem and reading.problem != self._problem:
            logging.error("NVIDIA's driver: %s", reading.problem)
        self._problem, self._devices = reading.problem, reading.devices
        self.gpus = self.gpus or visible(reading.devices, os.environ.get("CUDA_VISIBLE_DEVICES"))

    async def pause(self) -> None:
        """A driver that shows no device may be loaded later, but is not worth a process."""
        if not self._devices:
            self.close()
        await asyncio.sleep(_POLL_SECONDS if self._devices or self.gpus else _SEARCH_SECONDS)

    async def _ask(self) -> Reading:
        # One that is stuck in the kernel survives its killing, and must not get company.
        if self._process and self._process.stdin and self._process.stdin.is_closing():
            await self._process.wait()
            self._process = None
        if self._process is None:
            pipe = asyncio.subprocess.PIPE
            self._process = await asyncio.create_subprocess_exec(
                *self._command, stdin=pipe, stdout=pipe, limit=_LINE_BYTES
            )
        assert self._process.stdin and self._process.stdout
        self._process.stdin.write(b"\n")
        return msgspec.json.decode(await self._process.stdout.readline(), type=Reading)

    def close(self) -> None:
        if self._process and self._process.stdin:
            self._process.stdin.close()
            with suppress(ProcessLookupError):
                self._process.kill()

    def unavailable(self) -> frozenset[str]:
        """Those that others use, by both ids that they may be offered under, and failed ones."""
        found = {gpu.id for gpu in self.gpus} - {device.gpu.id for device in self._devices}
        for device in self._devices:
            if not all(map(self._is_in_job, device.pids)):
                found |= {device.gpu.id, str(device.number)}
        return frozenset(found)

    def _is_in_job(self, pid: int) -> bool:
        """No process of a job can leave the tree of its shepherd, a fork of this home's zygote."""
        while pid > 1 and (status := read(f"/proc/{pid}/stat")):
            name, _, fields = status.rpartition(b") ")
            if name.endswith(b"(qyard-shepherd"):
                return self._shepherds in read(f"/proc/{pid}/cmdline")
            pid = int(fields.split()[1])
        return False
