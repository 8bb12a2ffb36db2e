"""The keys with which a site's first head dials a server, as every other host does."""

import os

from qyard.auth import certificates, keys
from qyard.local.home import Home
from qyard.local.site import SiteConfig, write_file


def provide_host_keys(home: Home, config: SiteConfig) -> None:
    """It never enrolled, and has all that it takes to make them."""
    if os.path.exists(home.file(f"node_priv/{keys.HOST_KEY}")):
        return
    server_key, authority, authority_key = (
        keys.server_secret(home, name)
        for name in (keys.SERVER_KEY, keys.AUTHORITY, keys.AUTHORITY_KEY)
    )
    private, public = certificates.new_key_pair()
    certificate = certificates.issue(
        authority, authority_key, config.host_name, public, server=False
    )
    for name, secret in {
        keys.AUTHORITY: authority,
        keys.HOST_CERTIFICATE: private + certificate,
        keys.HOST_KEY: keys.host_key(server_key, config.host_name, b""),
    }.items():
        write_file(home.file(f"node_priv/{name}"), secret)
