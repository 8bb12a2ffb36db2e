"""The commands of NQS and NQSV, on three nodes of two CPUs."""

import os
import sys
from pathlib import Path

import pytest

from harness import eventually
from qyard.dialects.nqs import COMMANDS

pytestmark = pytest.mark.xdist_group("nqs")


def _number(request):
    return request.partition(".")[0]


def test_every_command_explains_itself_without_a_cluster(unstarted):
    shell = unstarted.dialect("nqs")
    for command in COMMANDS:
        assert shell.ok(command, "--help").startswith(f"usage: {command} ")
    assert "no cluster" in shell.fails("qstatq")
    assert not unstarted.processes()


def test_a_request_starts_at_home_with_nqs_s_variables_and_files(nqs):
    nqs.write(
        "job.sh",
        "#@$-r script -eo\n"
        'echo $QSUB_REQID $QSUB_REQNAME $QSUB_WORKDIR $QUEUENAME $ENVIRONMENT $PWD "[$MINE]"\n'
        "echo oops >&2; exit 3\n",
    )
    request = nqs.qsub("-r", "line", "-e", "errors", "-jr", "job.sh", env={"MINE": "1"})
    waited, number = nqs.run("qwait", request), _number(request)

    assert (waited.returncode, waited.stdout) == (3, "exited 3\n")
    home = nqs.cluster.user_home
    assert nqs.read(f"line.o{number}") == f"{request} line {nqs.directory} batch BATCH {home} []\n"
    assert nqs.read("errors") == "oops\n"
    assert "exit status" in nqs.read(f"line.j{number}").lower()

    assert nqs.ok("qsub", "-z", "-x", "-d", "-o", "both", "job.sh", env={"MINE": "1"}) == ""
    eventually(lambda: nqs.read("both").endswith("[1]\noops\n"))
    assert not (nqs.directory / "job.sh").exists()


def test_the_native_commands_read_an_nqs_script(nqs):
    nqs.write("job.sh", "# @$-r old -lT 5:00\necho $QSUB_REQNAME; command -v qstatr\n")
    understood = nqs.cluster.json("check", "job.sh")

    assert (understood["dialect"], understood["shown"]["CPU time limit"]) == ("nqs", "5m")
    assert nqs.ok("qyard", "run", "job.sh") == f"old\n{nqs.cluster.home}/bin/nqs/qstatr\n"


def test_a_waiting_request_is_held_altered_moved_and_deleted(nqs):
    nqs.qmgr("create batch_queue later priority=5", "enable queue later")
    request = nqs.qsub("-a", "tomorrow 11pm", "-r", "night-1")
    assert nqs.state(request) == "WAITING"
    assert "is not held" in nqs.fails("qrls", request)
    nqs.ok("qhold", request)
    assert nqs.state(request) == "HOLDING"
    nqs.ok("qmove", "later", request)
    nqs.ok("qalter", "-a", "Jan 1 2001", "-p", "20", "-lT", "90", "-lN", "9", _number(request))
    nqs.ok("qrls", request)

    heading, counts, _, row, _ = nqs.ok("qstat", "later").split("\n", 4)
    assert heading == "later@qyard;  type=BATCH;  [ENABLED, STOPPED];  pri=5"
    assert (counts, row.split()[:3], row.split()[4:]) == (
        "  1 queued;",
        ["1:", "night-1", request],
        ["20", "QUEUED", "-"],
    )
    assert "-x is about queues" in nqs.fails("qstat", "-m", "-x")
    full = " ".join(nqs.ok("qstatr", "-f", request).split())
    assert "Per-request CPU time: 1m30s Per-request process number: 9" in full
    assert "not to 'nobody'" in nqs.fails("qdel", "-u", "nobody", request)
    assert "has been deleted" in nqs.ok("qdel", "-r", "night-?")
    assert nqs.run("qwait", request).stdout == "deleted\n"


