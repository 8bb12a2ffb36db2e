"""The site's program that may amend or refuse each job and each alteration: `submit_filter`."""

import asyncio
import json
import logging
import os
import time
from collections.abc import Awaitable, Callable, Sequence
from itertools import groupby
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from qyard.engine import access
from qyard.engine.cluster import Effects
from qyard.engine.edits import edited
from qyard.local.background import off_loop
from qyard.local.hook import Hook, HookError
from qyard.model import bounds
from qyard.model.access import Caller
from qyard.model.actions import Alter, Result
from qyard.model.changes import Changes
from qyard.model.errors import Cause, QyardError
from qyard.model.indices import Ref
from qyard.model.peering import Offer
from qyard.model.spec import JobSpec, Submission
from qyard.model.task import Owner, State
from qyard.model.text import printable, quoted
from qyard.model.validation import check_payload, check_spec
from qyard.server.core import Core

AMENDABLE = (
    *("queue", "account", "qos", "reservation", "priority", "nice", "start_after", "throttle"),
    *("cpus", "layout", "memory", "gpus", "gpu_type", "features", "resources", "exclusive"),
    *("time_limit", "cpu_time_limit", "nodes", "excluded_nodes", "rerunnable", "labels"),
)
"""Never who the job runs as, what it runs, or which files it touches."""

Control = Callable[[Caller, Alter, Sequence[Ref]], Awaitable[list[Result]]]

_OPTIONS = {"nodes": "on", "excluded_nodes": "not_on"}
"""The fields that it knows by the names of their options, as users do."""
_FIELDS = {_OPTIONS.get(field, field): field for field in AMENDABLE}
_AT_ONCE = 8
_MESSAGE_LENGTH = 1000


class _Answer(Struct, forbid_unknown_fields=True):
    job: dict[str, Any] = {}
    message: str = ""
    refuse: str | None = None


class _FailedError(QyardError):
    """The program gave no answer."""


class SubmitFilter:
    def __init__(self, core: Core, warnings: dict[str, str]) -> None:
        self._core, self._warnings = core, warnings
        self._turns = asyncio.Semaphore(_AT_ONCE)
        core.observers.append(self._forget_if_unset)

    def _forget_if_unset(self, changes: Changes, _: Effects) -> None:
        """Otherwise only a run that succeeds takes the warning back."""
        if changes.site and not self._core.cluster.settings.submit_filter:
            self._warnings.pop("submit filter", None)

    async def submissions(self, caller: Caller, given: Sequence[Submission]) -> list[Submission]:
        deadline, found = time.monotonic() + bounds.FILTER_SECONDS, []
        for each in given:
            access.permitted_submission(self._core.cluster, caller, each)
            check_payload(each.payload)
            about = {
                "event": "submit",
                "tasks": sum(run.count for run in each.array) or 1,
                "script": each.payload.script,
                "arguments": each.payload.argv,
            }
            found.append(replace(each, spec=await self._new(caller, each.spec, about, deadline)))
        return found

    async def offer(self, caller: Caller, peer: str, offer: Offer) -> list[JobSpec]:
        """For each row of a peer's job. While the filter is out of order, the peer tries again."""
        assert offer.payload
        deadline = time.monotonic() + bounds.FILTER_SECONDS
        about = {
            "event": "submit",
            "peer": peer,
            "tasks": sum(row.count for row in offer.rows),
            "script": offer.payload.script,
            "arguments": offer.payload.argv,
        }
        found: list[JobSpec] = []
        for spec, alike in groupby(replace(row.spec, queue=offer.queue) for row in offer.rows):
            try:
                found += [await self._new(caller, spec, about, deadline)] * len(list(alike))
            except _FailedError as error:
                raise QyardError(str(error), Cause.BUSY) from None
        if len({spec.queue for spec in found}) > 1:
            raise QyardError("the submit filter sends the tasks of the array to different queues")
        return found

    async def _new(
        self, caller: Caller, spec: JobSpec, about: dict[str, Any], deadline: float
    ) -> JobSpec:
        spec, message = await self._ask(caller, caller.owner, spec, about, deadline)
        return replace(spec, warnings=(*spec.warnings, message)) if message else spec

    async def alter(
        self, caller: Caller, action: Alter, refs: Sequence[Ref], control: Control
    ) -> list[Result]:
        deadline, results = time.monotonic() + bounds.FILTER_SECONDS, []
        for ref in refs:
            try:
                amended = await self._alteration(caller, action, ref, deadline)
            except QyardError as error:
                results.append(Result(ref, cause=error.cause, message=str(error)))
            else:
                results += await control(caller, amended, [ref])
        return results

    async def _alteration(self, caller: Caller, action: Alter, ref: Ref, deadline: float) -> Alter:
        """With the filter's amendments. It must be carried out before anything else is awaited."""
        access.permitted_action(self._core.cluster, caller, action, ref)
        seen, amendments = self._variants(ref), []
        for owner, state, before in seen:
            wished = edited(before, action.changes)
            about = {"event": "alter", "id": str(ref), "state": state, "before": _shown(before)}
            spec, _ = await self._ask(caller, owner, wished, about, deadline)
            amendments.append(_difference(before, wished, spec))
        if any(each not in seen for each in self._variants(ref)):
            raise QyardError(
                f"job {ref} changed while the submit filter ran; try again", Cause.BUSY
            )
        if any(each != amendments[0] for each in amendments):
            raise QyardError(f"the submit filter amends the tasks of {ref} differently; name fewer")
        changes = dict(action.changes)
        for field, value in amendments[0].items() if amendments else ():
            is_merged = isinstance(value, dict) and field in changes and field != "layout"
            changes[field] = changes[field] | value if is_merged else value
        return Alter(changes)

    def _variants(self, ref: Ref) -> list[tuple[Owner, State, JobSpec]]:
        """The tasks of an array may have been altered apart."""
        rows = self._core.cluster.live_rows_of(ref)
        variants = ((row.owner, row.state, row.spec) for row in rows)
        return list({msgspec.msgpack.encode(each): each for each in variants}.values())

    async def _ask(
        self, caller: Caller, owner: Owner, spec: JobSpec, about: dict[str, Any], deadline: float
    ) -> tuple[JobSpec, str]:
        check_spec(spec)
        cluster = self._core.cluster
        chunks = spec.layout.chunks if spec.layout else ()
        question = about | {
            "user": owner.name,
            "uid": owner.uid,
            "by": caller.owner.name,
            "role": access.role_of(cluster, caller).name.lower(),
            "groups": sorted(caller.groups),
            "host": caller.host,
            "default_queue": cluster.settings.default_queue,
            "total_cpus": sum(each.count * each.cpus for each in chunks) or spec.cpus,
            "least_nodes": spec.least_nodes,
            "job": _shown(spec),
        }
        program, seconds = cluster.settings.submit_filter, cluster.settings.submit_filter_timeout

        def run() -> bytes:
            text = json.dumps(question, default=lambda raw: raw.decode(errors="replace")).encode()
            hook = Hook("submit filter", [program], {}, answerer=program, question=text)
            return hook.finish(min(seconds, deadline - time.monotonic()))

        try:
            # Shielded, so that hanging up does not free a turn while the program still runs.
            running = asyncio.create_task(self._in_turn(run, deadline))
            running.add_done_callback(lambda it: it.cancelled() or it.exception())
            output = await asyncio.shield(running)
            answer = _decoded(output)
            amended = spec if answer.refuse is not None else _amended(spec, answer.job)
        except (HookError, QyardError) as error:
            problem = (
                f"the site's submit filter failed, so nothing was done: {printable(str(error))}"
            )
            logging.warning("%s", problem)
            self._warnings["submit filter"] = problem
            raise _FailedError(problem) from None
        self._warnings.pop("submit filter", None)
        if answer.refuse is not None:
            reason = printable(answer.refuse[:_MESSAGE_LENGTH]) or "it gives no reason"
            raise QyardError(f"the site's submit filter refuses the job: {reason}")
        return amended, printable(answer.message[:_MESSAGE_LENGTH])

    async def _in_turn(self, run: Callable[[], bytes], deadline: float) -> bytes:
        async with self._turns:
            if (left := deadline - time.monotonic()) <= 0:
                raise HookError(
                    f"it took more than {bounds.FILTER_SECONDS} seconds for one request"
                )
            return await off_loop("the submit filter", run, left + 1)


