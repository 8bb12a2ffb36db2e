"""What each identity mode gives each node."""

import base64
import json
import re
from functools import cache

import pytest
from sind_examples import BY_MODE

from harness import SHARED, eventually, require
from qyard.formats import sind
from qyard.lab import host
from qyard.local import userdb

pytestmark = [pytest.mark.usefixtures("able"), pytest.mark.xdist_group("lab")]

WITH_ACCOUNTS = {
    "local": {"controller", "db", "submitter", "worker-0", "worker-1", "worker-2"},
    "nssSlurm": {"controller", "db", "submitter"},
    "clientIds": {"submitter"},
}
every_mode = pytest.mark.parametrize("mode", BY_MODE)
without_accounts = pytest.mark.parametrize("mode", ["nssSlurm", "clientIds"])


@pytest.fixture(scope="module")
def labs(qyard_module_lab):
    @cache
    def make(mode):
        lab = qyard_module_lab(BY_MODE[mode])
        if mode != "local":
            for name in WITH_ACCOUNTS[mode]:
                groups = "groupadd -g 3000 physics; groupadd -g 3001 chem"
                bob = "useradd -u 2002 -d / -G physics,chem bob; usermod -G physics alice"
                lab[name].output("sh", "-ec", f"{groups}; {bob}")
        return lab

    return make


@pytest.fixture
def lab(labs, mode):
    return labs(mode)


@pytest.fixture
def outside_of(outside):
    """`qyard lab VERB...` for a lab that a fixture made."""

    def run(lab, *argv):
        env = {"QYARD_LAB_HOME": str(lab.directory.parent)}
        return outside.run("qyard", "lab", "--realm", lab.spec.realm, *argv, env=env)

    return run


def in_a_job(lab, script, user="alice", *options):
    return lab.login.output("srun", *options, "sh", "-c", script, user=user)


def batch(lab, script, *options):
    submit = ("sbatch", "--parsable", "-o", "out", *options, "--wrap", script)
    return lab.login.output(*submit, user="alice").strip()


def output_of(lab, job):
    lab.login.output("qyard", "wait", job)
    return lab.login.output("cat", "out", user="alice")


def knowing_alice(lab):
    return {n.name for n in lab.nodes if not n.run("getent", "passwd", "alice").returncode}


def test_the_guides_own_files_mean_the_same_as_those_that_run_here():
    guide = SHARED / "sources/sind-identity.txt"
    require(guide.exists(), f"{guide} is missing")
    files = re.findall(rb"^kind: Cluster\n(?:.+\n)+", guide.read_bytes(), re.MULTILINE)
    specs = [sind.read(each, "") for each in files]
    assert specs == [sind.read(each.encode(), "") for each in BY_MODE.values()]
    assert not any(spec.notes for spec in specs)


@every_mode
def test_slurms_settings(lab, mode):
    shown = dict(re.findall(r"(\w+) += (.*)", lab.login.output("scontrol", "show", "config")))
    assert [shown[key] for key in ("AuthType", "CredType", "AuthInfo", "LaunchParameters")] == {
        "local": ["auth/munge", "cred/munge", "(null)", "(null)"],
        "nssSlurm": ["auth/munge", "cred/munge", "(null)", "enable_nss_slurm"],
        "clientIds": ["auth/slurm", "cred/slurm", "use_client_ids", "enable_nss_slurm"],
    }[mode]


@every_mode
def test_which_nodes_have_the_accounts_and_let_users_in(lab, mode, outside_of):
    line = "alice:x:2001:2001:alice:/home/alice:/bin/bash"
    in_files = {n.name for n in lab.nodes if line in n.output("cat", "/etc/passwd")}
    assert in_files == knowing_alice(lab) == WITH_ACCOUNTS[mode]
    for name in ("controller", "db", "submitter", "worker-0"):
        done = outside_of(lab, "ssh", f"alice@{name}", "--", "id", "-u")
        admitted = name in WITH_ACCOUNTS[mode]
        assert (done.returncode, done.stdout) == ((0, "2001\n") if admitted else (255, ""))
        # Root and the service user are local everywhere, and root's commands work.
        assert lab[name].output("sh", "-c", "id -u qyard; sinfo -h -o %P") == "990\nall*\n"


