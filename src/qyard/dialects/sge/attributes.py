"""The `key value` text in which qconf shows and takes an object, and what all objects share."""

import os
import re
from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import ClassVar

from qyard.command.context import Context
from qyard.dialects.sge.frontend import Rejection
from qyard.dialects.sge.site import Site
from qyard.model import bounds
from qyard.model.errors import QyardError
from qyard.model.text import printable, quoted, suggestion

NONE = "NONE"

Values = dict[str, str]

_UNSAFE_TO_IGNORE = {
    **dict.fromkeys(("user_lists", "xuser_lists"), "there are no named access lists"),
    **dict.fromkeys(("min_uid", "min_gid"), "users are not kept out by their number"),
    **dict.fromkeys(("projects", "xprojects", "enforce_project"), "see qyard account"),
    **dict.fromkeys(
        ("prolog", "epilog", "starter_method", "start_proc_args", "stop_proc_args"),
        "only the prolog and epilog of a configuration are run around a job",
    ),
    "calendar": "there are no calendars",
    "jsv_url": "there are no job submission verifiers",
}
_NOTHING = ("none", "/bin/true", "0", "false")


def parse(text: str) -> Values:
    values = {}
    for line in re.sub(r"[ \t]*\\\r?\n[ \t]*", " ", text).splitlines():
        if (words := line.split(None, 1)) and not words[0].startswith("#"):
            if len(words) == 1:
                raise QyardError(f"{quoted(words[0])} has no value; write NONE for an empty one")
            values[printable(words[0])] = printable(" ".join(words[1].split()))
    return values


def read_file(path: str, context: Context) -> Values:
    try:
        with open(context.path(path), "rb") as file:
            return parse(file.read(bounds.LABEL_BYTES).decode("utf-8-sig", "backslashreplace"))
    except OSError as error:
        original = f'error: error opening file "{printable(path)}" for reading: {error.strerror}'
        raise Rejection("nothing was changed", original) from None


def edit(lines: list[str], context: Context) -> Values:
    import subprocess
    import tempfile

    editor = context.environment.get("EDITOR") or "vi"
    with tempfile.TemporaryDirectory() as directory:
        path = os.path.join(directory, "qconf")
        with open(path, "w", encoding="utf-8") as file:
            file.write("\n".join(lines) + "\n")
        if subprocess.call(["/bin/sh", "-c", f'{editor} "$1"', "sh", path]):
            raise QyardError(f"the editor {quoted(editor)} failed, so nothing was changed")
        return read_file(path, context)


class Kind(ABC):
    """Queues, parallel environments or configurations."""

    noun: ClassVar[str]
    name_key: ClassVar[str] = ""
    width: ClassVar[int]
    defaults: ClassVar[Mapping[str, str]]
    effective: ClassVar[tuple[str, ...]]
    """The keys that do something. The others are kept and shown."""

    def __init__(self, site: Site) -> None:
        self.site = site
        self.warnings: list[str] = []

    @abstractmethod
    def names(self) -> list[str]: ...

    @abstractmethod
    def read(self, name: str) -> Values | None: ...

    @abstractmethod
    def write(self, name: str, values: Values, before: Values | None) -> None: ...

    @abstractmethod
    def remove(self, name: str) -> None: ...

    def canonical(self, name: str) -> str:
        return name

    def is_defined(self, name: str) -> bool:
        """Whether adding it would replace something that an administrator made."""
        return self.read(name) is not None

    def template(self, name: str) -> Values:
        return {self.name_key: name, **self.defaults}

    def lines(self, name: str, values: Values) -> list[str]:
        return [f"{key:<{self.width}} {printable(value)}" for key, value in values.items()]

    def check(self, values: Values, before: Mapping[str, str]) -> None:
        """Refuse, or warn of, each new value that would do nothing."""
        for key, value in values.items():
            if key not in self.defaults and key != self.name_key:
                hint = suggestion(key, self.defaults)
                raise QyardError(f"a {self.noun} has no attribute {quoted(key)}{hint}")
            usual = before.get(key, "").lower(), self.defaults.get(key, value).lower()
            if key in self.effective or value.lower() in usual:
                continue
            if key in _UNSAFE_TO_IGNORE and value.lower() not in _NOTHING:
                raise QyardError(f"{key} is not supported: {_UNSAFE_TO_IGNORE[key]}")
            self.warnings.append(f"{key} is kept, but has no effect")
