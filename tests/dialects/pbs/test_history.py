"""The accounting log and tracejob."""

import re
import shlex

from harness import eventually
from qyard.local.home import host_name


def records(cluster):
    days = sorted((cluster.home / "accounting").glob("*"))
    found = []
    for day in days:
        for line in day.read_text().splitlines():
            stamp, kind, job, text = line.split(";")
            assert re.sub(r"(..)/(..)/(....) ..:..:..", r"\3\1\2", stamp) == day.name
            found.append((kind, job, dict(word.partition("=")[::2] for word in shlex.split(text))))
    return found


def kinds(cluster, job):
    return "".join(kind for kind, name, _ in records(cluster) if name == job)


def test_the_log_has_each_job_from_queueing_to_its_end(pbs):
    cluster = pbs.cluster
    failed = pbs.qsub("-N", 'a b;"c\n', "-l", "ncpus=2,walltime=60", script="exit 3")
    aborted = pbs.qsub("-W", f"depend=afterok:{failed}")
    array, deleted = pbs.qsub("-J", "1,5"), pbs.qsub("-h")
    pbs.ok("qalter", "-p", "1", deleted)
    pbs.ok("qdel", deleted)
    pbs.ended(array)
    rerun = pbs.running()
    pbs.ok("qsig", "-s", "suspend", rerun)
    pbs.ok("qsig", "-s", "resume", rerun)
    pbs.ok("qrerun", rerun)
    eventually(lambda: kinds(cluster, rerun) == "QSzrRS", "records while the server runs")
    cluster.ok("qyard", "down", "--cancel")
    expected = {failed: "QSE", aborted: "QA", deleted: "QaD", array: "Q", "3[5].qyard": "SE"}
    assert {job: kinds(cluster, job) for job in expected} == expected
    assert kinds(cluster, rerun) == "QSzrRSDE"

    found = {(kind, job): values for kind, job, values in records(cluster)}
    end = found["E", failed]
    assert end["jobname"] == r"a b\x3b\x22c\n"
    assert (end["queue"], end["Exit_status"], end["run_count"]) == ("batch", "3", "1")
    assert (end["exec_host"], end["Resource_List.walltime"]) == (f"{host_name()}/0*2", "00:01:00")
    assert int(end["ctime"]) <= int(end["start"]) <= int(end["end"])
    assert re.fullmatch(r"\d+kb", end["resources_used.mem"])
    assert found["D", deleted] == {"requestor": f"{end['user']}@qyard"}
    assert int(found["R", rerun]["start"]) <= int(found["R", rerun]["end"])
    assert found["E", rerun]["run_count"] == "2"


def test_a_log_that_cannot_be_written_or_is_off_harms_no_job(pbs):
    cluster = pbs.cluster
    (cluster.home / "accounting").write_text("in the way")
    lost = pbs.qsub("-h")
    eventually(lambda: "losing records" in (cluster.home / "server.log").read_text())
    (cluster.home / "accounting").unlink()
    pbs.ok("qrls", lost)
    assert pbs.ended(lost).state == "completed"
    cluster.client.configure("accounting_log", "no")
    pbs.ended(pbs.qsub())
    cluster.ok("qyard", "down")
    assert [record[:2] for record in records(cluster)] == [("S", lost), ("E", lost)]


def test_tracejob(pbs):
    job = pbs.qsub("-h", "-N", "traced", script="exit 3")
    pbs.ok("qrls", job)
    pbs.ended(job)
    lines = pbs.ok("tracejob", "-v", "-n", "2", "1").splitlines()
    assert lines[:3] == ["", "Job: 1.qyard", ""]
    assert all(re.match(r"\d\d/\d\d/\d{4} \d\d:\d\d:\d\d  [SA]    \S", line) for line in lines[3:])
    story = pbs.ok("tracejob", "-a", job)
    assert re.search("Job Queued.*traced.*released.*Job Run.*Exit_status=3", story, re.DOTALL)
    assert "  A  " not in story and "  S  " not in pbs.ok("tracejob", "-s", job)
    array = pbs.qsub("-J", "1-2")
    pbs.ended(array)
    story = pbs.ok("tracejob", "2[2]")
    assert "Job: 2[2].qyard" in story and "2[1]" not in story
    assert "Couldn't find Job Id 99.qyard" in pbs.fails("tracejob", "99")
