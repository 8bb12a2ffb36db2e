import gzip
import json
import re
from base64 import b64decode
from xml.etree import ElementTree

import pytest

from harness import ROOT, SHARED, require
from qyard.model.changes import Site
from qyard.model.site import Machine, Node, Queue
from qyard.model.spec import JobSpec
from qyard.model.task import Owner
from qyard.sim.replay import Replay, cluster_for
from qyard.sim.workload import Arrival, Workload

KTH = SHARED / "traces/KTH-SP2-1996.swf.gz"


def log(*jobs, header="; MaxProcs: 4\n"):
    """Each is its submit time, run time, size, requested time and user."""
    line = "{} {} -1 {} {size} -1 -1 {size} {} -1 1 {} 1 -1 -1 -1 -1 -1\n"
    return header + "".join(
        line.format(number, at, run, limit, user, size=size)
        for number, (at, run, size, limit, user) in enumerate(jobs, 1)
    )


GAP = log((0, 100, 2, 100, 1), (1, 100, 4, 100, 2), (2, 50, 2, 60, 3))
"""The last job fits in the gap before the second."""


@pytest.fixture
def simulate(unstarted):
    def run(text, *options):
        return unstarted.json("simulate", unstarted.write("log.swf", text), *options)

    return run


def trace(path):
    require(path.exists(), f"needs {path}")
    return path


def test_policies_side_by_side(simulate, unstarted):
    unstarted.write("sched_config", "strict_fifo: true ALL\n")
    unstarted.write("off.yaml", "settings:\n  backfill: off\n  sort: submitted\n")
    options = ("--policy", "fcfs", "--policy", "easy", "--settings", "sched_config")

    fcfs, easy, strict, off = simulate(GAP, *options, "--settings", "off.yaml")

    assert (fcfs["mean_wait"], fcfs["max_wait"], fcfs["utilisation"]) == (99, 198, 0.7)
    assert (easy["mean_wait"], easy["max_wait"], easy["utilisation"]) == (33, 99, 0.875)
    assert easy["mean_bounded_slowdown"] == pytest.approx((1 + 1.99 + 1) / 3)
    assert strict["mean_wait"] == off["mean_wait"] == 99
    assert simulate(GAP, "--policy", "easy", "--set", "backfill=off")["mean_wait"] == 99
    assert not unstarted.home.exists()


def test_the_scheduler_never_sees_a_true_run_time(simulate):
    modest = log((0, 100, 2, 100, 1), (1, 100, 4, 100, 2), (2, 50, 2, 500, 3))

    assert simulate(modest, "--policy", "easy")["max_wait"] == 198


def test_a_log_runs_on_a_pool_and_by_the_calendar(simulate):
    noon = "; MaxProcs: 4\n; UnixStartTime: 1893499200\n; TimeZoneString: UTC\n"
    jobs = log((0, 100, 8, 100, 1), (0, 100, 3, 100, 1), header=noon.replace("4", "8", 1))
    kept = "dedicated_time=2030-01-01T12:01/2030-01-01T13:00"

    found = simulate(jobs, "--set", "resource.size=6", "--set", kept)

    assert (found["jobs"], found["max_wait"]) == (1, 3600)
    assert found["not_run"] == {"refused, too much resource": 1}


def test_the_accounts_of_a_settings_file_bind_the_users_of_a_log(simulate, unstarted):
    unstarted.write(
        "site.yaml",
        "accounts:\n  lab:\n    limits: {running.jobs: 1}\nusers:\n  user1:\n    accounts: [lab]\n",
    )
    jobs = log((0, 100, 1, 100, 1), (0, 100, 1, 100, 1), (0, 100, 1, 100, 2))

    free, bound = simulate(jobs, "--policy", "default", "--settings", "site.yaml")

    assert (free["max_wait"], bound["max_wait"]) == (0, 100)


@pytest.mark.parametrize(("preempt", "ended"), [("suspend", 110), ("requeue", 140)])
def test_a_job_that_makes_way_still_does_all_its_work(preempt, ended):
    def arrival(at, queue, run_time):
        spec = JobSpec(name=b"job", directory=b"/", queue=queue, time_limit=200, rerunnable=True)
        return Arrival(at, Owner("log", queue, len(queue), 1), spec, run_time)

    queues = {"batch": Queue("batch", preempt=preempt), "urgent": Queue("urgent", priority=1)}
    site = Site(queues, {"n": Node(Machine("n", 1, 1 << 30, ""))})
    workload = Workload("", site, [arrival(0, "batch", 100), arrival(30, "urgent", 10)])

    runs = Replay(cluster_for(workload)).run(workload.arrivals, print).runs

    assert [(run.ended, run.run_time) for run in runs] == [(40, 10), (ended, 100)]


