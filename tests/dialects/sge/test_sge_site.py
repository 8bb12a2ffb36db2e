"""Host groups, user sets, projects, complexes, quota sets and thresholds; and their import."""

import pytest

from harness import eventually
from qyard.dialects.sge import dump
from qyard.formats.migration.inventory import File, Inventory
from qyard.model.errors import QyardError

QUOTAS = """\
{
   name         fair
   description  "One at a time"
   enabled      TRUE
   limit        name each users {*} hosts {@all} to slots=1
   limit        hosts {*} to slots=$num_proc*1.5,h_vmem=2G
}
"""
SITE = (
    """\
#global:
xuser_lists     guests
max_u_jobs      100
prolog          /site/prolog
#name shortcut type relop requestable consumable default urgency
h_vmem   h_vmem MEMORY <= YES YES 2G 0
scratch  scr    MEMORY <= YES YES 0  0
urgent   u      BOOL   == FORCED NO 0 0
group_name @all
hostlist n1.example.org \\
         n2.example.org
hostname n1.example.org
complex_values slots=8,h_vmem=64G,scr=1T
xuser_lists guests
name guests
type ACL
entries eve,@visitors
name genome
acl NONE
xacl guests
calendar_name night
year NONE
week mon-fri=6-20
qname high.q
hostlist @all
seq_no 0
slots 1,[@all=4], \\
   [n2.example.org=2]
subordinate_list slots=4(low.q:0:sr)
complex_values urgent=true
load_thresholds np_load_avg=1.75
h_rt 1:0:0,[n1.example.org=2:0:0]
qname low.q
hostlist n1.example.org
seq_no 5
calendar night
load_thresholds np_load_avg=2
id=0
name=Root
shares=1
childnodes=1,2
id=1
name=genome
shares=30
childnodes=NONE
id=2
name=ada
shares=10
childnodes=NONE
"""
    + QUOTAS
)


def imported(text):
    site = Inventory()
    dump.read([File("dump", text)], site)
    lines = text.split("\n")
    return site, [lines[each.place.line - 1].split()[0] for each in site.omissions]


def test_a_dump_becomes_settings_queues_and_accounts():
    site, omitted = imported(SITE)
    high, low = site.queues["high.q"], site.queues["low.q"]
    assert (high.nodes, high.slots) == (("@all",), {"*": 1, "@all": 4, "n2": 2})
    assert (high.excluded_users, high.max_time, high.default_memory) == (
        ("@guests",),
        3600,
        2 << 30,
    )
    assert (low.priority, low.preempt, low.period) == (-1, "suspend", "nonprime")
    assert (
        site.settings.items()
        >= {
            ("default_queue", ""): "low.q",
            ("host_group.all", ""): "n1,n2",
            ("user_set.guests", ""): "eve,%visitors",
            ("account_users.genome", ""): "*,!@guests",
            ("quota.host_access", ""): "users @guests nodes n1 to jobs=0",
            ("resource.scratch", "n1"): str(1 << 20),
            ("max_load", "n1"): "2/cpu",
            ("max_load", "n2"): "1.75/cpu",
            ("memory", "n1"): "64G",
        }.items()
    )
    assert site.settings["prime_hours", ""].startswith("mon 06:00-20:00, tue")
    shares = {key: each.shares for key, each in site.accounts.associations.items()}
    assert (shares["genome"], shares["root/ada"]) == (30, 10)
    assert omitted == ["prolog", "urgent", "subordinate_list", "load_thresholds", "h_rt"]


@pytest.mark.parametrize(
    ("lines", "first_word"),
    [
        ("slots many", "slots"),
        ("slotz 4", "slotz"),
        ("user_lists nobody_defined", "user_lists"),
        ("hostlist 10.0.0.1", "hostlist"),
        ("calendar none_such", "calendar"),
        ("{\nname a\nenabled true\nlimit pes mpi to slots=4\n}", "limit"),
        ("{\nname a\nenabled true\nlimit users {*} to h_rt=60\n}", "limit"),
        ("{\nname a\nenabled true\nlimit to slots=4", "{"),
        ("qname a", "qname"),
    ],
)
def test_what_is_not_honoured_is_listed_with_its_line(lines, first_word):
    assert imported(f"qname a\nseq_no 0\n{lines}\n")[1] == [first_word]


