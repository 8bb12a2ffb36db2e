import json
import re
import time
from xml.etree import ElementTree

from harness import eventually
from qyard.local.home import host_name


def parse_full(text):
    jobs = {}
    for block in text.replace("\n\t", "").strip().split("\n\n"):
        title, *lines = block.split("\n")
        assert all(line.startswith("    ") for line in lines)
        jobs[title.removeprefix("Job Id: ")] = dict(line[4:].split(" = ", 1) for line in lines)
    return jobs


def test_the_tables(pbs):
    assert pbs.ok("qstat") == pbs.ok("qstat", "-a") == ""
    running = pbs.running("-N", "a long name of a job", "-l", "ncpus=2,mem=1gb,walltime=1:30:00")
    queued, held = pbs.qsub(), pbs.qsub("-h")
    user = pbs.row(held).owner.name
    lines = pbs.ok("qstat").splitlines()
    assert lines[:2] == [
        "Job id            Name             User              Time Use S Queue",
        "----------------  ---------------- ----------------  -------- - -----",
    ]
    assert re.fullmatch(r"1.qyard +a_long_name_of_\* \S+ +\d\d:\d\d:\d\d R batch +", lines[2])
    assert lines[3] == f"2.qyard           STDIN            {user:16}         0 Q batch           "
    lines = pbs.ok("qstat", f"-u{user}", "-ns").splitlines()
    assert lines[:5] == [
        "",
        "qyard: ",
        "                                                            Req'd  Req'd   Elap",
        "Job ID          Username Queue    Jobname    SessID NDS TSK Memory Time  S Time",
        "--------------- -------- -------- ---------- ------ --- --- ------ ----- - -----",
    ]
    assert lines[5].split()[5:10] == ["1", "2", "1gb", "01:30", "R"]
    assert lines[6] == f"   {host_name()}/0*2"
    assert lines[10].startswith("   Not Running: Job waits for 1 CPU")
    for option, jobs in (("-r", [running]), ("-i", [queued, held]), ("-H", []), ("-uother", [])):
        assert [line.split()[0] for line in pbs.ok("qstat", option).splitlines()[5:]] == jobs
    assert (
        pbs.states("batch") == pbs.states("-w", "@qyard") == {running: "R", queued: "Q", held: "H"}
    )
    assert pbs.ok("qstat", "-Q").splitlines() == [
        "Queue              Max   Tot Ena Str   Que   Run   Hld   Wat   Trn   Ext Type",
        "---------------- ----- ----- --- --- ----- ----- ----- ----- ----- ----- ----",
        "batch                0     3 yes yes     1     1     1     0     0     0 Exec",
    ]
    assert pbs.ok("qstat", "-B").splitlines() == [
        "Server             Max   Tot   Que   Run   Hld   Wat   Trn   Ext Status",
        "---------------- ----- ----- ----- ----- ----- ----- ----- ----- -----------",
        "qyard                0     3     1     1     1     0     0     0 Active",
    ]
    assert pbs.ok("qstat", "-q").splitlines()[5].split()[5:] == ["1", "2", "--", "E", "R"]
    assert pbs.ok("qstat", "-B", "-f").startswith("Server: qyard\n    server_state = Active\n")
    assert json.loads(pbs.ok("qstat", "-QfFjson"))["Queue"]["batch"]["total_jobs"] == 3


