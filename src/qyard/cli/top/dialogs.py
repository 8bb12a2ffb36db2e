"""The question before an action, and the list of keys."""

from typing import ClassVar

from rich.text import Text
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.screen import ModalScreen
from textual.widgets import Static

_KEYS = {
    "1 2 3 4, Tab": "jobs, nodes, timeline, accounts",
    "↑ ↓, j k": "move; also PgUp, PgDn, Home, End",
    "Enter": "open a job, or list an array's tasks",
    "Esc": "go back, or drop the filter",
    "/": "filter by name",
    "m": "only my jobs, or everybody's",
    "s": "active, running, pending, unsuccessful, all",
    "c h l r": "cancel, hold, release, rerun",
    "e": "in a job: stdout or stderr",
    "q": "leave",
}


def hints(*pairs: str) -> Text:
    """Each is a key, a space, and what it does."""
    parts = (pair.partition(" ") for pair in pairs)
    return Text("  ").join(Text.assemble((key, "bold"), (f" {it}", "dim")) for key, _, it in parts)


class Confirm(ModalScreen[bool]):
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("y,Y", "dismiss(True)"),
        Binding("n,N,escape,q", "dismiss(False)"),
    ]

    def __init__(self, question: str, about: str) -> None:
        super().__init__()
        self._text = Text.assemble((question, "bold"), f"\n{about}\n\n", hints("y yes", "n no"))

    def compose(self) -> ComposeResult:
        yield Static(self._text)


class Help(ModalScreen[None]):
    BINDINGS: ClassVar[list[BindingType]] = [Binding("escape,q,question_mark,enter", "dismiss")]

    def compose(self) -> ComposeResult:
        lines = (Text.assemble((f"{keys:14}", "bold"), about) for keys, about in _KEYS.items())
        yield Static(Text("\n").join(lines))
