"""`heads.json`: the latest that this host has heard of who leads. Its agent writes it."""

from pathlib import Path

import msgspec

from qyard.local.home import Home
from qyard.local.site import SiteConfig, write_file
from qyard.model.heads import Address, Leadership


def load(home: Home) -> Leadership:
    try:
        return msgspec.json.decode(Path(home.heads).read_bytes(), type=Leadership)
    except (OSError, msgspec.DecodeError):
        return Leadership()


def save(home: Home, leadership: Leadership) -> None:
    write_file(
        home.heads, msgspec.json.encode(leadership) + b"\n", 0o644 if home.is_site else 0o600
    )


def addresses(known: Leadership, config: SiteConfig) -> list[Address]:
    """Where a server may be, the likeliest first."""
    return known.addresses or [(config.server, config.port)]
