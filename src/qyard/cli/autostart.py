"""`qyard autostart`: a systemd user service where there is a user manager, else a crontab line."""

import hashlib
import os
import shlex
import shutil
import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from qyard.cli.parser import Parser
from qyard.cli.views import print_json
from qyard.client import daemons
from qyard.command.context import Context
from qyard.model.errors import QyardError
from qyard.model.text import printable, quoted

_UNIT = """\
[Unit]
Description=qyard, a personal batch cluster
ConditionHost={host}

[Service]
Type=oneshot
RemainAfterExit=yes
Environment={home}
ExecStart={python} -P -m qyard up
ExecStop={python} -P -m qyard down
KillMode=process

[Install]
WantedBy=default.target
"""


def autostart(argv: Sequence[str], context: Context) -> int:
    parser = Parser(
        "autostart",
        context,
        "Start your cluster now and at every boot, without a login. Needs no root.",
        "",
        "--off",
    )
    parser.add_argument("--off", action="store_true", help="no longer start it at boot")
    parser.add_json()
    options = parser.parse(argv)
    for path in (context.client.home.path, sys.executable):
        if not path.isprintable():
            raise QyardError(f"{quoted(path, 200)} cannot be written in a service or a crontab")
    name = f"qyard-{hashlib.sha256(os.fsencode(context.client.home.path)).hexdigest()[:8]}"
    if _succeeds(context, "systemctl", "--user", "show-environment"):
        means = _use_systemd(context, f"{name}.service", options.off)
    elif shutil.which("crontab", path=context.environment.get("PATH")):
        means = _use_cron(context, name, options.off)
    else:
        raise QyardError("this machine has neither a systemd user manager nor crontab")
    if options.json:
        print_json(context, {"autostart": not options.off, "through": means})
    else:
        context.print(
            f"qyard {'no longer starts' if options.off else 'starts'} at boot through {means}"
        )
    return 0


def _call(context: Context, *argv: str, text: bytes = b"") -> bytes:
    try:
        done = subprocess.run(
            argv, input=text, capture_output=True, env=context.environment, check=False
        )
    except OSError as error:
        raise QyardError(f"cannot run {argv[0]}: {error.strerror}") from None
    if done.returncode:
        raise QyardError(f"'{' '.join(argv)}' failed: {printable(done.stderr.strip())}")
    return done.stdout


def _succeeds(context: Context, *argv: str) -> bool:
    try:
        _call(context, *argv)
    except QyardError:
        return False
    return True


def _systemd_word(text: str) -> str:
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"').replace("%", "%%") + '"'


def _use_systemd(context: Context, unit: str, off: bool) -> str:
    environment, home = context.environment, context.client.home
    base = environment.get("XDG_CONFIG_HOME") or Path(
        environment.get("HOME") or Path.home(), ".config"
    )
    path = Path(base, "systemd", "user", unit)
    mark = Path(home.file(daemons.SCOPE_MARK))
    if off:
        mark.unlink(missing_ok=True)
        if path.exists():
            _call(context, "systemctl", "--user", "disable", unit)
            path.unlink()
        return f"systemd ({unit})"
    _linger(context)
    path.parent.mkdir(parents=True, exist_ok=True)
    variable, python = _systemd_word(f"QYARD_HOME={home.path}"), _systemd_word(sys.executable)
    path.write_text(_UNIT.format(host=os.uname().nodename, home=variable, python=python))
    _call(context, "systemctl", "--user", "daemon-reload")
    _call(context, "systemctl", "--user", "enable", unit)
    mark.parent.mkdir(0o700, parents=True, exist_ok=True)
    mark.touch()
    daemons.stop(home)  # So that the daemons move into the service. Jobs carry on.
    _call(context, "systemctl", "--user", "restart", unit)
    return f"systemd ({unit})"


def _linger(context: Context) -> None:
    """Without it, the user's services start at a login and end with the last logout."""
    uid = str(os.getuid())
    with suppress(QyardError):
        if _call(context, "loginctl", "show-user", uid, "--property=Linger") == b"Linger=yes\n":
            return
    try:
        _call(context, "loginctl", "enable-linger", uid)
    except QyardError as error:
        raise QyardError(f"{error}; ask an administrator to run it, then try again") from None


def _use_cron(context: Context, name: str, off: bool) -> str:
    try:
        table = _call(context, "crontab", "-l")
    except QyardError as error:
        if "no crontab" not in str(error) and "No such file" not in str(error):
            raise
        table = b""
    mark = f" # {name}".encode()
    lines = [line for line in table.splitlines() if not line.endswith(mark)]
    if not off:
        words = [
            "env",
            f"QYARD_HOME={context.client.home.path}",
            sys.executable,
            "-P",
            "-m",
            "qyard",
        ]
        command = shlex.join([*words, "up"]).replace("%", "\\%")
        lines.append(os.fsencode(f"@reboot {command} >/dev/null") + mark)
    _call(context, "crontab", "-", text=b"".join(line + b"\n" for line in lines))
    if not off:
        context.client.start()
    return "crontab"
