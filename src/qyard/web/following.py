"""The routes that read a job's output, and that stream changes as they happen."""

import time
from codecs import getincrementaldecoder
from collections.abc import Iterator
from contextlib import ExitStack
from threading import Event
from typing import Annotated

from msgspec import Meta, Struct

from qyard.client.feed import Update
from qyard.client.job_json import EventView, JobView
from qyard.client.logs import LogPiece
from qyard.client.summary import event_json, summaries
from qyard.model import bounds, output
from qyard.model.indices import parse_ref
from qyard.web.endpoints import EVENT_STREAM, Call, Endpoint, Stream
from qyard.web.jobs import JOB, ref_of
from qyard.web.shapes import Given

_IDLE_SECONDS = 15
"""So that proxies keep a stream open."""
_LOG_IDLE_SECONDS = 1
"""Only between two pieces can a log's reader notice that nobody listens any more."""

_Offset = Annotated[
    int,
    Meta(ge=-bounds.SIZE_BYTES, le=bounds.SIZE_BYTES, description="Bytes; below 0, from the end"),
]
_Batch = list[tuple[str, object]]


class LogStart(Given):
    stream: output.Stream = "stdout"
    offset: _Offset = 0


class LogRange(LogStart):
    limit: Annotated[int, Meta(ge=0, le=bounds.HTTP_LOG_BYTES)] = bounds.HTTP_LOG_BYTES


class LogText(Struct):
    """Bytes that are not UTF-8 become U+FFFD. Read on from `next_offset`."""

    text: str
    offset: int
    next_offset: int
    size: int
    path: str
    exists: bool


class Following(Given):
    job: Annotated[tuple[str, ...], Meta(description="Their whole history, until they end")] = ()
    user: tuple[str, ...] = ()
    rows: Annotated[bool, Meta(description="Also send each row that changes")] = False


def _text(piece: LogPiece, held: bytes = b"", *, final: bool = False) -> tuple[LogText, bytes]:
    """With the start of a character that the piece cuts in two."""
    decoder = getincrementaldecoder("utf-8")("replace")
    text, rest = decoder.decode(held + piece.data, final), decoder.getstate()[0]
    span = (piece.offset - len(held), piece.end - len(rest))
    return LogText(text, *span, piece.size, piece.path, piece.exists), rest


def _log(call: Call) -> LogText:
    wanted: LogRange = call.query
    with call.client.log(ref_of(call), wanted.stream) as log:
        piece = log.read(wanted.offset, wanted.limit)
    return _text(piece, final=piece.end >= piece.size or len(piece.data) < 4)[0]


def _follow_log(call: Call) -> Stream:
    wanted: LogStart = call.query
    client, closed = call.client.another(), Event()
    with ExitStack() as opened:
        log = opened.enter_context(opened.enter_context(client).log(ref_of(call), wanted.stream))
        start = log.read(wanted.offset, 0).offset  # So that a refusal has its status.
        kept = opened.pop_all()

    def batches() -> Iterator[_Batch]:
        with kept:
            held = b""
            for piece in log.follow(start, _LOG_IDLE_SECONDS):
                if closed.is_set():
                    return
                text, held = _text(piece, held)
                yield [("log", text)] * bool(text.text)
        yield [("end", {})]

    return Stream(batches(), closed.set)


def _events(call: Call) -> Stream:
    wanted: Following = call.query
    jobs = list(map(parse_ref, wanted.job)) or None
    feed = call.client.follow(jobs, users=wanted.user, idle=_IDLE_SECONDS)

    def batch(update: Update) -> _Batch:
        rows = summaries(update.tasks if wanted.rows else (), by_task=True)
        signs = (("missed", update.missed), ("site", update.site_changed))
        return [
            *((name, {}) for name, happened in signs if happened),
            *(("job", event_json(event)) for event in update.events),
            *(("row", row.to_json(time.time())) for row in rows),
        ]

    def batches() -> Iterator[_Batch]:
        yield from map(batch, feed)
        yield [("end", {})]

    return Stream(batches(), feed.close)


ENDPOINTS = [
    Endpoint(
        "GET", f"{JOB}/log", _log, "A part of a task's output, for its owner", LogText, LogRange
    ),
    Endpoint(
        "GET",
        f"{JOB}/log/stream",
        _follow_log,
        "A task's output as it grows: the events log and end",
        {"log": LogText},
        LogStart,
        media_type=EVENT_STREAM,
    ),
    Endpoint(
        "GET",
        "/api/v1/events",
        _events,
        "Changes as they are committed: the events job, row, site, missed and end",
        {"job": EventView, "row": JobView},
        Following,
        media_type=EVENT_STREAM,
    ),
]
