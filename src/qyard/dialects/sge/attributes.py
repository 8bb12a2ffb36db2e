"""The `key value` text in which qconf shows and takes an object, and what all objects share."""

import os
import re
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from typing import ClassVar

from qyard.command.context import Context
from qyard.dialects.sge.frontend import Rejection, items
from qyard.dialects.sge.site import Site
from qyard.model import bounds
from qyard.model.errors import QyardError
from qyard.model.text import printable, quoted, suggestion
from qyard.model.validation import check_length

NONE = "NONE"

Values = dict[str, str]

_UNSAFE_TO_IGNORE = {
    **dict.fromkeys(("user_lists", "xuser_lists"), "only a queue has access lists"),
    **dict.fromkeys(("min_uid", "min_gid"), "users are not kept out by their number"),
    **dict.fromkeys(
        ("projects", "xprojects", "enforce_project"), "only a queue has lists of projects"
    ),
    **dict.fromkeys(
        ("prolog", "epilog", "starter_method", "start_proc_args", "stop_proc_args"),
        "only the prolog and epilog of a configuration are run around a job",
    ),
    "calendar": "see prime_hours, and a queue's period",
    "jsv_url": "there are no job submission verifiers",
}
_NOTHING = ("none", "/bin/true", "0", "false")


def numbered_lines(text: str) -> Iterator[tuple[int, str]]:
    """Each with those that continue it, and the number of the first."""
    start, parts = 0, []
    for number, line in enumerate([*text.split("\n"), ""], 1):
        start, line = start or number, " ".join(line.split())
        parts.append(line.removesuffix("\\").strip())
        if not line.endswith("\\") or line.startswith("#"):
            yield start, printable(" ".join(parts).strip())
            start, parts = 0, []


def parse(text: str) -> Values:
    values = {}
    for key, _, value in (line.partition(" ") for _, line in numbered_lines(text)):
        if key[:1] not in "#":
            if not value:
                raise QyardError(f"{quoted(key)} has no value; write NONE for an empty one")
            values[key] = value
    return values


def file_text(path: str, context: Context) -> str:
    try:
        with open(context.path(path), "rb") as file:
            content = file.read(bounds.MIB + 1)
    except OSError as error:
        original = f'error: error opening file "{printable(path)}" for reading: {error.strerror}'
        raise Rejection("nothing was changed", original) from None
    check_length("file", len(content), bounds.MIB)
    return content.decode("utf-8-sig", "backslashreplace")


def edited(lines: list[str], context: Context) -> str:
    import subprocess
    import tempfile

    editor = context.environment.get("EDITOR") or "vi"
    with tempfile.TemporaryDirectory() as directory:
        path = os.path.join(directory, "qconf")
        with open(path, "w", encoding="utf-8") as file:
            file.write("\n".join(lines) + "\n")
        if subprocess.call(["/bin/sh", "-c", f'{editor} "$1"', "sh", path]):
            raise QyardError(f"the editor {quoted(editor)} failed, so nothing was changed")
        return file_text(path, context)


class Kind(ABC):
    """One kind of qconf's objects, such as queues."""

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

    def users(self, text: str) -> list[str]:
        """From the names of user sets, users and `@groups`. A site's users may be unknown here."""
        sets, found = self.site.status.settings.user_set, []
        for name in (each for each in items(text) if each.upper() != NONE):
            found.append(f"@{name}" if name in sets else re.sub("^@", "%", name))
            if found[-1] == name:
                self.warnings.append(f"{name} is no user set, so it is taken as a user")
        return found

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