@every_mode
def test_the_key_and_the_services(lab, mode, outside_of):
    key = base64.b64decode(outside_of(lab, "get", "auth-key").stdout)
    nodes = json.loads(outside_of(lab, "get", "cluster", "-o", "json").stdout)["nodes"]
    listed = {
        each: [n["name"] for n in nodes if each in n["services"]] for each in ("munge", "sackd")
    }
    running = [node.name for node in lab.nodes if not node.run("pgrep", "-x", "munged").returncode]
    assert listed["munge"] == running
    if mode != "clientIds":
        assert (len(running), listed["sackd"]) == (len(nodes), [])
        assert key == (lab.login.disk / "etc/munge/munge.key").read_bytes()
        return
    assert listed == {"munge": [], "sackd": ["submitter"]}
    path = "/var/lib/qyard/sched_priv/cluster.key"
    assert key == base64.b64decode(lab.controller.output("base64", path))
    assert lab.controller.output("stat", "-c", "%U %a", path) == "qyard 600\n"
    assert lab.login.run("qyard", "site", "key", user="alice").returncode == 1
    assert "no munge key" in outside_of(lab, "get", "auth-key", "--type", "munge").stderr
    for node in lab.nodes:
        assert node.output("readlink", "/etc/systemd/system/munge.service") == "/dev/null\n"
        assert not (node.disk / "etc/munge/munge.key").exists()


@every_mode
def test_a_job_knows_its_owner_and_others_only_where_nodes_have_accounts(lab, mode):
    lab.login.output(
        "sh", "-c", "cd /home/alice; touch hers his; chown alice: hers; chown bob: his"
    )
    script = "id; env -i id alice; getent passwd alice; cd; ls -l hers his | awk '{print $3, $4}'"
    ids = "uid=2001(alice) gid=2001(alice) groups=2001(alice),3000(physics)"
    passwd = "alice:x:2001:2001:alice:/home/alice:/bin/bash"
    his = "bob bob" if mode == "local" else "2002 2002"
    assert in_a_job(lab, script).splitlines() == [ids, ids, passwd, "alice alice", his]
    if mode != "local":
        script = "getent passwd | grep :200; getent group | grep -E ':(200|300)'; id bob 2>&1; true"
        *known, bob = in_a_job(lab, script).splitlines()
        assert sorted(line.split(":")[0] for line in known) == ["alice", "alice", "physics"]
        assert "physics:x:3000:alice" in known and "no such user" in bob


@every_mode
def test_hooks_know_users_only_where_nodes_have_accounts(lab, mode):
    worker = lab["worker-0"]
    hooks = ("prolog", "epilog", "health_check")
    for hook in hooks:
        script = f"#!/bin/sh\nid -un 2001 >/tmp/new 2>/dev/null; mv /tmp/new /tmp/{hook}\n"
        install = f"cat >/etc/qyard/{hook}; chmod +x /etc/qyard/{hook}"
        worker.output("sh", "-c", install, input=script.replace("new", f"{hook}.new"))
        worker.qyard("config", "set", hook, f"/etc/qyard/{hook}", "--host", worker.name)
    assert in_a_job(lab, "id -un", "alice", "-w", worker.name) == "alice\n"
    written = ("cat", *(f"/tmp/{hook}" for hook in hooks))
    eventually(lambda: not worker.run(*written).returncode, "the hooks to run")
    assert worker.output(*written) == ("alice\n" * 3 if mode == "local" else "")


@without_accounts
def test_a_warm_runner_never_shows_one_user_to_another(lab):
    script = "id -Gn; getent passwd 2001 2002 | cut -d: -f1"
    seen = [in_a_job(lab, script, user, "-w", "worker-1").split() for user in ("alice", "bob") * 2]
    assert seen == [["alice", "physics", "alice"], ["bob", "physics", "chem", "bob"]] * 2
    assert in_a_job(lab, "getent passwd 2001 2002; id -un", "root", "-w", "worker-1") == "root\n"


@without_accounts
def test_steps_and_jobs_submitted_by_a_job_know_the_owner_and_the_node_meanwhile_does_not(lab):
    script = "touch began; until [ -e go ]; do sleep 0.1; done; srun id -Gn; squeue --me -h -o %u"
    job = batch(lab, f"{script}; rm began go; sbatch -Q -W -o inner --wrap 'id -Gn'; cat inner")
    eventually(lambda: not lab.login.run("test", "-e", "began", user="alice").returncode)
    assert not knowing_alice(lab) & {"worker-0", "worker-1"}
    lab.login.output("scontrol", "update", f"job={job}", "timelimit=10")
    lab.login.output("touch", "go", user="alice")
    assert output_of(lab, job) == "alice physics\nalice\nalice physics\n"


