"""The fault campaign's audit finds each kind of breach."""

import sys

import pytest

from harness import ROOT
from qyard.model.task import State

sys.path.append(str(ROOT))

from benchmarks.campaign.audit import Note, Row, Submitted, breaches

ONE = [Submitted("a", 1, rerunnable=True, job=1)]
DONE = [Row(1, "a", 0, State.COMPLETED)]
RAN = "start a.0 0 n, end a.0 0 n"


@pytest.mark.parametrize(
    ("submitted", "rows", "ledger", "expected"),
    [
        (ONE, DONE, RAN, []),
        (ONE, DONE, "start a.0 0 n, start a.0 1 m, end a.0 1 m", []),
        ([Submitted("a", 1, rerunnable=True, error="unanswered")], [], "", []),
        ([Submitted("a", 1, rerunnable=True, error="no")], DONE, RAN, ["accepted though refused"]),
        (ONE, [], "", ["lost"]),
        (ONE, DONE, "", ["never ran"]),
        (ONE, [*DONE, Row(2, "a", 0, State.COMPLETED)], RAN, ["accepted twice"]),
        (ONE, DONE, f"{RAN}, {RAN}", ["started twice"]),
        (ONE, DONE, "start a.0 0 n, overlap a.0 1 m, start a.0 1 m, end a.0 1 m", ["overlap"]),
        (ONE, [Row(1, "a", 0, State.RUNNING)], RAN, ["not ended"]),
        (ONE, [Row(1, "a", 0, State.LOST)], "start a.0 0 n", ["failed without cause"]),
        (
            [*ONE, Submitted("b", 1, rerunnable=False, parent="a", job=2)],
            [*DONE, Row(2, "b", 0, State.COMPLETED)],
            "start a.0 0 n, start b.0 0 n, end a.0 0 n, end b.0 0 n",
            ["too early"],
        ),
    ],
)
def test_a_planted_breach_is_found(submitted, rows, ledger, expected):
    notes = [Note(*line.split()) for line in ledger.split(", ") if line]

    found = breaches(submitted, rows, notes, struck={"n"})

    assert [each.partition(":")[0] for each in found] == expected
