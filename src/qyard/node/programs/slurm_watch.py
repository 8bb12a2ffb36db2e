"""Watches all of one user's jobs in a real Slurm, with one squeue a look, until there is news."""

import binascii
import os
import signal
import time
from collections.abc import Iterator
from contextlib import suppress
from itertools import groupby
from typing import Any

import msgspec

from qyard.formats import hostlist
from qyard.model import overflow, templates
from qyard.model.errand import ANSWER_BYTES
from qyard.model.errors import QyardError
from qyard.model.indices import Indices
from qyard.model.overflow import News, Sighting, Watch, Watched
from qyard.model.spec import unpack_environment
from qyard.model.task import LIVE, State
from qyard.model.text import printable
from qyard.node.errand import request_of
from qyard.node.slurm import records
from qyard.node.slurm.records import Record, Records
from qyard.node.slurm.shell import Shell, quote
from qyard.wire.shepherd import Run

_SLOWING = 1.5
_MISSING_SECONDS = 5
"""Accounting may lag, and an sbatch whose connection broke may still be at work."""
_UNRECORDED_SECONDS = 600
"""For the end of a job that the queue has forgotten, and that accounting still shows as live."""
_NODES_NAMED = 500
_IDS_A_CALL = 2000
_UNKNOWN = Record(0, State.PENDING)


def main(run: Run) -> bytes:
    # The engine asks for an early end with this signal, which is taken only between two looks.
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])
    watch = request_of(run, Watch)
    try:
        with Shell(watch.slurm, unpack_environment(run.payload.environment)) as shell:
            return msgspec.msgpack.encode(News(_Watcher(shell, watch).until_news()))
    except QyardError as error:
        return msgspec.msgpack.encode(News(problem=printable(str(error))))


