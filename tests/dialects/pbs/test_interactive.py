from harness import eventually
from terminals import Terminal


def test_an_interactive_job_is_a_login_shell_that_can_be_left_and_found_again(cluster, pbs):
    (cluster.user_home / ".bash_profile").write_text("profile=read PATH=/usr/bin:/bin\n")
    pbs.write("job.sh", "#!/bin/sh\n#PBS -N named -l ncpus=2\ntouch $PBS_O_WORKDIR/ran\n")
    with Terminal(pbs) as terminal:
        terminal.enter_session("qsub -I -S /bin/bash job.sh; echo left=$?")
        terminal.see("qsub: waiting for job 1.qyard to start\nqsub: job 1.qyard ready\n\n")
        terminal.type("echo $PBS_ENVIRONMENT $PBS_JOBNAME $NCPUS $profile $(stty size)\r")
        terminal.see("PBS_INTERACTIVE named 2 read 24 100")
        terminal.type("type pbsdsh\r")
        terminal.see("/bin/pbs/pbsdsh")
        shown = pbs.attributes("1.qyard")
        assert (shown["interactive"], shown["Rerunable"]) == ("True", "False")
        terminal.type("~.")
        terminal.see("return with: qyard attach 1")
        terminal.see("left=0")
        eventually(lambda: cluster.task(1).detached)
        terminal.enter_session("qyard attach; echo status=$?")
        terminal.type("exit 5\r")
        terminal.see("status=5")
        assert terminal.is_restored
    assert [path.name for path in pbs.directory.iterdir()] == ["job.sh"]


def test_a_command_runs_at_the_terminal_and_gives_its_status(pbs, torque):
    done = pbs.run("qsub", "-I", "--", "sh", "-c", "test -t 1 && echo $PBS_JOBID; exit 3")
    assert done.returncode == 3
    assert done.stdout == (
        "qsub: waiting for job 1.qyard to start\nqsub: job 1.qyard ready\n\n"
        "1.qyard\r\n\nqsub: job 1.qyard completed\n"
    )
    assert "\nPBS_INTERACTIVE\r\n" in torque.ok("qsub", "-I", "-x", "echo $PBS_ENVIRONMENT")
    torque.write("job.sh", "#!/bin/sh\n#PBS -N named\necho $PBS_JOBNAME $1\n")
    assert "\nnamed word\r\n" in torque.ok("qsub", "-I", "-x", "-F", "word", "job.sh")


def test_ctrl_c_withdraws_a_job_that_waits(cluster, pbs):
    with Terminal(pbs) as terminal:
        terminal.type("qsub -I -h; echo status=$?\r")
        terminal.see("waiting for job 1.qyard")
        terminal.type("\x03")
        terminal.see("job 1.qyard apparently deleted")
        terminal.see("status=130")
    assert cluster.ended(1).state == "cancelled"


def test_what_an_interactive_job_cannot_be_is_refused(pbs):
    for options, words in (
        (["-I"], "must be a terminal"),
        (["-X"], "add -I"),
        (["-x", "hostname"], "add -I"),
        (["-I", "-x"], "needs a script or a command"),
        (["-I", "-J", "1-2", "--", "true"], "cannot be an array"),
    ):
        status, message = pbs.failure("qsub", *options)
        assert status == 2 and words in message, options
    pbs.write("job.sh", "#!/bin/sh\n#PBS -I\ntrue\n")
    assert "only qsub starts an interactive job" in pbs.fails("qyard", "submit", "job.sh")
    assert pbs.ok("qstat", "-x") == ""
