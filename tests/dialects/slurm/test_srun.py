import signal

from harness import PATIENCE, eventually

HOLD = "echo ready >{0}; while [ ! -e go ]; do sleep 0.05; done"


def batch(slurm, script, *options):
    """The output of a job that must succeed."""
    done = slurm.run("sbatch", "-W", "-o", "log", *options, "--wrap", script)
    assert done.returncode == 0, slurm.read("log")
    return slurm.read("log")


def running(cluster, slurm, script, *options):
    job = slurm.ok("sbatch", "--parsable", "-o", "log", *options, "--wrap", script).strip()
    eventually(lambda: slurm.read("ready"))
    return job


def test_tasks_get_the_input_and_their_lines_stay_whole(slurm):
    done = slurm.run("srun", "-n2", "-l", "sh", "-c", "cat; printf end >&2", input="a\nb\n")
    assert sorted(done.stdout.split("\n")) == ["", "0: a", "0: b", "1: a", "1: b"]
    assert sorted(done.stderr.split("\n"))[:3] == ["", "0: end", "1: end"]
    halves = "printf $SLURM_PROCID; sleep 0.1; echo $SLURM_LOCALID"
    assert sorted(slurm.ok("srun", "-O", "-n3", "sh", "-c", halves).split()) == ["00", "11", "22"]
    slurm.write("local", "#!/bin/sh\necho found\n").chmod(0o755)
    assert slurm.ok("srun", "local") == "found\n"


def test_the_worst_task_gives_the_exit_status(slurm):
    done = slurm.run("srun", "-n2", "sh", "-c", "exit $((SLURM_PROCID + 1))")
    assert done.returncode == 2
    assert "task 0: Exited with exit code 1\n" in done.stderr
    killed = slurm.run("srun", "sh", "-c", "kill -9 $$")
    assert (killed.returncode, killed.stderr[-15:]) == (137, "task 0: Killed\n")
    assert slurm.fails("srun", "-K", "-n2", "sh", "-c", "[ $SLURM_PROCID = 0 ] || sleep 600; false")
    assert "PMI" in slurm.fails("srun", "--mpi=pmix", "true")
    assert slurm.ok("sacct", "-nPb", "-j1") == "1|FAILED|2:0\n1.0|FAILED|2:0\n"


def test_steps_inherit_the_jobs_shape_and_find_it_without_most_variables(slurm):
    script = """
        srun printenv SLURM_NTASKS
        env -i PATH="$PATH" SLURM_JOB_ID=$SLURM_JOB_ID srun -n1 --cpu-bind=q printenv SLURM_STEP_ID
        srun --nodes 1 --unbuffered -o %A_%a_%j_%t.out -e err printenv SLURM_ARRAY_TASK_ID
        ! srun -n3 true && ! srun --mem=2G true && ! srun --gpus=1 true
    """
    log = batch(slurm, script, "-n2", "--mem=1G", "-a", "3-4%1", "-o", "log").split("\n")
    assert log[:3] == ["2", "2", "1"]
    assert log[3].endswith("for job 2: More processors requested than permitted")
    assert log[4].endswith("Memory required by task is not available")
    names = sorted(path.name for path in slurm.directory.glob("1_*.out"))
    assert names == ["1_3_2_0.out", "1_3_2_1.out", "1_4_1_0.out", "1_4_1_1.out"]
    assert slurm.read("1_4_1_1.out") == "4\n"
    assert "SLURM_JOB_ID" in slurm.fails("srun", "true", env={"SLURM_JOB_ID": "1"})


def test_a_step_appends_to_the_jobs_own_log(slurm):
    log = batch(slurm, "echo before; srun -o log echo step; echo after", "--open-mode=append")
    assert log == "before\nstep\nafter\n"


