"""The machinery, on clusters with no qyard in them."""

import json
import os
import pty
import shutil
import signal
import socket
import sys
from pathlib import Path

import pytest

from harness import BIN, eventually, is_alive, kill

pytestmark = [pytest.mark.usefixtures("able"), pytest.mark.xdist_group("lab")]

BARE = """
kind: Cluster
nodes: [{role: controller, managed: false}, submitter, {role: worker, count: 2, tmpSize: 1m}]
groups: [{name: physics, gid: 3000}]
users: [{name: alice, uid: 2001}, {name: bob, uid: 2002, groups: [physics]}]
"""
SMALL = "kind: Cluster\nnodes: [{role: controller, managed: false}, worker]\nusers: [alice]\n"
BOOT_ID = "/proc/sys/kernel/random/boot_id"
KNOCK = "import socket, sys; socket.create_connection((sys.argv[1], 22), float(sys.argv[2]))"


def reaches(node, other, patience):
    return node.run("python", "-c", KNOCK, other, patience).returncode == 0


def state_of_host():
    files = [Path(name).read_bytes() for name in ("/etc/passwd", "/etc/group", "/etc/hosts")]
    made = [os.path.exists(path) for path in ("/data", "/var/lib/qyard", "/home/alice")]
    return files, made, socket.if_nameindex(), socket.gethostname()


def test_nodes_are_machines_of_their_own_and_the_host_is_untouched(outside):
    before = state_of_host()
    assert outside.create(BARE, umask=0o077) == ""
    lab = outside.labs.open("default", "sind")
    assert len({node.address for node in lab.nodes}) == 4
    for node in lab.nodes:
        facts = node.output("sh", "-c", "hostname; hostname -i; id; cat /proc/1/comm", user="bob")
        ids = "uid=2002(bob) gid=2002(bob) groups=2002(bob),3000(physics)"
        assert facts.splitlines() == [node.name, node.address, ids, "qyard-lab-node"]
        assert node.output("pgrep", "-c", "qyard-lab") == "1\n"
        assert node.output("ip", "route").split()[::9] == ["10.77.0.0/24"]
    first, second = lab.workers
    first.output("sh", "-c", "echo hi >~/shared; touch /tmp/own", user="alice")
    first.output("sh", "-c", "useradd carol && mkdir /var/lib/qyard")
    assert first.output("id", "-un", user="carol") == "carol\n"
    assert second.output("cat", "/home/alice/shared", user="bob") == "hi\n"
    for test in ("test -e /tmp/own", "test -e /var/lib/qyard", "id carol", "test -w /usr/bin"):
        assert second.run("sh", "-c", test).returncode == 1
    assert "No space" in second.run("sh", "-c", "head -c 2M /dev/zero >/tmp/big").stderr
    assert state_of_host() == before
    assert len(outside.first_processes()) == 5
    outside.lab("delete", "cluster")
    assert (outside.first_processes(), os.listdir(outside.labs.path)) == ([], [])
    outside.lab("delete", "cluster")


def test_exec_enter_ssh_and_logs(outside):
    outside.create(BARE, "dev")
    outside.write("sub/note", "from the host\n")
    script = "hostname; id -un; cat note /data/sub/note -; echo oops >&2; exit 7"
    words = ("qyard", "lab", "exec", "dev", "--user", "alice", "--", "sh", "-c", script)
    done = outside.run(*words, cwd=outside.directory / "sub", input="typed\n")
    assert (done.returncode, done.stderr) == (7, "oops\n")
    assert done.stdout == "submitter\nalice\nfrom the host\nfrom the host\ntyped\n"
    outside.lab("exec", "--node", "worker-1.dev", "--", "sh", "-c", "hostname >made")
    assert outside.read("made") == "worker-1\n"
    assert outside.lab("exec", "dev", "-u", "bob", "--", "pwd", cwd="/") == "/home/bob\n"
    assert "did you mean alice?" in outside.refusal("exec", "dev", "-u", "alise", "--", "id")
    assert "there is dev" in outside.refusal("exec", "--", "id")
    assert "after --" in outside.refusal("exec", "dev", "id", status=2)
    assert "not found" in outside.refusal("exec", "dev", "--", "nothing", status=127)
    with outside.popen(*words[:-1], "echo up; exec sleep 999") as sleeper:
        assert sleeper.stdout.readline() == b"up\n"
        sleeper.terminate()
        assert sleeper.stdout.read() == b""

    keyboard, terminal = pty.openpty()
    os.write(keyboard, b"command -v qyard >~/found; exit 3\n")
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), terminal)
    assert outside.run("qyard", "lab", "enter", "dev", "-u", "bob", **streams).returncode == 3
    os.close(keyboard)
    os.close(terminal)
    assert outside.lab("ssh", "worker-0.dev", "--", "cat", "~bob/found") == f"{BIN}/qyard\n"

    hop = "tty; command -v qyard; ssh -n worker-1 'hostname; id -un'; exit 4"
    done = outside.run(
        "qyard", "lab", "ssh", "-tto", "LogLevel=error", "bob@worker-0.dev", "--", hop
    )
    assert done.returncode == 4
    assert done.stdout.split() == ["/dev/pts/0", f"{BIN}/qyard", "worker-1", "bob"]
    config = outside.lab("get", "ssh-config", "dev").strip()
    assert outside.ok("ssh", "-F", config, "controller.dev", "hostname") == "controller\n"
    assert "Accepted publickey for bob from 10.77.0.3" in outside.lab("logs", "worker-1.dev")
    assert "it has sshd" in outside.refusal("logs", "worker-1.dev", "slurmd")