class _Watcher:
    def __init__(self, shell: Shell, watch: Watch) -> None:
        self._shell, self._watch = shell, watch
        self._tasks = {
            (job.tag, index): (job, run)
            for job in watch.jobs
            for run in job.runs
            for index in run.indices.expand()
        }
        self._missing_since: dict[tuple[str, int], float] = {}
        self._fetched: set[bytes] = set()

    def until_news(self) -> list[Sighting]:
        pause, deadline = self._watch.pause, time.monotonic() + overflow.WATCH_SECONDS
        while not (news := self._fitting(self._look())) and time.monotonic() < deadline:
            if signal.sigtimedwait([signal.SIGUSR1], pause):
                break
            pause = min(pause * _SLOWING, self._watch.slurm.poll_time)
        return news

    def _look(self) -> Records:
        """Those that differ from what the engine knows."""
        found = records.in_queue(self._shell, {job.tag for job in self._watch.jobs})
        self._cancel(found)
        if missing := self._tasks.keys() - found.keys():
            found |= self._account_for(missing)
        news = {}
        for key, (_, run) in self._tasks.items():
            if (record := found.get(key)) and _seen(record) != run.seen:
                news[key] = record
        return news

    def _cancel(self, found: Records) -> None:
        """By what the tag leads to, since a Slurm that has lost its state gives ids out again."""
        names: list[str] = []
        for job in self._watch.jobs:
            wanted = [index for run in job.runs if run.cancel for index in run.indices.expand()]
            live = {i: it for i in wanted if (it := found.get((job.tag, i))) and it.state in LIVE}
            if all(run.cancel for run in job.runs):
                names += {str(record.job) for record in live.values()}
            else:
                names += (f"{record.job}_{index}" for index, record in live.items())
        for start in range(0, len(names), _IDS_A_CALL):
            self._shell.call("scancel", "--quiet", *names[start : start + _IDS_A_CALL])

    def _account_for(self, missing: set[tuple[str, int]]) -> Records:
        jobs = {tag: self._tasks[tag, index][0] for tag, index in missing}
        ids = ",".join(str(job.job) for job in jobs.values() if job.job)
        names = ",".join(tag for tag, job in jobs.items() if not job.job)
        age = time.time() - min(job.transfer.submitted for job in jobs.values()) + 86400
        by_name = (f"--name={names}", f"--starttime=now-{age:.0f}seconds")
        recorded: Records = {}
        for selection in [(f"--jobs={ids}",)] * bool(ids) + [by_name] * bool(names):
            if (told := records.in_accounting(self._shell, jobs, *selection)) is None:
                return {}
            recorded |= told
        found, now = {}, time.monotonic()
        for key in missing:
            (job, run), record = self._tasks[key], recorded.get(key)
            waited = now - self._missing_since.setdefault(key, now)
            if record and (record.state not in LIVE or not job.job):
                found[key] = record
            elif run.cancel and (job.job or waited >= _MISSING_SECONDS):
                found[key] = Record(job.job, State.CANCELLED)
            elif waited >= (_UNRECORDED_SECONDS if record else _MISSING_SECONDS):
                detail = "is no longer known to Slurm, and its end is not on record there"
                found[key] = Record(job.job, State.LOST, detail) if job.job else _UNKNOWN
        return found

    def _fitting(self, news: Records) -> list[Sighting]:
        """As many as an answer holds. The next watch tells of the rest."""
        sightings, room = [], ANSWER_BYTES - 100
        for sighting in self._sightings(news):
            if (room := room - len(msgspec.msgpack.encode(sighting))) < 0:
                break
            sightings.append(sighting)
        return sightings

    def _sightings(self, news: Records) -> Iterator[Sighting]:
        def likeness(key: tuple[str, int]) -> object:
            """Neighbours that wait alike stay one row."""
            return (key[0], news[key]) if key in news and not news[key].nodes else key

        for _, group in groupby(self._tasks, likeness):
            keys = list(group)
            if record := news.get(keys[0]):
                job, first = self._tasks[keys[0]][0], keys[0][1]
                nodes = tuple(hostlist.expand(record.nodes)[:_NODES_NAMED]) if record.nodes else ()
                named: dict[str, Any] = {"nodes": nodes}
                has_run = nodes and record.state not in LIVE
                yield Sighting(
                    job.transfer,
                    Indices(first, keys[-1][1]),
                    _seen(record),
                    remark=self._fetch_outputs(job, first, nodes[0]) if has_run else "",
                    **record._replace(detail=printable(record.detail))._asdict() | named,
                )

    def _fetch_outputs(self, job: Watched, index: int, node: str) -> str:
        known: templates.Facts = {
            b"index": index,
            b"host": node.encode(),
            b"first_host": node.encode(),
        }
        paths = {templates.expand(template, known) for template in job.outputs} - self._fetched
        self._fetched |= paths
        problems = ((path, _fetch(self._shell, path, job.appends)) for path in sorted(paths))
        where = self._shell.slurm.ssh
        return "; ".join(
            f"its output stays in {where}:{printable(self._shell.there(path))[:300]}: {problem}"
            for path, problem in problems
            if problem
        )


def _seen(record: Record) -> str:
    return overflow.UNKNOWN if record is _UNKNOWN else printable(record.seen)[:200]


def _fetch(shell: Shell, path: bytes, appends: bool) -> str:
    """Unless both hosts see the same directory. Returns what went wrong."""
    if os.path.exists(path) and not os.path.isfile(path):
        return ""
    name = b".qyard-%s" % os.urandom(8).hex().encode()
    draft, remote = os.path.join(os.path.dirname(path), name), shell.there(path)
    try:
        os.makedirs(os.path.dirname(path), exist_ok=True)
        with open(draft, "xb") as file:
            if not shell.run(b"test -e %s" % quote(os.path.dirname(remote) + b"/" + name)).status:
                return ""
            if appends and os.path.exists(path):
                return "it would replace the file that it was to be appended to"
            errors: list[OSError] = []

            def keep(line: bytes) -> None:
                try:
                    file.write(binascii.a2b_base64(line))
                except OSError as error:  # The rest of the reply must still be read.
                    errors[:] = [error]

            reply = shell.run(b"base64 -w 65536 -- %s" % quote(remote), keep)
            if errors:
                raise errors[0]
            if reply.status:
                return reply.complaint
        os.rename(draft, path)
    except OSError as error:
        return str(error.strerror)
    finally:
        with suppress(OSError):
            os.unlink(draft)
    return ""
