"""GPUs that are declared, and those of a stand-in for NVIDIA's library."""

import os
import re
import stat

import pytest

from harness import eventually, require, require_program, require_root
from qyard.local.delegation import own_cgroups
from qyard.node.processes import descendants, read
from sites import ALICE

SEEN = 'echo "$CUDA_VISIBLE_DEVICES" >seen.$QYARD_JOB_ID'


def uuid(number):
    return f"GPU-{number}abcdef0-1111-2222-3333-444455556666"


def gpus(cluster):
    return cluster.client.status().nodes[0].gpus


def foreign(cluster):
    return [position for position, gpu in enumerate(gpus(cluster)) if gpu.foreign]


def seen(cluster, *options, **how):
    command = "--", "printenv", "CUDA_VISIBLE_DEVICES"
    return cluster.ok("qyard", "run", *options, *command, **how).strip()


def test_declared_gpus_are_handed_out_by_id_and_a_job_without_sees_none(unstarted, gate):
    cluster = unstarted
    assert "4 CPUs, 3 GPUs" in cluster.ok("qyard", "up", "--cpus", 4, "--gpus", "a100:2,t4")
    one, two = gate.job("--gpus", "t4", first=SEEN), gate.job("--gpus", 2, first=SEEN)
    third = cluster.submit("--gpus", 1, "--", "true")

    assert (cluster.read(f"seen.{one}"), cluster.read(f"seen.{two}")) == ("2\n", "0,1\n")
    assert seen(cluster, env={"CUDA_VISIBLE_DEVICES": "0,1"}) == ""
    assert "GPU" in cluster.ok("qyard", "why", third)
    status = cluster.ok("qyard", "status")
    assert status.count(f"(job {two})") == 2
    assert "Denial is off" in status
    assert "GPU 0-1" in cluster.ok("qyard", "show", two)
    assert cluster.json("show", one)["allocation"][0]["gpus"] == [2]
    assert "GPU" in cluster.fails("qyard", "submit", "--gpus", 4, "--", "true")
    assert "h100" in cluster.fails("qyard", "submit", "--gpus", "h100:1", "--", "true")
    for wrong in ("1.5", "0.0001", "3/2", "a100:", "-1"):
        assert "is not GPUs" in cluster.fails("qyard", "submit", f"--gpus={wrong}", "--", "true")
    gate.open()
    assert cluster.ended(third).state == "completed"


def test_small_jobs_share_one_gpu_and_a_user_can_be_capped(unstarted, gate):
    cluster = unstarted
    cluster.ok("qyard", "up", "--cpus", 8, "--gpus", 3)
    small = [gate.job("--gpus", part, first=SEEN) for part in ("0.5", "1/4", ".25")]

    assert len({cluster.read(f"seen.{job}") for job in small}) == 1
    assert f"(job {small[1]}, 0.25 of it)" in cluster.ok("qyard", "status")

    cluster.ok("qyard", "config", "set", "gpus_per_user", 2)
    gate.job("--gpus", 1)
    capped = cluster.submit("--gpus", 1, "--", "true")

    assert cluster.json("why", capped)["reason"] == "gpu_limit"
    cluster.ok("qyard", "alter", capped, "--gpus", "none")
    assert cluster.ended(capped).state == "completed"


def test_gpus_are_detected_and_those_busy_outside_are_skipped(unstarted, driver, gate):
    (driver / "pids.0").write_text(f"{os.getpid()}\n")
    cluster = unstarted.up(cpus=4)

    (node,) = cluster.json("status")["nodes"]
    assert [(gpu["id"], gpu["type"], gpu["memory"] >> 30) for gpu in node["gpus"]][2:] == [
        (uuid(2), "nvidia_a100_sxm4_80gb", 80),
        (uuid(3), "tesla_t4", 16),
    ]
    assert "busy outside qyard" in cluster.ok("qyard", "status")
    assert seen(cluster, "--gpus", "a100:2") == f"{uuid(1)},{uuid(2)}"

    gate.job("--gpus", "t4", first=f"echo $$ >{driver}/pids.3")
    waiting = cluster.submit("--gpus", "a100:3", "--", "true")
    assert cluster.task(waiting).state == "pending"
    (driver / "pids.0").unlink()
    assert cluster.ended(waiting).state == "completed"
    assert foreign(cluster) == [], "a job's own process is no stranger"

    (driver / "lost.1").touch()
    eventually(lambda: foreign(cluster) == [1], "the failed device to be set aside")
    assert len(gpus(cluster)) == 4

    (driver / "pids.2").write_text(f"{os.getpid()}\n")
    cluster.ok("qyard", "up", "--gpus", 3)
    eventually(lambda: foreign(cluster) == [2], "declared devices to be watched by number")


