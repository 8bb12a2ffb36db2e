"""`qyard.toml`: the little that a host of a site must know before it can ask the server."""

import json
import os
from pathlib import Path
from typing import Literal

import msgspec
from msgspec import Struct

from qyard.local.home import Home
from qyard.model.errors import QyardError
from qyard.model.text import printable
from qyard.model.users import IdentityMode

DEFAULT_PORT = 7817

Security = Literal["tls", "plain"]
Auth = Literal["key", "munge", "unsafe-trust-names"]


class SiteConfig(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    host_name: str
    head: bool = False
    """The server runs here."""
    compute: bool = True
    server: str = ""
    """Its name or address; empty on a site of one machine, which opens no port."""
    port: int = DEFAULT_PORT
    security: Security = "tls"
    auth: Auth = "key"
    munge_socket: str = ""
    identity: IdentityMode = "local"
    service_user: str = "root"
    host_number: int = 0
    store: str = ""
    """The URL of a PostgreSQL database; empty for the file in the state directory."""

    def __post_init__(self) -> None:
        if self.store:
            check_store_url(self.store)
        if self.identity == "clientIds" and self.auth != "key":
            raise ValueError("identity clientIds needs auth key: its tokens carry the accounts")

    @property
    def needs_userdb(self) -> bool:
        return self.compute and self.identity != "local"

    @property
    def holds_election(self) -> bool:
        """Of a head that may have others beside it."""
        return self.head and bool(self.server and self.store)

    @property
    def dials(self) -> bool:
        """Its agent and commands reach the server over the network."""
        return not self.head or self.holds_election

    @property
    def relay_port(self) -> int:
        return self.port + 1


def check_store_url(url: str) -> str:
    from urllib.parse import unquote

    scheme, _, rest = url.partition("://")
    if scheme not in ("postgresql", "postgres") or not url.isprintable():
        raise ValueError("the store must be a URL such as postgresql://qyard@db.example/qyard")
    place, _, options = rest.partition("?")
    keys = {unquote(option.partition("=")[0]) for option in options.split("&")}
    user = rest.partition("/")[0].rpartition("@")[0] or place.rpartition("@")[0]
    if ":" in user or not keys.isdisjoint({"password", "sslpassword"}):
        raise ValueError(
            "the store's URL must hold no password, since every user can read it: put the line "
            "*:*:*:*:PASSWORD in sched_priv/pgpass (pgpass for a personal cluster), with mode 600"
        )
    return url


def load(home: Home) -> SiteConfig:
    import tomllib  # A personal cluster's processes are spared its memory.

    try:
        text = Path(home.config).read_text("utf-8-sig")
        return msgspec.convert(tomllib.loads(text), SiteConfig)
    except (OSError, ValueError, msgspec.ValidationError) as error:
        raise QyardError(f"{printable(home.config)}: {printable(str(error))}") from None


def save(home: Home, config: SiteConfig) -> None:
    values = msgspec.structs.asdict(config)
    lines = (f"{key} = {json.dumps(value, ensure_ascii=False)}\n" for key, value in values.items())
    write_file(home.config, "".join(lines).encode(), 0o644)


def write_file(path: str, data: bytes, mode: int = 0o600) -> None:
    """Whole or not at all."""
    draft = f"{path}.{os.getpid()}.new"
    try:
        with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
            file.write(data)
            file.flush()
            os.fchmod(file.fileno(), mode)
            os.fsync(file.fileno())
    except OSError:
        Path(draft).unlink(missing_ok=True)  # It would be in the way of the next try.
        raise
    os.rename(draft, path)
