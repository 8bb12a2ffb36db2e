"""Scripts as people write them, and what their jobs get."""

import os
import pty
import signal
import subprocess

from harness import eventually
from qyard.model.spec import Condition

GIB = 1 << 30


def test_directives_are_read_from_the_whole_file(held):
    spec = held(
        "#!/bin/sh\n\n# note\n#$ \n##$ -N no\n#$ -N first -j y  # why\nset -e\n"
        '#$ -N "late one"\n#$ -l h_rt=90\n#$ -l h_vmem=1G -pe omp 2\n#$ -ac "note=a #1"\n'
    )
    assert (spec.name, spec.stderr, spec.time_limit) == (b"late one", b"", 90)
    assert (spec.cpus, spec.memory, spec.labels["sge.context.note"]) == (2, 2 * GIB, b"a #1")
    assert spec.warnings == ()
    spec = held("#$ -N script -l h_rt=90,vf=1G\ntrue\n", "-N", "line", "-l", "h_rt=1::1")
    assert (spec.name, spec.time_limit, spec.memory) == (b"line", 3601, GIB)


def test_slips_with_one_meaning_are_accepted_with_a_warning(held):
    spec = held(
        "\ufeff#!/bin/sh\r\n#$cmd arg\r\n  #$ -N indented\r\n"
        "#$ -l h_vmem=1GB -o $X -js 5 -binding pe linear:1\r\n"
        "#SBATCH -J other\r\n#$ -soft -l h_rt=5\r\ntrue\r\n"
    )
    assert (spec.name, spec.memory, spec.time_limit, spec.stdout) == (b"STDIN", GIB, 0, b"$X")
    text = "\n".join(spec.warnings)
    for expected in (
        "byte order",
        "line ends",
        "line 2",
        "line 3",
        "the B",
        "$X",
        "-js",
        "#SBATCH",
    ):
        assert expected in text
    assert "line 6: -l: a soft request" in text


