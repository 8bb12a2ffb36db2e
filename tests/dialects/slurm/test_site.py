"""Several users and several nodes."""

from harness import eventually
from sites import ALICE, BOB


def with_slurm(host, name):
    user = host.user(name)
    path = user.ok("sh", "-c", 'eval "$(qyard env slurm)" && printf %s "$PATH"')
    user.environment["PATH"] = path
    return user


def test_users_see_all_jobs_and_control_their_own(site):
    site.create("--single")
    alice, bob = (with_slurm(site.head, name) for name in (ALICE, BOB))
    alice.ok("sbatch", "-H", "--wrap", "true")
    assert bob.ok("sbatch", "-QW", "-o", "log", "--wrap", "srun id -un") == ""
    assert bob.read("log") == f"{BOB}\n"
    assert bob.ok("squeue", "-ho", "%i %u") == f"1 {ALICE}\n"
    assert bob.ok("squeue", "-h", "--me") == ""
    assert bob.ok("sacct", "-nXo", "user").split() == [BOB]
    assert bob.ok("sacct", "-anXo", "user").split() == [ALICE, BOB]

    denied = bob.run("scancel", "1")
    assert denied.returncode == 210
    assert denied.stderr == "scancel: error: Kill job error on job id 1: Access/permission denied\n"
    assert bob.fails("scontrol", "release", "1").startswith("Invalid user id for job 1\n")
    assert "Access/permission denied" in bob.fails("scontrol", "update", "job=1", "TimeLimit=1")
    assert bob.fails("scontrol", "write", "batch_script", "1", "-")
    closing = bob.fails("scontrol", "update", "PartitionName=batch", "State=DOWN")
    assert closing == "slurm_update error: Invalid user id\n"
    alice.ok("scancel", "--me")
    assert bob.ok("sacct", "-nPj1", "-o", "state") == f"CANCELLED by {alice.account.pw_uid}\n"


def test_jobs_choose_among_nodes_and_sinfo_groups_them(site):
    site.create()
    hosts = [site.join(f"n{number}") for number in (1, 2, 3)]
    alice = with_slurm(hosts[0], ALICE)
    eventually(lambda: alice.ok("sinfo", "-ho", "%t %D %N") == "idle 3 n[1-3]\n")
    assert alice.ok("srun", "-x", "n[1-2]", "printenv", "SLURM_JOB_NODELIST") == "n3\n"
    assert alice.ok("salloc", "-w", "n2", "srun", "printenv", "SLURMD_NODENAME") == "n2\n"
    alice.ok("sbatch", "-w", "n2", "--exclusive", "--wrap", "sleep 600")
    eventually(lambda: alice.ok("squeue", "-ho", "%N %C") == "n2 2\n")
    assert alice.ok("sinfo", "-ho", "%t %N %C") == "idle n[1,3] 0/4/0/4\nalloc n2 2/0/0/2\n"
    assert alice.ok("sinfo", "-hNt", "idle", "-o", "%N") == "n1\nn3\n"
    alice.ok("scancel", "-w", "n2")
    eventually(lambda: not alice.ok("squeue", "-h"))
