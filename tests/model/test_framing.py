from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from qyard.model import bounds
from qyard.model.errors import QyardError
from qyard.wire.framing import Unpacker, pack
from qyard.wire.stream import Data

messages = st.builds(Data, st.integers(0, 2), st.integers(-1, 9), st.binary(max_size=40))


@given(st.lists(messages, max_size=5), st.integers(1, 30))
def test_messages_arrive_whole_and_in_order_however_the_bytes_are_cut(sent, piece):
    stream, unpacker, received = b"".join(map(pack, sent)), Unpacker(Data), []
    for start in range(0, len(stream), piece):
        unpacker.feed(stream[start : start + piece])
        received += iter(unpacker.pop, None)

    assert (received, unpacker.buffered) == (sent, 0)


@given(messages, st.integers(0, 99), st.binary(min_size=1, max_size=3))
def test_a_damaged_frame_gives_a_message_of_the_right_type_or_a_refusal(message, at, damage):
    frame, unpacker = pack(message), Unpacker(Data)
    at %= len(frame)
    unpacker.feed(frame[:at] + damage + frame[at + len(damage) :])
    with suppress(QyardError):
        assert isinstance(unpacker.pop(), Data | None)


def test_an_oversized_frame_is_neither_sent_nor_waited_for():
    with pytest.raises(QyardError, match="larger than the limit"):
        pack(bytes(bounds.FRAME_BYTES))

    unpacker = Unpacker(Data)
    unpacker.feed(pack(None)[:4] + (bounds.FRAME_BYTES + 1).to_bytes(4))
    with pytest.raises(QyardError, match="larger than the limit"):
        unpacker.pop()