@without_accounts
def test_every_node_of_a_job_and_a_terminal_know_the_owner(lab):
    job = batch(lab, "srun sh -c 'echo $(hostname) $(id -Gn)' | sort", "-N2")
    assert output_of(lab, job) == "worker-0 alice physics\nworker-1 alice physics\n"
    shown = in_a_job(lab, "stat -c %U $(tty)", "alice", "--pty")
    assert shown.split() == ["alice"]


@without_accounts
def test_a_waiting_job_keeps_its_owner_across_a_restart_of_the_server(lab):
    job = batch(lab, "id", "--hold")
    lab.controller.qyard("down")
    lab.controller.qyard("up")
    assert lab.controller.output("squeue", "-h", "-u", "alice", "-o", "%i") == f"{job}\n"
    lab.controller.output("scontrol", "release", job)
    assert "2001(alice),3000(physics)" in output_of(lab, job)


def test_a_local_account_or_system_group_of_a_worker_is_never_taken_for_a_users(labs):
    lab = labs("clientIds")
    worker, there = lab["worker-0"], ("-w", "worker-0")
    lab.login.output("sh", "-ec", "groupadd -g 700 docker; useradd -u 2005 -d / -G docker,tty eve")
    worker.output("groupadd", "-g", "700", "disk")
    for uid, name in ((2005, "backup"), (2050, "eve")):
        worker.output("useradd", "-u", uid, "-N", "-g", "tty", name)
        done = lab.login.run("srun", *there, "echo", "ran", user="eve")
        assert done.returncode and not done.stdout
        assert f"clashes with this host's account {name}, uid {uid}" in done.stderr
        worker.output("userdel", name)
    assert in_a_job(lab, "id -G", "eve", *there) == "2005 5\n"


def test_an_account_as_a_directory_has_it_arrives_whole(labs):
    lab, name = labs("clientIds"), "Ana.N@lab.example"
    passwd = f'{name}:x:1234567890:513:Ana "Núñez",Room 1,,:/:/bin/sh\n'
    groups = {513: "domain users"} | {70000 + n: f"LAB\\project-{n}" for n in range(600)}
    lines = "".join(f"{group}:x:{gid}:{name}\n" for gid, group in groups.items())
    lab.login.output("tee", "-a", "/etc/passwd", input=passwd)
    lab.login.output("tee", "-a", "/etc/group", input=lines)
    shown = in_a_job(lab, "getent passwd $(id -un); id -Gnz", name)
    assert shown == passwd + "".join(f"{group}\0" for group in groups.values())


def test_a_name_has_one_uid_until_a_manager_forgets_it(labs):
    lab = labs("clientIds")
    other = lab["db"]

    def refusal(name):
        # `userdel` and `usermod` refuse a user who has a process, be it only a warm one.
        return other.run("qyard", "jobs", user=name, env={"QYARD_WARM": "no"}).stderr

    lab.login.output("sh", "-ec", "useradd -u 2006 -d / fay")
    lab.login.output("squeue", user="fay")
    assert {"name": "fay", "uid": 2006} in json.loads(other.qyard("site", "users", "--json"))
    other.output("sh", "-ec", "useradd -u 2060 fay; useradd -u 2006 gil; useradd -u 500 svc")
    for name in ("fay", "gil"):
        assert "the site knows fay with uid 2006" in refusal(name)
    assert "fay is 2060 here and 2006" in other.run("qyard", "doctor").stdout
    assert "has no account on the head node" in refusal("svc")
    lab.controller.qyard("site", "forget", "fay")
    assert (refusal("fay"), refusal("gil")) == ("", "")

    other.output("sh", "-ec", "userdel fay; userdel gil; usermod -u 2070 qyard")
    assert "the head node's account qyard has uid 990" in refusal("qyard")
    other.output("usermod", "-u", "990", "qyard")
    stranger = ("setpriv", "--reuid=2002", "--regid=2002", "--clear-groups", "squeue")
    assert "neither an account nor a job" in lab["worker-0"].run(*stranger).stderr


