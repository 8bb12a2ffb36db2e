"""The cluster in four lines, and below them the list of one tab."""

import time
from typing import ClassVar, NamedTuple

from rich.text import Text
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.widgets import Input, Static

from qyard.cli.top import drawing
from qyard.cli.top.controls import ControllingScreen
from qyard.cli.top.dialogs import Help, hints
from qyard.cli.top.job_screen import JobScreen
from qyard.cli.top.listing import Listing
from qyard.cli.top.poller import Answer, Poller
from qyard.cli.top.sheets import STATES, TABS, Sheet, Wish, figure
from qyard.client.api import Client
from qyard.client.overview import Overview, overview
from qyard.client.summary import Summary
from qyard.local.home import Home
from qyard.model.text import counted, printable
from qyard.model.units import format_size

_SEARCH_LENGTH = 200


class _Seen(NamedTuple):
    wish: Wish
    overview: Overview
    sheet: Sheet


class MainScreen(ControllingScreen):
    AUTO_FOCUS = "Listing"
    BINDINGS: ClassVar[list[BindingType]] = [
        *(Binding(str(number), f"tab({number - 1})") for number in range(1, len(TABS) + 1)),
        Binding("tab,right", "next_tab(1)"),
        Binding("shift+tab,left", "next_tab(-1)"),
        Binding("enter", "open"),
        Binding("escape", "back"),
        Binding("slash", "search"),
        Binding("m", "mine"),
        Binding("s", "states"),
        Binding("question_mark", "help"),
        Binding("q", "app.quit"),
    ]

    def __init__(self, home: Home, user: str, interval: float, mine: bool) -> None:
        keys = hints(
            "Enter open", "/ filter", "m mine", "s state", "c cancel", "h hold", "? keys", "q quit"
        )
        super().__init__(home, Poller(home, interval, self._ask, self), keys)
        self._user, self._interval = user, interval
        self._wish = Wish(user=user if mine else "")
        self._outer = self._wish
        """To return to from an array's tasks."""
        self._asked: Wish | None = None
        self._overview: Overview | None = None
        self._is_covered = False
        self._summary, self._tabs, self._listing = (
            Static(id="summary"),
            Static(id="tabs"),
            Listing(),
        )
        self._search = Input(placeholder="Filter by name", max_length=_SEARCH_LENGTH, compact=True)

    def compose(self) -> ComposeResult:
        self._search.display = self._search.cursor_blink = False
        yield from (self._summary, self._tabs, self._search, self._listing, self.footer)

    def target(self) -> Summary | None:
        line = self._listing.current
        return line.job if line else None

    def _ask(self, client: Client) -> _Seen | None:
        if self._is_covered:
            return None
        wish = self._wish
        if self._overview is None or wish == self._asked:  # Scrolling need not wait for it.
            self._overview = overview(client)
        self._asked = wish
        return _Seen(wish, self._overview, TABS[wish.tab](client, wish, self._overview))

    def on_answer(self, answer: Answer) -> None:
        self.report(answer.problem)
        if isinstance(seen := answer.value, _Seen):
            self._summary.update(_summary(seen.overview, self.size.width))
            if seen.wish == self._wish:
                self._listing.show(seen.sheet, seen.wish.offset)

    def on_listing_moved(self) -> None:
        offset, limit = self._listing.window
        self._want(self._wish._replace(offset=offset, limit=limit, width=self.size.width))

    def _want(self, wish: Wish) -> None:
        if wish != self._wish:
            self._wish = wish
            self.poller.wake()
        self._tabs.update(self._tab_line())

    def _start_over(self, wish: Wish) -> None:
        self._listing.clear()
        self._want(wish._replace(offset=0))
        self.poller.wake()

    def _tab_line(self) -> Text:
        wish, sheet, line = self._wish, self._listing.sheet, Text()
        for number, tab in enumerate(TABS, 1):
            line.append(f" {number} {tab} ", "bold reverse" if tab == wish.tab else "")
        of_jobs = [wish.states, f"tasks of {wish.array.id}" if wish.array else wish.user and "mine"]
        words = [*of_jobs * (wish.tab == "Jobs"), wish.search and f"/{printable(wish.search)}"]
        if sheet and sheet.total:
            words.append(f"{self._listing.cursor + 1:,} of {sheet.total:,}")
        return _spread(line, Text(" · ".join(filter(None, words)), "dim"), self.size.width)

    def action_tab(self, position: int) -> None:
        self._end_search()
        wish = self._outer if self._wish.array else self._wish
        self._start_over(wish._replace(tab=list(TABS)[position % len(TABS)], search=""))

    def action_next_tab(self, step: int) -> None:
        self.action_tab(list(TABS).index(self._wish.tab) + step)

    def action_mine(self) -> None:
        user = "" if self._wish.user else self._user
        self._start_over(self._wish._replace(tab="Jobs", user=user, array=None))

    def action_states(self) -> None:
        following = list(STATES)[(list(STATES).index(self._wish.states) + 1) % len(STATES)]
        self._start_over(self._wish._replace(tab="Jobs", states=following))

    def action_help(self) -> None:
        self.app.push_screen(Help())

    def action_open(self) -> None:
        job = self.target()
        if job and job.is_many and not self._wish.array:
            self._outer = self._wish
            self._start_over(self._wish._replace(array=job, states="all", search=""))
        elif job:
            self._is_covered = True
            self.app.push_screen(JobScreen(self._home, job, self._interval), self._returned)

    def _returned(self, _: None) -> None:
        self._is_covered = False
        self.poller.wake()

    def action_back(self) -> None:
        self._end_search()
        if self._wish.array or self._wish.search:
            self._start_over(self._outer if self._wish.array else self._wish._replace(search=""))

    def action_search(self) -> None:
        if not self._wish.array:
            self._search.value, self._search.display = self._wish.search, True
            self.set_focus(self._search)

    def on_input_changed(self, changed: Input.Changed) -> None:
        if changed.value.strip() != self._wish.search and self._search.display:
            self._start_over(self._wish._replace(search=changed.value.strip()))

    def on_input_submitted(self) -> None:
        self._end_search()

    def _end_search(self) -> None:
        self.set_focus(self._listing)
        self._search.display = False


