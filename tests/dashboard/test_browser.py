"""The dashboard in headless Chromium, over a real `qyard web` and a real cluster."""

import re
import shutil
import tempfile
from contextlib import contextmanager

import pytest
from playwright.sync_api import expect

from benchmarks.browsers import chromium
from harness import PATIENCE, Cluster, kill, require_program
from qyard import make_job
from qyard.model.task import State
from sites import ALICE, BOB
from webs import serving

HTML = "<img src=x onerror=alert(1)><b>bold</b>"
UNTIL_GO = "while [ ! -e go-$QYARD_JOB_ID ]; do sleep 0.05; done"

expect.set_options(timeout=1000 * PATIENCE)


@pytest.fixture(scope="module")
def browser():
    require_program("chromium")
    with chromium() as launched:
        yield launched


@pytest.fixture(scope="module")
def served():
    base = tempfile.mkdtemp(prefix="qyard-test-")
    cluster = Cluster(base)
    try:
        with serving(cluster.up()) as cluster.web:
            yield cluster
    finally:
        cluster.tear_down()
        shutil.rmtree(base)


@contextmanager
def visiting(browser, link, refusals=()):
    """Fails the test at an error in the console, a pop-up, or a request to anywhere else."""
    origin, wrongs = link.partition("#")[0], []
    expected = tuple(f"a status of {status}" for status in refusals)

    def hear(message):
        if message.type == "error" and not any(each in message.text for each in expected):
            wrongs.append(message.text)

    with browser.new_context() as context:
        context.set_default_timeout(1000 * PATIENCE)
        context.on("console", hear)
        context.on("weberror", lambda error: wrongs.append(str(error.error)))
        context.on("dialog", lambda dialog: wrongs.append(dialog.message) or dialog.dismiss())
        context.on("request", lambda it: it.url.startswith(origin) or wrongs.append(it.url))
        page = context.new_page()
        page.goto(link)
        yield page
        assert not wrongs


@pytest.fixture
def page(browser, served):
    with visiting(browser, served.web.link) as opened:
        expect(opened.locator("#link")).to_have_text("Live")
        yield opened


def go(page, route):
    page.evaluate("route => { location.hash = route }", f"#/{route}")


def shows(page, text):
    expect(page.locator("main")).to_contain_text(text)


def state(page):
    return page.locator(".heading .badge")


def test_a_job_is_submitted_and_watched_to_its_end_without_a_reload(page, served):
    assert "token" not in page.url
    page.evaluate("window.sameDocument = true")
    page.get_by_role("link", name="Submit").click()
    page.get_by_label("Script").fill(f"echo first\n{UNTIL_GO}\necho second")
    page.get_by_label("Directory").fill(str(served.directory))
    page.get_by_label("Name").fill("from the form")
    page.get_by_label("Memory").fill(" 1 gb ")
    page.get_by_role("button", name="Submit job").click()

    expect(state(page)).to_have_text("running")
    expect(page.locator("pre.log")).to_have_text("first")
    job = page.url.rpartition("/")[2]
    select = "({ firstChild: text }) => getSelection().setBaseAndExtent(text, 0, text, 5)"
    page.locator("pre.log").evaluate(select)
    served.write(f"go-{job}", "")
    expect(state(page)).to_have_text("completed")
    expect(page.locator("pre.log")).to_have_text("first\nsecond")
    shows(page, "Peak memory")
    assert page.evaluate("[window.sameDocument, String(getSelection())]") == [True, "first"]
    assert served.task(job).spec.memory == 1 << 30
    page.get_by_text("Environment").click()
    shows(page, "LOGNAME=")


def test_names_and_logs_stay_text_on_every_page(page, served):
    script = f"printf '{HTML} \\033[31mred\\033[0m\\n10%%\\r99%%\\n'; sleep 600"
    fields = {"name": HTML, "directory": served.directory, "time_limit": 600}
    job = served.client.submit(make_job(script=script, array="1-3", **fields))
    (node,) = served.client.status().nodes
    served.client.edit_node(node.name, note=HTML)

    for route, heading in (
        *(("", "qyard"), ("timeline", "Timeline"), (f"nodes/{node.name}", node.name)),
        *(("jobs", "Jobs"), (f"jobs/{job}", f"{job} {HTML}"), (f"jobs/{job}_1", f"{job}_1 {HTML}")),
    ):
        go(page, route)
        expect(page.locator("h1")).to_have_text(heading)
        shows(page, HTML)
        assert page.locator("main img, main b").count() == 0
    expect(page.locator("pre.log")).to_have_text(f"{HTML} red\n99%")

    go(page, f"jobs/{job}")
    shows(page, "2 running")
    page.get_by_role("button", name="Cancel").click()
    expect(page.get_by_role("dialog")).to_contain_text(HTML)
    page.get_by_role("button", name=f"Cancel job {job}").click()
    shows(page, "3 cancelled")
    page.get_by_role("link", name="Usage").click()
    page.get_by_role("link", name="Last day").click()
    shows(page, "Part of all CPU hours")


