import os
import pty

import dialect_pages
from harness import Shell, eventually
from qyard.model.actions import Alter


def submit(slurm, *argv, **options):
    done = slurm.run("sbatch", "--parsable", *argv, **options)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout.strip()


def test_the_page_in_docs_matches_the_tables():
    assert (dialect_pages.DOCS / "slurm.md").read_text() == dialect_pages.page("slurm")


def test_a_script_is_copied_and_runs_with_its_own_interpreter(cluster, slurm):
    text = "#!/usr/bin/env python3\r\n#SBATCH -o logs/%j/%x.log\r\nimport sys; print(sys.argv[1:])"
    path = slurm.write("job.py", text)
    job = submit(slurm, "-H", "job.py", "-t", "two words")
    path.unlink()
    slurm.ok("scontrol", "release", job)
    cluster.ended(job)
    assert slurm.read(f"logs/{job}/job.py.log") == "['-t', 'two words']\n"

    slurm.write("in", "fed\n")
    submit(slurm, "-W", "-i", "in", "-o", "%x", "/dev/stdin", input="cat\n")
    assert slurm.read("stdin") == "fed\n"
    submit(slurm, "-W", "-o", "long", "--wrap", f"printf {'x' * 100_000}")
    assert len(slurm.read("long")) == 100_000


def test_the_command_line_wins_over_variables_and_they_over_directives(cluster, slurm):
    slurm.write("job.sh", "#!/bin/sh\n#SBATCH -J script -t 1 --mem=1G -c2\n")
    variables = {"SBATCH_JOB_NAME": "variable", "SBATCH_TIMELIMIT": "2"}
    job = submit(slurm, "-H", "-J", "line", "--mem-per-cpu=5", "job.sh", env=variables)
    spec = cluster.task(job).spec
    assert (spec.name, spec.time_limit, spec.memory, spec.cpus) == (b"line", 120, 10 << 20, 2)
    assert cluster.task(submit(slurm, "-H", "--mem=0", "job.sh")).spec.memory == 4 << 30


def test_warnings_go_only_to_a_terminal_and_stay_with_the_job(cluster, slurm):
    slurm.write("job.sh", "#!/bin/sh\n#SBATCH -H -t 2h\n")
    assert "read as 2h" in cluster.ok("qyard", "show", submit(slurm, "job.sh"))
    ours, theirs = pty.openpty()
    try:
        assert slurm.ok("sbatch", "job.sh", stderr=theirs) == "Submitted batch job 2\n"
        assert b"sbatch: warning: line 2: -t: read as 2h" in os.read(ours, 1000)
    finally:
        os.close(ours)
        os.close(theirs)


def test_refusals_have_slurms_words_and_the_fix(cluster, slurm):
    def refusal(*options):
        return slurm.fails("sbatch", *options, "--wrap", "true")

    assert "queue_alias" in refusal("-p", "theirs")
    slurm.ok("sacctmgr", "-i", "add", "account", "physics")
    assert "submission failed: Invalid account" in refusal("-A", "physics")
    assert "the largest node has 2" in refusal("-c", "3")
    assert "at most 2" in refusal("-n", "3")
    assert "Job dependency problem" in refusal("-d", "afterok:999")
    assert "is a directory" in refusal("-o", ".")
    assert "line 2: " in slurm.fails("sbatch", input="#!/bin/sh\n#SBATCH --tiem=5\n")
    assert "in partition batch" in slurm.run("sbatch", "--test-only", "--wrap", "true").stderr
    assert slurm.ok("squeue", "-h") == ""

    assert cluster.task(submit(slurm, "-Hp", "theirs,batch", "--wrap", ":")).spec.queue == "batch"
    cluster.client.configure("queue_alias.*", "batch")
    assert submit(slurm, "-H", "-p", "theirs", "-M", "qyard", "--wrap", "true") == "2;qyard"


