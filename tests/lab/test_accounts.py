"""A cluster file with accounts, and what each of its users can then do."""

import pytest
from sind_examples import ACCOUNTS

from harness import eventually

pytestmark = [pytest.mark.usefixtures("able"), pytest.mark.xdist_group("lab")]


@pytest.fixture(scope="module")
def shared_lab(qyard_module_lab):
    return qyard_module_lab(ACCOUNTS)


@pytest.fixture
def lab(shared_lab):
    yield shared_lab
    if jobs := shared_lab.login.output("squeue", "-h", "-o", "%i").split():
        shared_lab.login.output("scancel", *jobs)
        shared_lab.login.run("qyard", "wait", *jobs)


def sleeper(lab, user, *options):
    submit = ("sbatch", "--parsable", *options, "--wrap", "sleep 600")
    return lab.login.output(*submit, user=user).strip()


def await_queue(lab, expected):
    def shown():
        lines = lab.login.output("squeue", "-h", "-o", "%i %t %r").splitlines()
        return dict(line.split(" ", 1) for line in lines)

    eventually(lambda: shown() == expected, f"squeue to show {expected}")


def may(lab, user, command):
    done = lab.login.run(*command.split(), user=user)
    assert not done.returncode or "denied" in done.stderr or "Invalid user" in done.stderr, done
    return not done.returncode


def table(lab, *words):
    return sorted(lab.login.output("sacctmgr", "-nP", "show", *words).splitlines())


def test_the_tree_is_as_declared(lab):
    assert table(lab, "assoc", "format=Account,User,ParentName,GrpTRES,MaxJobs") == sorted(
        [
            *("root||||", "root|root|||"),
            *("physics||root|cpu=4|", "physics|bob|||", "physics|carol|||"),
            *("theory||physics||1", "theory|alice|||1", "theory|bob|||1"),
        ]
    )
    users = table(lab, "user", "withcoord", "format=User,DefaultAccount,AdminLevel,Coordinators")
    assert users[:3] == [
        *("alice|theory|None|", "bob|physics|None|physics,theory", "carol|physics|Operator|")
    ]
    assert lab.login.output("sinfo", "-h", "-o", "%D %C") == "3 0/6/0/6\n"


def test_every_node_has_the_same_ids_and_homes(lab):
    lab.login.output("touch", "shared", user="dave")
    script = "id alice; id carol; stat -c %U /home/* /home/dave/shared"
    expected = [
        "uid=2001(alice) gid=2001(alice) groups=2001(alice),3000(physics)",
        "uid=2003(carol) gid=2003(carol) groups=2003(carol)",  # Though she is in that account.
        *("alice", "bob", "carol", "dave", "dave"),
    ]
    for node in lab.nodes:
        assert node.output("sh", "-c", script).splitlines() == expected


def test_commands_run_as_a_user_or_else_as_root(lab, outside):
    def qyard_lab(*argv, **options):
        env = {"QYARD_LAB_HOME": str(lab.directory.parent)}
        return outside.lab("--realm", lab.spec.realm, *argv, env=env, **options)

    said = qyard_lab("ssh", "alice@submitter", "--", "sbatch", "--wrap", "hostname")
    assert said.startswith("Submitted batch job ")
    assert "JOBID" in qyard_lab("exec", "--user", "alice", "--", "squeue")
    assert qyard_lab("enter", "--user", "bob", input="id -un; hostname") == "bob\nsubmitter\n"
    assert qyard_lab("exec", "--", "srun", "id", "-un") == "root\n"


def test_alice_runs_one_job_at_a_time(lab):
    first, second = sleeper(lab, "alice"), sleeper(lab, "alice")
    bobs = sleeper(lab, "bob", "-A", "theory")
    await_queue(lab, {first: "R None", second: "PD AssocMaxJobsLimit", bobs: "R None"})
    lab.login.output("scancel", first, user="alice")
    await_queue(lab, {second: "R None", bobs: "R None"})


def test_a_fifth_cpu_under_physics_waits_while_two_are_idle(lab):
    jobs = [sleeper(lab, "carol", "-c2"), sleeper(lab, "alice"), sleeper(lab, "bob")]
    fifth, roots = sleeper(lab, "bob"), sleeper(lab, "root")
    await_queue(lab, dict.fromkeys([*jobs, roots], "R None") | {fifth: "PD AssocGrpCpuLimit"})


def test_dave_has_no_account(lab):
    done = lab.login.run("sbatch", "--wrap", "hostname", user="dave")
    assert done.returncode == 1
    assert "Invalid account or account/partition combination specified" in done.stderr


def test_bob_manages_what_is_below_physics_and_nothing_else(lab):
    lab.login.output("sacctmgr", "-i", "add", "account", "chem")
    for command in (
        "modify account theory set MaxJobs=2",
        "modify account theory set MaxJobs=1",
        "add user dave account=theory",
        "delete user dave account=theory",
    ):
        assert not may(lab, "alice", f"sacctmgr -i {command}")
        assert may(lab, "bob", f"sacctmgr -i {command}")
    for command in (
        "sacctmgr -i modify account physics set GrpTRES=cpu=6",
        "sacctmgr -i modify account chem set MaxJobs=1",
        "sacctmgr -i add user dave account=chem",
        "sacctmgr -i add account biology",
        "sacctmgr -i modify user bob set AdminLevel=Operator",
        "scontrol update NodeName=worker-0 State=DRAIN Reason=test",
        f"scancel {sleeper(lab, 'root')}",
    ):
        assert not may(lab, "bob", command), command
    assert may(lab, "bob", f"scancel {sleeper(lab, 'alice')}")
    lab.login.output("sacctmgr", "-i", "delete", "account", "chem")


def test_carol_operates_and_is_no_administrator(lab):
    for command in (
        "scontrol update NodeName=worker-0 State=DRAIN Reason=test",
        "scontrol update NodeName=worker-0 State=RESUME",
        "sacctmgr -i add account biology",
        "sacctmgr -i delete account biology",
        f"scancel {sleeper(lab, 'root')}",
    ):
        assert not may(lab, "alice", command), command
        assert may(lab, "carol", command), command
    assert not may(lab, "carol", "sacctmgr -i modify user carol set AdminLevel=Admin")
