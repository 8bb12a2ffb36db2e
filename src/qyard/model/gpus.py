"""The GPUs that a node offers."""

from qyard.model.settings import Settings
from qyard.model.site import Gpu


def offered_gpus(detected: tuple[Gpu, ...], settings: Settings) -> tuple[Gpu, ...]:
    """`Share.gpus` holds positions in this."""
    if settings.gpus is None:
        return detected
    return tuple(Gpu(kind, str(number)) for number, kind in enumerate(settings.gpus))
