"""A copy of the queues that commands can read while the server is stopped."""

import logging
import os

from msgspec.msgpack import encode

from qyard.engine.cluster import Effects
from qyard.local.home import Home
from qyard.model.changes import Changes
from qyard.server.core import Core


def keep_copy(core: Core, home: Home) -> None:
    """It is written again at each start, so it needs no sync."""
    written = b""

    def write() -> None:
        nonlocal written
        cluster = core.cluster
        copy = encode((cluster.settings.cluster_name, list(cluster.site.queues.values())))
        if copy == written:
            return
        try:
            os.makedirs(os.path.dirname(home.queue_list), 0o755, exist_ok=True)
            with open(draft := f"{home.queue_list}.new", "wb") as file:
                file.write(copy)
                os.fchmod(file.fileno(), 0o644 if home.is_site else 0o600)
            os.rename(draft, home.queue_list)
            written = copy
        except OSError as error:
            logging.warning("cannot write the list of queues: %s", error)

    def observe(changes: Changes, _: Effects) -> None:
        if changes.site:
            write()

    write()
    core.observers.append(observe)
