"""`qyard import` of an old site's files, and `qyard apply` of what it prints."""

import pytest
from ruamel.yaml import YAML

SLURM = {
    "slurm.conf": """\
ClusterName=hpc   # of the institute
AccountingStorageEnforce=limits,nosteps
accountingstoragepass=secret
DefMemPerNode=512
FirstJobId=5000
Licenses=matlab:4
NodeName=DEFAULT Sockets=2 CoresPerSocket=4 RealMemory=32768
Include /etc/slurm/parts/nodes.conf
NodeSet=fast Feature=ib
PartitionName=DEFAULT MaxTime=1-0 State=UP
PartitionName=short Nodes=ALL Default=YES MaxTime=30 \\
    DefMemPerCPU=100
PartitionName=wide Nodes=fast,g1 QOS=part AllowGroups=hep State=DOWN
PartitionName=odd Nodes=n01 MaxTime=soon
PartitionName=most Nodes=ALL DenyAccounts=Physics,chem AllowAccounts=ALL MaxCPUsPerNode=3
PartitionName=few Nodes=ALL AllowAccounts=physics DenyAccounts=chem
""",
    "parts/nodes.conf": "NodeName=n[01-02] Feature=ib\nNodeName=g1 CPUs=4 Gres=gpu:2,mps:100\n",
    "gres.conf": "NodeName=g1 Name=gpu Type=a100 File=/dev/nvidia[0-1]\n",
    "qos.txt": "Name|Priority|GraceTime|Flags|UsageFactor|MaxTRESPU|MinTRES\n"
    "normal|0|00:00:00||1.000000||\npart|5|00:00:00|DenyOnLimit,NoDecay|2.0|cpu=8,billing=3|\n",
    "hpc.cfg": """\
Cluster - 'hpc':Fairshare=1:QOS='normal'
Parent - 'root'
Account - 'physics':Fairshare=10:GrpTRES=cpu=16,license/gone=1
Parent - 'physics'
User - 'alice':DefaultAccount='physics':Fairshare=2147483647:MaxJobs=2:QOS='+part'
Parent - 'nowhere'
User - 'bob'
""",
}

TORQUE = {
    "server.txt": """\
#
create queue route
set queue route queue_type = Route
set queue route route_destinations = short
set queue route route_destinations += long
set queue route enabled = True
set queue route started = True
create queue short
set queue short queue_type = Execution
set queue short acl_user_enable = True
set queue short acl_users = alice
set queue short acl_users += bob
set queue short resources_max.walltime = 00:30:00
set queue short max_user_queuable = 3
set queue short enabled = True
set queue short started = True
create queue long
set queue long acl_users = carol
set queue long from_route_only = True
set queue long resources_min.walltime = 00:30:01
set queue long resources_default.neednodes = big
set queue long max_running = 4
create queue ded_runs
set server default_queue = route
set server managers = boss@head.example.org
set server resources_default.walltime = 01:00:00
set server next_job_number = 18315
""",
    "server_priv/nodes": "n1.example.org np=8 big\nn2 np=4 gpus=2\nn3 np=many\n",
    "sched_priv/sched_config": "load_balancing: true all\nmom_resources: scratch\n",
    "sched_priv/resource_group": "hep 1 root 30\nalice 2 hep 10\n",
    "sched_priv/usage": "",
    "mom_priv/config": "$clienthost head\nscratch !/bin/df\n",
    "pbs.conf": "PBS_SERVER=head.example.org\nPBS_START_MOM=1\n",
}

OPENPBS = {
    "server.txt": """\
create resource matlab
set resource matlab type = long
create queue workq
set queue workq max_run = [u:PBS_GENERIC=2]
set queue workq max_run += [g:hep=9]
set queue workq max_run_res.ncpus = [o:PBS_ALL=64]
set queue workq resources_max.matlab = 1
create queue gpu
set server default_queue = workq
set server resources_available.matlab = 3
create node c1 Mom=c1.example.org
set node c1 resources_available.mem = 8gb
create node g1
set node g1 resources_available.ngpus = 4
set node g1 resources_available.rack = r7
set node g1 queue = gpu
create hook guard
qmgr -c "s q gpu resources_max.ngpus = 2"
qmgr -c 'set server resources_max.cput = 10:00'
"""
}


def imported(shell, system, files, change=str):
    for name, text in files.items():
        shell.write(f"old/{name}", change(text))
    done = shell.run("qyard", "import", system, "old")
    assert done.returncode == 0, done.stderr
    assert all(f"# {line}\n" in done.stdout for line in done.stderr.splitlines())
    shell.write("site.yaml", done.stdout)
    return YAML(typ="safe").load(done.stdout), done.stderr


def applies_once_and_for_all(cluster):
    cluster.ok("qyard", "apply", "site.yaml")
    before = cluster.ok("qyard", "export")
    cluster.ok("qyard", "apply", "site.yaml")
    assert cluster.ok("qyard", "export") == before


