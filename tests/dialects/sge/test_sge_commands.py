"""What the comparison with real Grid Engine cannot reach."""

from xml.etree import ElementTree

import qyard
from harness import eventually
from sites import ALICE, BOB

GIB = 1 << 30


def test_a_native_job_with_an_awkward_name_lists_well(cluster, sge):
    name = b"a <b>&\x1b\xff c"
    job = cluster.client.submit(
        qyard.make_job(["sleep", "600"], name=name, cpus=2, memory=GIB, time_limit=900)
    )
    cluster.await_state(job, "running")
    assert sge.ok("qstat").splitlines()[2].split()[4] == "r"
    for view in ("-r", "-f", "-F", "-ext", "-urg", "-pri", "-t", f"-j {job}"):
        assert "\x1b" not in sge.ok("qstat", *view.split())
        ElementTree.fromstring(sge.ok("qstat", "-xml", *view.split()))
    listing = ElementTree.fromstring(sge.ok("qstat", "-xml", "-u", "*", "-r", "-ext", "-urg"))
    (entry,) = listing.find("queue_info")
    assert entry.findtext("JB_name") == r"a <b>&\x1b\xff c"
    requests = {each.get("name"): each.text for each in entry.iter("hard_request")}
    assert requests == {"h_rt": "900", "h_vmem": "512M"}
    assert (entry.findtext("granted_pe"), entry.findtext("JB_project")) == ("2", "")
    assert f"qyard-{job}.out" in sge.ok("qstat", "-j", job)
    hosts = ElementTree.fromstring(sge.ok("qhost", "-xml", "-q", "-j", "-F"))
    assert [each.get("name") for each in hosts.iter("job")] == [str(job)] * 2  # One for each slot.
    assert "MASTER" in sge.ok("qhost", "-j")
    sge.ok("qdel", job)
    cluster.ended(job)
    assert "failed       100" in sge.ok("qacct", "-j", job)
    assert " z " in sge.ok("qstat", "-s", "z")


def test_the_ids_inside_an_arrays_block_name_no_job(cluster, sge, qsub):
    job = qsub("-h", "-t", "1-1000000", input="true")
    assert sge.run("qdel", job + 1).stdout == f'denied: job "{job + 1}" does not exist\n'
    assert "do not exist" in sge.fails("qstat", "-j", job + 1)
    assert sge.ok("qstat").split()[-1] == "1-1000000:1"
    assert sge.ok("qdel", job).endswith(f"has deleted job {job}\n")


def test_qalter_changes_what_the_job_gets(cluster, sge, qsub):
    job = qsub("-h", "-cwd", "-l", "h_vmem=1G", "-ac", "a=1,b=2", input="echo $NSLOTS; sleep 600")
    sge.ok("qalter", "-pe", "smp", 2, "-N", "new", "-j", "y", "-dc", "a", job)
    spec = cluster.task(job).spec
    assert (spec.cpus, spec.memory) == (2, 2 * GIB)
    assert [key for key in spec.labels if "context" in key] == ["sge.context.b"]
    assert "on hold" in sge.run("qalter", "-w", "p", job).stdout
    assert "largest node" in sge.run("qalter", "-pe", "smp", 9, job).stdout
    sge.ok("qalter", "-h", "Uo", job)
    assert cluster.task(job).holds == ("operator",)
    sge.ok("qrls", "-h", "o", job)
    eventually(lambda: sge.read(f"new.o{job}") == "2\n")
    sge.ok("qalter", "-l", "h_rt=500", job)
    assert cluster.task(job).spec.time_limit == 500
    assert sge.run("qalter", "-o", "x", job).returncode == 1
    assert "only a job that waits" in sge.run("qhold", job).stdout
    sge.ok("qmod", "-f", "-rj", job)
    eventually(lambda: " Rr " in sge.ok("qstat"))


def test_qmod_on_queues_and_hosts(cluster, sge, qsub):
    job = qsub("-b", "y", "sleep", 600)
    cluster.await_state(job, "running")
    sge.ok("qmod", "-sq", "all.q", "-d", "batch")
    assert cluster.task(job).state == "suspended"
    assert sge.ok("qstat", "-f").splitlines()[2].endswith(" ds")
    sge.ok("qmod", "-usq", "batch")
    second = qsub("-b", "y", "true")
    assert [cluster.task(each).state for each in (job, second)] == ["running", "pending"]
    sge.ok("qmod", "-e", "batch")
    assert cluster.ended(second).state == "completed"
    host = cluster.client.status().nodes[0].name
    sge.ok("qmod", "-d", f"*@{host}")
    assert "host is drained" in sge.ok("qstat", "-explain", "E", "-qs", "d")
    sge.ok("qmod", "-e", f"*@{host}")
    assert cluster.client.status().nodes[0].state == "up"


