"""What a site's policy files say."""

from msgspec import Struct

from qyard.model.accounts import Association
from qyard.model.settings import Assignment


class Declared(Struct, frozen=True, omit_defaults=True):
    settings: list[Assignment] = []
    """`by` is the name of the file."""
    associations: list[Association] = []
