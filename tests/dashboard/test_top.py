"""`qyard top` against a real cluster: through Textual's pilot, and in a real terminal."""

import asyncio
import getpass
import time

from harness import PATIENCE, eventually, kill
from qyard import make_job
from qyard.cli.top.app import Top
from qyard.model.task import State
from terminals import Terminal

MARKUP = "[red]x[/] \x1b[2J"


class Watcher:
    def __init__(self, pilot):
        self.press, self._app = pilot.press, pilot.app

    @property
    def text(self):
        return "\n".join(strip.text for strip in self._app.screen._compositor.render_strips())

    async def see(self, *words, without=()):
        deadline = time.monotonic() + PATIENCE
        while not all(each in self.text for each in words) or any(
            it in self.text for it in without
        ):
            assert time.monotonic() < deadline, f"{words} without {without} in:\n{self.text}"
            await asyncio.sleep(0.02)


def watch(cluster, scenario, user=None, size=(80, 24)):
    async def run():
        app = Top(cluster.client.home, user or getpass.getuser(), 0.1)
        async with app.run_test(size=size) as pilot:
            await scenario(Watcher(pilot))

    asyncio.run(run())


def test_it_shows_the_cluster_and_why_jobs_wait_and_outlasts_the_server(cluster):
    async def scenario(top):
        await top.see("1 node: 1 idle", "0/2", "Nothing to list")
        cluster.submit("--name", "sweep", "--array", "1-5", "--time", "1h", "--", "sleep", "600")
        cluster.submit("--name", "later", "--hold", "--", "true")
        await top.see("2/2", "2 running, 4 pending", "sweep", "0/5", "is on hold")
        await top.press("enter")
        await top.see("tasks of 1", "1_2", "1_[3-5]")
        await top.press("escape", "2")
        await top.see("NODE", "full", without=["sweep"])
        await top.press("3")
        await top.see("now", "1 sweep")
        await top.press("4")
        await top.see("ACCOUNT", "root")

        kill(cluster.pid_of("server"))
        await top.see("No answer, trying again")
        cluster.client.start()
        cluster.submit("--name", "afterwards", "--", "true")
        await top.press("1")
        await top.see("afterwards", without=["No answer"])

    watch(cluster, scenario)


def test_a_long_list_is_scrolled_and_filtered(cluster):
    cluster.client.submit_many(make_job(["true"], name=f"n{n}x", hold=True) for n in range(1, 901))

    async def scenario(top):
        await top.see("n1x", "1 of 900")
        await top.press("end")
        await top.see("n900x", "900 of 900", without=["n1x"])
        await top.press("pageup", "pageup")
        await top.see("n860x", without=["n900x"])
        await top.press("slash", "N", "7", "7", "enter")
        await top.see("n77x", "n779x", "1 of 11")
        await top.press("escape", "m")
        await top.see("mine", "Nothing to list")

    watch(cluster, scenario, user="somebody-else")


def test_an_action_is_confirmed_and_reaches_the_job_under_the_cursor(cluster):
    first, second = (cluster.submit("--hold", "--", "sleep", "600") for _ in range(2))
    third = cluster.client.submit(make_job(["true"], start_after=time.time() + 3600))

    async def scenario(top):
        await top.see("1 of 3")
        await top.press("c")
        await top.see(f"Cancel job {first}?")
        await top.press("n", "down")
        await top.see("2 of 3")
        assert cluster.task(first).state is State.PENDING
        cluster.ok("qyard", "cancel", first)
        await top.see("1 of 2")
        await top.press("l")
        await top.see(f"Release job {second}?")
        await top.press("y")
        await top.see(f"Released: job {second}", "1 running")
        await top.press("h", "y")
        await top.see(f"job {second} is", without=["Released"])
        await top.press("down", "h", "y")
        await top.see(f"Held: job {third}")
        await top.press("up", "c", "y")
        assert (await asyncio.to_thread(cluster.ended, second)).state is State.CANCELLED
        assert cluster.task(third).holds == ("user",)

    watch(cluster, scenario)


def test_names_and_logs_stay_text(cluster):
    script = (
        "printf '[bold]one[/bold] \\033[31mtwo\\033[0m \\033c\\n10%%\\r99%%\\n'\n"
        "while [ ! -e go ]; do sleep 0.05; done; echo the end"
    )
    cluster.client.submit(make_job(script=script, name=MARKUP, directory=cluster.directory))

    async def scenario(top):
        await top.see("[red]x[/] \\x1b[2J")
        await top.press("enter")
        await top.see(
            "Job 1 running [red]x[/]", "[bold]one[/bold] two \\x1bc", "99%", without=["10%"]
        )
        await top.press("c")
        await top.see("Cancel job 1?", "[red]x[/] \\x1b[2J of")
        await top.press("escape")
        cluster.write("go", "")
        await top.see("Job 1 completed", "the end")

    watch(cluster, scenario, size=(120, 30))


def test_in_a_real_terminal_which_it_leaves_as_it_was(cluster):
    cluster.submit("--name", MARKUP, "--hold", "--", "true")
    with Terminal(cluster, "qyard", "top", columns=80) as terminal:
        terminal.see("is on hold")
        terminal.see("[red]x[/] \\x")
        terminal.type("?")
        terminal.see("only my jobs")
        terminal.type("\x03")
        eventually(lambda: terminal.text is not None and terminal.process.poll() is not None)
        assert terminal.process.returncode == 0
        assert terminal.is_restored

    assert "top needs a terminal" in cluster.fails("qyard", "top")
