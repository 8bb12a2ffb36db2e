"""A server and the files in its directory."""

import os
import signal

import pytest

from harness import eventually, is_alive
from qyard.local.home import host_name
from sites import SERVICE


def put(cluster, name, text):
    path = cluster.home / name
    path.parent.mkdir(exist_ok=True)
    path.write_text(text)
    return path


def settings(cluster):
    return cluster.client.status().settings


def hang_up(cluster):
    os.kill(cluster.pid_of("server"), signal.SIGHUP)


def test_only_what_changed_in_a_file_is_changed(cluster):
    put(cluster, "sched_priv/sched_config", "half_life: 1:00:00\nmax_starve: 60\nprime_queue: a\n")
    hang_up(cluster)
    eventually(lambda: settings(cluster).half_life == 3600)
    cluster.client.configure("half_life", "5")

    put(cluster, "sched_priv/sched_config", "half_life: 1:00:00\nmax_starve: 90\n")
    assert "2 changes would be made" in cluster.ok("qyard", "config", "reload", "--dry-run")
    assert settings(cluster).max_starve == 60
    cluster.ok("qyard", "down")
    cluster.up()

    now = settings(cluster)
    assert (now.half_life, now.max_starve, now.prime_queue) == (5, 90, "prime")
    assert cluster.json("config", "get", "max_starve")["source"].startswith("sched_config, ")


def test_a_broken_file_leaves_the_old_policy_whole(cluster):
    put(cluster, "mom_priv/config", "$cplant_grace 5\n")
    assert "set cplant_grace = 5" in cluster.ok("qyard", "config", "reload")
    put(cluster, "mom_priv/config", "$cplant_grace 6\n")
    broken = put(cluster, "sched_priv/holidays", "YEAR 2030\nweekday 0600\n")

    hang_up(cluster)
    eventually(lambda: "sched_priv/holidays:2: " in cluster.ok("qyard", "status"))
    assert "sched_priv/holidays:2: " in cluster.fails("qyard", "config", "reload")
    cluster.ok("qyard", "down")
    assert settings(cluster.up()).cplant_grace == 5

    broken.unlink()
    cluster.ok("qyard", "config", "reload")
    assert (settings(cluster).cplant_grace, cluster.json("status")["warnings"]) == (6, [])


def test_nodes_and_the_names_of_queues(cluster):
    cluster.client.create_queue("ded_old", {})
    put(cluster, "server_priv/nodes", f"{host_name()}.example.org:ts np=5 fast\nlater np=2\n")
    put(cluster, "sched_priv/sched_config", "")

    assert "have not joined yet: later" in cluster.ok("qyard", "config", "reload")

    cluster.client.create_queue("np_new", {})
    status = cluster.client.status()
    assert (status.nodes[0].cpus, status.nodes[0].settings.time_shared) == (5, True)
    periods = {queue.name: queue.period for queue in status.queues}
    assert periods == {"batch": "any", "ded_old": "dedicated", "np_new": "nonprime"}


def test_a_user_who_changes_groups_keeps_their_jobs(cluster):
    def regroup(text):
        put(cluster, "sched_priv/resource_group", text)
        cluster.ok("qyard", "config", "reload")
        return {
            key: each.shares for key, each in cluster.client.accounts.get().associations.items()
        }

    me = cluster.ok("id", "-un").strip()
    tree = regroup(f"old 1 root 3\n{me} 2 old 7\nidle 3 old 1\n")
    assert tree == {"root": 1, "old": 3, f"old/{me}": 7, "old/idle": 1}
    job = cluster.submit("--hold", "--", "true")

    moved = f"new 1 root 4\n{me} 2 new 7\n"
    assert regroup(moved).keys() == {"root", "old", f"old/{me}", "new", f"new/{me}"}
    assert cluster.task(cluster.submit("--", "true")).spec.account == "new"
    cluster.ok("qyard", "release", job)
    assert cluster.ended(job).state == "completed"
    assert regroup(moved).keys() == {"root", "new", f"new/{me}"}


def test_a_site_refuses_files_that_others_may_change(shared):
    path = shared.home / "mom_priv/config"
    path.parent.mkdir(mode=0o755)
    path.write_text("$cplant_grace 5\n")
    path.chmod(0o666)
    assert "others may change" in shared.fails("qyard", "config", "reload")

    path.chmod(0o644)
    assert "set cplant_grace = 5" in shared.ok("qyard", "config", "reload")


def gauge(cluster, text, mode=0o700):
    script = cluster.write("count", f"#!/bin/sh\ncd {cluster.directory}\n{text}\n")
    script.chmod(mode)
    cluster.client.configure("server_dyn_res.seats", f"{script} an-argument")


def test_a_job_starts_once_the_command_finds_enough(cluster):
    cluster.client.configure("server_dyn_res_interval", "1")
    cluster.write("free", "1\n")
    gauge(cluster, 'echo chatter >&2; cat free; echo "$1" >> runs')

    job = cluster.submit("--resource", "seats=2", "--", "true")
    eventually(lambda: cluster.read("runs").count("an-argument") > 1)
    assert cluster.task(job).waiting.obstacle == "counted_resource"

    cluster.write("free", "2\nand more\n")
    assert cluster.ended(job).state == "completed"


def test_the_end_of_a_job_has_the_command_run_at_once(cluster):
    cluster.client.configure("server_dyn_res_interval", "1h")
    gauge(cluster, "echo 1")

    script = "mkdir held && sleep 0.2 && rmdir held"
    jobs = [cluster.submit("--resource", "seats=1", "--", "sh", "-c", script) for _ in range(3)]

    assert [cluster.ended(job).state for job in jobs] == ["completed"] * 3


@pytest.mark.parametrize(
    ("text", "mode", "reason"),
    [
        ("echo 5", 0o722, "others may change"),
        ("echo 5; echo no server >&2; exit 3", 0o700, "exited with status 3: no server"),
        ("echo plenty", 0o700, "printed 'plenty'"),
        ("echo $$ > pid; echo 5; exec sleep 600", 0o700, "ran out of time"),
    ],
)
def test_a_command_that_fails_gives_nothing_and_says_why(cluster, text, mode, reason):
    cluster.client.configure("server_dyn_res_alarm", "1" if "sleep" in text else "60")
    gauge(cluster, text, mode)

    job = cluster.submit("--resource", "seats=1", "--", "true")

    eventually(lambda: reason in cluster.ok("qyard", "why", job))
    assert cluster.task(job).state == "pending"
    if pid := cluster.read("pid").strip():
        eventually(lambda: not is_alive(pid))


def test_a_site_runs_the_command_as_its_service_user(shared):
    shared.ok("qyard", "config", "set", "server_dyn_res.seats", "/usr/bin/id -un")

    shared.submit("--resource", "seats=1", "--", "true")

    (warning,) = eventually(lambda: shared.json("status")["warnings"])
    assert f"printed '{SERVICE}'" in warning
