"""Commands do the same in a fork of the warm process as in a process of their own.

A script is read by whichever process runs the command, so `/proc/self/status` as the script
tells which one that was, and what it was like.
"""

import os
import shutil
import signal
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import pytest

import qyard
from harness import (
    PATIENCE,
    WARM,
    Cluster,
    Shell,
    eventually,
    is_alive,
    kill,
    processes_naming,
    require,
    require_program,
    require_root,
)
from sites import ALICE, BOB
from terminals import Terminal

ON, OFF = {"QYARD_WARM": "yes"}, {"QYARD_WARM": "no"}
PROBE = ("qyard", "submit", "--hold", "/proc/self/status")
PBS_PROBE = ("qsub", "-h", "/proc/self/status")


@pytest.fixture(scope="module")
def common():
    with tempfile.TemporaryDirectory(prefix="qyard-test-") as base:
        cluster = Cluster(base)
        cluster.environment |= ON
        try:
            cluster.up()
            folders = [cluster.json("env", name)["directory"] for name in ("slurm", "pbs")]
            cluster.environment["PATH"] = ":".join([*folders, cluster.environment["PATH"]])
            yield cluster
        finally:
            cluster.tear_down()


@pytest.fixture
def warm(common):
    warm_up(common, common)
    return common


@pytest.fixture(params=["warm", "plain"])
def either(request, warm):
    """A shell whose commands are known to take the one path or the other."""
    shell = Shell(warm.directory, warm.environment | (ON if request.param == "warm" else OFF))
    assert is_warm(warm, shell, *PBS_PROBE) == (request.param == "warm")
    return shell


def script_of(cluster, printed):
    return cluster.client.payload(printed.strip().partition(".")[0]).script.decode()


def status_of(cluster, shell, *argv, **options):
    text = script_of(cluster, shell.ok(*(argv or PROBE), **options))
    return {name: value.strip() for name, _, value in (x.partition(":") for x in text.splitlines())}


def is_warm(cluster, shell, *argv, **options):
    return status_of(cluster, shell, *argv, **options)["Name"] == "qyard-command"


def warm_up(cluster, shell, *argv, **options):
    """The pid of the warm process that serves such a command."""

    def parent():
        status = status_of(cluster, shell, *argv, **options)
        return status["Name"] == "qyard-command" and int(status["PPid"])

    return eventually(parent, "a warm process")


def warm_ones(cluster):
    return {pid for pid, name in processes_naming(cluster.home).items() if name in WARM}


def reading(cluster, shell):
    """A submission that waits for its script, and the pid of the fork that runs it."""
    command = shell.popen("qyard", "submit", "--hold", stdin=subprocess.PIPE)
    pipe = os.readlink(f"/proc/{command.pid}/fd/0")

    def fork():
        for pid, name in processes_naming(cluster.home).items():
            with suppress(OSError):
                if name == "qyard-command" and os.readlink(f"/proc/{pid}/fd/0") == pipe:
                    return pid
        return 0

    return command, eventually(fork, "the command to begin")


def state_of(pid):
    return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0]


def test_environment_directory_umask_and_odd_bytes_reach_the_job(either, common):
    place = common.directory / "a b\udcff"
    place.mkdir(exist_ok=True)
    words = ("srun", "sh", "-c", 'pwd; umask; printf "%s|" "$ODD" "$1"; cat; exit 7', "-", b"\xfe")
    done = either.run(*words, cwd=place, umask=0o027, env={"ODD": "x=\n\udcfd"}, input="in")
    assert (done.returncode, done.stdout) == (7, f"{place}\n0027\nx=\n\udcfd|\udcfe|in")
    assert "ODD" not in either.ok("srun", "env")


def test_a_script_comes_from_any_descriptor_and_closed_ones_stay_closed(either, common):
    either.write("job.sh", "#!/bin/sh\necho here\n")
    for form in (
        "<(cat job.sh)",
        "/dev/fd/3 3<job.sh",
        "/dev/fd/300 300<job.sh",
        "job.sh <&- 2>&-",
    ):
        printed = either.ok("bash", "-c", f"sbatch --parsable --hold {form}")
        assert script_of(common, printed) == "#!/bin/sh\necho here\n"
    assert "Unable to open file" in either.fails("sbatch", "/dev/fd/9")
    either.ok("sh", "-c", "squeue >&-")


