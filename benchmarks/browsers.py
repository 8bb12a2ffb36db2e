"""Headless Chromium, and a `qyard web` for it to look at."""

import shutil
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager

from playwright.sync_api import Browser, sync_playwright

from benchmarks.rig import QYARD, Rig

_QUIET = (
    *("--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
    *("--disable-background-networking", "--disable-component-update"),
)


@contextmanager
def chromium() -> Iterator[Browser]:
    if not (program := shutil.which("chromium")):
        raise SystemExit("this needs chromium on the PATH")
    with sync_playwright() as playwright:
        yield (browser := playwright.chromium.launch(executable_path=program, args=_QUIET))
        browser.close()


@contextmanager
def web(rig: Rig) -> Iterator[str]:
    """Its address."""
    argv = (QYARD, "web", "--port", "0", "--no-link")
    with subprocess.Popen(argv, env=rig.environment, stdout=subprocess.PIPE, text=True) as server:
        try:
            assert server.stdout
            yield server.stdout.readline().strip()
        finally:
            server.terminate()
