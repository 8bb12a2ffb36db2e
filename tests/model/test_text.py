"""Users' bytes in templates, environments and messages."""

import os

from hypothesis import given
from hypothesis import strategies as st

from qyard.model.spec import pack_environment, unpack_environment
from qyard.model.templates import expand, expand_path, literal
from qyard.model.text import printable, quoted, suggestion

PIECES = [b"{", b"}", b"{{}", b"job", b"{name}", b":3", b"/", b"\xff", b"\n", b"%s", b"\\1"]
tricky = st.lists(st.sampled_from(PIECES), max_size=8).map(b"".join)


@given(tricky, tricky)
def test_literal_text_and_the_values_of_facts_are_never_expanded(text, name):
    template = literal(text) + b"{name}" + literal(text)
    assert expand(template, {b"name": name, b"job": 7}) == text + name + text


def test_numbers_are_padded_and_unknown_facts_stay_as_written():
    assert expand(b"{job:3}-{job}-{other}-{", {b"job": 12}) == b"012-12-{other}-{"


@given(tricky)
def test_a_name_cannot_lead_an_output_file_into_another_directory(name):
    path = expand_path(b"{name}.out", b"/work", {b"name": name})
    assert os.path.dirname(path) == b"/work"


without_nul = st.binary(max_size=9).map(lambda text: text.replace(b"\0", b"\n"))


@given(st.dictionaries(without_nul.filter(lambda name: name and b"=" not in name), without_nul))
def test_an_environment_survives_packing(variables):
    assert unpack_environment(pack_environment(variables)) == variables


@given(st.binary() | st.lists(st.integers(0, 0x10FFFF).map(chr)).map("".join))
def test_nothing_printable_can_act_on_a_terminal(text):
    for shown in (printable(text), quoted(text, 5)):
        assert shown.isprintable()
        assert printable(shown) == shown


def test_ordinary_text_is_left_alone_and_the_rest_stays_legible():
    assert printable("naïve 実験 'x'".encode()) == "naïve 実験 'x'"
    assert printable(b"a\n\x1b[0m\xff\xe2\x80\xae") == "a\\n\\x1b[0m\\xff\\u202e"
    assert suggestion("bacth", ["batch", "long"]) == " (did you mean batch?)"