def test_other_text_is_no_dump():
    with pytest.raises(QyardError, match="nothing that qconf prints"):
        imported("PartitionName=debug Nodes=n1\n")


def test_an_import_is_applied_and_exported(cluster):
    cluster.write("dump", SITE)
    cluster.ok("qyard", "apply", "-", input=cluster.run("qyard", "import", "sge", "dump").stdout)
    exported = cluster.ok("qyard", "export")
    assert "- name each users {*} nodes {@all} to cpus=1\n" in exported
    assert "~" not in cluster.ok("qyard", "apply", "-", input=exported)


def test_quota_sets_host_groups_and_qquota(cluster, sge, qsub):
    host = cluster.client.status().nodes[0].name
    sge.write("group", f"group_name @all\nhostlist {host}\n")
    sge.write("quotas", QUOTAS)
    sge.ok("qconf", "-Ahgrp", "group", "-Arqs", "quotas")
    assert sge.ok("qconf", "-srqs", "fair", "-shgrp_resolved", "@all") == f"{QUOTAS}{host}\n"
    first, second = (qsub("-cwd", "-q", "batch@@all", input="sleep 600") for _ in range(2))
    assert "quota fair/each allows at most 1 CPU" in cluster.ok("qyard", "why", second)
    assert sge.ok("qquota").split("\n")[2].split()[:2] == ["fair/each", "slots=1/1"]
    sge.ok("qconf", "-mrqs", "fair", env={"EDITOR": "sed -i s/TRUE/false/"})
    cluster.await_state(second, "running")
    assert sge.ok("qconf", "-srqs") == QUOTAS.replace("TRUE", "FALSE")
    assert "no resource quota set" in sge.fails("qconf", "-drqs", "fair", "-srqsl")
    sge.ok("qdel", first, second)


def test_complexes_projects_and_subordinates(cluster, sge, held):
    sge.ok("qconf", "-mattr", "exechost", "complex_values", "disk=8192,seat=4", "global")
    lines = "disk d MEMORY <= YES YES 1G 0\nseat st INT <= YES JOB 0 0\n"
    sge.write("complexes", lines)
    sge.write("project", "name genome\nacl NONE\nxacl guests\n")
    sge.write("queue", "qname high\nslots 2\nsubordinate_list batch=1\n")
    sge.ok("qconf", "-Mc", "complexes", "-au", "eve,@visitors", "guests")
    sge.ok("qconf", "-Aprj", "project", "-Aq", "queue")
    assert held("true").resources == {"disk": 1024}
    spec = held("true", "-pe", "smp", 2, "-l", "st=1", "-P", "genome", "-A", "a label")
    assert (spec.resources, spec.account) == ({"disk": 2048, "seat": 1}, "genome")
    shown = sge.ok("qconf", "-su", "guests", "-sprj", "genome", "-sq", "high").split("\n")
    assert {"entries eve,@visitors", "xacl guests", "subordinate_list      batch"} <= set(shown)
    batch = cluster.client.status().queues[0]
    assert (batch.priority, batch.preempt) == (-1, "suspend")


def test_a_load_threshold_closes_a_host(cluster, sge, qsub):
    sge.ok("qconf", "-rattr", "queue", "load_thresholds", "np_load_avg=0", "batch")
    eventually(lambda: cluster.client.status().nodes[0].overloaded, "the agent's report")
    job = qsub("-cwd", input="true")
    assert "whose load is above max_load" in cluster.ok("qyard", "why", job)
    assert sge.ok("qstat", "-f").split("\n")[2].split()[-1] == "a"
    sge.ok("qconf", "-rattr", "queue", "load_thresholds", "np_load_avg=9999", "batch")
    cluster.await_state(job, "completed")