def test_all_attributes_in_each_format(pbs):
    name = "a name with spaces that is long enough to go past the end of the line " * 2 + "<&>"
    chunk = "select=1:ncpus=2:mpiprocs=2,walltime=90"
    job = pbs.running("-N", name, "-l", chunk, "-v", "A=1")
    text = pbs.ok("qstat", "-f")
    shown = parse_full(text)[job]
    assert "\n\t" in text and "\n\t" not in pbs.ok("qstat", "-f", "-1") + pbs.ok("qstat", "-fw")
    assert not re.search(r" \n\t|\t ", text)
    order = ["Job_Name", "Job_Owner", "job_state", "queue"]
    assert [key for key in shown if key in order] == order
    expected = {
        "Job_Name": name,
        "job_state": "R",
        "substate": "42",
        "exec_host": f"{host_name()}/0*2",
        "exec_vnode": f"({host_name()}:ncpus=2)",
        "Resource_List.ncpus": "2",
        "Resource_List.mpiprocs": "2",
        "Resource_List.nodect": "1",
        "Resource_List.walltime": "00:01:30",
    }
    assert expected.items() <= shown.items()
    assert {"resources_used.walltime", "resources_used.cput", "comment"} <= shown.keys()
    assert time.strptime(shown["ctime"]) <= time.strptime(shown["stime"])
    assert f"PBS_O_WORKDIR={pbs.directory},PBS" in shown["Variable_List"]
    nested = pbs.attributes(job)
    assert (nested["Resource_List"]["ncpus"], nested["Variable_List"]["A"]) == (2, "1")
    assert "|job_state=R|queue=batch|" in pbs.ok("qstat", "-f", "-F", "dsv")
    assert pbs.failure("qstat", "-F", "yaml")[0] == pbs.failure("qstat", "-Q", "-B")[0] == 2


def test_finished_and_unknown_jobs(pbs):
    scripts = {"true": 0, "exit 3": 3, "kill -9 $$": 265, "#PBS -l walltime=1\nsleep 60": -29}
    scripts["#PBS -l cput=1\nwhile :; do :; done"] = -28
    scripts["#!/no/such/shell"] = -1
    jobs = {pbs.qsub(script=script): status for script, status in scripts.items()}
    for job in jobs:
        pbs.ended(job)
    found = json.loads(pbs.ok("qstat", "-x", "-f", "-F", "json", *jobs))
    assert list(found) == ["timestamp", "pbs_version", "pbs_server", "Jobs"]
    assert {job: shown["Exit_status"] for job, shown in found["Jobs"].items()} == jobs
    assert "PBS: job killed" in pbs.read("STDIN.e4")
    assert pbs.states("-x") == dict.fromkeys(jobs, "F") and pbs.ok("qstat") == ""
    assert parse_full(pbs.ok("qstat", "-xf", "2"))["2.qyard"]["Exit_status"] == "3"

    held = pbs.qsub("-h")
    for gone, status, words in (
        ("1", 35, "qstat: 1.qyard Job has finished"),
        ("99", 153, "qstat: Unknown Job Id 99.qyard\n"),
        ("7.elsewhere", 153, "qstat: Unknown Job Id 7.elsewhere\n"),
        ("7[1]", 153, "Unknown Job Id"),
        ("7x", 1, "illegally formed job identifier: 7x"),
        ("nowhere", 170, "Unknown queue"),
    ):
        done = pbs.run("qstat", gone, held)
        assert done.returncode == status and words in done.stderr and held in done.stdout, gone
    assert pbs.ok("qstat", "7.portal", "@portal", env={"PBS_DEFAULT": "portal"}).count(held) == 2
    assert "cannot connect to server" in pbs.fails("qstat", "@elsewhere")
    pbs.cluster.client.configure("cluster_name", "renamed")
    assert pbs.states(held) == {held: "H"} and pbs.qsub("-h") == "8.renamed"


def test_arrays(pbs, torque):
    array, plain = (
        pbs.lingering("-J", "1-4%1", first="[ $PBS_ARRAYID = 1 ] && exit"),
        pbs.qsub("-h"),
    )
    pbs.await_up("1[2].qyard")
    pbs.ok("qhold", "1[4]")
    subjobs = dict(zip((f"1[{index}].qyard" for index in range(1, 5)), "XRQH", strict=True))
    assert pbs.states() == {array: "B", plain: "H"}
    assert pbs.states("-t", array) == {array: "B", **subjobs}
    assert (pbs.states("-J"), pbs.states("-Jt")) == ({array: "B"}, subjobs)
    assert pbs.states("1[1]", "1[3].qyard") == {"1[1].qyard": "X", "1[3].qyard": "Q"}
    assert torque.states("-t", array) == subjobs | {"1[1].qyard": "C"}
    assert pbs.ok("qselect", "-T", "-J", "-s", "QR").split() == ["1[2].qyard", "1[3].qyard"]
    shown = pbs.attributes(array)
    assert shown["array_state_count"] == "Queued:2 Running:1 Exiting:0 Expired:1"
    assert (shown["array_indices_submitted"], shown["array_indices_remaining"]) == ("1-4", "3-4")
    assert pbs.attributes("1[1].qyard")["Exit_status"] == 0
    pbs.ok("qdel", array)
    pbs.ended(array)
    assert pbs.failure("qstat", array)[0] == 35 and pbs.attributes(array)["job_state"] == "F"
    assert pbs.attributes("1[2].qyard")["Exit_status"] == 271


