"""The sockets on which a server listens. It opens them as root, and keeps them for good."""

import os
import socket
from typing import NamedTuple, NoReturn

from qyard.local import daemon, sockets
from qyard.local.home import Home
from qyard.local.site import SiteConfig
from qyard.server import service_user


class Doors(NamedTuple):
    local: socket.socket | None
    """None where the agent's gateway takes the host's commands."""
    network: socket.socket | None
    has_yielded: bool = False
    """The image before this one handed over by choice."""

    def start_afresh(self, by_choice: bool) -> NoReturn:
        numbers = [each.fileno() if each else -1 for each in (self.local, self.network)]
        daemon.start_afresh([*numbers, int(by_choice)], keep=[n for n in numbers if n >= 0])


def open_doors(home: Home, config: SiteConfig | None) -> Doors:
    """Afterwards, a site's server is its service user."""
    if (inherited := daemon.inheritance()) is not None:
        local, network = (socket.socket(fileno=n) if n >= 0 else None for n in inherited[:2])
        for each in filter(None, (local, network)):
            os.set_inheritable(each.fileno(), False)
        return Doors(local, network, bool(inherited[2]))
    if config is None:
        return Doors(sockets.full(sockets.listen(home.socket, 0o600)), None)
    service_user.check(home, config)
    local = None if config.dials else sockets.full(sockets.listen(home.socket, 0o666))
    network = sockets.listen_everywhere(config.port) if config.server else None
    service_user.become(home, config)
    return Doors(local, network)
