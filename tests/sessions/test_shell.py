import os
import signal
from pathlib import Path

import pytest

from harness import eventually, is_alive, kill, require_program
from terminals import Terminal


def detached(cluster, job=1):
    eventually(lambda: cluster.task(job).detached, "the session to be detached")


def is_frozen(pid):
    group = Path(f"/proc/{pid}/cgroup").read_text().partition("0::")[2].strip()
    events = [
        path
        for root in ("unified", "")
        if (path := Path(f"/sys/fs/cgroup/{root}{group}/cgroup.events")).exists()
    ]
    stopped = Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] == "T"
    return stopped or any("frozen 1" in path.read_text() for path in events)


def test_a_shell_has_a_real_terminal_and_gives_its_status_back(cluster):
    with Terminal(cluster) as terminal:
        terminal.enter_session("qyard shell; echo status=$?")
        terminal.type("echo job=$QYARD_JOB_ID size=$(stty size)\r")
        terminal.see("job=1 size=24 100")

        terminal.resize(30, 90)
        terminal.type("until [ $(tput lines) = 30 ]; do :; done; echo size=$(stty size)\r")
        terminal.see("size=30 90")

        terminal.type("sh -c 'echo nap$((1+1)); exec sleep 600'\r")
        terminal.see("nap2")
        terminal.type("\x03")
        terminal.type("echo interrupted=$?; exit 7\r")
        terminal.see("interrupted=130")
        terminal.see("status=7")
        assert terminal.is_restored


def test_a_terminal_without_a_size_is_60_by_80_and_a_pipe_is_never_made_raw(cluster):
    with Terminal(cluster, rows=0, columns=0) as terminal:
        terminal.type("qyard shell -- stty size\r")
        terminal.see("60 80")

    assert cluster.ok("qyard", "shell", "--", "wc", "-c", input="12345").endswith("5\r\n")


def test_escapes_count_only_at_the_start_of_a_line(cluster):
    with Terminal(cluster) as terminal:
        terminal.enter_session("qyard shell -- sh -c 'stty -echo; echo ready$((1+1)); cat >typed'")
        terminal.see("ready2")
        terminal.type("a~.\r~~b\r~x\r~?")
        terminal.see("~.   disconnect")
        terminal.type("\x04")
        terminal.await_restored()
        assert cluster.read("typed") == "a~.\n~b\n~x\n"

        cluster.client.configure("ijs_escape_char", "none")
        terminal.enter_session("qyard shell -- sh -c 'head -n 1 >typed'")
        terminal.type("~.\r")
        eventually(lambda: cluster.read("typed") == "~.\n")


@pytest.mark.parametrize("containment", ["auto", "subreaper"])
def test_a_session_is_frozen_whole_while_away_and_outlasts_the_daemons(cluster, containment):
    cluster.client.configure("containment", containment)
    with Terminal(cluster) as first, Terminal(cluster, rows=30) as second:
        first.enter_session("qyard shell")
        first.type(
            "setsid sh -c 'echo $$ >child; exec sleep 600' & kept=6; echo before$((kept+1))\r"
        )
        first.see("before7")
        child = int(eventually(lambda: cluster.read("child")))
        first.type("~.")
        first.see("return with: qyard attach 1")
        assert first.is_restored
        detached(cluster)
        eventually(lambda: is_frozen(child))

        for daemon in ("server", "agent"):
            kill(cluster.pid_of(daemon))
        cluster.ok("qyard", "up")
        assert cluster.json("attach") == [
            {"id": "1", "name": "bash", "node": cluster.task(1).node, "attached": False}
        ]
        second.enter_session("qyard attach; echo status=$?")
        second.see("before7")
        eventually(lambda: not is_frozen(child))
        second.type("until [ $(tput lines) = 30 ]; do :; done; exit $kept\r")
        second.see("status=6")


def test_a_closed_terminal_keeps_the_session_for_the_time_set_at_its_start(cluster):
    cluster.client.configure("ijs_reconnect_timeout", "2")
    with Terminal(cluster, "qyard", "shell") as terminal:
        terminal.await_raw()
        cluster.client.configure("ijs_reconnect_timeout", "1h")
        terminal.hang_up()

        assert "is gone" in cluster.ended(1).outcome.detail
    assert "has ended" in cluster.fails("qyard", "attach", "1")


