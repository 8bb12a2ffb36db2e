"""What a user's own process shows, where no token service vouches for it."""

import os

from qyard.auth import munge
from qyard.local import site
from qyard.local.home import Home
from qyard.local.identity import user_name
from qyard.wire.requests import Credential, Prove


def answer(home: Home, prove: Prove) -> Credential:
    """The nonce inside makes it worthless on any other connection."""
    config = site.load(home)
    claim = prove.nonce + os.fsencode(user_name(os.getuid()) or "")
    return Credential(munge.encode(claim, config.munge_socket) if config.auth == "munge" else claim)