def test_commands_work_in_an_empty_environment_and_only_sbatch_starts_a_cluster(unstarted):
    commands = unstarted.base / "bin"
    unstarted.ok("qyard", "env", "slurm", "--install", commands)
    bare = Shell(unstarted.directory, {})
    for query in (["squeue"], ["sacct"], ["sinfo"], ["scontrol", "show", "job"], ["sshare"]):
        done = bare.run(commands / query[0], *query[1:])
        assert (done.returncode, done.stdout) == (1, "")
    assert not unstarted.processes()
    bare.ok(commands / "sbatch", "-W", "--wrap", "srun squeue -ho %T")
    assert bare.read("slurm-1.out") == "RUNNING\n"


def test_a_job_from_a_job_does_not_inherit_its_shape(cluster, slurm):
    inner = "sbatch -o inner --wrap 'echo $SLURM_JOB_ID/$SLURM_NTASKS/$SLURM_ARRAY_TASK_ID/$KEPT'"
    submit(slurm, "-W", "-n2", "-a", "5", "--wrap", inner, env={"KEPT": "yes"})
    cluster.ended(2)
    assert slurm.read("inner") == "2///yes\n"


def test_the_log_says_why_a_job_was_stopped(cluster, slurm):
    script = "trap 'echo warned' USR1; echo ready; while :; do sleep 0.1; done"
    slow = submit(slurm, "-t", "10", "--signal=B:USR1@300", "-o", "slow", "--wrap", script)
    hungry = "python3 -c 'import time; x = b\"x\" * (300 << 20); time.sleep(60)'"
    greedy = submit(slurm, "--mem=50", "-o", "greedy", "--wrap", hungry)
    eventually(lambda: "ready" in slurm.read("slow"))
    slurm.ok("scontrol", "update", f"JobId={slow}", "TimeLimit-=5")
    eventually(lambda: "warned" in slurm.read("slow"))
    cluster.client.control(Alter({"time_limit": 1}), [slow])
    cluster.ended(slow)
    cluster.ended(greedy)
    assert f"*** JOB {slow} ON " in slurm.read("slow")
    assert " DUE TO TIME LIMIT ***" in slurm.read("slow")
    assert "exceeded memory limit (50 MB)" in slurm.read("greedy")
    assert slurm.ok("sacct", "-nPX", "-o", "state,exitcode") == "TIMEOUT|0:0\nOUT_OF_MEMORY|0:125\n"


def test_a_job_requeues_itself(cluster, slurm):
    script = (
        'echo "run ${SLURM_RESTART_COUNT:-0}"; [ "${SLURM_RESTART_COUNT+set}" ] && exit; '
        "srun true; scontrol requeue $SLURM_JOB_ID; sleep 60"
    )
    job = submit(slurm, "-W", "--open-mode=append", "-o", "log", "--wrap", script)
    assert [line for line in slurm.read("log").split("\n") if "run " in line] == ["run 0", "run 1"]
    assert slurm.ok("sacct", "-nPb", "-j", job) == "1|COMPLETED|0:0\n1.batch|COMPLETED|0:0\n"
    once = submit(slurm, "-W", "--no-requeue", "--wrap", "true")
    assert "presently disabled" in slurm.fails("scontrol", "requeue", once)


def test_a_failed_dependency_cancels_the_job(cluster, slurm):
    first = submit(slurm, "-H", "--wrap", "false")
    never = submit(slurm, "-d", f"afterok:{first}", "--wrap", "true")
    rescue = submit(slurm, "-d", f"afternotok:{first}", "--wrap", "true")
    slurm.ok("scontrol", "release", first)
    cluster.ended(never)
    cluster.ended(rescue)
    assert slurm.ok("squeue", "-h", "-tall", "-Si", "-o", "%t %r %E").split("\n") == [
        "F NonZeroExitCode (null)",
        "CA DependencyNeverSatisfied afterok:1(failed)",
        "CD None (null)",
        "",
    ]
