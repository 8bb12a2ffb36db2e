"""What is fuzzed. Each target takes bytes, and may raise nothing but a clean refusal."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from qyard.model.errors import QyardError


class Target(NamedTuple):
    read: Callable[[bytes, Path], None]
    """Also given an empty directory, which it must leave empty."""
    samples: list[bytes]
    """Input that it accepts."""
    words: list[bytes]

    def accepts(self, data, directory):
        try:
            self.read(data, directory)
        except QyardError as refusal:
            text = str(refusal).replace("\n", " ")
            assert text and text.isprintable(), f"the refusal is no plain text: {text!r}"
            return False
        return True


TARGETS: dict[str, Target] = {}
_AWKWARD = [
    *(b"0", b"-1", b"1e9", b"nan", b"inf", b"9" * 20, b"9" * 5000, b"4294967296", b"0.", b"\r"),
    *(bytes([byte]) for byte in b"\0\n\t\x1b\xff \"'\\#$%()*+,-./:;=@[]_{}"),
    *(letter.encode() for letter in "\u00b2\u0663\u00a0\u2013\u201c\u0130\u2028\ufeff"),
]


def target(name, samples, words=()):
    def add(read):
        TARGETS[name] = Target(
            read, [*map(os.fsencode, samples)], [*map(os.fsencode, words), *_AWKWARD]
        )
        return read

    return add
