"""Keeping a job to the CPUs and GPUs that it was given."""

import os
from collections.abc import Sequence
from contextlib import suppress

from qyard.model.site import Gpu
from qyard.model.task import WHOLE_GPU


class Affinity:
    """That of this process, which its children inherit. It is set only when it changes."""

    def __init__(self) -> None:
        self._all = os.sched_getaffinity(0)
        self._cores: tuple[int, ...] = ()

    def keep_to(self, cores: tuple[int, ...]) -> None:
        """None stands for all."""
        if cores != self._cores:
            self._cores = cores
            with suppress(OSError):  # They may have gone offline since the agent started.
                os.sched_setaffinity(0, self._all.intersection(cores) or self._all)


def show_gpus(
    environment: dict[bytes, bytes], offered: Sequence[Gpu], positions: Sequence[int], part: int
) -> None:
    """Whatever the submitter had set spoke of other devices."""
    ids = ",".join(offered[each].id for each in positions if each < len(offered)).encode()
    environment[b"CUDA_VISIBLE_DEVICES"] = ids
    if ids or b"NVIDIA_VISIBLE_DEVICES" in environment:
        environment[b"NVIDIA_VISIBLE_DEVICES"] = ids or b"void"  # For container runtimes.
    if ids:
        environment[b"CUDA_DEVICE_ORDER"] = b"PCI_BUS_ID"  # Numbers then mean what nvidia-smi's do.
        environment[b"QYARD_GPUS"] = b"%g" % (len(positions) * part / WHOLE_GPU)
    else:
        environment.pop(b"QYARD_GPUS", None)