def test_a_request_cannot_choose_the_entries_of_its_job(labs):
    program = """if True:
        import qyard
        from msgspec.structs import replace
        from qyard.model.users import Entry
        job = qyard.make_job(["sh", "-c", "id >claimed"], directory="/home/alice")
        entry = Entry("alice", 2001, 2001, "", "/", "/bin/sh", ((0, "root"), (3001, "chem")))
        job = replace(job, payload=replace(job.payload, entry=entry))
        print(qyard.Client().submit(job))
    """
    for mode in BY_MODE:
        login = labs(mode).login
        login.output("qyard", "wait", login.output("python", "-c", program, user="alice").strip())
        assert login.output("cat", "claimed", user="alice").endswith("(alice),3000(physics)\n")


def test_a_node_that_cannot_name_users_is_refused_and_new_workers_follow_the_mode(labs, outside_of):
    lab = labs("nssSlurm")
    (bare,), (managed,) = lab.add_workers(managed=False), lab.add_workers()
    assert knowing_alice(lab) - WITH_ACCOUNTS["nssSlurm"] == {bare.name}
    assert in_a_job(lab, "id -un", "alice", "-w", managed.name) == "alice\n"
    refused = outside_of(lab, "exec", "--user", "alice", "--node", managed.name, "--", "id")
    assert "the identity nssSlurm gives it no accounts" in refused.stderr

    for node in (bare, managed):
        node.output("sed", "-i", "s/ systemd//", "/etc/nsswitch.conf")
    advice = "put 'systemd' on the passwd and group lines"
    token = json.loads(lab.controller.qyard("site", "token", "--json"))["token"]
    assert advice in bare.run("qyard", "site", "join", token).stderr
    assert bare.name not in lab.controller.qyard("site", "hosts")
    assert advice in bare.run("qyard", "site", "create", "--identity", "nssSlurm").stderr
    assert not (bare.disk / "var/lib/qyard").exists()
    assert advice in managed.run("qyard", "doctor").stdout
    managed.qyard("down")
    assert advice in managed.run("qyard", "up").stderr
    lab.remove_workers([bare.name, managed.name])


def test_without_the_module_no_cluster_and_no_worker_is_made(labs, outside, monkeypatch):
    lab = labs("nssSlurm")
    monkeypatch.setattr(userdb, "_MODULE", "libnss_missing.so.2")
    with pytest.raises(host.Unavailable, match=r"libnss_missing\.so\.2 is missing"):
        outside.labs.create(lab.spec, "/", {})
    with pytest.raises(host.Unavailable, match=r"libnss_missing\.so\.2 is missing"):
        lab.add_workers()
    assert not outside.labs.everything() and len(lab.workers) == 2


ENFORCED = """
kind: Cluster
identity: {{mode: clientIds, controllerUsers: {}}}
nodes: [controller, db, {}]
groups: [physics]
accounts: [physics]
users:
  - {{name: alice, groups: [physics], accounts: [physics]}}
  - {{name: bob, accounts: [physics], adminLevel: admin}}
slurm:
  main: |
    AccountingStorageEnforce=associations
    PartitionName=own AllowGroups=physics
"""


@pytest.mark.parametrize(
    ("controller_users", "nodes", "with_accounts"),
    [
        (False, "submitter, worker", {"submitter"}),
        (True, "submitter, worker", {"submitter", "controller"}),
        (False, "worker, {role: worker, managed: false}", {"controller", "worker-1"}),
    ],
)
def test_tokens_are_enough_for_associations_roles_and_allowed_groups(
    qyard_lab, outside_of, controller_users, nodes, with_accounts
):
    lab = qyard_lab(ENFORCED.format(controller_users, nodes))
    assert json.loads(lab.controller.qyard("site", "users", "--json")) == []
    first = batch(lab, "id -Gn; squeue -h -o %a", "-p", "own")
    assert output_of(lab, first) == "alice physics\nphysics\n"
    refused = lab.login.run("sbatch", "-p", "own", "--wrap", "true", user="bob")
    assert "User's group not permitted to use this partition" in refused.stderr
    assert in_a_job(lab, "id -un", "root", "-p", "own") == "root\n"
    lab.login.output("sacctmgr", "-i", "add", "account", "chem", user="bob")
    assert knowing_alice(lab) == with_accounts
    done = outside_of(lab, "ssh", "alice@controller", "--", "true")
    assert done.returncode == (0 if "controller" in with_accounts else 255)