def test_an_agent_offers_only_the_gpus_that_it_was_started_with(unstarted, driver):
    unstarted.ok("qyard", "up", env={"CUDA_VISIBLE_DEVICES": "3, GPU-1abc,9,0"})

    assert [gpu.device.id for gpu in gpus(unstarted)] == [uuid(3), uuid(1)]


def test_a_driver_that_hangs_holds_up_no_job(unstarted, driver):
    cluster = unstarted.up()
    (driver / "hang").touch()
    eventually((driver / "hanging").exists, "the driver to hang")
    asking = [
        pid
        for pid in descendants(cluster.pid_of("agent"))
        if read(f"/proc/{pid}/comm") == b"qyard-nvml\n"
    ]

    assert seen(cluster, "--gpus", "t4") == uuid(3)
    cluster.ok("qyard", "down")
    assert len(asking) == 1
    eventually(lambda: not read(f"/proc/{asking[0]}/cmdline"), "its process to end")


def test_a_machine_without_the_library_runs_nothing_for_gpus(cluster):
    require(not gpus(cluster), "needs a machine without GPUs")
    names = {read(f"/proc/{pid}/comm") for pid in descendants(cluster.pid_of("agent"))}

    assert b"qyard-nvml\n" not in names
    assert "GPU" not in cluster.ok("qyard", "status")


@pytest.mark.parametrize("version", ["v1", "v2"])
def test_a_job_cannot_open_the_gpus_of_others(unstarted, driver, version):
    require_root()
    require_program("unshare")
    cluster, v1 = unstarted, own_cgroups().get("devices")
    if version == "v1" and not v1:
        pytest.skip("this kernel's devices controller is not mounted as v1")
    for minor in (0, 1, 2, 3, 255):
        os.mknod(cluster.directory / f"nvidia{minor}", stat.S_IFCHR | 0o666, os.makedev(195, minor))
    hide = "umount /sys/fs/cgroup/devices && " * (version == "v2" and bool(v1))
    cluster.ok("unshare", "--mount", "sh", "-c", f"{hide}qyard up --cpus 2")
    require(cluster.json("status")["nodes"][0]["denies_gpus"], "needs to create cgroups")
    try_all = "for n in 0 1 2 3 255; do head -c0 nvidia$n 2>&1 | grep -q permitted || echo $n; done"

    def reachable(*options):
        return cluster.ok("qyard", "run", *options, "--", "sh", "-c", try_all).split()

    assert "Denial is on" in cluster.ok("qyard", "status")
    groups = cluster.ok("qyard", "run", "--", "cat", "/proc/self/cgroup")
    assert bool(re.search(r":devices:.*/qyard-\w{12}\n", groups)) == (version == "v1")
    assert reachable() == ["255"]
    assert reachable("--gpus", "t4") == ["0", "255"]
    assert reachable("--gpus", "a100:3", "--memory", "100M") == ["1", "2", "3", "255"]
    assert reachable() == ["255"]
    cluster.client.configure("containment", "subreaper")
    assert "Denial is off" in cluster.ok("qyard", "status")
    assert reachable() == ["0", "1", "2", "3", "255"]


def test_a_node_joins_a_site_with_its_gpus_and_features(site):
    head = site.create().head
    site.join("plain")
    site.join("big", "--gpus", "a100:2", "--features", "ib,amd")

    job = head.user(ALICE).submit("--gpus", "a100:2", "--feature", "ib", "--", "sh", "-c", SEEN)

    assert head.ended(job).node == "big"
    assert head.read(f"seen.{job}") == "0,1\n"