def _spread(left: Text, right: Text, width: int) -> Text:
    left.truncate(max(width - right.cell_len - 1, width // 2), overflow="ellipsis", pad=True)
    return left.append(" ").append_text(right)


def _summary(seen: Overview, width: int) -> Text:
    def counts(amounts: dict[str, int]) -> Text:
        each = (Text.assemble(f"{n:,} ", drawing.state(word)) for word, n in amounts.items())
        return Text(", ").join(each)

    nodes = Text.assemble((seen.cluster, "bold"), f"  {counted(len(seen.nodes), 'node')}: ")
    lines = [_spread(nodes + counts(seen.conditions), Text(time.strftime("%T"), "dim"), width)]
    gauges = [
        ("CPUs", seen.cpus, figure(seen.cpus)),
        ("Memory", seen.memory, figure(seen.memory, format_size)),
        *[("GPUs", seen.gpus, figure(seen.gpus))] * bool(seen.gpus.total),
    ]
    widest = max(len(text) for _, _, text in gauges)
    for name, amount, text in gauges:
        part = amount.used / (amount.total or 1)
        drawn = drawing.bar(part, max(width - widest - 14, 1))
        lines.append(Text.assemble(f"{name:7}", drawn, f" {part:4.0%}  {text:>{widest}}"))
    tasks = dict.fromkeys(("running", "pending"), 0) | seen.tasks
    shut = (f"; queue {each.name} is {each.condition}" for each in seen.queues if each.condition)
    lines.append(Text.assemble("Tasks  ", counts(tasks), *shut))
    return Text("\n").join([*lines, *(Text(warning, "red") for warning in seen.warnings[:2])])
