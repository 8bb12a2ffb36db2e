"""The commands that act on jobs, queues, nodes and settings."""

from commands.support import PASS_GATE, await_text, pid_in, queue, states

from harness import eventually, is_alive


def test_a_held_job_is_passed_over_until_it_is_released(cluster, gate):
    running = gate.job("--cpus", "2")
    held, other = queue(cluster, "true"), queue(cluster, "true")
    assert cluster.json("hold", held) == [{"id": str(held), "tasks": 1, "error": None}]
    assert f"job {running} is running" in cluster.fails("qyard", "hold", running)
    gate.open()
    cluster.ended(other)

    assert cluster.ok("qyard", "why", held) == f"Job {held} is on hold until it is released.\n"
    cluster.ok("qyard", "release", held)
    assert cluster.ended(held).state == "completed"
    events = [event["event"] for event in cluster.json("history", held)]
    assert events == ["submitted", "held", "released", "started", "ended"]


def test_one_bad_id_does_not_keep_a_control_from_the_others(cluster, gate):
    ended = cluster.ended(queue(cluster, "true")).job
    running, held, spared = gate.job(), *(queue(cluster, "true", hold=True) for _ in range(2))

    assert cluster.fails("qyard", "cancel", "99", ended, running, held).splitlines() == [
        "qyard: there is no job 99",
        f"qyard: job {ended} has already ended",
    ]
    assert [cluster.ended(job).state for job in (running, held)] == ["cancelled"] * 2
    assert cluster.task(spared).state == "pending"
    cluster.ok("qyard", "cancel", "--all")
    assert cluster.json("jobs") == []


def test_alter_changes_a_pending_job_freely_and_a_running_one_within_reason(cluster, gate):
    cluster.client.configure("resource.licence", "1")
    running = gate.job("--resource", "licence", "--time", "1h")
    job = cluster.submit(
        "-r", "licence", "-m", "1G", "--afterok", running, input="echo $QYARD_CPUS"
    )

    assert "largest node has 2" in cluster.fails("qyard", "alter", job, "--cpus", "3")
    assert "would wait for itself" in cluster.fails("qyard", "alter", job, "--afterok", job)
    assert "has started" in cluster.fails("qyard", "alter", running, "--cpus", "2")
    cluster.ok("qyard", "alter", running, "--time", "none", "--name", "renamed")
    cluster.ok("qyard", "alter", job, "--no-dependencies")
    assert "waits for 1 of licence: 0 of 1 are free" in cluster.ok("qyard", "why", job)
    cluster.ok("qyard", "alter", job, "-r", "licence=0", "-m", "none", "-o", "altered")

    assert cluster.ended(job).spec.memory == 0 and cluster.read("altered") == "1\n"
    assert cluster.json("show", running).items() >= {"name": "renamed", "time_limit": None}.items()


def test_signal_reaches_every_process_or_only_the_main_one(cluster, gate):
    script = f"""
        trap 'echo USR1' USR1; trap 'echo USR2' USR2
        sh -c 'echo $$ >child; exec sleep 600' &
        echo up; while :; do {PASS_GATE} & wait $!; done
    """
    job = queue(cluster, script)
    child = pid_in(cluster, "child")
    await_text(cluster, f"qyard-{job}.out", "up")

    cluster.ok("qyard", "signal", "--main", "usr1", job)
    await_text(cluster, f"qyard-{job}.out", "USR1")
    assert is_alive(child)
    cluster.ok("qyard", "signal", "SIGUSR2", job)
    await_text(cluster, f"qyard-{job}.out", "USR2")
    eventually(lambda: not is_alive(child))
    assert cluster.task(job).state == "running"


def test_requeue_stops_a_job_and_runs_it_again_under_the_same_id(cluster, gate):
    job = gate.job(first="echo attempt $QYARD_RESTARTS")
    first = pid_in(cluster, f"pid.{job}")
    cluster.ok("qyard", "requeue", "--hold", job)
    cluster.await_state(job, "pending")
    assert not is_alive(first)
    gate.open()
    cluster.ok("qyard", "release", job)
    cluster.ok("qyard", "wait", job)
    cluster.ok("qyard", "requeue", job)
    cluster.ok("qyard", "wait", job)

    lines = cluster.read(f"qyard-{job}.out").splitlines()
    assert [line for line in lines if "attempt" in line] == [f"attempt {n}" for n in range(3)]


