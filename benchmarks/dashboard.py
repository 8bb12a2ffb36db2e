"""The dashboard's pages on a large site: `python -m benchmarks.dashboard`, as root."""

import argparse
import os
import statistics
import tempfile
from functools import partial
from pathlib import Path

from playwright.sync_api import Page

from benchmarks import browsers, busy_site
from benchmarks.rig import seconds
from qyard.model.filters import Filter

_ROUNDS = 5


def _server_cpu(pid: int) -> float:
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def _visit(page: Page, route: str) -> None:
    """Until it has been painted."""
    page.evaluate(
        """async route => {
            const frame = () => new Promise(requestAnimationFrame);
            location.hash = route;
            while (Boolean(document.querySelector("main h1")) !== (route !== "#/nowhere")) {
                await frame();
            }
            await frame();
        }""",
        f"#/{route}",
    )


def _measure(page: Page, site: busy_site.Site, jobs: int) -> None:
    server = site.client.status().pid
    routes = {
        "Overview": "",
        "Jobs, first page": "jobs",
        "Jobs, last page": f"jobs?page={jobs // 50}",
        "Jobs, by a part of the name": "jobs?search=777",
        "The last job in line": f"jobs/{jobs}",
        "Timeline": "timeline",
        "Fair share": "usage",
    }
    print("| Page | Drawn after | Server CPU |\n|---|---|---|")
    for title, route in routes.items():
        times, cpus = [], []
        for _ in range(_ROUNDS):
            _visit(page, "nowhere")
            before = _server_cpu(server)
            times.append(seconds(partial(_visit, page, route)))
            cpus.append(_server_cpu(server) - before)
        _row(title, statistics.median(times), statistics.median(cpus))
    _visit(page, "nowhere")
    before = _server_cpu(server)
    took = seconds(lambda: sum(1 for _ in site.client.tasks(Filter())))
    _row("For scale: listing every job in Python", took, _server_cpu(server) - before)


def _row(title: str, took: float, cpu: float) -> None:
    print(f"| {title} | {took * 1e3:,.0f} ms | {cpu * 1e3:,.0f} ms |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=2000)
    parser.add_argument("--jobs", type=int, default=100_000)
    parser.add_argument("--directory", default="/var/tmp", help="on a disk, and open to all users")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="qyard-pages-", dir=options.directory) as directory:
        os.chmod(directory, 0o755)
        with busy_site.running(Path(directory, "site")) as site:
            busy_site.fill(site, nodes=options.nodes, jobs=options.jobs)
            with browsers.web(site.rig) as address, browsers.chromium() as browser:
                page = browser.new_page(viewport={"width": 1360, "height": 860})
                page.goto(f"{address}#token={site.token(1)}")
                page.wait_for_selector(".badge.live", timeout=0)
                _measure(page, site, options.jobs)


if __name__ == "__main__":
    main()
