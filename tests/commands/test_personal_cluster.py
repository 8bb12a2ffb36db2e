"""One user's own cluster: how it starts, whom it serves and what it outlasts."""

import json
import os
import shlex
import sys
from contextlib import ExitStack

import pytest
from commands.support import Terminal, as_user, pid_in, stand_in

from harness import BIN, PATIENCE, Cluster, is_alive, kill, require, require_program, require_root

UNUSED_UID, OTHER_UID = 61_234, 61_235


def test_twenty_racing_first_submissions_share_one_cluster(unstarted):
    with ExitStack() as stack:
        racers = [
            stack.enter_context(unstarted.popen("qyard", "submit", "--", "true")) for _ in range(20)
        ]
        answers = [racer.communicate(timeout=2 * PATIENCE) for racer in racers]

    assert sorted(answers) == sorted((b"%d\n" % job, b"") for job in range(1, 21))
    unstarted.ok("qyard", "wait", *range(1, 21))
    names = list(unstarted.processes().values())
    assert (names.count("qyard-server"), names.count("qyard-agent")) == (1, 1)


def test_a_query_never_creates_or_starts_a_cluster_and_fails_without_one(unstarted):
    queries = "status,jobs,history,queue,node,config,show 1,why 1,logs 1,wait 1,cancel 1"
    for query in queries.split(","):
        assert "there is no cluster" in unstarted.fails("qyard", *query.split())
    unstarted.ok("qyard", "down", "--cancel")
    assert not unstarted.home.exists()

    unstarted.up().ok("qyard", "down")
    assert "is not running" in unstarted.fails("qyard", "jobs", "--json")
    assert unstarted.processes() == {}


def test_up_detects_the_machine_keeps_what_was_given_and_starts_only_what_is_missing(unstarted):
    (detected,) = unstarted.json("up")["nodes"]
    assert 1 <= detected["cpus"] <= len(os.sched_getaffinity(0))
    assert 0 < detected["memory"] <= os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")

    assert "7 CPUs and 3G" in unstarted.ok("qyard", "up", "--cpus", "7", "--memory", "3G")
    before = unstarted.json("status")
    assert before["nodes"][0]["agent_pid"] == unstarted.pid_of("agent")
    kill(unstarted.pid_of("agent"))
    after = unstarted.json("up")
    (node,) = after["nodes"]
    assert after["server"]["pid"] == before["server"]["pid"] == unstarted.pid_of("server")
    assert (node["state"], node["cpus"], node["memory"]) == ("up", 7, 3 << 30)

    unstarted.ok("qyard", "down")
    (node,) = unstarted.json("up", "--cpus", "auto")["nodes"]
    assert (node["cpus"], node["memory"]) == (detected["cpus"], 3 << 30)


def test_down_with_cancel_ends_running_jobs_and_starts_no_pending_one(cluster, gate):
    running = gate.job("--cpus", "2")
    pending = cluster.submit("--", "touch", "ran")
    cluster.ok("qyard", "down")
    cluster.ok("qyard", "down", "--cancel")

    assert not is_alive(pid_in(cluster, f"pid.{running}"))
    assert (cluster.pid_of("server"), cluster.pid_of("agent")) == (None, None)
    cluster.ok("qyard", "up")
    assert [cluster.task(job).state for job in (running, pending)] == ["cancelled"] * 2
    assert not (cluster.directory / "ran").exists()


def test_the_cluster_and_its_jobs_survive_the_hang_up_of_the_terminal_that_started_it(unstarted):
    login = "qyard submit -- sh -c 'echo $$ >pid; exec sleep 600'; exec sleep 600"
    with Terminal(unstarted, "sh", "-c", login) as terminal:
        pid, server = pid_in(unstarted, "pid"), unstarted.pid_of("server")
        terminal.expect("1\r\n")

    assert terminal.process.returncode == -1
    assert unstarted.ok("qyard", "run", "--", "echo", "alive") == "alive\n"
    assert is_alive(pid) and unstarted.pid_of("server") == server


def test_the_first_submitters_variables_reach_no_later_job(unstarted):
    unstarted.submit("--", "true", env={"SECRET": "of the first"})
    assert "SECRET" not in unstarted.ok("qyard", "run", "--", "env")


class UsersCluster(Cluster):
    uid = UNUSED_UID

    def popen(self, *argv, **options):
        return super().popen(*as_user(self.uid), *argv, **options)


def test_a_cluster_needs_no_root_and_no_other_user_can_reach_it(scratch):
    require_root()
    require_program("setpriv")
    cluster = UsersCluster(scratch)
    cluster.home.mkdir(0o755)
    for directory in (cluster.home, cluster.directory):
        os.chown(directory, UNUSED_UID, UNUSED_UID)
    require(cluster.run("qyard", "--version").returncode == 0, "needs a checkout that all can read")
    try:
        script = "id -u; mkdir -p $TMPDIR/a/b; chmod 0 $TMPDIR/a; echo $TMPDIR"
        uid, tmpdir = cluster.ok("qyard", "run", input=script).split()
        assert (uid, os.path.exists(tmpdir)) == (str(UNUSED_UID), False)
        assert cluster.json("status")["nodes"][0]["containment"].startswith("subreaper")
        assert not [
            path
            for path in cluster.home.iterdir()
            if not path.is_symlink() and path.stat().st_mode & 0o077
        ]

        cluster.uid = OTHER_UID
        assert "Permission denied" in cluster.fails("qyard", "jobs")
        assert "Permission denied" in cluster.fails("qyard", "submit", "--", "true")
        assert "another user" in cluster.fails("qyard", "down")

        (cluster.home / "server.sock").chmod(0o666)
        assert "another user" in cluster.fails("qyard", "jobs")
        listen = (
            "import socket; s = socket.socket(socket.AF_UNIX); s.connect(%r); print(s.recv(999))"
        )
        answer = cluster.ok(sys.executable, "-c", listen % cluster.client.home.socket)
        assert "personal cluster of" in answer
    finally:
        cluster.uid = UNUSED_UID
        cluster.tear_down()


