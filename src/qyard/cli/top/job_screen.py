"""One job: its facts above, and the end of its output below."""

import re
from contextlib import ExitStack, suppress
from typing import ClassVar, NamedTuple

from rich.table import Table
from rich.text import Text
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import VerticalScroll
from textual.widgets import Static

from qyard.cli.inspect import job_fields
from qyard.cli.top.controls import ControllingScreen
from qyard.cli.top.dialogs import hints
from qyard.cli.top.poller import Answer, Poller
from qyard.cli.top.sheets import state_of
from qyard.client.api import Client
from qyard.client.logs import Log
from qyard.client.summary import Summary
from qyard.local.home import Home
from qyard.model.errors import QyardError
from qyard.model.output import Stream
from qyard.model.spec import Payload
from qyard.model.text import printable

_TAIL_BYTES, _TAIL_LINES = 1 << 16, 500
_ESCAPE_CODES = re.compile(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]*(?:\x07|\x1b\\))")
_IN_THE_TITLE = ("job", "name", "state")


class _Detail(NamedTuple):
    job: Summary
    fields: list[tuple[str, str]]
    stream: Stream
    output: str


def plain(data: bytes) -> str:
    """As a terminal would leave it, without colours: a progress bar shows its last state."""
    text = _ESCAPE_CODES.sub("", data.decode(errors="replace"))
    lines = text.removesuffix("\n").split("\n")[-_TAIL_LINES:]
    return "\n".join(printable(it.rstrip("\r").rpartition("\r")[2].expandtabs()) for it in lines)


class JobScreen(ControllingScreen):
    AUTO_FOCUS = "#output"
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("escape,q,backspace", "dismiss"),
        Binding("e", "other_stream"),
    ]

    def __init__(self, home: Home, job: Summary, interval: float) -> None:
        self._opened = ExitStack()
        keys = hints(
            "Esc back", "Tab other pane", "e stderr", "c cancel", "h hold", "l release", "r rerun"
        )
        super().__init__(home, Poller(home, interval, self._ask, self, self._opened), keys)
        self._job = job
        self._stream: Stream = "stdout"
        self._logs: dict[tuple[Stream, int, bool], Log] = {}
        self._payload: Payload | None = None
        self._title, self._facts, self._output = Static(id="title"), Static(), Static()
        self._shown = ""

    def compose(self) -> ComposeResult:
        yield self._title
        yield VerticalScroll(self._facts, id="facts")
        yield VerticalScroll(self._output, id="output")
        yield self.footer

    def on_mount(self) -> None:
        self.query_one("#output").anchor()

    def target(self) -> Summary:
        return self._job

    def action_other_stream(self) -> None:
        self._stream = "stderr" if self._stream == "stdout" else "stdout"
        self.poller.wake()

    def _ask(self, client: Client) -> _Detail:
        job, stream = client.job_summary(self._job.id), self._stream
        if self._payload is None:
            self._payload = Payload()
            with suppress(QyardError):  # Only its owner may see all of its command.
                self._payload = client.payload(job.id)
        fields = list(job_fields(job, self._payload))
        return _Detail(job, fields, stream, self._read(client, job, stream))

    def _read(self, client: Client, job: Summary, stream: Stream) -> str:
        key = (stream, job.task.attempt, job.ended is None)
        try:
            if key not in self._logs:
                self._opened.close()
                self._logs = {key: self._opened.enter_context(client.log(job.id, stream))}
            return plain(self._logs[key].read(-_TAIL_BYTES, _TAIL_BYTES).data) or "(no output)"
        except (QyardError, OSError) as error:
            return f"({printable(str(error))})"

    def on_answer(self, answer: Answer) -> None:
        self.report(answer.problem)
        if not isinstance(detail := answer.value, _Detail):
            return
        job = self._job = detail.job
        name = printable(job.task.spec.name)
        self._title.update(Text.assemble((f"Job {job.id} ", "bold"), state_of(job), f" {name}"))
        self._facts.update(_grid(detail.fields, self.size.width))
        self.query_one("#output").border_title = detail.stream
        if detail.output != self._shown:
            self._shown = detail.output
            self._output.update(Text(detail.output))


def _grid(fields: list[tuple[str, str]], width: int) -> Table:
    """Short facts side by side, under the sentences and above the long ones."""
    given = [(name, text) for name, text in fields if text and name not in _IN_THE_TITLE]
    across = max(width // 38, 1)
    room = (width - 4) // across
    sentences = [pair for pair in given if pair[0] in ("note", "advice")]
    short = [pair for pair in given if len(pair[1]) < room - 13 and pair not in sentences]
    whole = Table.grid()

    def add(pairs: list[tuple[str, str]], each: int) -> None:
        row = Table.grid()
        for _ in pairs:
            row.add_column(width=13, style="dim", no_wrap=True)
            row.add_column(width=max(each - 13, 1), overflow="fold")
        row.add_row(*(Text(text) for pair in pairs for text in pair))
        whole.add_row(row)

    for pair in sentences:
        add([pair], width - 4)
    for at in range(0, len(short), across):
        add(short[at : at + across], room)
    for pair in given:
        if pair not in sentences and pair not in short:
            add([pair], width - 4)
    return whole