def test_a_running_request_is_found_in_ps_messaged_suspended_and_signalled(nqs):
    request = nqs.running(first="trap 'echo got it' USR1; echo begun")
    session = eventually(lambda: nqs.ok("qstatr", "-n", request).split()[5].strip("-"))
    assert os.getsid(int(session)) == int(session)
    assert b"QSUB_REQID=" + request.encode() in open(f"/proc/{session}/environ", "rb").read()  # noqa: SIM115

    assert "was left alone" in nqs.fails("qdel", request)
    assert "is running" in nqs.fails("qhold", request)
    nqs.ok("qmsg", "-o", request, input="from stdin\n")
    nqs.ok("qmsg", "-m", "to stderr", request)
    eventually(lambda: nqs.ok("qcat", "-o", request) == "begun\nfrom stdin\n")
    eventually(lambda: nqs.ok("qcat", "-e", request) == "to stderr\n")
    assert nqs.ok("qcat", request).startswith("trap ")

    nqs.ok("qspnd", request)
    assert nqs.state(request) == "SUSPENDING"
    nqs.ok("qrsm", request)
    nqs.ok("qdel", "-USR1", request)
    eventually(lambda: "got it" in nqs.read(f"STDIN.o{_number(request)}"))
    assert nqs.run("qwait", "-t", "0", request).stdout == "time out\n"
    nqs.ok("qdel", "-k", request)
    assert nqs.run("qwait", request).stdout == "deleted\n"
    assert f"NQS: request {request} was cancelled" in nqs.read(f"STDIN.e{_number(request)}")


def test_only_a_restartable_request_is_rerun(nqs):
    once, again = nqs.running("-nr"), nqs.running("-o", "runs", first="echo run")

    assert "not restartable" in nqs.fails("qrerun", once, again)
    eventually(lambda: nqs.read("runs") == "run\nrun\n")


def test_a_queue_goes_through_every_status(nqs):
    nqs.qmgr("create batch_queue each priority=1")
    assert nqs.queue_status("each") == ("DISABLED", "STOPPED")
    assert "disabled" in nqs.fails("qsub", "-q", "each", input="true")
    nqs.ok("qmgr", "ena q each; sta q each")
    assert nqs.queue_status("each") == ("ENABLED", "INACTIVE")
    request = nqs.running("-q", "each")
    assert nqs.queue_status("each") == ("ENABLED", "RUNNING")
    nqs.qmgr("stop queue each")
    assert nqs.queue_status("each") == ("ENABLED", "STOPPING")
    queued = nqs.qsub(env={"QSUB_QUEUE": "each"})

    nqs.qmgr("shutdown")
    assert nqs.queue_status("each") == ("CLOSED", "SHUTDOWN")
    listed = nqs.run("qstat", "each")
    assert listed.returncode == 1 and "[CLOSED, SHUTDOWN]" in listed.stdout

    nqs.cluster.client.start()
    nqs.qmgr("purge queue each", "abort queue each 30", "delete queue each")
    assert nqs.run("qwait", queued).stdout == "deleted\n"
    assert nqs.run("qwait", request).stdout == "error: it was killed by SIGTERM\n"


def test_a_queue_s_limits_and_standard_values(nqs):
    nqs.qmgr(
        "\ufeffCREATE Batch_queue small Priority = 31 run_limit=2  # As typed.\r",
        "set per_process cpu_limit = (59.1) \\\n  small",
        "set standard per_request memory_limit=(4mw) small; set corefile_limit=(0) small",
        "enable queue small",
    )
    spec = nqs.cluster.task(nqs.qsub("-q", "small")).spec

    assert (spec.process_limits, spec.memory) == ({"cpu": 60, "core": 0}, 32 << 20)
    assert "allows at most 1m" in nqs.fails("qsub", "-q", "small", "-lt", "61", input="true")
    shown = " ".join(nqs.qmgr("show long queue small").split())
    assert "Per-request memory size - 32M" in shown and "Run_limit = 2" in shown
    enforced, ignored = nqs.ok("qlimit", "node-2").split("Ignored")
    assert "(-lt)" in enforced and "(-lD)" in ignored and "(-lD)" not in enforced

    wrong = nqs.run(
        "qmgr", input="s queue small\nset priority=(1 small\nset priority=7\nset pri=7 small"
    )
    assert [line.split(":")[1] for line in wrong.stderr.splitlines()] == [
        " line 1",
        " line 2",
        " line 3",
    ]
    assert wrong.returncode == 1 and "pri=7" in nqs.ok("qstat", "small")