def test_power_and_network(outside):
    outside.create(BARE)
    lab = outside.labs.open("default", "sind")
    first, second = lab.workers

    def states():
        rows = json.loads(outside.lab("get", "nodes", "-o", "json"))
        return [f"{row['status']} {row['network']}" for row in rows[2:]]

    def start(node, script):
        return node.output("sh", "-c", f"({script}) >/dev/null 2>&1 & echo $!").strip()

    def state_inside(pid):
        return Path(f"/proc/{first.pid}/root/proc/{pid}/stat").read_text().split()[2]

    running, suspended = start(first, "exec sleep 999"), start(first, "exec sleep 999")
    first.output("kill", "-STOP", suspended)
    eventually(lambda: state_inside(suspended) == "T")
    outside.lab("power", "freeze", "worker-0")
    outside.lab("network", "cut", "worker-1")
    assert states() == ["frozen connected", "running cut"]
    eventually(lambda: state_inside(running) == "T")
    assert "unfreeze" in outside.refusal("exec", "--node", "worker-0", "--", "true")
    outside.lab("power", "unfreeze", "worker-0")
    assert state_inside(running) != "T" == state_inside(suspended)
    boot = second.output("cat", BOOT_ID)
    outside.lab("power", "cycle", "worker-1")
    assert second.output("cat", BOOT_ID) != boot
    assert not reaches(second, "worker-0", 0.3)
    assert not reaches(first, "worker-1", 0.3)
    outside.lab("network", "heal", "worker-1")
    eventually(lambda: reaches(first, "worker-1", 5))

    for node in lab.workers:
        start(node, "trap 'touch /var/tmp/warned; exit' TERM; touch /tmp/set; sleep 999 & wait")
        eventually(lambda node=node: node.run("test", "-e", "/tmp/set").returncode == 0)
    outside.lab("power", "shutdown", "worker-0")
    outside.lab("power", "cut", "worker-1")
    assert states() == ["stopped connected"] * 2
    assert "has no node 'worker-2'" in outside.refusal("power", "on", "worker-[0-2]")
    for malformed in ("", "worker-[0"):
        outside.refusal("power", "on", malformed, status=2)
    assert "listening" in outside.lab("logs", "worker-0", "sshd")
    outside.lab("power", "on", "worker-[0-1]")
    left = [node.output("sh", "-c", "ls /var/tmp; ls /tmp/set; true") for node in lab.workers]
    assert left == ["warned\n", ""]

    kill(lab.hub.pid)  # As a reboot of the host would.
    assert states() == ["stopped connected"] * 2
    outside.lab("power", "on", "worker-0,worker-1")
    eventually(lambda: reaches(first, "worker-1", 5))


def test_workers_come_and_go_and_realms_keep_clusters_apart(outside):
    outside.create(SMALL, "--data", "volume")
    outside.lab("--realm", "other", "create", "cluster", "--config", "-", input=SMALL)
    assert "exists" in outside.refusal("create", "cluster", "--config", "-", input=SMALL)
    outside.lab("create", "worker", "--cpus", "4", "--memory", "1g")
    outside.lab("create", "worker", "--count", "2")
    outside.lab("delete", "worker", "worker-[0,2]")
    assert "not a worker" in outside.refusal("delete", "worker", "controller")
    nodes = json.loads(outside.lab("get", "cluster", "-o", "json"))["nodes"]
    assert [(n["name"], n["cpus"]) for n in nodes[1:]] == [("worker-1", 4), ("worker-3", 4)]
    hosts = outside.lab("exec", "--", "cat", "/etc/hosts")
    assert [f"worker-{n}" in hosts for n in range(4)] == [False, True, False, True]
    outside.lab("ssh", "alice@worker-3", "--", "touch /data/kept")
    assert outside.lab("exec", "--", "ls", "/data") == "kept\n"
    assert outside.lab("exec", "--realm=other", "--", "ls", "/data") == ""
    for noun, words in {
        "clusters": "default  running",
        "node worker-3": "1G",
        "realms": "other",
        "networks": "10.77.0.0/24",
        "volumes": "/home",
        "dns": "worker-3.default.sind.sind",
        "ssh-private-key": "PRIVATE KEY",
        "ssh-public-key": "ssh-ed25519",
        "ssh-known-hosts": "ssh-ed25519",
    }.items():
        assert words in outside.lab("get", *noun.split())
        assert json.loads(outside.lab("get", *noun.split(), "-o", "json"))
    outside.lab("delete", "cluster", "--all")
    assert outside.labs.everything() == [("default", "other")]


