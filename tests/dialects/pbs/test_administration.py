import json
from xml.etree import ElementTree

from qyard.local.home import host_name
from qyard.model.site import Queue

SITE = """\
# As a site would keep it.
create resource matlab type=long, flag=q
create queue long queue_type=e
set queue long resources_max.walltime = 48:00:00, resources_max.mem = 2gb
s q long resources_default.ncpus = 2; s q long Priority = 10  # two on a line
set queue long Priority += 5
set queue long max_run = "[o:PBS_ALL=4], [u:PBS_GENERIC=2]"
set queue long comment = 'say "a; b" # c'
set queue long \\
    enabled = True
set queue long resources_available.ncpus = 8
set server default_queue = long
set server managers = ada@*,bob@*
set server managers += eve@localhost
set server managers -= bob@*
set server resources_available.matlab = 3
set server scheduling = True
"""


def test_qmgr_configures_a_site_and_prints_what_would_make_it_again(pbs):
    client = pbs.cluster.client
    assert pbs.ok("qmgr", "-n", input=SITE) == "" and len(client.status().queues) == 1
    assert pbs.ok("qmgr", input=SITE) == ""
    expected = Queue(
        "long",
        priority=15,
        started=False,
        run_limit=4,
        user_run_limit=2,
        cpu_limit=8,
        default_cpus=2,
        max_memory=2**31,
        max_time=48 * 3600,
        labels={"comment": b'say "a; b" # c'},
    )
    status = client.status()
    assert status.queues[1] == expected
    settings = status.settings
    assert (settings.managers, settings.resource) == (("ada", "eve"), {"matlab": 3})
    assert pbs.held("").queue == "long"
    assert "1 job" in pbs.fails("qmgr", "-c", "s s default_queue=batch; delete queue long")
    assert pbs.ok("qmgr", "-c", "list queue long resources_max.mem") == (
        "Queue long\n    resources_max.mem = 2gb\n\n"
    )
    assert (
        pbs.ok("qmgr", "-c", "l s default_queue") == "Server qyard\n    default_queue = batch\n\n"
    )

    printed = pbs.ok("qmgr", "-c", "p s")
    pbs.ok("qdel", "1")
    pbs.ok("qmgr", "-c", "unset queue long max_run,resources_max.mem; unset server managers")
    assert (client.status().queues[1].run_limit, client.status().settings.managers) == (0, ())
    pbs.ok("qmgr", "-c", "delete queue long; delete resource matlab")
    assert (
        pbs.fails("qmgr", input=printed) == "qmgr: create queue batch: queue batch already exists\n"
    )
    assert pbs.ok("qmgr", "-c", "print server") == printed and client.status().queues[1] == expected


def test_qmgr_lists_the_hosts_that_may_submit_under_both_names(pbs):
    assert pbs.ok("qmgr", "-c", "list server acl_hosts") == "Server qyard\n\n"
    pbs.ok("qmgr", "-c", "set server acl_hosts=login")

    for name in ("acl_hosts", "submit_hosts"):
        listed = pbs.ok("qmgr", "-c", f"list server {name}")
        assert listed == f"Server qyard\n    {name} = login\n\n"


def test_qmgr_refuses_what_would_have_no_effect(pbs):
    before = pbs.ok("qmgr", "-c", "print server")
    for directive, words in {
        "set queue batch priority=1,acl_hosts=n1": "'acl_hosts' of a queue is not supported",
        "set queue batch max_runing=1": "did you mean max_running",
        "set queue batch max_running=0": "cannot be 0",
        "set queue batch max_run=[u:ada=1]": "not supported",
        "set queue nowhere enabled=true": "Unknown queue",
        "set queue batch comment = two words": "Syntax error",
        "set queue batch comment = 'open": "Syntax error",
        "create queue r queue_type=print": "Execution or Route",
        "set queue batch route_destinations=other": "no pipe queue",
        "set queue batch route_held_jobs=true": "always False",
        "set server scheduling=false": "qstop",
        "set server managers=ada@elsewhere": "every host",
        "set server resources_available.ncpus=4": "built in",
        "create resource colour type=string": "not supported",
        "create node n1": "agent",
        "create hook h": "not supported",
        "frobnicate server": "Illegal operation",
        "set": "Illegal object type",
    }.items():
        assert words in pbs.fails("qmgr", "-c", directive), directive
    assert pbs.fails("qmgr", "-a", "-z", input="nonsense\nset queue batch priority=1") == ""
    assert pbs.ok("qmgr", input="quit\nset queue batch priority=1") == ""
    assert pbs.ok("qmgr", "-c", "print server") == before