def test_steps_take_turns_unless_they_overlap(cluster, slurm):
    job = running(cluster, slurm, f"srun sh -c '{HOLD.format('ready')}'; sleep 600")
    inside = ("srun", "--jobid", job)
    assert slurm.ok(*inside, "--overlap", "echo", "beside") == "beside\n"
    assert "Requested nodes are busy" in slurm.fails(*inside, "--immediate", "true")
    assert slurm.ok("squeue", "-s", "-ho", "%i %j") == "1.0 sh\n1.batch batch\n"
    assert "StepId=1.0 " in slurm.ok("scontrol", "show", "step", "1.0")
    with slurm.popen(*inside, "echo", "after") as waiting:
        assert b"step creation temporarily disabled" in waiting.stderr.readline()
        slurm.ok("scancel", f"{job}.0")
        assert waiting.communicate(timeout=PATIENCE)[0] == b"after\n"
    assert cluster.task(job).state == "running"


def test_signals_reach_steps_or_the_batch_shell_as_asked(cluster, slurm):
    slurm.write(
        "task.py",
        "import signal, time\n"
        "for number in signal.SIGUSR1, signal.SIGUSR2:\n"
        "    signal.signal(number, lambda n, _: print('task', n, flush=True))\n"
        "signal.signal(signal.SIGTERM, lambda *_: (time.sleep(0.5), print('saved'), exit()))\n"
        "open('ready', 'w').write('yes')\n"
        "time.sleep(600)\n",
    )
    cluster.client.configure("kill_grace", "30")
    script = "trap 'echo shell 10' USR1; trap 'echo shell 12' USR2; srun python3 task.py & "
    job = running(cluster, slurm, script + "wait; wait; wait")
    slurm.ok("scancel", job, "--signal", "USR2")
    eventually(lambda: slurm.read("log"))
    slurm.ok("scancel", "-b", "-s", "10", job)
    eventually(lambda: "shell" in slurm.read("log"))
    slurm.ok("scancel", job)
    cluster.ended(job)
    assert slurm.read("log").split("\n")[:3] == ["task 12", "shell 10", "saved"]


def test_srun_waits_gives_up_or_is_interrupted(cluster, slurm):
    blocker = running(cluster, slurm, HOLD.format("ready"), "--exclusive")
    assert "Requested nodes are busy" in slurm.fails("srun", "--immediate", "true")
    with slurm.popen("srun", "true") as interrupted:
        assert interrupted.stderr.readline() == b"srun: job 3 queued and waiting for resources\n"
        interrupted.send_signal(signal.SIGTERM)
        assert interrupted.wait(PATIENCE) != 0
    assert [cluster.ended(job).state for job in (2, 3)] == ["cancelled", "cancelled"]
    with slurm.popen("srun", "sh", "-c", "echo started; exec sleep 600") as patient:
        patient.stderr.readline()
        slurm.ok("scancel", blocker)
        assert patient.stderr.readline() == b"srun: job 4 has been allocated resources\n"
        assert patient.stdout.readline() == b"started\n"
        slurm.ok("scancel", "-s", "USR1", "4")
        assert patient.wait(PATIENCE) == 128 + signal.SIGUSR1


def test_salloc_holds_resources_while_a_local_command_runs(cluster, slurm):
    script = "srun -l true </dev/null; squeue -ho '%j %C %T'; cat; exit 3"
    done = slurm.run("salloc", "-n2", "sh", "-c", script, input="typed\n")
    assert (done.returncode, done.stdout) == (3, "interactive 2 RUNNING\ntyped\n")
    assert slurm.ok("sacct", "-nPb") == "1|FAILED|3:0\n1.0|COMPLETED|0:0\n"
    assert slurm.ok("salloc", input="echo $SLURM_JOB_ID", env={"SHELL": "/bin/sh"}) == "2\n"
    assert "Unable to exec" in slurm.fails("salloc", "nosuchcommand")
    revoked = slurm.run("salloc", "-K", "sh", "-c", "scancel $SLURM_JOB_ID; exec sleep 600")
    assert revoked.returncode == 128 + signal.SIGTERM
    assert "Job allocation 4 has been revoked" in revoked.stderr
    eventually(lambda: not slurm.ok("squeue", "-h"))