def test_what_is_left_out_is_counted_by_cause(unstarted):
    flawed = log((0, 0, 1, 9, 1), (0, 5, 9, 9, 1), (0, 5, 1, -1, 1), (-1, 5, 1, 9, 1), header="")
    text = f"\ufeff;Acknowledge: A. Centre\n{GAP}{flawed}1 2 3\n\n{GAP[14:-4]}".replace(
        "\n", "\r\n"
    )
    (unstarted.directory / "log").write_bytes(gzip.compress(text.encode()))

    shown = unstarted.ok("qyard", "simulate", "log")

    assert re.search(r"^default +5 ", shown, re.MULTILINE)
    assert shown.splitlines()[-6:] == [
        "Log provided by A. Centre.",
        "Left out 2 lines: not a record of 18 numbers (line 10, 14).",
        "Left out 1 line: no run time (line 6).",
        "Left out 1 line: larger than the machine (line 7).",
        "Left out 1 line: no requested time (line 8).",
        "Left out 1 line: no submit time (line 9).",
    ]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"a,b\n1,2\n", "line 1 does not have 18 numbers"),
        (log((0, 1, 1, 1, 1), header="").encode(), "give the size with --processors"),
        (gzip.compress(GAP.encode())[:-12], "cannot be decompressed"),
        (GAP.encode("utf-16"), "not text in ASCII or UTF-8"),
        (gzip.compress(b"1" * (1 << 20)), "line 1 is too long"),
    ],
    ids=range(5),
)
def test_a_file_that_is_no_log_is_refused(unstarted, content, message):
    (unstarted.directory / "log").write_bytes(content)

    assert message in unstarted.fails("qyard", "simulate", "log")


def test_the_report_has_plots_and_needs_no_other_file(simulate, unstarted):
    header = "; Computer: <script>\n; Acknowledge: A & B\n"
    simulate(header + GAP, "--policy", "fcfs", "--policy", "easy", "--report", "r.html")

    page = unstarted.read("r.html")
    assert "&lt;script&gt;" in page and "<script" not in page and "A &amp; B" in page
    sources = re.findall(r'(?:src|href)="([^"]*)"', page)
    assert len(sources) == 4
    for source in sources:
        plot = ElementTree.fromstring(b64decode(source.removeprefix("data:image/svg+xml;base64,")))
        assert "easy" in "".join(plot.itertext())


def test_the_example_site_is_a_policy(simulate):
    found = simulate(GAP, "--settings", ROOT / "examples/cplant", "--set", "prime_queue=batch")

    assert found["jobs"] == 3


def test_the_history_is_replayed_on_the_clusters_own_nodes_and_queues(unstarted):
    unstarted.ok("qyard", "up", "--nodes", "2", "--cpus", "1")
    unstarted.client.create_queue("narrow", {"run_limit": 1})
    jobs = [
        unstarted.submit("--queue", "narrow", "--array", "1-3", "--", "sleep", "0.2"),
        unstarted.submit("--nodes", "2", "--", "true"),
    ]
    unstarted.ok("qyard", "cancel", unstarted.submit("--hold", "--", "true"))
    unstarted.ok("qyard", "wait", *jobs)

    found = unstarted.json("simulate", "--history", "1h")

    assert (found["policy"], found["jobs"], found["not_run"]) == ("current", 4, {})
    assert found["max_wait"] >= 0.4
    assert found["skipped"] == [{"reason": "never ran", "count": 1, "lines": []}]


def test_a_log_without_requested_times_matches_the_reference(unstarted):
    nasa = trace(SHARED / "traces/NASA-iPSC-1993-3.1-cln.swf.gz")

    found = unstarted.json("simulate", nasa, "--policy", "fcfs")

    assert (found["jobs"], found["max_wait"], round(found["mean_wait"], 1)) == (18066, 23753, 8.1)


def test_the_default_shortens_the_waits_of_kth(unstarted):
    command = ("qyard", "simulate", trace(KTH), "--json", "--policy")
    runs = [unstarted.popen(*command, policy) for policy in ("fcfs", "easy", "default")]
    fcfs, easy, default = (json.loads(run.communicate()[0]) for run in runs)

    assert fcfs["jobs"] == easy["jobs"] == default["jobs"] == 28481
    assert fcfs["mean_bounded_slowdown"] == pytest.approx(6814.97, abs=0.01)
    assert easy["mean_bounded_slowdown"] == pytest.approx(92.6, rel=0.03)
    assert easy["mean_wait"] == pytest.approx(6834.6, rel=0.03)
    assert default["mean_bounded_slowdown"] <= 48
    assert default["max_wait"] <= 1.5 * easy["max_wait"]
    assert default["utilisation"] >= 0.99 * easy["utilisation"]
    assert default["credit"] == "Lars Malinowsky"
