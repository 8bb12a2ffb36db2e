"""What a job may do and use, with cgroups and without."""

import os
import signal
import sys
from pathlib import Path

from commands.support import PASS_GATE, await_text, pid_in, queue

from harness import eventually, is_alive
from qyard.node import processes

MIB = 1 << 20
PYTHON = f"{sys.executable} -S"
DETACH = "(setsid sh -c 'trap \"\" TERM; echo $$ >detached; exec sleep 600' &)"


def test_cancel_sends_term_then_kill_to_every_process_even_one_in_its_own_session(contained, gate):
    job = gate.job(first=f"{DETACH}; trap 'echo got TERM; exit 0' TERM")
    detached = pid_in(contained, "detached")
    contained.ok("qyard", "cancel", job)

    assert contained.ended(job).state == "cancelled"
    assert not is_alive(detached)
    *_, term, notice = contained.read(f"qyard-{job}.out").splitlines()
    assert term == "got TERM"
    assert notice.startswith(f"qyard: job {job} was cancelled by ")


def test_a_cancelled_script_never_goes_on_to_its_next_line(unstarted):
    """Each of the nested shells would, if its child got the signal before it did."""
    unstarted.write(
        "nest.sh",
        "if [ $1 = 0 ]; then echo >deepest; exec sleep 600; fi\n"
        "sh nest.sh $(($1 - 1))\necho $1 >>on",
    )
    with unstarted.popen("sh", "nest.sh", 100) as script:
        await_text(unstarted, "deepest")
        youngest_first = sorted({script.pid, *processes.descendants(script.pid)}, reverse=True)
        processes.send_signal(youngest_first, signal.SIGTERM)
        script.communicate()

    assert unstarted.read("on") == ""


def test_what_a_job_leaves_running_is_ended_and_does_not_change_its_outcome(contained):
    job = queue(contained, f"{DETACH}; until [ -s detached ]; do sleep 0.01; done")

    assert contained.ended(job).state == "completed"
    assert not is_alive(pid_in(contained, "detached"))


def is_frozen(pid):
    if Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] == "T":
        return True
    group = Path(f"/proc/{pid}/cgroup").read_text().rpartition("0::")[2].strip()
    files = (Path(f"/sys/fs/cgroup{hybrid}{group}/cgroup.events") for hybrid in ("", "/unified"))
    return any(file.exists() and "frozen 1" in file.read_text() for file in files)


def test_suspend_freezes_every_process_until_resume_and_a_frozen_job_can_be_cancelled(
    contained, gate
):
    job = gate.job(first=DETACH, then="echo passed; exec sleep 600")
    pids = [pid_in(contained, name) for name in (f"pid.{job}", "detached")]
    contained.ok("qyard", "suspend", job)
    eventually(lambda: all(map(is_frozen, pids)), "the job to freeze")
    gate.open()
    assert "is suspended on" in contained.ok("qyard", "why", job)
    assert contained.read(f"qyard-{job}.out") == ""

    contained.ok("qyard", "resume", job)
    await_text(contained, f"qyard-{job}.out", "passed")
    contained.ok("qyard", "suspend", job)
    eventually(lambda: all(map(is_frozen, pids)), "the job to freeze again")
    contained.ok("qyard", "cancel", job)
    assert contained.ended(job).outcome.signal == signal.SIGTERM
    assert not any(map(is_alive, pids))
    assert contained.ok("qyard", "run", "--", "echo", "thawed") == "thawed\n"


def test_running_out_of_memory_is_its_own_outcome_and_a_retry_can_have_more(contained):
    hog = f"{PYTHON} -c 'import time; held = b\"x\" * (100 << 20); time.sleep(%s)'; exit 0"
    starved = contained.submit("--memory", "40M", input=hog % 600)
    fed = contained.submit(
        *("--memory", "40M", "--retry", "1", "--retry-memory", "8"),
        input=hog % "'$((QYARD_RESTARTS ? 0 : 600))'",
    )

    assert contained.ended(starved).state == "out_of_memory"
    assert "ran out of memory: its limit is 40M" in contained.read(f"qyard-{starved}.out")
    task = contained.ended(fed)
    assert (task.state, task.restarts, task.spec.memory) == ("completed", 1, 320 * MIB)
    assert "retry 1 of 1 with 320M" in contained.ok("qyard", "history", fed)


