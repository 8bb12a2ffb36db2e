"""The parts of a stream that do no I/O, and the trace."""

from hypothesis import given, settings
from hypothesis import strategies as st

from qyard.stream.escapes import Escape, Escapes
from qyard.stream.ledger import Ledger
from qyard.wire.stream import STDOUT, Data


@settings(derandomize=True, database=None, deadline=None)
@given(st.lists(st.sampled_from(["send", "deliver", "ack", "break"]), max_size=200))
def test_across_any_breaks_every_message_arrives_once_and_in_order(steps):
    sender, receiver = Ledger(), Ledger()
    sent, in_flight, arrived = [], [], []
    for step in (*steps, "break", *["deliver"] * len(steps), "ack"):
        if step == "send":
            sent.append(Data(STDOUT, 0, b"%d" % len(sent)))
            sender.record(sent[-1])
            in_flight.append(sent[-1])
        elif step == "deliver" and in_flight:
            arrived.append(in_flight.pop(0))
            receiver.received += 1
        elif step in ("ack", "break"):
            sender.confirm(receiver.ack().received)
            in_flight = list(sender.unconfirmed) if step == "break" else in_flight

    assert arrived == sent and not sender.unconfirmed


@settings(derandomize=True, database=None, deadline=None)
@given(st.lists(st.sampled_from([b"~", b".", b"?", b"\r", b"a"]), max_size=12))
def test_escapes_do_not_depend_on_how_keys_are_grouped(keys):
    def read(groups):
        escapes = Escapes("~")
        pieces = (piece for group in groups for piece in escapes.feed(group))
        return [
            each for piece in pieces for each in ([piece] if isinstance(piece, Escape) else piece)
        ]

    assert read(keys) == read([b"".join(keys)])


def test_a_trace_outlasts_its_job_only_as_the_setting_says(cluster):
    def kept():
        return sorted(path.parent.name for path in cluster.home.glob("spool/active_jobs/*/trace"))

    for keep in ("false", "error", "true"):
        cluster.client.configure("keep_active", keep)
        for command in ("true", "false"):
            cluster.run("qyard", "run", "--", command)

    assert kept() == ["4.1", "5.1", "6.1"]
    assert "exit status 1" in (cluster.home / "spool/active_jobs/4.1/trace").read_text()
