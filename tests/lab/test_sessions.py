"""Sessions between real hosts, while the link between them fails."""

import hashlib
import json
import random
import subprocess
import threading
from contextlib import contextmanager

import pytest

from harness import Shell, eventually, require_program
from qyard.local.site import DEFAULT_PORT
from terminals import Terminal

pytestmark = [pytest.mark.usefixtures("able"), pytest.mark.xdist_group("lab")]

SITE = """
kind: Cluster
nodes: [controller, submitter, worker]
defaults: {cpus: 2}
users: [alice, bob]
"""
USUAL = {"ijs_reconnect_timeout": "5m", "ijs_keepalive_interval": "1", "ijs_keepalive_count": "2"}
RESET = "reject with tcp reset"
HOST = Shell("/", {"PATH": "/usr/sbin:/usr/bin:/sbin:/bin"})
MIB = 1 << 20
SGE = "/var/lib/qyard/bin/sge"


@pytest.fixture(scope="module")
def site(qyard_module_lab):
    require_program("nft")
    return qyard_module_lab(SITE)


@pytest.fixture
def lab(site):
    for key, value in USUAL.items():
        site.controller.qyard("config", "set", key, value)
    yield site
    site.login.output("qyard", "cancel", "--all", user="alice")


@contextmanager
def cut(lab, verdict="drop", *, relay_too=True):
    """The submitter hears nothing of the worker, and still reaches the server."""
    rules = [f"ip saddr {lab['worker-0'].address} ip protocol tcp {verdict};"]
    rules += [f"tcp sport {DEFAULT_PORT + 1} {verdict};"] * relay_too
    chain = f"type filter hook input priority 0; {' '.join(rules)}"
    lab.login.output("nft", f"table ip cut {{ chain input {{ {chain} }}; }}")
    try:
        yield
    finally:
        lab.login.output("nft", "delete table ip cut")


def as_alice(node, *argv, **variables):
    return node.command(
        argv, "alice", "/home/alice", {"TERM": "linux", "SHELL": "/bin/bash"} | variables
    )


def sessions(lab):
    return json.loads(lab.login.output("qyard", "attach", "--json", user="alice"))


def await_detached(lab):
    return eventually(lambda: [each["id"] for each in sessions(lab) if not each["attached"]])[0]


def test_a_living_command_reconnects_by_itself_and_loses_no_key(lab):
    with Terminal(HOST, *as_alice(lab.login, "qyard", "shell")) as terminal:
        terminal.await_raw()
        terminal.type("kept=$(hostname); echo on-$kept\r")
        terminal.see("on-worker-0")
        with cut(lab):
            terminal.type("echo typed-on-$kept\r")
            terminal.see("reconnecting")
            await_detached(lab)
        terminal.see("[reconnected]")
        terminal.see("typed-on-worker-0")
        terminal.await_raw()
        terminal.type("exit 3\r")
        assert terminal.process.wait() == 3


def test_only_the_owner_returns_to_a_session_and_from_any_host(lab):
    with Terminal(HOST, *as_alice(lab.login, "qyard", "shell")) as first:
        first.await_raw()
        first.type("kept=4; echo set$kept\r")
        first.see("set4")
        first.type("~.")
        assert first.process.wait() == 0
    job = await_detached(lab)

    for user in ("bob", "root"):
        assert "belongs to alice" in lab.login.run("qyard", "attach", job, user=user).stderr
    with Terminal(HOST, *as_alice(lab.controller, "qyard", "attach")) as second:
        second.see("set4")
        second.await_raw()
        second.type("exit $kept\r")
        assert second.process.wait() == 4


def test_without_a_grace_period_silence_ends_the_session_and_the_job(lab):
    lab.controller.qyard("config", "set", "ijs_reconnect_timeout", "0")
    with Terminal(HOST, *as_alice(lab.login, "qyard", "shell")) as terminal:
        terminal.await_raw()
        with cut(lab):
            terminal.see("no keepalive response")
            eventually(lambda: not sessions(lab))
        terminal.await_restored()


def test_a_command_that_cannot_be_reached_is_served_through_the_relay(lab):
    with cut(lab, RESET, relay_too=False):
        assert lab.login.output("qyard", "run", "--", "rev", input="abc\n", user="alice") == "cba\n"


def test_the_command_listens_within_port_range_at_the_advertised_address(lab):
    peer = ("qyard", "run", "--", "sh", "-c", "ss -Htn dport ge 50100 and dport le 50200; cat")
    login = lab.login
    login.output("ip", "address", "add", "10.77.0.200/24", "dev", "eth0")
    settings = {"port_range": "50100-50102:2", "stream_address": "10.77.0.200"}
    for key, value in settings.items():
        lab.controller.qyard("config", "set", key, value, "--host", login.name)
    try:
        with HOST.popen(*as_alice(login, *peer), stdin=-1) as first:
            assert b"10.77.0.200:50100" in first.stdout.readline()
            login.output("bash", "-c", "! echo >/dev/tcp/127.0.0.1/50100")
            lab.controller.qyard("queue", "stop", "all")
            waiting = [HOST.popen(*as_alice(login, "qyard", "run", "--", "true")) for _ in range(2)]
            eventually(
                lambda: (
                    login.output("ss", "-Htln", "sport ge 50100 and sport le 50102").count("\n")
                    == 2
                )
            )
            assert "no port of port_range" in login.run(*peer, user="alice").stderr
            lab["worker-0"].output("bash", "-c", "echo stranger >/dev/tcp/10.77.0.200/50102")
            lab.controller.qyard("queue", "start", "all")
            assert [each.communicate() and each.returncode for each in waiting] == [0, 0]
    finally:
        for key in settings:
            lab.controller.qyard("config", "unset", key, "--host", login.name)


