"""The Textual application, in the terminal's own colours."""

from typing import ClassVar

from textual.app import App
from textual.binding import Binding, BindingType

from qyard.cli.top.main_screen import MainScreen
from qyard.local.home import Home


class Top(App[None]):
    ENABLE_COMMAND_PALETTE = False
    BINDINGS: ClassVar[list[BindingType]] = [Binding("ctrl+c", "quit", priority=True)]
    CSS = """
    #summary, #tabs, #title, #footer, Listing { text-wrap: nowrap; text-overflow: ellipsis; }
    #tabs { margin-top: 1; }
    #footer { dock: bottom; }
    Listing { height: 1fr; }
    VerticalScroll {
        border-top: solid ansi_bright_black;
        border-title-color: ansi_default;
        scrollbar-size-vertical: 1;
        scrollbar-color: ansi_bright_black;
        scrollbar-background: ansi_default;
    }
    VerticalScroll:focus { border-top: heavy ansi_cyan; }
    #facts { height: auto; max-height: 50%; }
    #output { height: 1fr; }
    ModalScreen { align: center middle; }
    ModalScreen Static {
        width: 66;
        max-width: 100%;
        padding: 1 2;
        border: round ansi_cyan;
        background: ansi_default;
    }
    """

    def __init__(self, home: Home, user: str, interval: float, *, mine: bool = False) -> None:
        super().__init__()
        self.theme = "ansi-dark"
        self._main = (home, user, interval, mine)

    def get_default_screen(self) -> MainScreen:
        return MainScreen(*self._main)
