"""Seeded histories of faults, and planted bugs that show that the audit would notice."""

import os
import subprocess
import sys
from collections import Counter

import pytest
from simulation.audit import ENDLESS, EXCEEDED, LOST, TWICE
from simulation.faults import Faults
from simulation.history import live
from simulation.kernel import Violation

from harness import ROOT
from qyard.engine import attempts, membership
from qyard.node.lanes import Lanes
from qyard.node.record import Record, RecordFile
from qyard.policy.meters import Meters
from qyard.server.core import Core


def test_the_cluster_survives_every_kind_of_fault():
    met = sum((live(seed).faults for seed in range(1, 17)), Counter())

    assert len(met) == 16, met


def test_a_seed_gives_the_same_history_in_every_process():
    code = "from simulation.history import live; print([live(n).digest for n in (2, 3)])"
    digests = [live(seed).digest for seed in (2, 3)]
    for hash_seed in "12":
        variables = os.environ | {"PYTHONHASHSEED": hash_seed, "PYTHONPATH": str(ROOT / "tests")}
        said = subprocess.check_output([sys.executable, "-c", code], env=variables, text=True)
        assert said == f"{digests}\n"
    assert digests[0] != digests[1]


async def reply_before_the_commit(core):
    pass


def forget_to_repeat_launches(cluster, machine, reports, reconcile=attempts.node_connected):
    reconcile(cluster, machine, reports)
    cluster.effects.launches.clear()


PLANTED = {
    "a reply precedes its commit": (
        (Core, "committed", reply_before_the_commit),
        Faults.kill_server_before_commit,
        (LOST, "the store lacks it"),
    ),
    "a record is not read back": (
        (RecordFile, "read", lambda _: Record()),
        Faults.kill_agent_at_record,
        (TWICE, "has run before"),
    ),
    "a lease is not waited out": (
        (membership, "lease_margin", lambda lease: -lease),
        Faults.kill_agent,
        (TWICE, "begins beside attempt"),
    ),
    "tasks that are sent ahead start at once": (
        (Lanes, "admits", lambda *_: True),
        Faults.step_clock,
        (EXCEEDED, "the node's CPUs"),
    ),
    "limits are not counted": (
        (Meters, "demands", lambda *_: []),
        Faults.step_clock,
        (EXCEEDED, "limit"),
    ),
    "a lost launch is not repeated": (
        (attempts, "node_connected", forget_to_repeat_launches),
        Faults.kill_server_after_commit,
        (ENDLESS, "job"),
    ),
}


def first_violation(fault, kind, words):
    for seed in range(1, 100):
        try:
            live(seed, kinds=[fault])
        except Violation as violation:
            if violation.kind == kind and words in str(violation):
                return seed, violation
    raise AssertionError("no seed noticed")


@pytest.mark.parametrize("bug", PLANTED)
def test_a_planted_bug_is_caught_and_its_seed_shows_it_again(bug, monkeypatch):
    change, fault, expected = PLANTED[bug]
    monkeypatch.setattr(*change)

    seed, violation = first_violation(fault, *expected)

    assert f"simulation {seed} " in violation.__notes__[0]
    with pytest.raises(Violation) as again:
        live(seed, kinds=[fault])
    assert str(again.value) == str(violation)
