"""The work that Python does once in a process, which a fork reports so that the next are spared."""

import re
import sys
from contextlib import suppress
from typing import Any

import msgspec

Lesson = tuple[Any, ...]


def known() -> list[Lesson]:
    """Imported modules, compiled patterns, and the types that have been decoded."""
    patterns = [(pattern, int(flags)) for _, pattern, flags in vars(re)["_cache"]]
    types = msgspec.Struct.__subclasses__()
    decoded = [each for each in types if "__msgspec_cache__" in vars(each)]
    return [
        *(("module", name) for name in sys.modules),
        *(("pattern", *each) for each in patterns),
        *(("type", each.__module__, each.__name__) for each in decoded),
    ]


def learn(lesson: Lesson) -> None:
    with suppress(Exception):  # The command that needs it will meet the same error.
        match lesson:
            case "module", name:
                __import__(name)
            case "pattern", pattern, flags:
                re.compile(pattern, flags)
            case "type", module, name:
                msgspec.msgpack.Decoder(getattr(sys.modules[module], name))