def test_a_queue_limits_cpu_time_and_processes(pbs):
    limits = "resources_max.cput=1:00:00, resources_max.nodect=3, resources_default.pvmem=2gb"
    pbs.ok("qmgr", "-c", f"set queue batch {limits}")
    assert "at most 1h" in pbs.fails("qsub", "-l", "cput=2:00:00", input="true")
    assert pbs.held("").process_limits["as"] == 2**31
    row = pbs.ok("qstat", "-q").splitlines()[5].split()
    assert row[:5] == ["batch", "--", "01:00:00", "--", "3"]

    printed = pbs.ok("qmgr", "-c", "print queue batch")
    assert "resources_max.cput = 01:00:00\n" in printed and "default.pvmem = 2gb\n" in printed
    pbs.ok("qmgr", "-c", "unset queue batch resources_max.cput")
    (queue,) = pbs.cluster.client.status().queues
    assert (queue.max_limits, queue.default_limits) == ({}, {"process_memory": 2**31})


def test_what_is_said_of_the_server_reaches_only_the_queues_that_it_is_for(pbs):
    client = pbs.cluster.client
    client.create_queue("copies", {"kind": "network"})
    pbs.ok("qmgr", "-c", "create queue route queue_type=route, started=true")
    pbs.ok("qmgr", "-c", "set server resources_default.walltime=60, node_pack=false")
    pbs.ok("qstop", "@qyard")

    found = {queue.name: (queue.default_time, queue.started) for queue in client.status().queues}
    assert found == {"batch": (60, False), "route": (0, False), "copies": (0, True)}
    assert "set server node_pack = False\n" in pbs.ok("qmgr", "-c", "print server")


def test_a_manager_may_be_named_with_an_admin_host(pbs):
    directive = "set server managers += ada@login1.example.org"
    assert "admin_hosts" in pbs.fails("qmgr", "-c", directive)

    pbs.cluster.client.configure("admin_hosts", "login1")
    pbs.ok("qmgr", "-c", directive)
    assert pbs.cluster.client.status().settings.managers == ("ada",)
    assert "every host" in pbs.fails("qmgr", "-c", "set queue batch acl_users = ada@login1")


def test_nodes(pbs, torque):
    host = host_name()
    job = pbs.running("-l", "ncpus=2,mem=1gb")
    shown = pbs.ok("pbsnodes", "-av")
    assert shown.startswith(f"{host}\n     Mom = {host}\n")
    assert "     state = job-busy\n" in shown and f"     jobs = {job}/0, {job}/1\n" in shown
    node = json.loads(pbs.ok("pbsnodes", "-aSj", "-F", "json"))["nodes"][host]
    found = [node[key] for key in ("State", "ncpus f/t", "ngpus f/t", "mem f/t", "jobs")]
    assert found == ["job-busy", "0/2", "0/0", "3gb/4gb", [job]]
    assert pbs.ok("pbsnodes", "-aSjL").split()[-10:-5] == [host, "job-busy", "1", "1", "0"]
    node = ElementTree.fromstring(torque.ok("pbsnodes", "-x")).find("Node")
    assert [node.findtext(tag) for tag in ("name", "np", "jobs")] == [host, "2", f"0-1/{job}"]
    pbs.let_go()
    pbs.ended(job)

    assert pbs.ok("pbsnodes", "-l") == ""
    pbs.ok("pbsnodes", "-o", "-C", "bad fan", host)
    assert pbs.ok("pbsnodes", "-l").split() == [host, "offline", "bad", "fan"]
    waiting = pbs.qsub()
    assert "bad fan" in pbs.attributes(waiting)["comment"]
    pbs.ok("pbsnodes", "-r", host)
    pbs.ended(waiting)
    assert torque.ok("pbsnodes", "-l", "free").split() == [host, "free"]
    pbs.ok("qmgr", "-c", f"set node {host} state=offline, np=5, resources_available.mem=1gb")
    (status,) = pbs.cluster.client.status().nodes
    assert (status.drained, status.cpus, status.memory) == (True, 5, 2**30)
    pbs.ok("qmgr", input=pbs.ok("qmgr", "-c", "print node @default").replace("offline", "free"))
    assert "state = free" in pbs.ok("qmgr", "-c", f"list node {host}")
    assert "Unknown node" in pbs.fails("pbsnodes", "nowhere")
    assert "PBSPro" in pbs.ok("pbsnodes", "--version")
    assert torque.run("pbsnodes", "--version").stderr.startswith("Version: 6.")
