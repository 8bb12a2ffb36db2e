from harness import eventually
from terminals import Terminal


def test_pty_is_a_job_that_can_be_left_and_found_again(cluster, slurm):
    with Terminal(slurm) as terminal:
        terminal.enter_session("srun --pty -n2 bash --norc; echo left=$?")
        terminal.type("kept=6; echo task=$SLURM_JOB_ID.$SLURM_PROCID size=$(stty size)\r")
        terminal.see("task=1.0 size=24 100")
        terminal.type("~.")
        terminal.see("return with: qyard attach 1")
        terminal.see("left=0")
        assert terminal.is_restored and cluster.task(1).spec.when_detached == "freeze"
        eventually(lambda: cluster.task(1).detached)
        terminal.enter_session("qyard attach; echo status=$?")
        terminal.type("exit $kept\r")
        terminal.see("status=6")

        terminal.type("srun --pty sh -c 'test -t 0 && exit 7'; echo status=$?\r")
        terminal.see("task 0: Exited with exit code 7")
        terminal.see("status=7")
        assert terminal.is_restored


def test_term_ends_a_pty_job_and_a_hang_up_keeps_it(cluster, slurm):
    with Terminal(slurm, "srun", "--pty", "bash", "--norc") as terminal:
        terminal.await_raw()
        terminal.process.terminate()
        assert cluster.ended(1).state == "cancelled"
        terminal.await_restored()
    with Terminal(slurm, "srun", "--pty", "bash", "--norc") as terminal:
        terminal.await_raw()
        terminal.hang_up()
        eventually(lambda: cluster.task(2).detached)


def test_pty_is_a_step_in_an_allocation_which_outlasts_it(cluster, slurm):
    with Terminal(slurm) as terminal:
        terminal.type("salloc env PS1='held$SLURM_JOB_ID> ' bash --norc --noediting\r")
        terminal.see("held1>")
        terminal.enter_session("srun --pty bash --norc; echo left=$?")
        terminal.type("echo step=$SLURM_JOB_ID.$SLURM_STEP_ID size=$(stty size)\r")
        terminal.see("step=1.0 size=24 100")
        terminal.type("~.")
        terminal.see("the step is ended, and job 1 goes on")
        terminal.see("left=0")
        eventually(lambda: not slurm.ok("squeue", "-s", "-h"))

        terminal.enter_session("srun --pty sh -c 'echo nap$((1+1)); exec sleep 600'; echo rc=$?")
        terminal.see("nap2")
        terminal.type("\x03")
        terminal.see("rc=130")
        terminal.type("exit 0\r")
        assert cluster.ended(1).state == "completed"


def test_pty_works_in_a_batch_job_and_refuses_files(slurm):
    slurm.ok("sbatch", "-W", "-o", "log", "--wrap", "srun --pty tty")
    assert slurm.read("log").startswith("/dev/pts/")
    assert "--output incompatible with --pty" in slurm.fails("srun", "--pty", "-o", "log", "true")
    assert "execve(): nosuch" in slurm.fails("srun", "--pty", "nosuch")


def test_a_step_tells_a_terminal_which_options_only_a_job_has(slurm):
    with Terminal(slurm) as terminal:
        terminal.type("salloc -Q srun -A physics true; echo status=$?\r")
        terminal.see("-A: ignored in a step of a running job")
        terminal.see("status=0")