def test_sizes_and_times(held):
    for request, field, value in (
        ("h_rt=1:0:0", "time_limit", 3600),
        ("h_rt=0:90:0", "time_limit", 5400),
        ("s_rt=100", "time_limit", 160),
        ("h_cpu=0:2:0", "cpu_time_limit", 120),
        ("h_vmem=1.5G", "memory", 3 * GIB // 2),
        ("m_mem_free=500m", "memory", 500_000_000),
        ("mem_free=1G,h_rss=2G", "memory", 2 * GIB),
        ("h_stack=64M,h_core=0", "process_limits", {"stack": 64 << 20, "core": 0}),
        ("excl", "exclusive", True),
        ("gpu=0", "resources", {}),
    ):
        assert getattr(held(f"#$ -l {request}\ntrue"), field) == value, request


def test_an_error_names_the_line_and_the_fix(cluster, sge):
    for directive, fix in (
        ("-j", "-j y|n"),
        ("-N two words", "quote"),
        ("-N 'open", "never closed"),
        ("-hold_jdi 3", "-hold_jid"),
        ("\u2013N a", "write: -N a"),
        ("-l h_rt=10:00", "0:10:00"),
        ("-l h_vmen=1G", "h_vmem"),
        ("-l gpu=1.5", "a part of one"),
        ("-l slots=2", "-pe smp"),
        ("-N a?b", "'?'"),
        ("-t 1-9%2", "-tc"),
        ("-pty y", "no terminal"),
        ("-wd /no/such", "does not exist"),
        ("-o other:file", "host other"),
    ):
        message = sge.fails("qsub", input=f"#!/bin/sh\n#$ {directive}\ntrue\n")
        assert "line 2" in message and fix in message, message
    assert "queue_alias" in sge.fails("qsub", "-q", "long.q", input="true")
    assert "largest node has 2" in sge.fails("qsub", "-pe", "smp", 64, input="true")
    assert "at most 2" in sge.fails("qsub", "-pe", "mpi", 64, input="true")
    assert cluster.client.status().next_job == 1


def test_warnings_reach_only_a_terminal(sge):
    sge.write("job.sh", "#$ -js 1 -terse -h\ntrue\n")
    done = sge.run("qsub", "job.sh")
    assert (done.stdout, done.stderr) == ("1\n", "")
    reader, terminal = pty.openpty()
    with open(reader, "rb", 0) as screen, open(terminal, "wb") as stderr:
        sge.ok("qsub", "job.sh", stderr=stderr)
        assert b"warning: line 1: -js" in screen.read(1000)


def test_where_a_job_starts_and_writes(cluster, sge, qsub):
    home, work = cluster.user_home, cluster.directory
    (work / "sub").mkdir()
    (work / "logs").mkdir()
    script = sge.write("job.sh", "pwd; echo err >&2")
    jobs = [
        qsub("job.sh"),
        qsub("-wd", "sub", "-o", "out", "job.sh"),
        qsub("-cwd", "-o", "logs", "-e", "made/", "job.sh"),
        qsub(
            "-cwd", "-j", "yes", "-o", "$HOME/{x}.$JOB_NAME.${JOB_ID}.$TASK_ID", "-t", 3, "job.sh"
        ),
    ]
    script.unlink()
    assert cluster.client.wait(jobs, 60)
    assert (home / "job.sh.o1").read_text() == f"{home}\n"
    assert (home / "job.sh.e1").read_text() == "err\n"
    assert sge.read("sub/out") == f"{work}/sub\n"
    assert (sge.read("logs/job.sh.o3"), sge.read("made/job.sh.e3")) == (f"{work}\n", "err\n")
    assert (home / "{x}.job.sh.4.3").read_text() == f"{work}\nerr\n"


def test_interpreters_and_commands(sge):
    def output(*argv, **options):
        sge.ok("qsub", "-sync", "y", "-cwd", "-o", "out", *argv, **options)
        text = sge.read("out")
        (sge.directory / "out").unlink()
        return text

    assert output("-", "a b", input='#! /bin/sh -u\necho "$1" $-') == "a b u\n"
    assert output(input="#!/usr/bin/env bash\necho ${BASH_VERSION:+bash}") == "bash\n"
    assert output("-S", "/bin/bash", input="#!/bin/false\necho ${BASH_VERSION:+bash}") == "bash\n"
    assert output("-b", "y", "echo", "$NSLOTS") == "1\n"
    assert output("-b", "y", "-shell", "n", "echo", "$NSLOTS") == "$NSLOTS\n"
    sge.write("in", "text\n")
    assert output("-i", "in", "-b", "y", "cat") == "text\n"


def test_the_environment(sge):
    def variables(*argv):
        env = {"MINE": "1", "OTHER": "2", "SLURM_JOB_ID": "7", "PE": "old", "SGE_TASK_ID": "7"}
        sge.ok("qsub", "-sync", "y", "-cwd", "-o", argv[0], *argv, input="env; qstat", env=env)
        text = sge.read(argv[0])
        assert " STDIN " in text  # The job found qstat, and qstat the cluster.
        return dict(line.split("=", 1) for line in text.splitlines() if "=" in line)

    some = variables("-v", 'MINE,A=b=c,LIST="x,y"')
    assert (some["MINE"], some["A"], some["LIST"], some.get("OTHER")) == ("1", "b=c", "x,y", None)
    assert (some["ENVIRONMENT"], some["TMP"]) == ("BATCH", some["TMPDIR"])
    everything = variables("-V")
    assert (everything["OTHER"], everything["JOB_ID"]) == ("2", "2")
    assert not {"SLURM_JOB_ID", "PE"} & everything.keys()


def test_default_requests_and_files_of_options(cluster, sge, held):
    (cluster.user_home / ".sge_request").write_text("# mine\n-l h_rt=10 -p -1\n-soft\n")
    sge.write(".sge_request", "-p -2 -N here\n")
    spec = held("#$ -l vf=1G\ntrue")
    assert (spec.time_limit, spec.priority, spec.name, spec.memory) == (10, -2, b"here", GIB)
    assert held("true", "-clear", "-h", "-terse").time_limit == 0
    sge.write("more", "-N filed")
    assert held("true", "-@", "more").name == b"filed"
    assert held("#X -N mine\n#$ -N not\ntrue", "-C", "#X").name == b"mine"
    sge.write("more", "-@ more")
    assert "include one another" in sge.fails("qsub", "-@", "more", input="true")


def test_queues_hosts_and_slot_ranges(cluster, sge, held):
    host = cluster.client.status().nodes[0].name
    cluster.client.create_queue("long", {})
    assert held("true", "-q", "all.q").queue == "batch"
    assert held("true", "-q", "nosuch,lo*").queue == "long"
    assert held("true", "-q", f"all.q@{host}").nodes == (host,)
    assert held("true", "-l", f"h={host}|other,q=long").nodes == (host,)
    assert "resolve" in sge.fails("qsub", "-l", f"h=!{host}", input="true")
    cluster.client.configure("queue_alias.all.q", "long")
    assert held("true", "-q", "all.q").queue == "long"
    assert held("true", "-pe", "smp", "1-8").cpus == 2


def test_dependencies_by_id_name_and_task(cluster, sge, qsub):
    first = qsub("-h", "-N", "first", "-t", "1-2", input="exit 1")
    second = qsub("-hold_jid", "fir*,9999,nosuch", input="true")
    each = qsub("-t", "1-2", "-hold_jid_ad", first, input="true")
    assert [d.job for d in cluster.task(second).spec.dependencies] == [first]
    assert cluster.task(each).spec.dependencies[0].condition is Condition.EACH_ENDED
    assert cluster.task(second).state == "pending"
    sge.ok("qrls", "first")
    assert cluster.ended(second).state == cluster.ended(f"{each}_2").state == "completed"


def test_exit_statuses_99_and_100(cluster, sge, qsub):
    job = qsub("-cwd", "-o", "out", input="echo $RESTARTED; [ $RESTARTED = 1 ] || exit 99")
    assert cluster.ended(job).state == "completed"
    assert sge.read("out") == "0\n1\n"
    job = qsub(input="[ $RESTARTED = 1 ] || exit 100")
    eventually(lambda: " Eqw " in sge.ok("qstat"))
    assert "error reason          1:" in sge.ok("qstat", "-j", job)
    assert "cleared error state" in sge.ok("qmod", "-cj", job)
    assert cluster.ended(job).state == "completed"


def test_signals_ahead_of_the_end(cluster, sge, qsub):
    script = "trap 'echo {0}; exit' {0}; echo ready; while :; do sleep 0.1; done"
    job = qsub("-cwd", "-notify", "-o", "a", input=script.format("USR2"))
    eventually(lambda: sge.read("a"))
    sge.ok("qdel", job)
    cluster.ended(job)
    assert sge.read("a") == "ready\nUSR2\n"
    warning = cluster.task(qsub("-h", "-l", "s_rt=50,h_rt=60", input="true")).spec.warning_signal
    assert (warning.signal, warning.seconds_before) == (signal.SIGUSR1, 10)


def test_now_sync_and_verify(cluster, sge):
    assert "job_name:                   true" in sge.ok("qsub", "-verify", "-b", "y", "true")
    sge.ok("qsub", "-now", "y", "-sync", "r", "-pe", "smp", 2, "-b", "y", "sleep", 600)
    assert "could not be scheduled" in sge.fails("qsub", "-now", "y", "-b", "y", "true")
    assert cluster.task(2).state == "cancelled"
    with sge.popen("qsub", "-sync", "y", "-b", "y", "true", stderr=subprocess.STDOUT) as waiting:
        assert waiting.stdout.readline().startswith(b"Your job 3")
        os.kill(waiting.pid, signal.SIGTERM)
        assert waiting.wait() != 0
    assert cluster.task(3).state == "cancelled"


def test_only_a_submission_starts_the_cluster(unstarted):
    sge = unstarted.dialect("sge")
    for command in ("qstat", "qstat -xml", "qacct -j 1", "qhost", "qconf -spl", "qdel 1"):
        assert sge.fails(*command.split())
    assert not unstarted.processes()
    qsub = unstarted.home / "bin" / "sge" / "qsub"
    sge.ok("env", "-i", qsub, "-cwd", "-q", "all.q", "-sync", "y", "-b", "y", "true")
