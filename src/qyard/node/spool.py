"""A user's own directory for output that waits, and where a job runs that is far from home."""

import os
import pwd
from contextlib import suppress

from msgspec.structs import replace

from qyard.model.task import Task


def of_user(home: bytes, uid: int) -> bytes:
    return b"%s/output/%d" % (home, uid)


def provide(home: bytes, uid: int) -> None:
    """As the agent's user, in a directory where nobody else can put a link."""
    own = of_user(home, uid)
    if not os.path.exists(own) or os.lstat(own).st_uid != uid:
        os.makedirs(own, 0o700, exist_ok=True)
        os.chmod(os.path.dirname(own), 0o711)
        os.chown(own, uid, -1, follow_symlinks=False)


def redirect(task: Task) -> None:
    """Give a row that came from the server the paths that hold on this node."""
    if plan := task.delivery:
        spec = task.spec
        task.spec = replace(spec, directory=plan.directory, stdout=plan.stdout, stderr=plan.stderr)


def working_directory(wanted: bytes, home: bytes) -> bytes:
    """As the owner: that one if it is here, else their home, else their part of the spool."""
    choices = [wanted]
    with suppress(KeyError):
        choices.append(os.fsencode(pwd.getpwuid(os.getuid()).pw_dir))
    open_to_them = (each for each in choices if os.access(each + b"/.", os.X_OK))
    return next(open_to_them, of_user(home, os.getuid()))
