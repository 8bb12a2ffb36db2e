"""What the list and a job's own screen have in common: actions, and a line for their results."""

from abc import abstractmethod
from threading import Thread
from typing import ClassVar

from rich.text import Text
from textual.binding import Binding, BindingType
from textual.message import Message
from textual.screen import Screen
from textual.timer import Timer
from textual.widgets import Static

from qyard.cli.top.dialogs import Confirm
from qyard.cli.top.poller import Poller
from qyard.client.api import Client
from qyard.client.summary import Summary
from qyard.local.home import Home
from qyard.model import actions
from qyard.model.errors import QyardError
from qyard.model.task import UNSUCCESSFUL
from qyard.model.text import printable

_NOTICE_SECONDS = 6
_ACTIONS: dict[str, tuple[actions.Action, str]] = {
    "Cancel": (actions.Cancel(), "Cancelled"),
    "Hold": (actions.PutOnHold(), "Held"),
    "Release": (actions.Release(), "Released"),
    "Rerun": (actions.Requeue(UNSUCCESSFUL), "Queued again"),
}


class Acted(Message):
    def __init__(self, notice: Text) -> None:
        super().__init__()
        self.notice = notice


class ControllingScreen(Screen[None]):
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding(key, f"control('{verb}')") for key, verb in zip("chlr", _ACTIONS, strict=True)
    ]

    def __init__(self, home: Home, poller: Poller, hints: Text) -> None:
        super().__init__()
        self._home, self._hints, self.poller = home, hints, poller
        self.footer = Static(hints, id="footer")
        self._notice: Text | None = None
        self._problem = ""
        self._fading: Timer | None = None

    @abstractmethod
    def target(self) -> Summary | None: ...

    def on_mount(self) -> None:
        self.poller.start()

    def on_unmount(self) -> None:
        self.poller.stop()

    def action_control(self, verb: str) -> None:
        if job := self.target():
            about = f"{printable(job.task.spec.name[:200])} of {job.task.owner.name}: {job.tally}"
            act = Thread(target=self._act, args=(verb, job.id), daemon=True)
            question = Confirm(f"{verb} job {job.id}?", about)
            self.app.push_screen(question, lambda sure: act.start() if sure else None)

    def _act(self, verb: str, job: str) -> None:
        action, done = _ACTIONS[verb]
        try:
            with Client(self._home) as client:
                refusal = client.control(action, [job])[0].message
        except QyardError as error:
            refusal = str(error)
        notice = Text(printable(refusal), "bold red") if refusal else Text(f"{done}: job {job}.")
        self.post_message(Acted(notice))

    def on_acted(self, acted: Acted) -> None:
        if self._fading:
            self._fading.stop()
        self._fading = self.set_timer(_NOTICE_SECONDS, self._tell)
        self._tell(acted.notice)
        self.poller.wake()

    def report(self, problem: str) -> None:
        self._problem = problem
        self._tell(self._notice)

    def _tell(self, notice: Text | None = None) -> None:
        self._notice = notice
        stale = self._problem and Text(
            f"No answer, trying again: {printable(self._problem)}", "red"
        )
        self.footer.update(notice or stale or self._hints)
