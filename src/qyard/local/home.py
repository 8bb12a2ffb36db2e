"""The state directory of a cluster."""

import os
import sys
from collections.abc import Mapping

SITE_HOME = "/var/lib/qyard"
SYSTEM_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"


def host_name() -> str:
    return os.uname().nodename.partition(".")[0] or "localhost"


def agent_name(label: str) -> str:
    """For its lock and log."""
    return f"agent-{label}" if label else "agent"


class Home:
    """One user's own, in which all is private, or that of one host of a site."""

    def __init__(self, path: str) -> None:
        self.path = os.path.abspath(path)
        self.socket = self.file("server.sock")
        self.config = self.file("qyard.toml")
        self.is_site = os.path.exists(self.config)
        self.store = self.file("sched_priv/qyard.db" if self.is_site else "qyard.db")
        self.passfile = self.file("sched_priv/pgpass" if self.is_site else "pgpass")
        self.store_url = self.file("store.url")
        """Of a personal cluster whose store is in PostgreSQL."""
        self.queue_list = self.file("public/queues")
        self.service_log = self.file("sched_logs/server.log")
        """Of a site's server, once it has given up root."""
        self.heads = self.file("heads.json")
        self.claim = self.file("host")
        self.spool = self.file("spool")
        self.output = self.file("output")
        self.streams = self.file("streams")

    @classmethod
    def find(cls, environment: Mapping[str, str]) -> "Home":
        """The default has the host's name in it, so hosts that share a home share no store."""
        if chosen := environment.get("QYARD_HOME"):
            return cls(os.path.expanduser(chosen))
        if (site := cls(SITE_HOME)).is_site:
            return site
        user_home = environment.get("HOME") or os.path.expanduser("~")
        state = environment.get("XDG_STATE_HOME") or os.path.join(user_home, ".local", "state")
        return cls(os.path.join(state, "qyard", host_name()))

    @property
    def has_store(self) -> bool:
        """On a site: this is a head, and the caller is root or the service user."""
        if self.is_site:
            return os.access(os.path.dirname(self.store), os.X_OK)
        return os.path.exists(self.store) or os.path.exists(self.store_url)

    @property
    def python(self) -> list[str]:
        """How its daemons are started. A site's heed no variable and no user's modules."""
        return [sys.executable, "-I" if self.is_site else "-P"]

    def file(self, name: str) -> str:
        return os.path.join(self.path, name)

    def lock(self, holder: str) -> str:
        return self.file(f"{holder}.lock")

    def log(self, daemon: str) -> str:
        return self.file(f"{daemon}.log")
