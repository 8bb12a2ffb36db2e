"""The environment of a job that a dialect submits."""

import os
import pwd
import re
from collections.abc import Mapping

from msgspec import Struct
from msgspec.structs import replace

from qyard.command.context import Context
from qyard.dialects.install import commands_directory
from qyard.model.spec import Payload, unpack_environment
from qyard.model.templates import literal

DEFAULT_PATH = "/usr/local/bin:/usr/bin:/bin"

_DISPLAY_CHECK = (
    b'if [ "${QYARD_DISPLAY-}" ] && [ "$QYARD_DISPLAY" != "${DISPLAY-}" ] && '
    b'[ ! "${_qyard_prompted-}" ]; then echo "qyard: warning: a profile has changed DISPLAY; '
    b'to forward X11: export DISPLAY=$QYARD_DISPLAY" >&2; fi; _qyard_prompted=1'
)


class Login(Struct, frozen=True):
    user: str
    home: str
    shell: str

    @property
    def environment(self) -> dict[str, str]:
        return {
            "HOME": self.home,
            "USER": self.user,
            "LOGNAME": self.user,
            "SHELL": self.shell,
            "PATH": DEFAULT_PATH,
        }

    def path(self, given: str) -> str:
        """Seen from their home. It is not looked up, for this process may be another user's."""
        relative = given[2:] if given.partition("/")[0] == "~" else given
        path = os.path.join(self.home, relative)
        return path if ".." in path else os.path.normpath(path)


def login(context: Context) -> Login:
    """The caller. `HOME` wins over the account's entry, as it does in the caller's shell."""
    environment = context.environment
    try:
        entry = pwd.getpwuid(os.getuid())
        user, home, shell = entry.pw_name, entry.pw_dir, entry.pw_shell
    except KeyError:
        user, home, shell = str(os.getuid()), "/", ""
    return Login(user, environment.get("HOME") or home, shell or "/bin/sh")


def login_environment(context: Context) -> dict[str, str]:
    """For a job that does not inherit the submitter's environment."""
    return login(context).environment


def with_commands(environment: Mapping[str, str], context: Context) -> dict[str, str]:
    """With the commands of the submitting dialect first on the PATH."""
    directory = commands_directory(context.client.home, context.dialect)
    path = environment.get("PATH", DEFAULT_PATH).split(":")
    first = [] if directory in path[:2] else [directory]
    return {**environment, "PATH": ":".join([*first, *path])}


def in_login_shell(context: Context) -> dict[bytes, bytes]:
    """Templates for variables with which bash, after its profile, mends PATH and checks DISPLAY."""
    return {b"PROMPT_COMMAND": literal(_DISPLAY_CHECK) + b"; " + _mending_path(context)}


def reads_profile(script: bytes) -> bool:
    """Whether it begins like `#!/bin/bash -l`."""
    words = script[:256].partition(b"\n")[0].split()
    if not script.startswith(b"#!") or not any(word.endswith(b"bash") for word in words):
        return False
    return any(word == b"--login" or re.fullmatch(rb"-[a-z]*l[a-z]*", word) for word in words)


def past_profile(payload: Payload, context: Context) -> Payload:
    """The same for a script. bash reads `BASH_ENV` after the profile; a user's own one stays."""
    if not reads_profile(payload.script or b""):
        return payload
    if b"BASH_ENV" in unpack_environment(payload.environment):
        return payload
    return replace(
        payload,
        variables=payload.variables | {b"BASH_ENV": b"{tmpdir}/.path"},
        files=payload.files | {"path": _mending_path(context) + b"; unset BASH_ENV\n"},
    )


def _mending_path(context: Context) -> bytes:
    from shlex import quote

    directory = quote(commands_directory(context.client.home, context.dialect))
    mend = f"case :$PATH: in *:{directory}:*) ;; *) PATH={directory}:$PATH;; esac"
    return literal(os.fsencode(mend))