def test_the_time_zone_is_the_callers(either, common):
    job = either.ok("sbatch", "--parsable", "--begin=now+1hour", "--wrap=true").strip()
    times = [
        either.ok("squeue", "-hj", job, "-o%V", env={"TZ": zone}) for zone in ("AAA0", "BBB-3")
    ]
    assert (int(times[1][11:13]) - int(times[0][11:13])) % 24 == 3


def test_a_signal_cancels_what_srun_runs(either, common):
    with either.popen("srun", "sh", "-c", "echo $SLURM_JOB_ID; exec sleep 600") as command:
        job = int(command.stdout.readline())
        command.terminate()
        assert command.wait(PATIENCE) == 128 + signal.SIGTERM
    assert common.ended(job).state == "cancelled"


def test_a_closed_pipe_ends_a_command_quietly(either):
    reader, writer = os.pipe()
    os.close(reader)
    done = either.run("sinfo", stdout=writer)
    os.close(writer)
    assert (done.returncode, done.stderr) == (141, "")


def test_a_fork_takes_on_signals_and_affinity(warm):
    def prepare():
        signal.signal(signal.SIGHUP, signal.SIG_IGN)
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])
        os.sched_setaffinity(0, [max(os.sched_getaffinity(0))])

    seen = [status_of(warm, warm, env=each, preexec_fn=prepare) for each in (ON, OFF)]
    assert seen[0]["Name"] == "qyard-command" != seen[1]["Name"]
    for name in ("SigIgn", "SigBlk", "SigCgt", "Cpus_allowed", "Umask"):
        assert seen[0][name] == seen[1][name], name


def test_a_fork_that_serves_again_has_nothing_of_its_last_caller(warm):
    def prepare():
        signal.signal(signal.SIGHUP, signal.SIG_IGN)
        os.sched_setaffinity(0, [max(os.sched_getaffinity(0))])

    def in_one_fork():
        first = status_of(warm, warm, env={"LEFT": "over"}, umask=0o77, preexec_fn=prepare, cwd="/")
        job = warm.ok(*PROBE).strip()
        return f"\nPid:\t{first['Pid']}\n" in script_of(warm, job) and job

    job = eventually(in_one_fork, "a fork to serve twice")
    assert b"LEFT" not in warm.client.payload(job).environment
    assert warm.task(job).spec.directory == bytes(warm.directory)
    plain = status_of(warm, warm, env=OFF)
    for name in ("SigIgn", "SigBlk", "SigCgt", "Cpus_allowed", "Umask"):
        assert f"\n{name}:\t{plain[name]}\n" in script_of(warm, job)


@pytest.mark.parametrize(
    "words",
    [
        ("nice",),
        ("prlimit", "--nofile=333"),
        ("setpriv", "--no-new-privs"),
        ("env", "LC_ALL=POSIX"),
        ("setpriv", "--groups=4"),
        ("unshare", "--uts"),
    ],
    ids=" ".join,
)
def test_a_caller_of_another_kind_is_not_served(warm, words):
    require_program(words[0])
    if words[1:] in (("--groups=4",), ("--uts",)):
        require_root()
    if "--no-new-privs" in words:
        require(status_of(warm, warm)["NoNewPrivs"] == "0", "needs to be able to gain privileges")
    assert not is_warm(warm, warm, *words, *PROBE, env={"QYARD_WARM": "1"})


def test_what_a_job_runs_stays_in_the_job(warm):
    printed = warm.ok("qyard", "run", "--", *PROBE)
    assert "qyard-command" not in script_of(warm, printed)


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_launcher_and_command_die_together_and_nothing_runs_twice(warm, number):
    before = warm.submit("--hold", "--", "true")
    for victim in ("launcher", "command"):
        command, fork = reading(warm, warm)
        with command:
            os.kill(fork if victim == "command" else command.pid, number)
            assert command.wait(PATIENCE) == -number
            eventually(lambda fork=fork: not is_alive(fork), "the command to end")
    assert int(warm.submit("--hold", "--", "true")) == int(before) + 1


