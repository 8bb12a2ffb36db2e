"""A list with a cursor, of which only the lines near the screen are known."""

from typing import ClassVar

from rich.text import Text
from textual import events
from textual.binding import Binding, BindingType
from textual.message import Message
from textual.widget import Widget

from qyard.cli.top.sheets import Line, Sheet
from qyard.model import bounds


class Listing(Widget, can_focus=True):
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("down,j", "move(1)"),
        Binding("up,k", "move(-1)"),
        Binding("pagedown,space", "turn(1)"),
        Binding("pageup", "turn(-1)"),
        Binding("end,G", f"move({bounds.PAGE_OFFSET})"),
        Binding("home,g", f"move({-bounds.PAGE_OFFSET})"),
    ]

    class Moved(Message):
        pass

    def __init__(self) -> None:
        super().__init__()
        self.clear()

    def clear(self) -> None:
        self.sheet: Sheet | None = None
        self.cursor = self._top = self._offset = 0
        self.refresh()

    @property
    def _rows(self) -> int:
        return max(self.size.height - 1, 1)

    @property
    def window(self) -> tuple[int, int]:
        """The offset and the number of the lines to ask for. It moves a screen at a time."""
        limit = min(3 * self._rows, bounds.PAGE_NODES)
        step = max(min(self._rows, limit - self._rows), 1)
        return max(self._top // step * step - (limit - step - self._rows), 0), limit

    @property
    def current(self) -> Line | None:
        return self._line(self.cursor)

    def _line(self, position: int) -> Line | None:
        lines, at = self.sheet.lines if self.sheet else [], position - self._offset
        return lines[at] if 0 <= at < len(lines) else None

    def show(self, sheet: Sheet, offset: int) -> None:
        """The cursor stays with its line, wherever that has moved to."""
        before, keys = self.current, [line.key for line in sheet.lines]
        self.sheet, self._offset = sheet, offset
        shift = (
            offset + keys.index(before.key) - self.cursor if before and before.key in keys else 0
        )
        self._top += shift if self._top else 0
        self.action_move(shift)

    def action_move(self, lines: int) -> None:
        total = self.sheet.total if self.sheet else 0
        self.cursor = max(min(self.cursor + lines, total - 1), 0)
        highest = min(self.cursor, total - self._rows)
        self._top = max(min(self._top, highest), self.cursor - self._rows + 1, 0)
        self.post_message(self.Moved())
        self.refresh()

    def action_turn(self, pages: int) -> None:
        self._top += pages * self._rows
        self.action_move(pages * self._rows)

    def on_resize(self) -> None:
        self.action_move(0)

    def on_mouse_scroll_down(self) -> None:
        self.action_move(3)

    def on_mouse_scroll_up(self) -> None:
        self.action_move(-3)

    def on_click(self, event: events.Click) -> None:
        self.action_move(self._top + event.y - 1 - self.cursor)

    def render(self) -> Text:
        if not (self.sheet and self.sheet.total):
            return Text("\n  Nothing to list." if self.sheet else "", "dim")
        texts = [Text(self.sheet.titles.plain, "bold")]
        for position in range(self._top, self._top + self._rows):
            text = line.text if (line := self._line(position)) else Text()
            texts.append(Text(text.plain, "reverse") if position == self.cursor else text.copy())
        for text in texts:
            text.truncate(self.size.width, overflow="crop", pad=True)
        return Text("\n").join(texts)
