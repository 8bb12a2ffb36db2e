"""Used against requested."""

import re
import sys

import pytest

from harness import eventually
from qyard import State, make_job
from qyard.model.efficiency import efficiency
from qyard.model.spec import JobSpec
from qyard.model.task import LIVE, Outcome, Owner, Share, Task, Usage

G = 1 << 30


def advice(state="completed", seconds=600, cpus=1, busy=1, memory=0, peak=3 * G, limit=0):
    task = Task(
        job=1,
        order=1,
        owner=Owner("", "alice", 1, 1),
        spec=JobSpec(name=b"a", directory=b"/", time_limit=limit),
        payload=b"",
        submitted=0,
        started=1,
        state=State(state),
        allocation=(Share("n1", cpus, memory),),
        usage=Usage(busy * seconds, 0, peak),
        outcome=None if state in LIVE else Outcome(State(state), 1 + seconds),
    )
    return "; ".join(efficiency(task, 1 + seconds).advice)


@pytest.mark.parametrize(
    ("run", "words"),
    [
        ({"memory": 64 * G}, "asked for 64G of memory, used 3G; 4G would do"),
        ({"memory": 64 * G, "state": "running"}, "asked for 64G of memory, used 3G so far"),
        ({"memory": 64 * G, "state": "timeout"}, "asked for 64G of memory, used 3G"),
        (
            {"memory": G, "state": "out_of_memory", "seconds": 1},
            "asked for 1G of memory and needed more",
        ),
        ({"cpus": 8}, "asked for 8 CPUs, kept 1.0 busy on average"),
        ({"busy": 4}, "asked for 1 CPU, but kept 4.0 busy"),
        ({"limit": 86400}, "asked for 1d, ran for 10m; a closer limit can get it started sooner"),
        ({"memory": 4 * G, "cpus": 4, "busy": 3, "limit": 3600}, ""),
        ({"memory": G, "peak": G // 100, "busy": 0.01}, ""),
        ({"memory": 64 * G, "cpus": 8, "seconds": 59}, ""),
        ({"memory": 64 * G, "cpus": 8, "state": "failed"}, ""),
        ({"memory": 64 * G, "cpus": 8, "state": "running", "seconds": 200}, ""),
    ],
)
def test_advice_is_given_only_where_the_run_shows_enough(run, words):
    assert advice(**run) == words


def test_the_client_show_and_seff_agree_on_a_running_job_and_an_ended_one(common):
    client, slurm = common.client, common.dialect("slurm")
    hog = "import time; held = b'x' * %d; time.sleep(600)"
    job = client.submit(make_job([sys.executable, "-c", hog % 2**26], memory="1G", hold=True))
    assert client.efficiency(job) == [] and common.json("show", job)["efficiency"] is None
    assert "not available for jobs in the PENDING state" in slurm.ok("seff", job)
    client.release(job)
    eventually(lambda: any(each.peak_memory > 2**26 for each in client.efficiency(job)))
    assert "State: RUNNING\nCores: 1\nCPU Utilized: " in slurm.ok("seff", job)
    client.cancel(job)
    client.wait(job)

    (used,) = client.efficiency(job)
    assert common.json("show", job)["efficiency"]["memory_share"] == used.peak_memory / G
    assert f"Memory Efficiency: {used.memory_share:.2%} of 1.00 GB" in slurm.ok("seff", job)
    assert f"({used.memory_share:.0%} of 1G)" in common.ok("qyard", "show", job)
    assert slurm.fails("seff", "999") == "Job not found.\n"
    assert "give one job" in slurm.fails("seff", "")

    greedy = client.submit(make_job([sys.executable, "-c", hog % 2**28], memory="64M"))
    client.wait(greedy)
    words = "it asked for 64M of memory and needed more"
    assert re.search(f"advice +{words}", common.ok("qyard", "show", greedy))
    assert f"Advice: {words}" in slurm.ok("seff", greedy)
