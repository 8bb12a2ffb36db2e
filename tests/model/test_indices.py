from contextlib import suppress
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from qyard.model.errors import QyardError
from qyard.model.indices import Indices, Ref, format_indices, normalise, parse_array, parse_ref

runs = st.builds(
    lambda first, length, step: Indices(first, first + length, step),
    st.integers(0, 60),
    st.integers(0, 60),
    st.integers(1, 12),
)
several = st.lists(runs, min_size=1, max_size=5)


def expand(some):
    return [index for run in some for index in run.expand()]


@given(runs, runs)
def test_the_overlap_of_two_runs_is_exactly_the_indices_in_both(left, right):
    common = left.overlap(right)
    expected = sorted(set(left.expand()) & set(right.expand()))

    assert (list(common.expand()) if common else []) == expected
    assert common is None or (common.count, common.last) == (len(expected), expected[-1])


@given(several)
def test_normalising_keeps_each_index_once_in_runs_that_do_not_interleave(given_runs):
    normal = normalise(given_runs)

    assert expand(normal) == sorted(set(expand(given_runs)))
    assert all(left.last < right.first for left, right in pairwise(normal))
    assert normalise(normal) == normal


@given(st.integers(1, 10**12), several, st.integers(0, 99))
def test_arrays_and_ids_read_back_as_they_were_printed(job, given_runs, throttle):
    normal = normalise(given_runs)

    assert parse_array(f"{format_indices(normal)}%{throttle}") == (normal, throttle)
    assert parse_ref(str(Ref(job, normal))) == Ref(job, normal)
    assert parse_ref(str(Ref(job))) == Ref(job)


def test_an_id_that_pbs_printed_is_understood():
    assert parse_ref("12[].hpc") == parse_ref("12.hpc")
    assert parse_ref("12[3].hpc") == parse_ref("12_3.hpc")


@given(st.text("0123456789-:,%_[] \n٣", max_size=12))
def test_any_text_gives_ascending_indices_or_a_refusal(text):
    for parse in (lambda: parse_array(text)[0], lambda: parse_ref(f"1_{text}").indices):
        with suppress(QyardError):
            assert all(0 <= run.first <= run.last and run.step > 0 for run in parse())


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "not a range"),
        ("1,,2", "not a range"),
        ("1-5%", "must be followed"),
        ("0-10000000", "at most 10,000,000 tasks"),
        ("2147483648", "index may be at most"),
        ("1-1000000,2-1000001", "overlap may hold at most"),
    ],
)
def test_an_array_out_of_bounds_is_refused_without_being_listed(text, cause):
    with pytest.raises(QyardError, match=cause):
        parse_array(text)
