"""What only a real systemd on a pure cgroup v2 kernel can show.

These tests change their machine, so pytest does not find them by itself: `tools/cgroup_v2` runs
them in a virtual one.
"""

import json
import os
import socket
from pathlib import Path

import pytest

from harness import BIN, Shell, eventually
from sites import User

ENVIRONMENT = {"PATH": f"{BIN}:/usr/sbin:/usr/bin:/bin", "LANG": "C.UTF-8"}
OWN_GROUP = "/sys/fs/cgroup$(cut -d: -f3 /proc/self/cgroup)"
HOG = "python3 -S -c 'held = b\"x\" * (200 << 20)'; exit 0"


@pytest.fixture(scope="module")
def root():
    assert socket.gethostname() == "guest", "run these with tools/cgroup_v2"
    return Shell("/root", ENVIRONMENT | {"HOME": "/root"})


@pytest.fixture(scope="module")
def researcher(root):
    home = "/home/researcher"
    root.ok("loginctl", "enable-linger", "researcher")
    uid = os.stat(home).st_uid
    root.ok("systemctl", "start", f"user@{uid}.service")
    own = {"HOME": home, "XDG_RUNTIME_DIR": f"/run/user/{uid}"}
    return User(home, ENVIRONMENT | own, "researcher")


def shown(user, job):
    return json.loads(user.ok("qyard", "show", job, "--json"))


def check_the_kernel_limits_memory(user):
    (node,) = json.loads(user.ok("qyard", "status", "--json"))["nodes"]
    assert node["containment"] == "cgroup v2"
    limits = f"cd {OWN_GROUP}; cat memory.max memory.swap.max"
    assert user.ok("qyard", "run", "--memory", "64M", "--", "sh", "-c", limits).split() == [
        str(64 << 20),
        "0",
    ]
    job = user.submit("--memory", "64M", "--", "sh", "-c", HOG)
    user.fails("qyard", "wait", job)
    assert shown(user, job)["state"] == "out_of_memory"
    user.ok("qyard", "run", "--memory", "300M", "--", "sh", "-c", HOG)


def check_a_job_outlives(user, restart):
    script = "echo >up.$QYARD_JOB_ID; until [ -e go.$QYARD_JOB_ID ]; do sleep 0.2; done; exit 7"
    job = user.submit("--memory", "64M", "--", "sh", "-c", script)
    eventually(lambda: user.read(f"up.{job}"))
    restart()
    check_the_kernel_limits_memory(user)
    assert shown(user, job)["state"] == "running"
    user.write(f"go.{job}", "")
    user.fails("qyard", "wait", job)
    assert shown(user, job)["exit_code"] == 7


def test_the_kernel_has_no_cgroup_v1(root):
    kinds = {line.split()[2] for line in Path("/proc/mounts").read_text().splitlines()}

    assert "cgroup2" in kinds and "cgroup" not in kinds
    assert "memory" in Path("/sys/fs/cgroup/cgroup.controllers").read_text().split()


def test_a_personal_cluster_gets_cgroups_from_autostart(researcher):
    assert "through systemd" in researcher.ok("qyard", "autostart")
    check_the_kernel_limits_memory(researcher)
    (unit,) = Path(researcher.directory, ".config/systemd/user").glob("qyard-*.service")

    check_a_job_outlives(
        researcher, lambda: researcher.ok("systemctl", "--user", "restart", unit.name)
    )

    def down_and_up():
        researcher.ok("qyard", "down")
        researcher.ok("qyard", "up")

    check_a_job_outlives(researcher, down_and_up)
    researcher.ok("qyard", "autostart", "--off")
    researcher.ok("qyard", "down", "--cancel")


def test_a_site_runs_as_services_that_its_jobs_outlive(root, researcher):
    root.ok("qyard", "site", "create", "--single", "--service-user", "daemon")
    units = "qyard-server.service", "qyard-agent.service"
    assert root.ok("systemctl", "is-active", *units).split() == ["active", "active"]
    root.ok("qyard", "doctor")
    for leftover in researcher.directory.glob("[ug][po].*"):
        leftover.unlink()
    check_the_kernel_limits_memory(researcher)

    def restart():
        root.ok("systemctl", "restart", *units)
        root.ok("qyard", "up")

    check_a_job_outlives(researcher, restart)
    root.ok("qyard", "down", "--cancel")
    assert root.run("systemctl", "is-active", *units).stdout.split() == ["inactive", "inactive"]