def test_qacct_selects_and_sums(cluster, sge, qsub):
    cluster.client.wait([qsub("-N", "a", "-t", "1-3", input="true"), qsub(input="exit 4")], 60)
    cluster.ended(qsub("-i", "/no/such", input="true"))
    assert sge.ok("qacct", "-j", "a", "-t", "2-3").count("jobnumber") == 2
    assert sge.ok("qacct", "-j", "*", "-d", 1, "-q", "all.q").count("jobnumber") == 5
    assert "failed       26 " in sge.ok("qacct", "-j", 5)
    assert "not found" in sge.fails("qacct", "-j", "a", "-e", "200101010000")
    assert sge.ok("qacct", "-q", "-slots").splitlines()[2].split()[:2] == ["batch", "1"]


def test_a_parallel_environments_slots_are_enforced(cluster, sge, qsub):
    sge.write("pe", "pe_name narrow\nslots 1\nallocation_rule \\\n   $pe_slots\n")
    sge.ok("qconf", "-Ap", "pe")
    assert "narrow" in sge.ok("qconf", "-spl").split()
    first, second = (qsub("-pe", "narrow", 1, "-b", "y", "sleep", 600) for _ in range(2))
    cluster.await_state(first, "running")
    assert "waits for 1 of pe.narrow" in sge.ok("qstat", "-j", second)
    assert "still uses" in sge.fails("qconf", "-dp", "narrow")
    sge.ok("qconf", "-mp", "narrow", env={"EDITOR": "sed -i '/^slots/s/1/2/'"})
    cluster.await_state(second, "running")
    assert "$fill_up" in sge.fails("qconf", "-mattr", "pe", "allocation_rule", "$all", "narrow")
    assert "built in" in sge.fails("qconf", "-dp", "smp")


def test_queues_and_counted_resources(cluster, sge, qsub):
    host = cluster.client.status().nodes[0].name
    sge.write(
        "q", f"qname short\nseq_no 5\nslots 8,[{host}=1]\nh_rt 0:10:0\nh_vmem 1G\nrerun TRUE\n"
    )
    assert "rerun is kept, but has no effect" in sge.run("qconf", "-Aq", "q").stderr
    queue = next(each for each in cluster.client.status().queues if each.name == "short")
    assert (queue.priority, queue.max_time, queue.max_memory) == (-5, 600, GIB)
    assert queue.slots == {"*": 8, host: 1}
    assert f"8,[{host}=1]" in sge.ok("qconf", "-sq", "short")
    sge.ok("qconf", "-mattr", "queue", "slots", 2, f"short@{host}")
    assert " 0/0/2 " in sge.ok("qstat", "-f", "-q", "short")
    assert "no entry of" in sge.fails("qconf", "-mattr", "queue", "user_lists", "", "short")
    for key, value, words in (
        ("prolog", "/bin/x", "not supported"),
        ("slotz", "1", "did you mean slots"),
        ("h_rt", "soon", "h_rt: 'soon' is not a time"),
        ("qname", "other", "cannot be renamed"),
        ("hostlist", "nowhere", "no host"),
    ):
        assert words in sge.fails("qconf", "-rattr", "queue", key, value, "short")
    sge.ok("qconf", "-aattr", "exechost", "complex_values", "lic=4", "global")
    assert "\nlic " in sge.ok("qconf", "-sc")
    job = qsub("-h", "-pe", "smp", 2, "-l", "lic=2", input="true")
    assert cluster.task(job).spec.resources == {"lic": 4}


def test_configurations_for_the_cluster_and_for_one_host(cluster, sge):
    host = cluster.client.status().nodes[0].name
    editor = "sed -i 's/^qmaster_params.*/qmaster_params ijs_reconnect_timeout=60/'"
    done = sge.run("qconf", "-mconf", env={"EDITOR": editor})
    assert done.returncode == 0 and "warning" not in done.stderr
    sge.write(
        host,
        "execd_params kill_grace=7,KEEP_ACTIVE=true,ENABLE_BINDING=1\nrsh_command /usr/bin/ssh\n",
    )
    assert sge.run("qconf", "-Aconf", host).stderr.count("has no effect") == 1
    status = cluster.client.status()
    assert (status.settings.ijs_reconnect_timeout, status.settings.kill_grace) == (60, 2)
    assert status.nodes[0].settings.kill_grace == 7
    assert sge.ok("qconf", "-sconf", host).split() == [
        f"#{host}:",
        *(
            "execd_params",
            "kill_grace=7,KEEP_ACTIVE=true,ENABLE_BINDING=1",
            "rsh_command",
            "/usr/bin/ssh",
        ),
    ]
    sge.write(host, "prolog root@/bin/true\n")
    sge.ok("qconf", "-Mconf", host)
    assert cluster.client.status().nodes[0].settings.prolog == "/bin/true"
    sge.ok("qconf", "-dconf", host)
    sge.ok("qconf", "-mconf", host, env={"EDITOR": "sed -i '$a rsh_command /usr/bin/ssh'"})
    assert "/usr/bin/ssh" in sge.ok("qconf", "-sconf", host)
    sge.ok("qconf", "-dconf", host)
    (node,) = cluster.client.status().nodes
    assert (node.settings.kill_grace, node.memory) == (2, 4 * GIB)


