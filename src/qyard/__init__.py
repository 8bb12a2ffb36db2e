"""qyard, a batch system for one workstation or a whole cluster. Only these names are public."""

TYPE_CHECKING = False  # Importing `typing` here would slow down every command.
if TYPE_CHECKING:
    from qyard.client.api import Client
    from qyard.client.call_files import JobError, RemoteTraceback
    from qyard.client.controls import JobId, JobIds
    from qyard.client.executor import Executor, JobFuture
    from qyard.client.feed import Feed, Update
    from qyard.client.job_json import FileView, JobView, ShareView
    from qyard.client.jobs import Text
    from qyard.client.logs import Log, LogPiece
    from qyard.client.options import JobOptions, make_job
    from qyard.model.efficiency import Efficiency
    from qyard.model.errors import Cause, QyardError
    from qyard.model.events import Event, Happening
    from qyard.model.indices import Indices, Ref
    from qyard.model.output import Stream
    from qyard.model.spec import Submission
    from qyard.model.task import State, Task
    from qyard.model.version import __version__

__all__ = [
    "Cause",
    "Client",
    "Efficiency",
    "Event",
    "Executor",
    "Feed",
    "FileView",
    "Happening",
    "Indices",
    "JobError",
    "JobFuture",
    "JobId",
    "JobIds",
    "JobOptions",
    "JobView",
    "Log",
    "LogPiece",
    "QyardError",
    "Ref",
    "RemoteTraceback",
    "ShareView",
    "State",
    "Stream",
    "Submission",
    "Task",
    "Text",
    "Update",
    "__version__",
    "make_job",
]

_NAMES = {
    "client.api": "Client",
    "client.call_files": "JobError RemoteTraceback",
    "client.controls": "JobId JobIds",
    "client.executor": "Executor JobFuture",
    "client.feed": "Feed Update",
    "client.job_json": "FileView JobView ShareView",
    "client.jobs": "Text",
    "client.logs": "Log LogPiece",
    "client.options": "JobOptions make_job",
    "model.efficiency": "Efficiency",
    "model.errors": "Cause QyardError",
    "model.events": "Event Happening",
    "model.indices": "Indices Ref",
    "model.output": "Stream",
    "model.spec": "Submission",
    "model.task": "State Task",
    "model.version": "__version__",
}

if not TYPE_CHECKING:  # A type checker would take any misspelt name for one that this gives.

    def __getattr__(name: str) -> object:
        for module, names in _NAMES.items():
            if name in names.split():
                globals()[name] = getattr(__import__(f"qyard.{module}", fromlist=[name]), name)
                return globals()[name]
        raise AttributeError(f"module 'qyard' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return __all__