def test_access_lists_never_fall_open(nqs):
    nqs.qmgr("create batch_queue club", "add users=(ann, bo) club", "delete users=ann,bo club")
    assert "Access = restricted" in nqs.ok("qstatq", "-f", "club")
    nqs.qmgr("set unrestricted_access club", "add managers ann:m bo:o", "delete managers ann:m")
    assert "Access = unrestricted" in nqs.ok("qstat", "-x", "club")
    assert nqs.qmgr("show managers") == "bo:o\n"


def test_a_pipe_queue_routes_by_limits_and_a_network_queue_takes_no_request(nqs):
    nqs.qmgr(
        *(f"create batch_queue {name} pipeonly" for name in ("brief", "long")),
        "set per_request cpu_limit=(60) brief",
        "create pipe_queue route priority=9 server=(/usr/lib/nqs/pipeclient) destination=(brief)",
        "add destination=long route",
        "create network_queue out destination=node-1 priority=3",
        *(f"enable queue {q}; start queue {q}" for q in ("brief", "long", "route", "out")),
    )
    for seconds, queue in ((60, "brief"), (61, "long")):
        request = nqs.qsub("-q", "route", "-lT", seconds, "-o", queue, script="echo $QUEUENAME")
        nqs.ok("qwait", request)
        assert nqs.read(queue) == f"{queue}\n"
    assert "only from pipe queues" in nqs.fails("qsub", "-q", "long", input="true")
    assert "takes no jobs" in nqs.fails("qsub", "-q", "out", input="true")
    assert "Destination = node-1" in nqs.ok("qstatq", "-N", "-f")


def test_a_form_chooses_the_device(nqs):
    plain, glossy = nqs.write("plain", ""), nqs.write("glossy", "")
    nqs.qmgr(
        "add forms plain glossy",
        f"create device lp1 forms=plain fullname={plain}",
        f"create device lp2 forms=glossy fullname={glossy} server=(/usr/bin/tr a-z A-Z)",
        "create device_queue print priority=1 device=lp1",
        "add device=lp2 print; enable queue print; start queue print; enable device lp1",
        "set default print_request queue print",
    )
    nqs.write("page", "page\n")
    second = nqs.qsub("page", "-f", "glossy", command="qpr")
    nqs.ok("qwait", nqs.qsub("-n", "2", script="piped\n", command="qpr"))
    assert (plain.read_text(), nqs.state(second)) == ("piped\n" * 2, "QUEUED")
    assert "Status: [DISABLED, INACTIVE]" in nqs.ok("qdev", "lp2")
    assert nqs.ok("qcat", second) == "page\n"

    nqs.qmgr("enable device lp2")
    nqs.ok("qwait", second)
    assert glossy.read_text() == "PAGE\n"
    assert nqs.qmgr("show forms") == "plain: lp1\nglossy: lp2\n"
    assert "has the form plain" in nqs.fails("qmgr", "delete forms plain")