@pytest.mark.parametrize("stage", ["", "hub.lock", "nodes/worker-0/init.lock"])
def test_delete_leaves_nothing_of_a_creation_that_was_killed(outside, stage):
    outside.write("c.yaml", BARE)
    with outside.popen("qyard", "lab", "create", "cluster", "--config", "c.yaml") as maker:
        eventually((outside.labs.directory("default", "sind") / stage).exists)
        maker.kill()
    assert "default" in outside.lab("get", "clusters")
    outside.lab("delete", "cluster")
    eventually(lambda: not outside.first_processes())
    assert os.listdir(outside.labs.path) == []


def test_a_lab_ends_when_its_directory_is_removed_and_a_failed_one_leaves_nothing(outside):
    refusal = outside.refusal("create", "cluster", "--data", "nowhere")
    assert "not a directory" in refusal
    assert (outside.first_processes(), os.listdir(outside.labs.path)) == ([], [])
    outside.create(SMALL)
    shutil.rmtree(outside.labs.path)
    eventually(lambda: not outside.first_processes())


def test_users_reach_a_virtualenv_and_a_directory_below_a_closed_one(outside, scratch):
    closed = scratch / "closed"
    closed.mkdir(0o700)
    (closed / "secret").touch()
    (closed / "python/bin").mkdir(parents=True)
    shutil.copy(os.path.realpath(sys.executable), closed / "python/bin/python3")
    outside.ok(closed / "python/bin/python3", "-m", "venv", "--without-pip", closed / "venv")
    outside.write(closed / "project/hello.py", "import sys; print(sys.prefix)")
    where = {"cwd": closed / "project", "env": {"VIRTUAL_ENV": str(closed / "venv")}}
    outside.create(SMALL, **where)
    as_alice = ("exec", "--user", "alice", "--")
    assert outside.lab(*as_alice, "python", "hello.py", **where) == f"{closed}/venv\n"
    assert outside.lab(*as_alice, "ls", closed).split() == ["project", "python", "venv"]
    assert closed.stat().st_mode & 0o777 == 0o700


def test_a_user_needs_subordinate_ids_and_no_more(qyard_lab):
    """The user, and the ranges, exist only inside another lab."""
    machine = qyard_lab(SMALL)["controller"]
    machine.output("umount", BOOT_ID)  # A user may mount /proc only if none of it is hidden.

    def lab(*argv, **options):
        return machine.run("qyard", "lab", *argv, user="alice", **options)

    create = ("create", "cluster", "--config", "-")
    assert "/etc/subuid" in lab(*create, input=BARE).stderr
    assert lab("doctor").returncode == 1
    machine.output("sh", "-c", "echo alice:100000:65536 | tee /etc/subuid /etc/subgid")
    assert lab("doctor").returncode == 0
    assert "beyond your ranges" in lab(*create, input=BARE.replace("2002", "70000")).stderr
    assert lab(*create, input=BARE).stderr == ""
    ids = "uid=2002(bob) gid=2002(bob) groups=2002(bob),3000(physics)\n"
    assert lab("exec", "--user", "bob", "--", "sh", "-c", "touch ~/x && id").stdout == ids
    for verb in ("freeze", "unfreeze", "cycle"):
        assert lab("power", verb, "worker-0").stderr == ""
    assert lab("ssh", "bob@worker-0", "--", "id").stdout == ids
    assert "Accepted" in lab("logs", "worker-0").stdout
    assert lab("delete", "cluster").stderr == ""
    assert machine.output("ls", "/home/alice/.local/state/qyard-lab") == ""
    eventually(lambda: machine.output("pgrep", "-c", "qyard-lab") == "1\n")


def test_a_missing_tool_or_privilege_is_named(qyard_lab):
    machine = qyard_lab(SMALL)["controller"]
    create = ("qyard", "lab", "create", "cluster")
    without = ("setpriv", "--bounding-set=-sys_admin")
    assert "CAP_SYS_ADMIN" in machine.run(*without, *create).stderr
    machine.output("sh", "-c", 'mount --bind /dev/null "$(command -v munged)"')
    assert "auth: key" in machine.run(*create).stderr
    machine.output("sh", "-c", 'mount --bind /dev/null "$(command -v ip)"')
    assert "iproute2" in machine.run(*create).stderr


def test_the_fixture_serves_other_projects_and_cleans_up_after_a_killed_run(outside):
    test = f"""
import os, signal

def test_passes(qyard_lab):
    assert qyard_lab({SMALL!r})["worker-0"].output("id", "-un", user="alice") == "alice\\n"

def test_dies(qyard_lab):
    assert os.listdir(os.environ["QYARD_LAB_HOME"]) == []
    with open("hub", "w") as file:
        file.write(str(qyard_lab({SMALL!r}).hub.pid))
    os.kill(os.getpid(), signal.SIGKILL)
"""
    outside.write("test_theirs.py", test)
    done = outside.run("pytest", "-q", "-p", "no:cacheprovider")
    assert done.returncode == -signal.SIGKILL, done.stdout
    assert done.stdout.startswith(".")
    eventually(lambda: not is_alive(int(outside.read("hub"))))
    assert os.listdir(outside.labs.path) == []