def test_torque_lists_completed_jobs_for_a_while_and_speaks_xml(torque):
    failed = torque.qsub(script="exit 3")
    torque.ended(failed)
    running = torque.running("-l", "nodes=1:ppn=2", "-N", "the_start_and_the_end")
    assert torque.states() == {failed: "C", running: "R"}
    assert "...t_and_the_end" in torque.ok("qstat") and torque.ok("qstat").startswith("Job ID ")
    shown = parse_full(torque.ok("qstat", "-f", "-1"))
    assert shown[failed]["exit_status"] == "3" and "Exit_status" not in shown[failed]
    job = ElementTree.fromstring(torque.ok("qstat", "-x", "2")).find("Job")
    found = [
        job.findtext(path) for path in ("Job_Id", "job_state", "exec_host", "Resource_List/nodes")
    ]
    assert found == [running, "R", f"{host_name()}/0-1", "1:ppn=2"]
    assert torque.failure("qdel", failed)[0] == 170
    torque.ok("qmgr", "-c", "set server keep_completed = 0")
    assert torque.states() == {running: "R"}
    assert torque.failure("qstat", failed) == (153, "qstat: Unknown Job Id Error 1.qyard\n")


def test_jobs_of_other_origins_and_odd_names_list_safely(pbs, torque):
    odd = b"a\n\x1b[2J\xff<&\"'\\ z"
    pbs.ok("qyard", "submit", "--hold", "--name", odd, "--", "true")
    shown = pbs.attributes("1.qyard")
    assert shown["Job_Name"] == odd.decode(errors="backslashreplace")
    assert shown["Variable_List"]["PBS_O_WORKDIR"] == str(pbs.directory)
    assert shown["Output_Path"] == f"{host_name()}:{pbs.directory}/qyard-1.out"
    assert pbs.states() == {"1.qyard": "H"}
    for argv in ("qstat", "qstat -f", "qstat -as", "qstat -Fdsv", "tracejob 1"):
        assert pbs.ok(*argv.split()).replace("\n\t", "").replace("\n", "").isprintable()
    assert ElementTree.fromstring(torque.ok("qstat", "-x")).findtext("Job/Job_Name").endswith(" z")


def test_qselect(pbs):
    done = pbs.qsub("-N", "old")
    user = pbs.ended(done).owner.name
    held = pbs.qsub("-h", "-N", "a", "-p", "5", "-l", "ncpus=2,mem=1gb", "-r", "n")
    waiting = pbs.qsub("-a", "209901010000", "-l", "walltime=2:00")
    for options, jobs in {
        f"-u {user} -s QW": [waiting],
        "-u other": [],
        "-q batch@qyard": [held, waiting],
        "-x": [done, held, waiting],
        "-H": [done],
        "-N a": [held],
        "-h u": [held],
        "-r y": [waiting],
        "-p .gt.0": [held],
        "-l ncpus.ge.2,mem=1024mb": [held],
        "-l walltime.lt.121": [waiting],
        "-a .gt.209801010000": [waiting],
        "-x -ts.gt.200001010000": [done],
        "-A physics": [],
    }.items():
        assert pbs.ok("qselect", *options.split()).split() == jobs, options
    assert pbs.failure("qselect", "-s", "running")[0] == 2


def test_an_array_whose_last_subjob_is_exiting_is_listed(pbs, torque):
    pbs.cluster.client.create_queue("copies", {"kind": "network", "started": False})
    staging = f"stageout=made@{host_name()}:{pbs.directory}/copy"
    job = pbs.qsub("-J", "1-2", "-d", ".", "-W", staging, script="touch made")
    eventually(lambda: list(pbs.states("-tJ").values()) == ["E", "E"], "both to be exiting")

    assert (pbs.states(), torque.states()) == ({job: "B"}, {job: "R"})
    pbs.ok("qdel", job)
