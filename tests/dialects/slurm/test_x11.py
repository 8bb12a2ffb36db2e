import os

import pytest

from harness import require_program

CLIENT = ("sh", "-c", 'echo "display=$DISPLAY"; xdpyinfo | grep dimensions')


@pytest.fixture
def display(cluster):
    """The variables for a real X server that wants a cookie."""
    require_program("Xvfb", "xauth", "xdpyinfo")
    authority, cookie = str(cluster.write("authority", "")), os.urandom(16).hex()
    cluster.ok("xauth", "-f", authority, "add", ":0", ".", cookie)
    screen = ("-screen", "0", "320x200x8")
    with cluster.popen("Xvfb", "-displayfd", 1, "-noreset", "-auth", authority, *screen) as server:
        try:
            name = f":{int(server.stdout.readline())}"
            cluster.ok("xauth", "-f", authority, "add", name, ".", cookie)
            yield {"DISPLAY": name, "XAUTHORITY": authority}
        finally:
            server.terminate()


def test_clients_reach_the_callers_display_through_one_of_the_jobs_own(cluster, slurm, display):
    for shell, *command in (
        (slurm, "srun", "--x11"),
        (slurm, "srun", "--x11=first", "--pty"),
        (slurm, "salloc", "--x11", "srun"),
        (slurm, "salloc", "srun", "--x11"),
        (cluster.dialect("pbs"), "qsub", "-I", "-X", "--"),
    ):
        output = shell.ok(*command, *CLIENT, env=display)
        assert "320x200 pixels" in output, command
        assert f"display={display['DISPLAY']}" not in output.split(), command


def test_without_a_display_x11_warns_and_a_batch_job_is_refused_it(slurm):
    done = slurm.run("srun", "--x11", "echo", "ran")
    assert done.stdout == "ran\n" and "X11 is not forwarded: DISPLAY is not set" in done.stderr
    assert "Invalid --x11 specification" in slurm.fails("srun", "--x11=some", "true")
    assert "use srun --x11" in slurm.fails("sbatch", "--x11", "--wrap", "true")
