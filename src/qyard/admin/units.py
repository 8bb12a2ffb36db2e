"""The systemd services of a site's daemons."""

import os
import shlex
from pathlib import Path

from qyard.client.daemons import (
    OWN_SCOPE,
    UNIT_DIRECTORY,
    daemons_of,
    systemctl,
    systemd_is_running,
)
from qyard.local.home import Home

_UNIT = """\
[Unit]
Description=qyard {name}
Wants=network-online.target
After=network-online.target remote-fs.target munge.service

[Service]
Type=notify
TimeoutStartSec=300
ExecStart={command}
{reload}Restart=on-failure
RestartSec=2
StandardOutput=null
StandardError=append:{log}

[Install]
WantedBy=multi-user.target
"""
_WEB_UNIT = """\
[Unit]
Description=qyard web
After=network-online.target qyard-agent.service

[Service]
EnvironmentFile=-/etc/default/qyard-web
ExecStart={command} $OPTIONS
DynamicUser=yes
Restart=on-failure
RestartSec=2

[Install]
WantedBy=multi-user.target
"""


def unit_text(home: Home, name: str, module: list[str]) -> str:
    words = [*(OWN_SCOPE if name == "agent" else []), *home.python, "-m", *module]
    command, log = (text.replace("%", "%%") for text in (shlex.join(words), home.log(name)))
    reload = "ExecReload=kill -HUP $MAINPID\n" if name == "server" else ""
    return _UNIT.format(name=name, reload=reload, command=command.replace("$", "$$"), log=log)


def web_unit_text(home: Home) -> str:
    command = shlex.join([*home.python, "-m", "qyard", "web", "--no-link"])
    return _WEB_UNIT.format(command=command.replace("%", "%%").replace("$", "$$"))


def install(home: Home) -> bool:
    """Say whether the daemons now start at boot."""
    if not systemd_is_running():
        return False
    units = []
    for name, module in daemons_of(home).items():
        units.append(f"qyard-{name}.service")
        path = Path(UNIT_DIRECTORY, units[-1])
        path.write_text(unit_text(home, name, module))
        os.chmod(path, 0o644)
    web = Path(UNIT_DIRECTORY, "qyard-web.service")  # Whether to open that door is root's choice.
    web.write_text(web_unit_text(home))
    os.chmod(web, 0o644)
    systemctl("daemon-reload")
    systemctl("enable", *units)
    return True