def _decoded(output: bytes) -> _Answer:
    try:
        return msgspec.json.decode(output.strip() or b"{}", type=_Answer)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise QyardError(
            f"it printed {quoted(output.strip())}, which is no answer: {error}"
        ) from None


def _shown(spec: JobSpec) -> dict[str, Any]:
    fields = (*AMENDABLE, "name", "directory", "attached")
    values = {_OPTIONS.get(field, field): getattr(spec, field) for field in fields}
    if layout := spec.layout:  # In full: the record leaves out its defaults.
        asdict = msgspec.structs.asdict
        values["layout"] = asdict(layout) | {"chunks": list(map(asdict, layout.chunks))}
    return values


def _amended(spec: JobSpec, changes: dict[str, Any]) -> JobSpec:
    """What it hands back as it was given is no change, so it may return the whole job."""
    shown = json.loads(json.dumps(_shown(spec), default=lambda raw: raw.decode(errors="replace")))
    changes = {key: it for key, it in changes.items() if key not in shown or shown[key] != it}
    if fixed := changes.keys() - _FIELDS.keys():
        raise QyardError(f"it may not change {quoted(min(fixed))}")
    changes = {_FIELDS[key]: it for key, it in changes.items()}
    if isinstance(labels := changes.get("labels"), dict):
        changed = ((key, it) for key, it in labels.items() if shown["labels"].get(key) != it)
        changes["labels"] = {
            key: os.fsencode(it) if isinstance(it, str) else it for key, it in changed
        }
    amended = edited(spec, changes)
    if amended.layout and "cpus" in changes and "layout" not in changes:
        raise QyardError("the CPUs of a job that has a layout are changed in that")
    return amended


def _difference(before: JobSpec, wished: JobSpec, amended: JobSpec) -> dict[str, Any]:
    found = {}
    for field in AMENDABLE:
        if (value := getattr(amended, field)) != (was := getattr(wished, field)):
            gone = dict.fromkeys([*getattr(before, field), *was]) if isinstance(was, dict) else None
            found[field] = value if gone is None else gone | value
    return found