def test_a_terminal_that_closes_amid_output_never_cancels_its_session(cluster):
    for job in range(1, 7):
        with Terminal(cluster, "qyard", "shell", "--", "yes") as terminal:
            eventually(lambda terminal=terminal: terminal.is_raw)
            terminal.hang_up()
            terminal.process.wait()
        eventually(lambda job=job: cluster.task(job).detached or cluster.task(job).outcome)

        assert cluster.task(job).outcome is None
        cluster.ok("qyard", "cancel", job)


def test_term_restores_the_terminal_and_the_escape_stops_only_the_command(cluster):
    with Terminal(cluster) as terminal:
        terminal.enter_session("sh -c 'echo $$ >command; exec qyard shell'")
        terminal.type("while :; do echo >>ticks; sleep 0.01; done\r")
        eventually(lambda: cluster.read("ticks"))
        terminal.type("~\x1a")
        terminal.see("Stopped")
        ticks = len(cluster.read("ticks"))
        eventually(lambda: len(cluster.read("ticks")) > ticks + 3)
        terminal.enter_session("fg")

        os.kill(int(cluster.read("command")), signal.SIGTERM)
        terminal.see("qyard attach 1")
        assert terminal.is_restored


def test_one_of_racing_commands_wins_and_the_owner_can_watch_or_take_over(cluster):
    echo = "qyard run -- sh -c 'while read word; do echo got $word; done'"
    with Terminal(cluster) as first:
        first.type(f"{echo}\rone\r")
        first.see("got one")
        assert "has a command attached" in cluster.fails("qyard", "attach", "1")

        with Terminal(cluster, "qyard", "attach", "--watch") as watcher:
            watcher.see("got one")
            watcher.type("unheard\r")
            first.type("two\r")
            watcher.see("got two")
            with cluster.popen("qyard", "attach", "--force", stdin=-1) as thief:
                first.see("another command took over")
                thief.kill()
            assert "got unheard" not in watcher.text
    detached(cluster)

    racers = [cluster.popen("qyard", "attach", "1", stdin=-1) for _ in range(4)]
    eventually(lambda: sum(racer.poll() is None for racer in racers) == 1)
    outputs = [racer.communicate(b"three\n" * (racer.poll() is None))[0] for racer in racers]
    assert sorted(outputs) == [b"", b"", b"", b"got one\ngot two\ngot three\n"]


def test_run_goes_on_unwatched_and_loses_no_output(cluster):
    until = "until [ -e {} ]; do sleep 0.01; done".format
    script = f"echo $$; {until('go')}; seq 1000000; touch written; {until('stop')}"
    numbers = "".join(f"{number}\n" for number in range(1, 1000001))

    def abandon():
        with cluster.popen("qyard", "run", "--", "sh", "-c", script) as command:
            pid = int(command.stdout.readline())
            command.kill()
        cluster.write("go", "")
        eventually((cluster.directory / "written").exists)
        for name in ("go", "written"):
            (cluster.directory / name).unlink()
        return pid

    first = abandon()
    with cluster.popen("qyard", "attach") as command:
        assert command.stdout.readline() == b"%d\n" % first
        cluster.write("stop", "")
        assert command.stdout.read().decode() == numbers
    assert command.returncode == 0 and not is_alive(first)

    (cluster.directory / "stop").unlink()
    abandon()
    cluster.write("stop", "")
    assert cluster.ended(2).state == "completed"
    assert cluster.read("qyard-2.out").endswith(numbers)


def test_a_new_command_gets_a_full_screen_program_drawn_again(cluster):
    require_program("less")
    cluster.write("page", "".join(f"line {number}\n" for number in range(100)))
    with Terminal(cluster, "qyard", "shell", "--", "less", "page") as first:
        first.see("line 22")
    detached(cluster)

    with Terminal(cluster, "qyard", "attach", rows=40) as second:
        second.see("line 38")
        second.type("q")
        assert second.process.wait() == 0


def test_a_signal_is_heeded_whichever_thread_the_kernel_gives_it_to(cluster):
    with Terminal(cluster) as terminal:
        terminal.enter_session("sh -c 'echo $$ >command; exec qyard shell'")
        terminal.type("PS1=; echo $((6 * 7))quiet; read\r")
        terminal.see("42quiet")
        command = cluster.read("command").strip()
        threads = Path("/proc", command, "task")
        eventually(lambda: all(") S " in each.read_text() for each in threads.glob("*/stat")))
        (writer,) = set(os.listdir(threads)) - {command}

        os.kill(int(writer), signal.SIGTERM)  # For the process, but that thread is tried first.
        terminal.see("qyard attach 1")