def test_the_warning_comes_before_the_time_limit_which_is_its_own_outcome(contained, gate):
    options = "--time", "1h", "--warn", "USR1@10m"
    script = f"trap 'echo warned' USR1; echo up; while :; do {PASS_GATE} & wait; done"
    job = contained.submit(*options, input=script)
    await_text(contained, f"qyard-{job}.out")
    contained.ok("qyard", "alter", job, "--time", "10m")
    await_text(contained, f"qyard-{job}.out", "warned")
    assert contained.task(job).state == "running"

    contained.ok("qyard", "alter", job, "--time", "1s")
    assert contained.ended(job).state == "timeout"
    notice = f"qyard: job {job} was stopped at its time limit of 1s\n"
    assert contained.read(f"qyard-{job}.out").endswith(notice)


def test_cpu_time_and_peak_memory_cover_all_of_a_job_and_nothing_else(contained):
    work = "import time\nheld = b'x' * (80 << 20)\nwhile time.process_time() < 0.3: pass"
    contained.write("work.py", work)
    busy = contained.ended(queue(contained, f"{PYTHON} work.py; setsid --wait {PYTHON} work.py"))
    idle = contained.ended(queue(contained, "true"))

    shown = contained.json("show", busy.job)
    assert 0.6 <= shown["cpu_seconds"] < 3
    assert 80 * MIB <= shown["peak_memory"] < 120 * MIB
    assert idle.usage.cpu_seconds < 0.3 and idle.usage.peak_memory < 40 * MIB


def test_each_job_has_a_private_tmpdir_that_is_removed_without_following_links(contained):
    precious = contained.write("kept/precious", "data")
    script = """
        stat -c '%a %n' $TMPDIR
        mkdir -p $TMPDIR/locked/deep && ln -s $PWD/kept $TMPDIR/link && chmod 0 $TMPDIR/locked
    """
    swapped = "stat -c '%a %n' $TMPDIR; rmdir $TMPDIR && ln -s $PWD/kept $TMPDIR"
    jobs = [contained.ended(queue(contained, each)) for each in (script, swapped)]

    assert [job.state for job in jobs] == ["completed"] * 2
    modes, paths = zip(*(contained.read(f"qyard-{j.job}.out").split() for j in jobs), strict=True)
    assert modes == ("700", "700") and paths[0] != paths[1]
    assert not any(map(os.path.lexists, paths))
    assert precious.read_text() == "data"


def test_a_job_has_only_its_own_descriptors_and_no_ignored_or_blocked_signal(unstarted):
    unstarted.ok("sh", "-c", "trap '' HUP INT USR1; exec 7</dev/null; qyard up")
    job = unstarted.ended(unstarted.submit("--", "ls", "/proc/self/fd")).job

    listing_itself = "3"
    assert unstarted.read(f"qyard-{job}.out").split() == ["0", "1", "2", listing_itself]
    assert unstarted.ok("qyard", "run", "--", "ls", "/proc/self/fd").split() == [*"0123"]
    masks = unstarted.ok("qyard", "run", "--", "grep", "^Sig[IB]", "/proc/self/status")
    assert [int(mask, 16) & 0x7FFFFFFF for mask in masks.split()[1::2]] == [0, 0]


def test_a_job_stuck_opening_a_fifo_blocks_no_other_and_can_be_ended(contained):
    for name in ("unread", "unwritten"):
        os.mkfifo(contained.directory / name)
    limited = contained.submit("--output", "unread", "--time", "1s", "--", "true")
    stuck = contained.submit("--input", "unwritten", "--", "true")

    assert contained.ok("qyard", "run", "--", "echo", "free") == "free\n"
    contained.ok("qyard", "cancel", stuck)
    assert contained.ended(limited).state == "timeout"
    assert contained.ended(stuck).state == "cancelled"
