"""The process that talks to NVIDIA's driver: `python -m qyard.node.nvml`.

It answers each line on stdin with a `Reading`. A driver that hangs or crashes takes only this
process along, and the agent never imports the bindings.
"""

import re
import sys
from contextlib import suppress

import msgspec
import pynvml

from qyard.model.site import Gpu
from qyard.node import processes
from qyard.node.gpu_watch import Device, Reading


def _device(index: int) -> Device:
    handle = pynvml.nvmlDeviceGetHandleByIndex(index)
    kind = "_".join(re.findall(r"[a-z0-9]+", pynvml.nvmlDeviceGetName(handle).lower()))
    memory, minor, pids = 0, None, []
    # Each of these is unsupported somewhere: with shared memory, under WSL, in some containers.
    with suppress(pynvml.NVMLError):
        memory = pynvml.nvmlDeviceGetMemoryInfo(handle).total
    with suppress(pynvml.NVMLError):
        minor = pynvml.nvmlDeviceGetMinorNumber(handle)
    with suppress(pynvml.NVMLError):
        pids = [each.pid for each in pynvml.nvmlDeviceGetComputeRunningProcesses(handle)]
    return Device(index, Gpu(kind or "gpu", pynvml.nvmlDeviceGetUUID(handle), memory, minor), pids)


def _read() -> Reading:
    reading = Reading()
    try:
        pynvml.nvmlInit()  # Only the first call does any work.
        for index in range(pynvml.nvmlDeviceGetCount()):
            try:
                reading.devices.append(_device(index))
            except pynvml.NVMLError as error:
                reading.problem = f"GPU {index}: {error}"
    except pynvml.NVMLError as error:
        reading.problem = str(error)
    return reading


if __name__ == "__main__":
    processes.set_name(b"qyard-nvml")
    for _ in sys.stdin:
        print(msgspec.json.encode(_read()).decode(), flush=True)
