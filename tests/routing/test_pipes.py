"""Pipe queues within one cluster, through the commands."""

from harness import eventually


def test_a_router_is_a_program_that_only_the_service_user_can_change(cluster):
    router = cluster.write(
        "router", '#!/bin/sh\n[ "$QYARD_CPUS" = 2 ] && echo wide || echo batch\n'
    )
    router.chmod(0o777)
    cluster.ok("qyard", "queue", "create", "wide", "--pipe-only")
    options = "--pipe", "batch", "wide", "--router", router, "--retry-wait", "1s"
    cluster.ok("qyard", "queue", "create", "any", *options)
    jobs = [cluster.submit("-q", "any", "--cpus", cpus, "--", "true") for cpus in (1, 2)]

    eventually(lambda: "others may change" in cluster.ok("qyard", "why", jobs[0]))
    router.chmod(0o755)

    assert [cluster.ended(job).spec.queue for job in jobs] == ["batch", "wide"]
    assert "from queue any to queue wide" in cluster.ok("qyard", "history", jobs[1])
    assert "pipe to batch wide, router" in cluster.ok("qyard", "queue")
    assert cluster.ok("qyard", "run", "-q", "any", "--", "echo", "attached") == "attached\n"


def test_mistakes_in_a_route_are_named(cluster):
    def refusal(*argv):
        return cluster.fails("qyard", *argv)

    cluster.ok("qyard", "queue", "create", "last")
    cluster.ok("qyard", "queue", "create", "first", "--pipe", "last")

    assert "its own destination" in refusal("queue", "create", "p", "--pipe", "p@qyard")
    assert "cannot name a cluster" in refusal("queue", "create", "p", "--pipe", "a@b@c")
    assert "no pipe queue" in refusal("queue", "set", "batch", "--check")
    assert "absolute path" in refusal("queue", "set", "first", "--router", "router")
    assert "a destination of first" in refusal("queue", "delete", "last")
    assert "queue@cluster" in refusal("config", "set", "peer_queue.batch", "north")
    assert "no job 1.north" in refusal("show", "1.north")


def test_a_trial_of_sbatch_takes_a_pipe_queue(cluster):
    cluster.ok("qyard", "queue", "create", "way", "--pipe", "batch")

    trial = cluster.dialect("slurm").run("sbatch", "--test-only", "-p", "way", "--wrap", "true")

    assert trial.returncode == 0
    assert trial.stderr.endswith(" using 1 processors in partition way\n")


def test_sched_config_names_the_queues_to_pull_from(cluster):
    lines = 'peer_queue: "batch work@north"\r\npeer_queue: "batch all@south"\r\n'
    (cluster.home / "sched_priv").mkdir(exist_ok=True)
    (cluster.home / "sched_priv" / "sched_config").write_text(lines)
    cluster.client.read_policy()

    assert cluster.client.status().settings.peer_queue == {"batch": ("work@north", "all@south")}


def test_a_route_is_declared_and_removed_in_a_file(cluster):
    route = (
        "queues:\n  batch: {}\n  last: {}\n  p: {kind: pipe, destinations: last, retry_wait: 5m}\n"
    )
    cluster.ok("qyard", "apply", cluster.write("route.yaml", route))
    assert "retry_wait: 5m" in cluster.ok("qyard", "export")

    cluster.ok("qyard", "apply", cluster.write("plain.yaml", "queues:\n  batch: {}\n"))
    assert [queue["name"] for queue in cluster.json("queue")] == ["batch"]