def test_adding_a_submit_host_keeps_this_one(cluster, sge):
    host = cluster.client.status().host
    sge.ok("qconf", "-as", "login1", "-am", "alice")
    settings = cluster.client.status().settings
    assert set(settings.submit_hosts) == {host, "login1"} and "alice" in settings.managers
    sge.ok("qconf", "-ds", "login1")
    assert "lets every host in" in sge.fails("qconf", "-ds", host)


def test_a_job_of_sbatch_is_seen_and_controlled(cluster, sge):
    job = cluster.dialect("slurm").ok("sbatch", "--parsable", "-H", "-a", "0-3", "--wrap", "true")
    words = sge.ok("qstat").splitlines()[2].split()
    assert (words[0], words[4], words[-1]) == (job.strip(), "hqw", "0-3:1")
    sge.ok("qrls", words[0])
    assert cluster.client.wait([words[0]], 60)
    assert sge.ok("qacct", "-j", words[0]).count("exit_status  0") == 4


def test_native_commands_read_the_directives(cluster):
    cluster.write("job.sh", "#$ -cwd -N mine -pe smp 2 -q all.q\necho $JOB_NAME $NSLOTS\n")
    job = cluster.submit("job.sh")
    cluster.ended(job)
    assert cluster.read(f"mine.o{job}") == "mine 2\n"


def test_users_of_a_site_with_two_hosts(site):
    site.create()
    for name in ("n1", "n2"):
        site.join(name)
        site.await_node(name, "up")
    root, alice, bob = site.head.dialect("sge"), site.head.user(ALICE), site.head.user(BOB)
    for user in (alice, bob):
        user.environment["PATH"] = root.environment["PATH"]
    alice.ok("qsub", "-cwd", "-q", "all.q@n2", "-v", "SECRET=x", "-b", "y", "sleep", 600)
    site.head.await_state(1, "running")
    assert bob.ok("qstat") == ""
    assert "batch@n2" in bob.ok("qstat", "-u", "*")
    assert "SECRET" in alice.ok("qstat", "-j", 1) and "SECRET" not in bob.ok("qstat", "-j", 1)
    for command, status, words in (
        ("qdel 1", 1, f'{BOB} - you do not have the necessary privileges to delete the job "1"'),
        ("qhold 1", 18, f'denied: "{BOB}" must be at least owner of job 1 to change job'),
        ("qalter -N x 1", 1, "must be at least owner of job 1"),
        ("qmod -d all.q", 1, f'{BOB} - you have no permission to modify queue "batch@n1"'),
        (f"qconf -am {BOB}", 1, f'denied: "{BOB}" must be manager for this operation'),
    ):
        done = bob.run(*command.split())
        assert done.returncode == status and words in done.stdout + done.stderr, done
    assert "must be operator to increase" in alice.run("qalter", "-p", 100, 1).stdout
    assert root.ok("qstat", "-g", "c").splitlines()[2].split()[2:6] == ["1", "0", "3", "4"]
    root.ok("qmod", "-d", "all.q@n1")
    assert [site.node(name).state for name in ("n1", "n2")] == ["drained", "up"]
    root.ok("qconf", "-ao", BOB)
    assert bob.ok("qdel", "-u", ALICE) == f"{BOB} has registered the job 1 for deletion\n"


def test_a_request_that_would_be_passed_over_is_refused(sge, qsub):
    job = qsub("-h", "-b", "y", "true")
    for argv, words in (
        ("qstat -qs x", "-qs takes a, c, d"),
        ("qstat -explain x", "-explain takes a, c, A or E, not 'x'"),
        ("qstat -g x", "-g takes c, d or t"),
        (f"qalter {job}", "what to change"),
        ("qrsub -d 60 -pe nosuch 1", "there is no parallel environment 'nosuch'"),
    ):
        assert words in sge.fails(*argv.split())
    assert sge.ok("qrstat") == ""
    assert sge.ok("qrsub", "-terse", "-d", 60, "-pe", "mp*", 1) == "1\n"
