"""A network between two labs: a second card in each node, and a cable between the two hubs."""

from qyard.lab import disk, host
from qyard.lab.cluster import Lab
from qyard.lab.hub import Hub
from qyard.model.errors import QyardError


def connect(first: Lab, second: Lab) -> None:
    """Each then knows the other's nodes as NODE.CLUSTER. Doing it again adds newer nodes."""
    if not host.is_root():
        raise host.Unavailable("only root can link two labs")
    if first.name == second.name:
        raise QyardError("a link needs two clusters with different names")
    if first.hub.side == 2 or second.hub.side == 1:
        first, second = second, first
    for lab, other in ((first, second), (second, first)):
        if (known := lab.hub.linked_to) and known != other.directory and known.exists():
            raise QyardError(f"{lab.name} is already linked to another cluster")
        lab.hub.running_pid()
    for side, (lab, other) in enumerate(((first, second), (second, first)), 1):
        lab.hub.open_side(side, other.directory)
    first.hub.ip(f"link add {Hub.CABLE} type veth peer name {Hub.CABLE} netns {second.hub.pid}")
    for lab, other in ((first, second), (second, first)):
        lab.hub.ip(f"link set {Hub.CABLE} up master {Hub.OUTER_BRIDGE}")
        lines = [f"{node.outer_address} {node.name}.{other.name}" for node in other.nodes]
        for node in lab.nodes:
            disk.edit_hosts(node.disk, add=lines, remove=lines)
            if node.pid:
                node.plug_in_outer()


def cut(lab: Lab) -> None:
    """Packets vanish in both directions, and each lab's own network goes on."""
    _linked(lab).ip(f"link set {Hub.CABLE} nomaster")


def heal(lab: Lab) -> None:
    """From either end."""
    hub = _linked(lab)
    for each in (hub, Hub(hub.linked_to or hub.directory)):
        each.ip(f"link set {Hub.CABLE} master {Hub.OUTER_BRIDGE}")


def _linked(lab: Lab) -> Hub:
    if not lab.hub.side:
        raise QyardError(f"{lab.name} is not linked; see 'qyard lab link create'")
    return lab.hub