def test_rerun_repeats_only_the_tasks_that_did_not_complete(cluster):
    script = "echo $QYARD_TASK_INDEX >>runs; [ -e mended ] || [ $((QYARD_TASK_INDEX % 2)) = 1 ]"
    job = queue(cluster, script, array="1-5")
    assert cluster.fails("qyard", "wait", job).splitlines() == [
        f"qyard: job {job}_{index} failed with exit status 1" for index in (2, 4)
    ]
    cluster.write("mended", "")
    assert cluster.json("rerun", job)[0]["tasks"] == 2
    cluster.ok("qyard", "wait", job)

    assert sorted(cluster.read("runs").split()) == [*"1223445"]
    assert set(states(cluster, job).values()) == {"completed"}
    assert "no task of job" in cluster.fails("qyard", "requeue", "--failed", job)


def test_a_queue_takes_jobs_while_enabled_and_runs_them_while_started(cluster):
    cluster.ok("qyard", "queue", "create", "night")
    cluster.ok("qyard", "queue", "stop", "night")
    waiting, moved = (cluster.submit("--queue", "night", "--", "true") for _ in range(2))
    cluster.ok("qyard", "queue", "disable", "night")

    assert "is disabled" in cluster.fails("qyard", "submit", "--queue", "night", "--", "true")
    assert "waits for queue night to be started" in cluster.ok("qyard", "why", waiting)
    assert "disabled, stopped" in cluster.ok("qyard", "queue")
    assert "still has 2 jobs" in cluster.fails("qyard", "queue", "delete", "night")
    cluster.ok("qyard", "move", "batch", moved)
    assert cluster.ended(moved).spec.queue == "batch"
    cluster.ok("qyard", "queue", "start", "night")
    assert cluster.ended(waiting).state == "completed"
    cluster.ok("qyard", "queue", "enable", "night")
    cluster.ok("qyard", "run", "--queue", "night", "--", "true")
    assert [each["name"] for each in cluster.json("queue", "delete", "night")] == ["batch"]


def test_a_queue_fills_in_its_defaults_and_enforces_its_limits(cluster, gate):
    limits = "--priority 5 --run-limit 1 --default-time 10m --max-time 1h --default-memory 1G"
    cluster.ok("qyard", "queue", "create", "short", *limits.split())
    running, waiting = gate.job("--queue", "short"), queue(cluster, "true", queue="short")

    assert cluster.json("show", running).items() >= {"time_limit": 600, "memory": 1 << 30}.items()
    assert "queue short runs at most 1 job at once" in cluster.ok("qyard", "why", waiting)
    assert cluster.fails("qyard", "submit", "-q", "short", "-t", "2h", "--", "true") == (
        "qyard: the job asks for 2h, but queue short allows at most 1h; "
        "it would fit in queue batch\n"
    )
    short = cluster.json("queue")[1]
    assert (short["priority"], short["running"], short["pending"]) == (5, 1, 1)
    cluster.ok("qyard", "queue", "set", "short", "--run-limit", "none")
    assert cluster.ended(waiting).state == "completed"


def test_a_drained_node_finishes_its_jobs_and_starts_no_more(cluster, gate):
    running, (node,) = gate.job(), cluster.json("node")
    cluster.ok("qyard", "node", "drain", node["name"], "--note", "new disk")
    waiting = queue(cluster, "true")
    gate.open()

    assert cluster.ended(running).state == "completed"
    assert "which is drained: new disk" in cluster.ok("qyard", "why", waiting)
    assert "drained" in cluster.ok("qyard", "node", "list")
    assert "is up" in cluster.fails("qyard", "node", "remove", node["name"])
    cluster.ok("qyard", "node", "resume", node["name"])
    assert cluster.ended(waiting).state == "completed"


def test_settings_take_effect_at_once_and_outlast_a_restart(cluster):
    elsewhere = cluster.base / "elsewhere"
    elsewhere.mkdir()
    cluster.ok("qyard", "config", "set", "ijs_reconnect_timeout", "60")
    cluster.ok("qyard", "config", "set", "tmpdir", elsewhere)
    assert cluster.ok("qyard", "run", input="dirname $TMPDIR") == f"{elsewhere}\n"
    cluster.ok("qyard", "config", "unset", "tmpdir")
    cluster.ok("qyard", "down")
    cluster.ok("qyard", "up")

    assert cluster.ok("qyard", "config", "get", "ijs_reconnect_timeout") == "60\n"
    listed = {row["key"]: row for row in cluster.json("config")}
    assert (listed["tmpdir"]["value"], listed["tmpdir"]["source"]) == ("/tmp", "default")
    assert (listed["half_life"]["value"], listed["shared_files"]["value"]) == ("7d", "yes")
