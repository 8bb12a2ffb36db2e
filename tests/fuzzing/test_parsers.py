"""Every target of the fuzzer, on its samples and on mutations of them."""

import tempfile
from pathlib import Path

import pytest
from fuzzing import protocols, texts  # noqa: F401
from fuzzing.table import TARGETS
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from qyard.dialects import registry


@pytest.fixture(scope="module")
def directory():
    with tempfile.TemporaryDirectory(prefix="qyard-test-", dir="/dev/shm") as path:
        yield Path(path)


def mutated(sample, edits):
    for place, length, insertion in edits:
        at = place % (len(sample) + 1)
        sample = sample[:at] + insertion + sample[at + length :]
    return sample


@pytest.mark.parametrize("name", TARGETS)
def test_a_parser_accepts_its_samples_and_refuses_cleanly_what_it_cannot_read(name, directory):
    target = TARGETS[name]
    insertions = st.sampled_from(target.words) | st.binary(max_size=4)
    edit = st.tuples(st.integers(0, 1000), st.integers(0, 4), insertions)

    @settings(
        max_examples=100,
        derandomize=True,
        database=None,
        deadline=None,
        suppress_health_check=list(HealthCheck),
    )
    @given(st.builds(mutated, st.sampled_from(target.samples), st.lists(edit, max_size=4)))
    def survives(data):
        target.accepts(data, directory)

    for sample in target.samples:
        target.read(sample, directory)
    survives()


@pytest.mark.parametrize(
    ("name", "data"),
    [
        ("slurm-directives", b"#SBATCH -C a\x86"),
        ("slurm-directives", b"#SBATCH -w a\x86"),
        ("sge-directives", b"true\n#$ -@ a\0b"),
        ("policy-resource_group", b"la\x03b 1 root 1\nada 2 lab 1\n"),
        ("units", b"0\x1f"),
    ],
)
def test_what_once_ended_in_a_traceback_or_reached_the_terminal(name, data, directory):
    TARGETS[name].accepts(data, directory)


@pytest.mark.parametrize("dialect", texts.HEADERS)
def test_every_option_survives_awkward_values(dialect, directory):
    target, mark = TARGETS[f"{dialect}-directives"], texts.HEADERS[dialect][0].encode()
    values = (b"''", b"a\x86", b"a\x1b", b"9" * 25, "\u00b2".encode(), b"a\x86=1:\x86", b"=,:")
    for option in registry.load(dialect, "submission").GRAMMAR.options:
        for value in values if option.value else ():
            name = option.names.split()[-1].encode()
            between = b"=" if name.startswith(b"--") else b" "
            target.accepts(b"%s %s%s%s\ntrue\n" % (mark, name, between, value), directory)