def test_slurm(cluster):
    site, said = imported(cluster, "slurm", SLURM)

    assert site["hosts"]["n02"] == {"cpus": 8, "memory": "32G", "features": "ib"}
    assert site["hosts"]["g1"] == {"cpus": 4, "memory": "32G", "gpus": "a100:2"}
    assert site["queues"]["short"] == {"default_memory": "512M", "max_time": "30m"}
    wide = site["queues"]["wide"]
    assert (wide["groups"], wide["qos"], wide["started"]) == (["hep"], "part", False)
    assert site["qos"]["part"]["limits"] == {"user_running.cpus": 8}
    assert site["accounts"]["physics"] == {"shares": 10, "limits": {"running.cpus": 16}}
    assert site["users"]["alice"]["accounts"]["physics"]["qos"] == ["normal", "part"]
    assert "bob" not in site["users"] and "secret" not in cluster.read("site.yaml")
    for omission in (
        *("slurm.conf:2: AccountingStorageEnforce", "slurm.conf:3: accountingstoragepass"),
        *("slurm.conf:11: DefMemPerCPU", "slurm.conf:14: MaxTime", "nodes.conf:2: Gres 'mps"),
        *("NoDecay", "billing=3", "usagefactor=2.0", "running.gone", "hpc.cfg:5", "hpc.cfg:7"),
        "slurm.conf:16: DenyAccounts",
    ):
        assert omission in said
    applies_once_and_for_all(cluster)
    assert cluster.client.status().next_job == 5000
    slurm = cluster.dialect("slurm")
    most, few = (slurm.ok("scontrol", "show", "part", name).split() for name in ("most", "few"))
    assert {"DenyAccounts=physics,chem", "MaxCPUsPerNode=3"} <= set(most)
    assert "AllowAccounts=physics" in few


def test_torque(cluster):
    site, said = imported(cluster, "torque", TORQUE)

    queues, settings = site["queues"], site["settings"]
    assert queues["route"]["destinations"] == ["short", "long"]
    assert queues["short"]["users"] == ["alice", "bob"]
    assert (queues["short"]["default_time"], queues["long"]["default_time"]) == ("30m", "1h")
    assert site["qos"][queues["short"]["qos"]]["limits"] == {"user_queued.jobs": 3}
    assert "users" not in queues["long"] and queues["long"]["nodes"] == ["n1"]
    assert queues["ded_runs"]["period"] == "dedicated"
    assert (settings["cluster_name"], settings["placement"]) == ("head", "least_loaded")
    assert site["hosts"] == {"n1": {"cpus": 8, "features": "big"}, "n2": {"cpus": 4, "gpus": 2}}
    assert site["users"]["alice"] == {"accounts": {"hep": {"shares": 10}}}
    for omission in (
        *("server.txt:18: acl_users", "server.txt:20: resources_min", "nodes:3:", "usage: import"),
        *("sched_config:2: mom_resources", "config:1: '$clienthost'", "use server_dyn_res"),
        "pbs.conf:2: PBS_START_MOM",
    ):
        assert omission in said
    applies_once_and_for_all(cluster)
    assert cluster.submit("--", "true") == "18315"


def test_openpbs(cluster):
    site, said = imported(cluster, "pbs", OPENPBS)

    assert site["qos"]["queue_workq"]["limits"] == {"running.cpus": 64, "user_running.jobs": 2}
    assert site["queues"]["workq"]["max_resources"] == {"matlab": 1}
    assert [site["queues"][name]["nodes"] for name in ("workq", "gpu")] == [["c1"], ["g1"]]
    assert site["hosts"] == {"c1": {"memory": "8G"}, "g1": {"gpus": 4, "features": "rack=r7"}}
    assert site["qos"]["queue_gpu"] == {"limits": {"job.gpus": 2}, "deny_on_limit": True}
    assert site["queues"]["gpu"]["max_limits"] == {"cpu_time": 600}
    assert "[g:hep=9]" in said and "server.txt:17: hooks" in said
    applies_once_and_for_all(cluster)


def test_a_script_that_adjusts_a_fresh_openpbs(cluster):
    script = """\
#!/bin/sh
#qmgr -c "create queue retired"
  #/usr/pbs/bin/qmgr -c 'set server operators = bob'
qmgr -c "create resource ngpus type=long"
qmgr -c "set queue workq resources_max.walltime = 2:00:00"
qmgr -c "set queue night started = false"
qmgr -c "create queue later"
"""
    site, said = imported(cluster, "pbs", {"setup.sh": script})

    assert site["queues"] == {
        "workq": {"max_time": "2h"},
        "night": {"started": False},
        "later": {"enabled": False, "started": False},
    }
    assert "operators" not in site["settings"] and "ngpus" not in said
    applies_once_and_for_all(cluster)


@pytest.mark.parametrize(("system", "files"), [("slurm", SLURM), ("torque", TORQUE)])
def test_files_saved_on_windows_mean_the_same(unstarted, system, files):
    def saved(text):
        return "\ufeff" + text.replace("\n", " \r\n")

    assert imported(unstarted, system, files, saved) == imported(unstarted, system, files)


def test_the_files_of_another_system_are_refused(unstarted):
    unstarted.write("server.txt", TORQUE["server.txt"])

    assert "nothing of slurm" in unstarted.fails("qyard", "import", "slurm", "server.txt")


def test_next_job_id_only_ever_raises_the_counter(cluster):
    cluster.client.configure("next_job_id", "700")
    cluster.client.configure("next_job_id", "5")
    cluster.ok("qyard", "down")

    assert cluster.submit("--", "true") == "700"


def test_the_old_daemons_commands_start_the_cluster_and_keep_its_jobs(cluster):
    torque, job = cluster.dialect("torque"), cluster.submit("--hold", "--", "true")
    cluster.ok("qyard", "down")

    torque.ok("sh", "-ec", "pbs_server -t create; pbs_sched; pbs_mom -p")

    assert cluster.task(job).holds == ("user",)
    assert "qyard down --cancel" in torque.fails("pbs_server", "-t", "cold")