def test_the_keyboard_alone_finds_pages_and_controls_jobs(page, served):
    held = (
        make_job(["true"], name=f"key-{n}", hold=True, directory=served.directory)
        for n in range(60)
    )
    ids, keys = served.client.submit_many(held), page.keyboard

    keys.press("2")
    shows(page, "is on hold until it is released")
    keys.press("/")
    keys.type("KEY-")
    expect(page).to_have_url(re.compile(r"#/jobs\?search=KEY-$"))
    shows(page, "1–50 of 60 jobs")  # noqa: RUF001
    keys.press("Escape")
    keys.press("]")
    shows(page, "51–60 of 60 jobs")  # noqa: RUF001
    for key in "jjx":
        keys.press(key)
    served.ok("qyard", "cancel", ids[50])
    shows(page, "of 59 jobs")
    expect(page.get_by_role("link", name=str(ids[51]), exact=True)).to_be_focused()
    expect(page.get_by_label(f"Select job {ids[51]}")).to_be_checked()
    for key in ("c", "Tab", "Enter"):
        keys.press(key)
    shows(page, "of 58 jobs")
    assert served.task(ids[51]).state is State.CANCELLED

    keys.press("j")
    keys.press("Enter")
    expect(state(page)).to_have_text("held")
    keys.press("l")
    expect(state(page)).to_have_text("completed")
    assert served.task(ids[52]).state is State.COMPLETED
    go(page, f"jobs/{ids[51]}")
    expect(state(page)).to_have_text("cancelled")
    for key in ("r", "Tab", "Enter"):
        keys.press(key)
    shows(page, "requeued")


def test_a_hidden_tab_lets_go_of_its_stream_and_catches_up_later(page, served):
    hide = """hidden => {
        Object.defineProperty(document, "hidden", { value: hidden, configurable: true });
        document.dispatchEvent(new Event("visibilitychange"));
    }"""
    go(page, "jobs?search=meanwhile")
    shows(page, "No job matches")
    with page.expect_event("requestfailed", lambda request: request.url.endswith("/events")):
        page.evaluate(hide, True)
    served.client.submit(make_job(["true"], name="meanwhile", hold=True))
    page.evaluate(hide, False)
    shows(page, "is on hold")


def test_the_arrows_move_in_a_map_of_many_nodes(page, served):
    seen = served.web.http.get("/api/v1/overview").json()
    seen["nodes"] = [seen["nodes"][0] | {"name": f"n{number}"} for number in range(200)]
    page.route("**/api/v1/overview", lambda route: route.fulfill(json=seen))
    page.reload()
    page.locator(".map a").first.focus()
    for key in ("End", "ArrowLeft", "ArrowUp", "ArrowDown"):
        page.keyboard.press(key)
    expect(page.locator(".readout")).to_contain_text("n198 ")
    expect(page.locator(".map [tabindex='0']")).to_have_attribute("data-node", "n198")


def test_signing_in_refusals_and_a_server_that_goes_away(browser, served):
    with visiting(browser, served.web.url + "#/submit", refusals=(400, 401, 404, 503)) as page:
        field = page.get_by_label("Token or sign-in link")
        field.fill("not.a.token")
        field.press("Enter")
        expect(page.locator("main [role=alert]")).to_contain_text("token")
        field.fill(f" {served.web.link} ")
        field.press("Enter")

        page.get_by_label("Script").fill("true")
        page.get_by_label("Memory").fill("lots")
        page.keyboard.press("Control+Enter")
        shows(page, "'lots' is not a size")
        expect(page.get_by_label("Script")).to_have_value("true")
        go(page, "jobs/987654")
        shows(page, "There is no job 987654.")

        go(page, "jobs?search=afterwards")
        shows(page, "No job matches")
        kill(served.pid_of("server"))
        expect(page.locator("#banner")).to_contain_text("Not connected")
        served.client.submit(make_job(["true"], name="afterwards", hold=True))
        shows(page, "is on hold")
        expect(page.locator("#link")).to_have_text("Live")
        expect(page.locator("#banner")).to_be_empty()


def test_on_a_site_only_the_owner_reads_a_log(browser, shared):
    job = shared.user(ALICE).submit("--", "sh", "-c", "echo top$((1 + 1))secret")
    shared.ended(job)

    with serving(shared, "--no-link") as web:

        def link(user):
            return f"{web.url}#token={shared.user(user).ok('qyard', 'token').strip()}"

        with visiting(browser, link(ALICE)) as page:
            shows(page, "Queues")
            go(page, f"jobs/{job}")
            shows(page, "top2secret")
        with visiting(browser, link(BOB), refusals=(403,)) as page:
            shows(page, "Queues")
            go(page, f"jobs/{job}")
            shows(page, f"Only {ALICE} may read it")
            assert page.get_by_text(re.compile("Environment|Cancel|top2secret")).count() == 0
            ask = (
                "path => import('./static/api.js').then(it => it.get(path)).catch(it => it.status)"
            )
            for part in ("log", "log/stream", "environment"):
                assert page.evaluate(ask, f"jobs/{job}/{part}") == 403
