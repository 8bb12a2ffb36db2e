"""What is kept about a lab, in its directory."""

from msgspec import Struct

from qyard.formats.sind_model import ClusterSpec, NodeSpec

NETWORK = "10.77.0"
"""The same for every lab, since no lab has a route to the host or to that of another."""
OUTER_NETWORK = "10.78"
"""Of two labs that are linked. The third number tells the side."""
SWITCH_ADDRESS = f"{NETWORK}.254"


class Surroundings(Struct, frozen=True):
    """What nodes take over from whoever made the lab."""

    python: str
    environment: dict[str, str]
    software: tuple[str, ...]
    """The directories of the interpreter, the virtualenv and qyard."""
    directory: str
    """The caller's, if nodes have it under its own name."""
    data: str
    """What nodes have as /data."""
    has_ssh: bool


class Record(Struct):
    spec: ClusterSpec
    surroundings: Surroundings
    nodes: dict[int, NodeSpec]
    """Those that there are now, by the last number of their address, oldest first."""
