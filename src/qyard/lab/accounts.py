"""A program for a lab's controller: it makes the edits of accounts on its stdin, all at once."""

import sys

import msgspec

from qyard.client.api import Client
from qyard.model.account_edits import Edit
from qyard.model.errors import QyardError

if __name__ == "__main__":
    try:
        with Client() as client:
            client.accounts.edit(msgspec.msgpack.decode(sys.stdin.buffer.read(), type=list[Edit]))
    except QyardError as error:
        sys.exit(str(error))
