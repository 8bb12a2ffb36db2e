"""What the machine itself can do to a cluster: lose unsynced data, and hold a process for ever."""

import os
import shutil
from contextlib import closing
from pathlib import Path

import pytest

import qyard
from harness import eventually, is_alive, require, require_program, require_root
from qyard.local.delegation import own_cgroups
from qyard.store.writer import Store

SBIN = {"PATH": "/usr/sbin:/usr/bin:/sbin:/bin"}


@pytest.mark.sqlite_only
def test_every_accepted_job_is_on_the_disk_and_not_only_in_the_page_cache(unstarted):
    """A copy of a mounted image has what a power cut at that moment would leave."""
    require_root()
    require_program("mkfs.ext4", "e2fsck", "debugfs")
    require(os.path.exists("/dev/loop-control"), "needs loop devices")
    cluster, image = unstarted, unstarted.base / "disk"
    cluster.ok("mkfs.ext4", "-q", image, "32M", env=SBIN)
    cluster.home.mkdir()
    stay = f"mount -o loop {image} {cluster.home} && qyard up && read _; qyard down"

    def jobs_after_a_power_cut(name):
        copy, files = cluster.base / f"{name}.image", cluster.base / name
        shutil.copy(image, copy)
        files.mkdir()
        cluster.run("e2fsck", "-fy", copy, env=SBIN)
        for file in ("qyard.db", "qyard.db-wal"):
            cluster.ok("debugfs", "-R", f"dump /{file} {files / file}", copy, env=SBIN)
        with closing(Store(str(files / "qyard.db"))) as store:
            return [task.job for task in store.load().tasks]

    with cluster.popen("unshare", "--mount", "sh", "-c", stay, stdin=-1) as holder:
        assert b"is up" in holder.stdout.readline()
        accepted = []
        with qyard.Client(f"/proc/{holder.pid}/root{cluster.home}") as client:
            for cut in range(5):
                accepted.append(client.submit(qyard.make_job(["true"], hold=True)))
                assert jobs_after_a_power_cut(f"cut-{cut}") == accepted


def test_a_process_that_cannot_be_killed_drains_its_node(unstarted):
    """KILL waits for a process that the v1 freezer holds, as for one on a dead NFS server."""
    require_root()
    require("freezer" in own_cgroups(), "needs the freezer of cgroup v1")
    cluster = unstarted
    shorter = "import qyard.node.wards as wards\nwards.UNKILLABLE_SECONDS = 1\n"
    cluster.write("patch/sitecustomize.py", shorter)
    cluster.ok("qyard", "up", env={"PYTHONPATH": str(cluster.directory / "patch")})
    cluster.client.configure("kill_grace", "0")
    job = cluster.submit("--", "sleep", "600")
    pid = eventually(lambda: cluster.task(job).pid)
    group = Path(own_cgroups()["freezer"], cluster.base.name)
    group.mkdir()
    try:
        (group / "cgroup.procs").write_text(str(pid))
        (group / "freezer.state").write_text("FROZEN")
        eventually(lambda: "FROZEN" in (group / "freezer.state").read_text())

        cluster.ok("qyard", "cancel", job)

        assert cluster.ended(job).state == "cancelled" and is_alive(pid)
        (node,) = cluster.client.status().nodes
        assert (node.state, node.note) == ("drained", f"job {job}: its processes cannot be killed")
    finally:
        (group / "freezer.state").write_text("THAWED")
        eventually(lambda: not (group / "cgroup.procs").read_text())
        group.rmdir()