@contextmanager
def x_server(node, number):
    """The variables for a display that admits only its cookie."""
    require_program("Xvfb", "xauth", "xdpyinfo")
    authority = f"/tmp/authority{number}"
    node.output("sh", "-c", f"xauth -qf {authority} add :{number} . $(mcookie)", user="alice")
    server = ("Xvfb", f":{number}", "-auth", authority, "-screen", "0", f"{number}00x100x8")
    script = f"{' '.join(server)} -displayfd 1 -noreset & read stop; kill $!; wait"
    with HOST.popen(
        *as_alice(node, "sh", "-c", script), stdin=-1, stderr=subprocess.DEVNULL
    ) as running:
        assert running.stdout.readline()
        yield {"DISPLAY": f":{number}", "XAUTHORITY": authority}


def test_the_same_display_works_again_through_a_new_command(lab):
    look = "echo $DISPLAY $(xdpyinfo | grep -o '[0-9]*x100 pixels')\r"
    with x_server(lab.login, 3) as old, x_server(lab.controller, 4) as new:
        with Terminal(HOST, *as_alice(lab.login, "qyard", "shell", "-X", **old)) as first:
            first.await_raw()
            first.type(look)
            first.see(":10.0 300x100 pixels")
            first.type(
                "XAUTHORITY=/dev/null timeout 1 xdpyinfo >/dev/null; echo unproved=$(($? > 0))\r"
            )
            first.see("unproved=1")
            first.type("~.")
            first.process.wait()
        await_detached(lab)
        with Terminal(HOST, *as_alice(lab.controller, "qyard", "attach", **new)) as second:
            second.await_raw()
            second.type(look)
            second.see(":10.0 400x100 pixels")
            second.type("exit\r")
            second.process.wait()
    leftovers = "find /tmp -name 'X1*' -o -name '.Xauthority*'; ss -Hxl | grep X11"
    eventually(lambda: not lab["worker-0"].run("sh", "-c", leftovers).stdout)

    blind = lab.login.run("qyard", "run", "-X", "--", "true", user="alice")
    assert (blind.returncode, "X11 is not forwarded" in blind.stderr) == (0, True)


def test_a_gigabyte_arrives_whole_through_ten_cuts_in_flat_memory(lab):
    block, sent, arrived = random.Random(0).randbytes(MIB), hashlib.sha1(), hashlib.sha1()
    command = as_alice(lab.login, f"{SGE}/qrsh", "cat")

    def feed(pipe):
        with pipe:
            for number in range(1024):
                chunk = block[number:] + block[:number]
                sent.update(chunk)
                pipe.write(chunk)

    def peaks():
        statuses = "grep -lE '^(qrsh|qyard-runner)$' /proc/[0-9]*/comm | sed s/comm/status/"
        names = f"{statuses} | xargs grep -h VmHWM"
        lines = (
            line
            for node in (lab.login, lab["worker-0"])
            for line in node.output("sh", "-c", names).splitlines()
        )
        return max(int(line.split()[1]) for line in lines) * 1024

    with HOST.popen(*command, stdin=-1) as process:
        feeder = threading.Thread(target=feed, args=(process.stdin,))
        feeder.start()
        for mebibyte in range(1024):
            arrived.update(process.stdout.read(MIB))
            if mebibyte % 100 == 50:
                with cut(lab, RESET if mebibyte % 500 > 50 else "drop"):
                    await_detached(lab)
            if mebibyte == 1000:
                assert peaks() < 100 * MIB
        feeder.join()
        assert (process.stdout.read(), process.wait()) == (b"", 0)
    assert arrived.digest() == sent.digest()


def test_a_full_screen_program_is_drawn_again_for_a_new_terminal(lab):
    require_program("less")
    lab.login.output("sh", "-c", "seq 100 | sed s/^/row/ >/home/alice/page", user="alice")
    with Terminal(HOST, *as_alice(lab.login, f"{SGE}/qrsh", "-pty", "y", "less", "page")) as first:
        first.see("row23")
        with cut(lab):
            job = await_detached(lab)
            first.hang_up()
            first.process.wait()

    back = as_alice(lab.login, f"{SGE}/qrsh", "-reconnect", job)
    with Terminal(HOST, *back, rows=40) as second:
        second.see("row39")
        second.type("q")
        assert second.process.wait() == 0


def test_ssh_and_a_real_sshd_can_be_the_transport_of_a_login(lab):
    prepare = (
        "cd /home/alice; ssh-keygen -q -t ed25519 -N '' -f .ssh/job_key; "
        "printf 'HostKey /home/alice/.ssh/job_key\\nUsePAM no\\n' >.ssh/job_sshd_config"
    )
    lab.login.output("sh", "-c", prepare, user="alice")
    pair = {
        "rlogin_command": "/usr/bin/ssh -oStrictHostKeyChecking=no -oUserKnownHostsFile=/dev/null",
        "rlogin_daemon": "/usr/sbin/sshd -i -f .ssh/job_sshd_config",
    }
    for key, value in pair.items():
        lab.controller.output(f"{SGE}/qconf", "-mattr", "conf", key, value, "global")

    with Terminal(HOST, *as_alice(lab.login, f"{SGE}/qrsh")) as terminal:
        terminal.await_raw()
        terminal.type("echo $(hostname) ${SSH_TTY%/*} $(stty size); exit\r")
        terminal.see("worker-0 /dev/pts 24 100")
        assert terminal.process.wait() == 0
