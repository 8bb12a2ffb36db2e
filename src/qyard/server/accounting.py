"""The daily accounting log."""

from qyard.local.home import Home
from qyard.server.core import Core


def keep_log(core: Core, home: Home) -> None:
    """Watch the commits of a server."""
