"""The control groups that this process is in."""

import os
from contextlib import suppress

DAEMON_GROUP = "qyard-daemons"


def own_cgroups() -> dict[str, str]:
    """Directories by v1 controller, and under "" that of the v2 hierarchy."""
    paths: dict[str, str] = {}
    with suppress(FileNotFoundError), open("/proc/self/cgroup", "rb") as lines:
        for line in lines:
            _, controllers, path = os.fsdecode(line).rstrip("\n").split(":", 2)
            paths |= dict.fromkeys(controllers.split(","), path)
    found = {}
    with open("/proc/self/mountinfo", "rb") as lines:
        for line in lines:
            mount, _, source = os.fsdecode(line).partition(" - ")
            root, point = mount.split()[3:5]
            kind, *_, options = source.split()
            names = {"cgroup2": [""], "cgroup": options.split(",")}.get(kind, [])
            for name in paths.keys() & names:
                inside = os.path.relpath(paths[name], root)
                if not inside.startswith(".."):
                    found[name] = os.path.normpath(os.path.join(point, inside))
    return found


def step_aside() -> None:
    """Move into a leaf, if this process has a v2 group to itself, as systemd gives a service.

    Only a group without processes of its own can pass the memory controller on to jobs' groups.
    """
    group = own_cgroups().get("")
    with suppress(OSError):
        with open(f"{group}/cgroup.procs") as members:
            alone = members.read().split() == [str(os.getpid())]
        if group and alone and os.path.basename(group) != DAEMON_GROUP:
            os.makedirs(f"{group}/{DAEMON_GROUP}", exist_ok=True)
            with open(f"{group}/{DAEMON_GROUP}/cgroup.procs", "w") as members:
                members.write("0")
