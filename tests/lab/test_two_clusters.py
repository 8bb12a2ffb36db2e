"""Jobs between two clusters that share no file, while servers die and the link is cut."""

import json
import random
import time

import pytest
from pairs import Pair

from harness import eventually

pytestmark = [pytest.mark.usefixtures("able"), pytest.mark.xdist_group("lab")]

JOBS, WAVES, SEED = 500, 10, 9
# The ledger is in the home directory on the far side, where the job starts.
JOB = """#!/bin/sh
echo "$QYARD_JOB_ID" >>ledger
seq -f "$QYARD_JOB_ID line %g" "$1"
echo "$QYARD_JOB_ID done" >&2
"""
SUBMIT = """
import sys, qyard
sizes = sys.argv[1:]
script = open("../job", "rb").read()
jobs = [
    qyard.make_job([size], script=script, queue="out", stdout=b"{job}.out", stderr=b"{job}.err")
    for size in sizes
]
print(*qyard.Client().submit_many(jobs))
"""


@pytest.fixture(scope="module")
def pair(qyard_module_lab, tmp_path_factory):
    return Pair(qyard_module_lab, tmp_path_factory.mktemp("pair"))


def server_of(lab):
    return json.loads(lab.controller.qyard("status", "--json"))["server"]["pid"]


def test_each_of_500_jobs_runs_once_and_its_output_arrives_whole(pair):
    chance, sizes, in_doubt = random.Random(SEED), {}, 0
    pair.home.controller.qyard("queue", "set", "out", "--run-limit", "2")
    pair.alice("mkdir", "only-here")
    (pair.files / "job").write_text(JOB)
    python = pair.home.record.surroundings.python
    faults = [{"home", "away", "link"}, {"home"}, {"away"}, {"link"}, {"home", "away"}] * 2
    chance.shuffle(faults)
    for broken in faults[:WAVES]:
        wave = [chance.choice((1, 50, 5000)) for _ in range(JOBS // WAVES)]
        if "link" in broken and chance.random() < 0.5:  # The first offers vanish.
            pair.cut()
        labs = [lab for lab in (pair.away, pair.home) if lab.name in broken]
        servers = [(lab, server_of(lab)) for lab in labs]
        ids = pair.alice(python, "-c", SUBMIT, *wave, cwd="/home/alice/only-here").split()
        sizes |= zip(ids, wave, strict=True)
        # These pauses wait for nothing: they only scatter the faults over the hand-overs.
        time.sleep(chance.uniform(0, 0.1))
        if "link" in broken:
            pair.cut()
        for lab, pid in servers:
            lab.controller.output("sh", "-c", f"kill -9 {pid}")
        time.sleep(chance.uniform(0, 1))
        if "home" not in broken:
            in_doubt += pair.alice("qyard", "jobs", "--json").count('"reason": "routing"')
        for lab in labs:
            lab.controller.qyard("up")
        pair.heal()
        pair.await_link()

    pair.alice("qyard", "wait", "--timeout", "10m", *sizes, timeout=660)

    assert in_doubt, "no fault came in the middle of a hand-over"
    ran = (pair.away.hub.homes / "alice" / "ledger").read_text().split()
    assert sorted(ran) == sorted(f"{job}.home" for job in sizes)
    assert len(ran) == JOBS
    for job, size in sizes.items():
        lines = "".join(f"{job}.home line {number}\n" for number in range(1, size + 1))
        assert (pair.files / "only-here" / f"{job}.out").read_text() == lines
        assert (pair.files / "only-here" / f"{job}.err").read_text() == f"{job}.home done\n"
    eventually(lambda: not json.loads(pair.away.controller.qyard("peer", "--json"))[0]["jobs_here"])


def test_a_link_that_is_cut_is_noticed_and_jobs_go_the_other_way_too(pair):
    def at_away(*argv):
        return pair.away.login.output(*argv, user="alice")

    pair.cut()
    job = at_away("qyard", "submit", "-q", "@home", "--", "echo", "back").strip()
    eventually(lambda: "home is unreachable" in at_away("qyard", "why", job))
    pair.heal()

    at_away("qyard", "wait", job)
    assert at_away("qyard", "logs", job) == "back\n"
    assert json.loads(pair.alice("qyard", "show", f"{job}.away", "--json"))["state"] == "completed"