def test_a_command_stops_and_goes_on_with_its_launcher(warm):
    with Terminal(warm) as terminal:
        terminal.type("qyard submit --hold -\r")
        (fork,) = eventually(
            lambda: [
                pid
                for pid, name in processes_naming(warm.home).items()
                if name == "qyard-command" and Path(f"/proc/{pid}/fd/0").exists()
            ]
        )
        terminal.type("\x1a")
        terminal.see("Stopped")
        eventually(lambda: state_of(fork) == "T")
        terminal.type("fg; echo status=$?\r")
        eventually(lambda: state_of(fork) != "T")
        terminal.type("\x03")
        terminal.see("status=130")


def test_a_command_outlives_its_warm_process(warm):
    parent = warm_up(warm, warm)
    command, _ = reading(warm, warm)
    with command:
        kill(parent)
        printed, _ = command.communicate(b"echo late\n", PATIENCE)
    assert (command.returncode, script_of(warm, printed.decode())) == (0, "echo late\n")
    assert warm_up(warm, warm) != parent


def test_a_stopped_warm_process_is_done_without(warm):
    parent = warm_up(warm, warm)
    children = Path(f"/proc/{parent}/task/{parent}/children")
    os.kill(parent, signal.SIGSTOP)
    eventually(lambda: state_of(parent) == "T")
    try:
        for pid in map(int, children.read_text().split()):
            kill(pid)
        assert not is_warm(warm, warm)
    finally:
        kill(parent)


def test_old_code_serves_nobody(warm):
    copy = warm.base / "copy"
    shutil.copytree(Path(qyard.__file__).parent, copy / "qyard")
    shell = Shell(warm.directory, warm.environment | {"PYTHONPATH": str(copy)})
    parent = warm_up(warm, shell)
    with (copy / "qyard" / "cli" / "main.py").open("a") as file:
        file.write("print('new', file=sys.stderr)\n")
    assert shell.run(*PROBE).stderr == "new\n"
    eventually(lambda: not is_alive(parent), "the outdated process to end")


def test_one_starts_holds_nothing_of_its_callers_and_ends_with_the_cluster(unstarted):
    unstarted.environment |= ON
    cluster = unstarted.up()
    reader, writer = os.pipe()
    for command in [cluster.popen("qyard", "jobs", pass_fds=[writer]) for _ in range(3)]:
        command.communicate(timeout=PATIENCE)
    os.close(writer)
    assert os.read(reader, 1) == b""
    os.close(reader)
    parent = warm_up(cluster, cluster)
    eventually(lambda: len(warm_ones(cluster)) == 2, "one process and its spare")
    assert os.readlink(f"/proc/{parent}/cwd") == "/"
    assert b"QYARD_HOME" not in Path(f"/proc/{parent}/environ").read_bytes()

    shutil.rmtree(cluster.home / f"warm-{os.getuid()}")
    eventually(lambda: not warm_ones(cluster), "it to end without its directory")
    warm_up(cluster, cluster)
    cluster.ok("qyard", "down")
    eventually(lambda: not warm_ones(cluster), "it to end without its cluster")


def test_it_ends_when_idle(common):
    kind = {"QYARD_WARM": "1", "LC_IDLE": "test"}

    def of_that_kind():
        with suppress(OSError):
            environments = (Path(f"/proc/{pid}/environ").read_bytes() for pid in warm_ones(common))
            return any(b"LC_IDLE" in each for each in environments)
        return None

    eventually(lambda: common.ok("sinfo", env=kind) and of_that_kind())
    eventually(lambda: of_that_kind() is False, "it to end")


def test_users_of_a_site_have_their_own_in_a_directory_of_their_own(shared):
    def ran_as(user):
        printed = user.ok(*PROBE, env=ON).strip()
        code = f"import qyard; print(qyard.Client().payload({printed}).script.decode())"
        status = user.ok(sys.executable, "-c", code)
        assert f"Uid:\t{user.account.pw_uid}\t" in status
        return status.split()[1]

    alice, bob = shared.user(ALICE), shared.user(BOB)
    eventually(lambda: ran_as(alice) == "qyard-command")
    taken = shared.home / "streams" / f"warm-{bob.account.pw_uid}"
    alice.ok("mkdir", "-m", "777", taken)
    assert ran_as(bob) != "qyard-command"
    assert not os.listdir(taken)
