"""Mail about jobs, through the site's sendmail. An array gets one mail at each end.

The cluster to which a job was submitted sends it, wherever the job runs.
"""

import asyncio
import logging
from contextlib import suppress

from qyard.engine.cluster import Effects
from qyard.model.changes import Changes
from qyard.model.errors import QyardError
from qyard.model.events import Happening
from qyard.model.filters import Filter
from qyard.model.indices import Ref
from qyard.model.task import State, Task
from qyard.model.text import printable
from qyard.model.units import format_duration, format_size
from qyard.server.core import Core
from qyard.store import queries

_SENDMAIL_SECONDS = 60
_AT_ONCE = 2


class Mailer:
    def __init__(self, core: Core) -> None:
        self._core = core
        self._turns = asyncio.Semaphore(_AT_ONCE)
        self._sending: set[asyncio.Task[None]] = set()
        core.observers.append(self._observe)

    async def flush(self, seconds: float) -> None:
        if self._sending:
            await asyncio.wait(self._sending, timeout=seconds)

    def _observe(self, changes: Changes, effects: Effects) -> None:
        for event, task in changes.events:
            started = event.happening is Happening.STARTED and task.position == 0
            if started and not task.guest and "start" in task.spec.mail_events:
                self._start(task, f"started {event.detail}")
        for task in effects.finished:
            if task.delivery and not _ends_now(task, changes):
                continue  # It had only come back to deliver what was kept.
            if (
                task.outcome
                and not task.guest
                and {"end", "fail"}.intersection(task.spec.mail_events)
            ):
                self._start(task, None)

    def _start(self, task: Task, news: str | None) -> None:
        sending = asyncio.create_task(self._mail(task, news))
        self._sending.add(sending)
        sending.add_done_callback(self._sending.discard)

    async def _mail(self, task: Task, news: str | None) -> None:
        outcome = task.outcome
        body = [f"Queue: {task.spec.queue}", f"Directory: {printable(task.spec.directory)}"]
        try:
            async with self._turns:
                if news is None and outcome:
                    failed, news = outcome.state is not State.COMPLETED, outcome.detail
                    if task.array:
                        failed, news = await self._array_result(task)
                    else:
                        body += _usage(task)
                    if task.delivery and (kept := task.delivery.undelivered):
                        failed, news = True, f"{news or 'completed'}; files were not delivered"
                        body += (f"{each.kind} {each.whereabouts}" for each in kept)
                        body.append(f"To try again: qyard deliver {task.id}")
                    if not failed and "end" not in task.spec.mail_events:
                        return
                subject = f"Job {task.job} ({printable(task.spec.name)}) {news or 'completed'}"
                await self._send(task, subject, body)
        except (OSError, TimeoutError, QyardError) as error:
            logging.error("no mail was sent about job %d: %r", task.job, error)

    async def _array_result(self, task: Task) -> tuple[bool, str]:
        database, wanted = self._core.store.database, Filter(refs=(Ref(task.job),))
        counts = await asyncio.to_thread(queries.counts, database, wanted)  # In no user's turn.
        failed = any(count.state is not State.COMPLETED for count in counts)
        return failed, "ended: " + ", ".join(f"{each.tasks} {each.state}" for each in counts)

    async def _send(self, task: Task, subject: str, body: list[str]) -> None:
        from email.message import EmailMessage  # Most servers never need its memory.

        recipients = task.spec.mail_to or (task.owner.name,)
        message = EmailMessage()
        message["To"] = ", ".join(recipients)
        # The library would decode "=?...?=" in a name, and with it a line break.
        message["Subject"] = f"[{task.owner.cluster}] {subject}".replace("=?", "= ?")
        message["Auto-Submitted"] = "auto-generated"
        message.set_content("\n".join([subject, "", *body]))
        sendmail = await asyncio.create_subprocess_exec(
            self._core.cluster.settings.sendmail, "-i", *recipients, stdin=asyncio.subprocess.PIPE
        )
        try:
            await asyncio.wait_for(sendmail.communicate(bytes(message)), _SENDMAIL_SECONDS)
        finally:
            with suppress(ProcessLookupError):
                sendmail.kill()
        if sendmail.returncode:
            raise QyardError(f"sendmail exited with status {sendmail.returncode}")


def _ends_now(task: Task, changes: Changes) -> bool:
    return any(row is task and event.happening is Happening.ENDED for event, row in changes.events)


def _usage(task: Task) -> list[str]:
    if task.started is None:
        return []
    return [
        f"Node: {task.node}",
        f"Run time: {format_duration(task.elapsed(0))}",
        f"CPU time: {format_duration(task.usage.cpu_seconds)}",
        f"Peak memory: {format_size(task.usage.peak_memory)}",
    ]