def on_host(name):
    rename = f"echo {name} >/proc/sys/kernel/hostname || hostname {name}"
    return "unshare", "--uts", "sh", "-c", f'({rename}) 2>/dev/null && exec "$@"', "sh"


@pytest.mark.sqlite_only
def test_two_hosts_that_share_a_home_never_run_two_servers_on_one_store(unstarted):
    require_root()
    require_program("unshare")
    default = {"QYARD_HOME": ""}
    try:
        for host in ("ada", "bea"):
            assert (
                unstarted.ok(*on_host(host), "qyard", "run", "--", "uname", "-n", env=default)
                == f"{host}\n"
            )
        stores = unstarted.user_home.glob(".local/state/qyard/*/qyard.db")
        assert sorted(store.parent.name for store in stores) == ["ada", "bea"]
    finally:
        for host in ("ada", "bea"):
            unstarted.ok(*on_host(host), "qyard", "down", env=default)

    held = unstarted.ok(*on_host("ada"), "qyard", "submit", "--hold", "--", "uname", "-n").strip()
    try:
        assert "another host, ada" in unstarted.fails(*on_host("bea"), "qyard", "up")
    finally:
        unstarted.ok(*on_host("ada"), "qyard", "down")
    assert "another host, ada" in unstarted.fails("qyard", "submit", "--", "true")
    assert unstarted.processes() == {}

    assert len(unstarted.json("up", "--take-over")["nodes"]) == 1
    unstarted.ok("qyard", "release", held)
    assert unstarted.ended(held).state == "completed"


def test_a_state_directory_may_have_a_long_path_with_odd_bytes(scratch):
    base = scratch / ("long " * 30) / os.fsdecode(b"it's \xff?#%41")
    base.mkdir(parents=True)
    cluster = Cluster(base)
    try:
        assert cluster.ok("qyard", "run", input="echo fine") == "fine\n"
        assert cluster.json("status")["home"] == str(cluster.home)
    finally:
        cluster.tear_down()


@pytest.fixture
def odd_home(scratch):
    """A cluster that does not exist yet, with only stand-ins and qyard on its PATH."""
    (scratch / "50% of $it's").mkdir()
    cluster = Cluster(scratch / "50% of $it's")
    cluster.environment |= {"PATH": f"{cluster.base}/stand-ins:{BIN}", "BASE": str(cluster.base)}
    yield cluster
    cluster.tear_down()


def test_autostart_installs_a_valid_user_service_that_needs_no_login(odd_home):
    require_program("systemd-analyze")
    cluster = odd_home
    for name in ("systemctl", "loginctl"):
        stand_in(cluster, name, f'echo {name} "$@" >>"$BASE/work/calls"')
    assert "through systemd" in cluster.ok("qyard", "autostart")

    (unit,) = cluster.user_home.glob(".config/systemd/user/*.service")
    calls = cluster.read("calls").splitlines()
    assert f"loginctl enable-linger {os.getuid()}" in calls
    assert f"systemctl --user enable {unit.name}" in calls
    assert calls[-1] == f"systemctl --user restart {unit.name}"
    verdict = cluster.run("systemd-analyze", "verify", unit, env={"PATH": "/usr/bin:/bin"})
    assert (verdict.returncode, unit.name in verdict.stderr) == (0, False), verdict.stderr

    keys = dict(line.split("=", 1) for line in unit.read_text().splitlines() if "=" in line)
    words = shlex.split(f"{keys['Environment']} {keys['ExecStart']}".replace("%%", "%"))
    cluster.ok("/usr/bin/env", "-i", *words)
    assert cluster.json("status")["nodes"][0]["state"] == "up"

    assert json.loads(cluster.ok("qyard", "autostart", "--off", "--json"))["autostart"] is False
    assert not unit.exists()
    assert cluster.read("calls").endswith(f"disable {unit.name}\n")


def test_autostart_falls_back_on_one_crontab_line_and_leaves_the_others_alone(odd_home):
    cluster = odd_home
    assert "neither" in cluster.fails("qyard", "autostart")
    stand_in(
        cluster, "crontab", 'cd "$BASE/work"; if [ "$1" = -l ]; then cat tab; else cat >tab; fi'
    )
    cluster.write("tab", "0 3 * * * backup\n")
    for _ in range(2):
        assert "through crontab" in cluster.ok("qyard", "autostart")

    theirs, ours = cluster.read("tab").splitlines()
    assert theirs == "0 3 * * * backup" and ours.startswith("@reboot ")
    cluster.ok("qyard", "down")
    command = ours.removeprefix("@reboot ").replace("\\%", "%")
    cluster.ok("/usr/bin/env", "-i", "/bin/sh", "-c", command)
    assert cluster.json("status")["nodes"][0]["state"] == "up"

    cluster.ok("qyard", "autostart", "--off")
    assert cluster.read("tab") == "0 3 * * * backup\n"


def test_the_doctor_tells_a_host_without_any_cluster_how_to_join_a_site(unstarted):
    done = unstarted.run("qyard", "doctor")
    assert done.returncode == 1
    assert "has joined no site" in done.stdout and "qyard site token" in done.stdout

    unstarted.ok("qyard", "up")
    unstarted.ok("qyard", "down")
    assert "'qyard up' starts it" in unstarted.run("qyard", "doctor").stdout
