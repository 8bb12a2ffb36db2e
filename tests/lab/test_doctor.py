"""`qyard doctor` on hosts that really differ."""

import json
from contextlib import contextmanager

import pytest

from harness import eventually

pytestmark = [pytest.mark.usefixtures("able"), pytest.mark.xdist_group("lab")]


@pytest.fixture(scope="module")
def lab(qyard_module_lab):
    return qyard_module_lab("""
        kind: Cluster
        nodes: [controller, submitter, worker]
        users: [{name: alice, uid: 2001}]
    """)


def faults(node):
    done = node.run("qyard", "doctor", "--json")
    found = [each for each in json.loads(done.stdout) if each["problem"]]
    assert done.returncode == bool(found)
    return {each["check"]: f"{each['problem']} / {each['fix']}" for each in found}


@contextmanager
def edited(node, path, script):
    before = node.output("cat", path)
    node.output("sed", "-i", script, path)
    try:
        yield
    finally:
        node.output("tee", path, input=before)


def test_a_new_site_has_no_fault(lab):
    assert [faults(node) for node in lab.nodes] == [{}, {}, {}]


def test_a_wrong_munge_key(lab):
    def restart_munged_with(key):
        lab.login.output("munged", "--stop")
        lab.login.output("munged", "--log-file=/var/log/munged.log", f"--key-file={key}")

    lab.login.output("sh", "-c", "umask 077; head -c 128 /dev/urandom >/etc/munge/other")
    restart_munged_with("/etc/munge/other")
    try:
        fault = faults(lab.login)["requests"]
        assert "wrong key" in fault and "munge.key" in fault
        assert "MUNGE" in lab.login.run("qyard", "submit", "--", "true", user="alice").stderr
    finally:
        restart_munged_with("/etc/munge/munge.key")
    assert faults(lab.login) == {}


def test_a_closed_port(lab):
    lab.controller.qyard("down")
    try:
        assert "of controller.default (10.77.0.1) is closed" in faults(lab.login)["port"]
    finally:
        lab.controller.qyard("up")
    eventually(lambda: not faults(lab.login))


def test_names_that_resolve_badly(lab):
    with edited(lab.login, "/etc/hosts", "/controller/d"):
        assert "controller.default does not resolve" in faults(lab.login)["server name"]
    with edited(lab.login, "/etc/hosts", "s/^10.77.0.1 /127.0.1.1 /"):
        assert "resolves to 127.0.1.1, which is this host" in faults(lab.login)["server name"]
    with edited(lab.controller, "/etc/hosts", "s/ submitter / stranger /"):
        for verb in ("down", "up"):  # The server remembers names for a while.
            lab.controller.qyard(verb)
        assert "10.77.0.2 to stranger, not submitter" in faults(lab.login)["host name"]
    for verb in ("down", "up"):
        lab.controller.qyard(verb)
    eventually(lambda: not faults(lab.login))


def test_a_uid_mismatch_is_found_and_nothing_runs_under_the_wrong_uid(lab):
    worker, other_uid = lab["worker-0"], "s/^alice:x:2001/alice:x:2050/"
    with edited(lab.login, "/etc/passwd", other_uid):
        fault = faults(lab.login)["users"]
        assert "alice is 2050 here and 2001 on the head node" in fault
        assert "usermod -u 2001 alice" in fault
        assert "same uid" in lab.login.run("qyard", "submit", "--", "true", user="alice").stderr
    with edited(worker, "/etc/passwd", other_uid):
        assert "uid mismatch" in faults(worker)["users"]
        job = ("qyard", "run", "--directory", "/", "--", "touch", "/tmp/ran")
        done = lab.login.run(*job, user="alice")
        assert done.returncode and "2050" in done.stderr
        assert worker.run("test", "-e", "/tmp/ran").returncode == 1
    assert lab.login.output("qyard", "run", "--", "id", "-u", user="alice") == "2001\n"