def test_an_mpi_request_runs_in_master_and_slave_queues_through_pre_and_post_running(nqs):
    gate = "#!/bin/sh\nwhile [ -e {0} ]; do sleep 0.05; done\n"
    for hook in ("prolog", "epilog"):
        script = nqs.write(f"{hook}.sh", gate.format(nqs.write(hook, "")))
        script.chmod(0o755)
        nqs.cluster.client.configure(hook, str(script), "node-1")
    nqs.qmgr(
        "create batch_queue workers slave nodes=(node-1,node-2)",
        "create batch_queue mpi slave_queue=workers nodes=node-3",
        "set per_request cpu_limit=(600) workers",
        "enable queue mpi; start queue mpi",
    )
    assert "slave queue workers is disabled" in nqs.fails("qsub", "-q", "mpi", "-lP", 3, input=":")
    nqs.qmgr("enable queue workers")
    assert "submit to its master" in nqs.fails("qsub", "-q", "workers", input=":")
    assert "workers allows" in nqs.fails("qsub", "-q", "mpi", "-lP", 2, "-lT", 601, input=":")
    assert "slave queue of mpi" in nqs.fails("qmgr", "delete queue workers")

    script = f"cat $QSUB_NODEFILE; {sys.executable} -m qyard step -- printenv QYARD_NODE | sort"
    request = nqs.qsub("-q", "mpi", "-lP", 3, "-o", "nodes", script=script)
    assert "waits for slave queue workers" in nqs.ok("qstatr", "-f", request)
    nqs.qmgr("start queue workers")
    assert (nqs.state(request), nqs.queue_status("workers")[1]) == ("PRE-RUNNING", "RUNNING")
    (nqs.directory / "prolog").unlink()
    eventually(lambda: nqs.state(request) == "POST-RUNNING")
    (nqs.directory / "epilog").unlink()
    nqs.ok("qwait", request)
    assert nqs.read("nodes").split() == [f"node-{n}" for n in "312123"]
    for hook in ("prolog", "epilog"):
        nqs.cluster.client.configure(hook, None, "node-1")


def test_nqsv_answers_as_workflow_tools_expect(nqsv):
    header = '#PBS -N "two words" -b 2 -l cpunum_job=2,elapstim_req=0:10:00\n#PBS -v A="x y" -j o'
    request = nqsv.running("-o", "%s.log", first=f"{header}\necho $PBS_JOBID $A; cat $PBS_NODEFILE")
    held, number = nqsv.qsub("-h"), _number(request)

    titles, _, *rows = (line.split() for line in nqsv.ok("qstat", "-q", "batch").splitlines())
    assert [(row[0], row[5], len(row)) for row in rows] == [
        (request, "RUN", len(titles)),
        (held, "HLD", len(titles)),
    ]
    assert nqsv.run("qwait", "-w", "exited", "-t", "0.1", number).stderr == "time out\n"
    nqsv.ok("qdel", _number(held))
    assert nqsv.run("qwait", "-w", "exited", held).stderr == "deleted\n"
    assert nqsv.ok("qstat", "-F", "rid,stt", "-n", "-l", number, _number(held)).splitlines() == [
        f"{request} RUN",
        f"Batch Request: {held} does not exist on qyard.",
    ]
    nqsv.let_go()
    assert nqsv.run("qwait", "-w", "exited", f"0:{request}").stderr == "exited 0\n"
    first, *nodes = nqsv.read(f"{number}.log").splitlines()
    assert (first, len(set(nodes))) == (f"0:{request} x y", 2)


def test_nqsv_lists_queues_without_a_heading_and_in_full(nqsv):
    assert nqsv.ok("qstat", "-Qn", "batch").split()[:2] == ["batch", "BATCH"]
    assert "Run_limit = unlimited" in nqsv.ok("qstat", "-Qf", "batch")
    assert "-u: it does not go with -Q" in nqsv.fails("qstat", "-Q", "-u", "root")


def test_qdel_stops_and_continues_a_request_that_stays_running(nqs):
    request = nqs.running(first=f"sleep 600 & echo $! >{nqs.directory}/pid")
    status = Path("/proc", nqs.read("pid").strip(), "status")

    nqs.ok("qdel", "-STOP", request)
    eventually(lambda: "(stopped)" in status.read_text())
    assert nqs.state(request) == "RUNNING"
    nqs.ok("qdel", "-CONT", request)
    eventually(lambda: "(stopped)" not in status.read_text())


def test_adding_no_users_does_not_close_an_open_queue(nqs):
    assert "the list is empty" in nqs.fails("qmgr", "add users () batch")
    assert "Access = unrestricted" in nqs.qmgr("show long queue batch")
