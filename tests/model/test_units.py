import os
import signal
from datetime import datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from qyard.model import bounds, units
from qyard.model.errors import QyardError


def test_sizes_and_durations_mean_what_people_expect():
    sizes = {"512M": 512 << 20, "1.5gb": 3 << 29, "4 GiB": 4 << 30, "7B": 7, ".5k": 512, "0": 0}
    assert {text: units.parse_size(text) for text in sizes} == sizes
    assert units.parse_size("3", bare_unit=1 << 20) == 3 << 20

    durations = {"90": 90, "1:30": 90, "1h30m": 5400, "2 days": 172_800, "1-12:00:00": 129_600}
    durations |= {"0.2s": 1, "1.1h": 3960}
    assert {text: units.parse_duration(text) for text in durations} == durations


@given(st.integers(0, bounds.SIZE_BYTES))
def test_a_size_is_read_exactly_and_never_printed_larger_than_it_is(size):
    assert units.parse_size(f"{size}B") == size
    assert 0.9 * size <= units.parse_size(units.format_size(size)) <= size
    assert size <= units.parse_size(units.format_size(size, round_up=True)) <= 1.11 * size


@given(st.integers(10, 10239), st.sampled_from("MGT"))
def test_a_size_is_printed_as_it_was_written(tenths, prefix):
    text = f"{tenths / 10:g}{prefix}"
    size = units.parse_size(text)
    assert units.format_size(size) == units.format_size(size, round_up=True) == text


@given(st.integers(0, bounds.SECONDS))
def test_a_duration_reads_back_as_it_was_printed(seconds):
    assert units.parse_duration(units.format_duration(seconds)) == seconds


@given(
    st.text("0123456789.:-+ dhmsKGBTe\n\0٣²", max_size=12) | st.binary(max_size=5).map(os.fsdecode)
)
def test_any_text_gives_a_number_or_a_refusal_that_is_safe_to_print(text):
    parsers = units.parse_size, units.parse_duration, units.parse_integer, units.parse_signal
    for parse in (*parsers, units.parse_flag, lambda text: abs(units.parse_moment(text, 1e9))):
        try:
            assert parse(text) >= 0
        except QyardError as refusal:
            assert str(refusal).isprintable()


@pytest.mark.parametrize("text", ["", "-1", "1e3", "inf", "nan", "1_000", "5 ms", "1G2", "1:2:3:4"])
def test_what_only_looks_like_a_size_or_a_duration_is_refused(text):
    for parse in (units.parse_size, units.parse_duration):
        with pytest.raises(QyardError):
            parse(text)


def test_a_time_of_day_is_the_next_one():
    noon = datetime(2030, 1, 15, 12).timestamp()
    moments = {
        "+2h": "2030-01-15 14:00:00",
        "13:30": "2030-01-15 13:30:00",
        "8:00": "2030-01-16 08:00:00",
        "2030-02-01T08:00": "2030-02-01 08:00:00",
    }
    assert {
        text: units.format_moment(units.parse_moment(text, noon)) for text in moments
    } == moments


def test_a_signal_is_known_by_name_or_number():
    for known in signal.Signals:
        spellings = known.name, known.name[3:].lower(), str(int(known))
        assert set(map(units.parse_signal, spellings)) == {known}
        assert units.format_signal(known) == known.name
