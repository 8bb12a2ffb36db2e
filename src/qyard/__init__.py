"""qyard, a batch system for one workstation or a whole cluster."""

TYPE_CHECKING = False  # Importing `typing` here would slow down every command.
if TYPE_CHECKING:
    from qyard.client.api import Client
    from qyard.client.jobs import make_job
    from qyard.model.errors import QyardError

__all__ = ["Client", "QyardError", "make_job"]

_MODULES = {"Client": "client.api", "make_job": "client.jobs", "QyardError": "model.errors"}


def __getattr__(name: str) -> object:
    if name not in _MODULES:
        raise AttributeError(f"module 'qyard' has no attribute {name!r}")
    return getattr(__import__(f"qyard.{_MODULES[name]}", fromlist=[name]), name)
