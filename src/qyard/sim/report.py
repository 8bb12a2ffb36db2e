"""The results in words and tables, and as one HTML page with plots."""

from base64 import b64encode
from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import UTC, datetime
from html import escape
from statistics import fmean
from typing import Any

from qyard.model.text import counted, printable
from qyard.model.units import format_duration
from qyard.sim import measures
from qyard.sim.replay import Replayed
from qyard.sim.workload import Workload

Results = Mapping[str, Replayed]
"""By the name of each policy."""

HEADINGS = ("POLICY", "JOBS", "MEAN WAIT", "LONGEST WAIT", "BOUNDED SLOWDOWN", "UTILISATION")

_BINS = 60
_USERS = 10
_COLOURS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#666666")
_PAGE = """<!doctype html>
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">
<title>{title}</title>
<style>
body {{ font: 16px/1.5 system-ui, sans-serif; max-width: 60rem; margin: auto; padding: 1rem }}
table {{ border-collapse: collapse }} img {{ width: 100% }}
th, td {{ padding: .3rem .8rem; text-align: right; border-bottom: 1px solid #ccc }}
th:first-child, td:first-child {{ text-align: left }}
</style>
<h1>{title}</h1>
{body}
</html>
"""


def rows(results: Results) -> Iterator[list[str]]:
    for name, replayed in results.items():
        summary = measures.summarise(replayed)
        yield [
            printable(name),
            f"{summary.jobs:,}",
            format_duration(summary.mean_wait),
            format_duration(summary.max_wait),
            f"{summary.mean_bounded_slowdown:,.2f}",
            f"{summary.utilisation:.1%}",
        ]


def notes(workload: Workload, results: Results) -> Iterator[str]:
    if workload.credit:
        yield f"Log provided by {workload.credit}."
    yield from workload.remarks
    for each in workload.skipped:
        more = ", ..." * (each.count > len(each.lines))
        where = f" (line {', '.join(map(str, each.lines))}{more})" if each.lines else ""
        what = counted(each.count, "line" if each.lines else "job")
        yield f"Left out {what}: {each.reason}{where}."
    for name, replayed in results.items():
        for reason, count in replayed.unrun.items():
            yield f"Under {printable(name)}, {counted(count, 'job')} did not run: {reason}."


def page(workload: Workload, results: Results) -> str:
    def row(tag: str, cells: Sequence[str]) -> str:
        return "<tr>" + "".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in cells) + "</tr>"

    table = [row("th", [title.capitalize() for title in HEADINGS])]
    table += (row("td", cells) for cells in rows(results))
    body = ["<table>", *table, "</table>"]
    body += (f"<p>{escape(note)}</p>" for note in notes(workload, results))
    if ran := {printable(name): each for name, each in results.items() if each.runs}:
        for title, chart in {
            "Utilisation": _utilisation(ran),
            "Mean wait by job size": _waits(ran, fmean),
            "Longest wait by job size": _waits(ran, max),
            "Shares of the heaviest users": _shares(ran),
        }.items():
            source = "data:image/svg+xml;base64," + b64encode(chart.render()).decode()
            body.append(f'<h2>{title}</h2><img alt="{title}" src="{source}">')
    return _PAGE.format(title=escape(workload.title), body="\n".join(body))


def _chart(kind: str, labels: Sequence[str], series: Mapping[str, Any], **options: Any) -> Any:
    import pygal

    style = pygal.style.Style(
        background="white",
        font_family="sans-serif",
        colors=_COLOURS,
        opacity=1,
        guide_stroke_color="#ddd",
        major_guide_stroke_color="#ddd",
        label_font_size=13,
        major_label_font_size=13,
        title_font_size=14,
    )
    chart = getattr(pygal, kind)(
        width=960,
        height=360,
        js=[],
        style=style,
        legend_at_bottom=True,
        truncate_legend=40,
        **options,
    )
    chart.x_labels = labels
    for name, values in series.items():
        chart.add(name, values)
    return chart


def _utilisation(results: Results) -> Any:
    first = min(run.submitted for each in results.values() for run in each.runs)
    last = max(run.ended for each in results.values() for run in each.runs)
    step = (last - first) / _BINS
    form = "%Y-%m-%d" if step > 4 * 3600 else "%d %b %H:%M" if step > 10 else "%H:%M:%S"
    times = (datetime.fromtimestamp(first + at * step, UTC) for at in range(_BINS))
    series = {
        name: [100 * part for part in measures.utilisation_over_time(each, first, last, _BINS)]
        for name, each in results.items()
    }
    return _chart(
        "Line",
        [f"{time:{form}}" if at % 10 == 0 else "" for at, time in enumerate(times)],
        series,
        range=(0, max(100, *map(max, series.values()))),
        show_dots=False,
        truncate_label=-1,
        stroke_style={"width": 2},
        x_title="UTC",
        y_title="% of the machine in use",
    )


def _waits(results: Results, figure: Callable[[list[float]], float]) -> Any:
    waits = {name: measures.waits_by_size(each) for name, each in results.items()}
    sizes = sorted({size for each in waits.values() for size in each})
    figures = {
        name: [figure(each.get(size, [0])) for size in sizes] for name, each in waits.items()
    }
    longest = max(map(max, figures.values()))
    unit, seconds = ("hours", 3600) if longest > 7200 else ("seconds", 1)
    series = {name: [value / seconds for value in values] for name, values in figures.items()}
    labels = [f"{size // 2 + 1}-{size}" if size > 2 else str(size) for size in sizes]
    return _chart("Bar", labels, series, x_title="processors", y_title=unit)


def _shares(results: Results) -> Any:
    work = measures.parts_by_user(next(iter(results.values())), lambda run: run.size * run.run_time)
    users = sorted(work, key=lambda user: -work[user])[:_USERS]
    parts = {
        f"of all waiting, {name}": measures.parts_by_user(each, lambda run: run.wait)
        for name, each in results.items()
    } | {"of all work": work}
    series = {name: [100 * each.get(user, 0) for user in users] for name, each in parts.items()}
    return _chart("Bar", list(map(printable, users)), series, y_title="%")
