"""Pictures of the dashboard and of `qyard top`: `python -m tools.pictures DIRECTORY`, as root.

It makes an empty cluster, a busy one and a large one, in namespaces of its own. Only one node runs
real jobs; the others are stand-ins.
"""

import argparse
import html
import os
import select
import socket
import subprocess
import sys
import termios
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import pyte
from playwright.sync_api import Browser, Page

from benchmarks import browsers, busy_site
from benchmarks.rig import QYARD, Rig

_WIDE, _NARROW = (1360, 860), (400, 860)
_COLOURS = {
    "default": "#d8dee9",
    "red": "#f47a72",
    "green": "#4cc38a",
    "brown": "#e0a63c",
    "cyan": "#6cb6ff",
    "magenta": "#b49af5",
    "brightblack": "#566070",
}
_BACKGROUND = "#14181f"


class Camera:
    def __init__(self, browser: Browser, directory: Path) -> None:
        self._browser, self._directory = browser, directory

    @contextmanager
    def _tab(self, size: tuple[int, int]) -> Iterator[Page]:
        with self._browser.new_context(viewport={"width": size[0], "height": size[1]}) as context:
            context.set_default_timeout(120_000)
            page = context.new_page()
            page.on("pageerror", lambda error: print("page error:", error, file=sys.stderr))
            yield page

    def _save(self, page: Page, name: str) -> None:
        page.screenshot(path=self._directory / f"{name}.png")

    def pages(self, name: str, link: str, routes: dict[str, str], *, narrow: bool = False) -> None:
        with self._tab(_NARROW if narrow else _WIDE) as page:
            page.goto(link)
            page.wait_for_selector("h1")
            for title, route in routes.items():
                page.goto(f"{link.partition('#')[0]}#/{route}")
                page.reload()
                page.wait_for_selector("main:has(.sign-in), .badge.live")
                page.wait_for_timeout(2500 if title == "job" else 200)
                page.emulate_media(color_scheme="light")
                self._save(page, f"{name}-{title}-{'narrow' if narrow else 'light'}")
                if not narrow:
                    page.emulate_media(color_scheme="dark")
                    self._save(page, f"{name}-{title}-dark")

    def top(self, name: str, rig: Rig, size: tuple[int, int], keys: dict[str, list[str]]) -> None:
        master, slave = os.openpty()
        termios.tcsetwinsize(master, size[::-1])
        screen = pyte.Screen(*size)
        stream, environment = pyte.ByteStream(screen), rig.environment | {"TERM": "xterm"}

        output = select.poll()  # The stand-ins' descriptors take `master` past what `select` can.
        output.register(master, select.POLLIN)

        def settle() -> None:
            while output.poll(1500) or not "".join(screen.display).strip():
                stream.feed(os.read(master, 1 << 16))

        argv = (QYARD, "top", "--interval", "1h")
        top = subprocess.Popen(argv, env=environment, stdin=slave, stdout=slave, stderr=slave)
        with top, self._tab(_WIDE) as page:
            try:
                settle()
                for title, presses in keys.items():
                    for press in presses:
                        os.write(master, press.encode())
                        settle()
                    page.set_content(_as_html(screen))
                    path = self._directory / f"{name}-top-{title}-{size[0]}.png"
                    page.locator("pre").screenshot(path=path)
            finally:
                top.kill()
        os.close(master)
        os.close(slave)


def _as_html(screen: pyte.Screen) -> str:
    def cell(char: pyte.screens.Char) -> str:
        ink, paper = _COLOURS.get(char.fg, f"#{char.fg}"), _BACKGROUND
        ink, paper = (paper, ink) if char.reverse else (ink, paper)
        style = f"color:{ink};background:{paper};font-weight:{700 if char.bold else 400}"
        return f'<span style="{style}">{html.escape(char.data)}</span>'

    rows = (screen.buffer[row] for row in range(screen.lines))
    text = "\n".join("".join(cell(row[at]) for at in range(screen.columns)) for row in rows)
    style = f"width:fit-content;padding:10px;font:14px/18px monospace;background:{_BACKGROUND}"
    return f'<pre style="{style}">{text}</pre>'


_LISTS = {"overview": "", "jobs": "jobs", "timeline": "timeline", "usage": "usage"}
_TABS = {"jobs": [], "nodes": ["2"], "timeline": ["3"], "accounts": ["4"]}


def _empty(camera: Camera) -> None:
    os.mkdir("/srv/empty")
    rig = Rig(Path("/srv/empty"))
    rig.qyard("up", "--cpus", "8", "--memory", "16G")
    try:
        with browsers.web(rig) as address:
            camera.pages("empty", address, {"sign-in": ""})
            link = f"{address}#token={rig.qyard('token')}"
            camera.pages("empty", link, _LISTS | {"submit": "submit"})
        camera.top("empty", rig, (80, 24), _TABS)
    finally:
        rig.qyard("down")


def _busy(camera: Camera) -> None:
    with busy_site.running(Path("/srv/busy")) as site, browsers.web(site.rig) as address:
        shown = busy_site.furnish(site)
        link = f"{address}#token={site.token(1)}"
        routes = _LISTS | {title: f"jobs/{job}" for title, job in shown.items()}
        routes |= {"totals": "usage?days=7", "node": "nodes/gpu01", "all": "jobs?state=all"}
        camera.pages("busy", link, routes)
        camera.pages("busy", link, _LISTS | {"job": routes["job"], "submit": "submit"}, narrow=True)
        job = {"job": ["1", "/", "train-unet", "\r", "\r"], "cancel": ["c"]}
        for size in ((80, 24), (140, 36)):
            camera.top("busy", site.rig, size, _TABS | job)


def _large(nodes: int, camera: Camera) -> None:
    with busy_site.running(Path("/srv/large")) as site, browsers.web(site.rig) as address:
        busy_site.fill(site, nodes=nodes, jobs=3 * nodes)
        camera.pages("large", f"{address}#token={site.token(1)}", _LISTS)
        camera.top("large", site.rig, (80, 24), _TABS)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--only", choices=("empty", "busy", "large"))
    parser.add_argument("--nodes", type=int, default=2000, help="of the large one")
    options = parser.parse_args()
    options.directory.mkdir(parents=True, exist_ok=True)
    if not os.environ.get("QYARD_PICTURES"):
        os.environ["QYARD_PICTURES"] = "yes"
        os.execvp("unshare", ["unshare", "--mount", "--uts", *sys.orig_argv])
    # So that no picture shows a name or a path of this machine.
    socket.sethostname("head")
    for place in ("/srv", "/run"):  # In the second, a node publishes the users of its jobs.
        subprocess.run(["mount", "-t", "tmpfs", "-o", "mode=755", "pictures", place], check=True)
    scenes: dict[str, Callable[[Camera], None]] = {"empty": _empty, "busy": _busy}
    scenes["large"] = partial(_large, options.nodes)
    with browsers.chromium() as browser:
        for name, scene in scenes.items():
            if options.only in (None, name):
                scene(Camera(browser, options.directory.resolve()))


if __name__ == "__main__":
    main()
