"""The site's program that amends or refuses jobs."""

import sys

import pytest

from harness import eventually

POLICY = """
import json, sys
asked = json.load(sys.stdin)
job = asked["job"]
if job["time_limit"] > 3600:
    print(json.dumps({"refuse": f"an hour at most, {asked['event']}"}))
else:
    job |= {"queue": "short", "labels": {"seen": "yes"}}
    print(json.dumps({"job": job, "message": "moved"}))
"""


def install(cluster, text, interpreter="/bin/sh"):
    path = cluster.write("filter", f"#!{interpreter}\n{text}\n")
    path.chmod(0o755)
    cluster.client.configure("submit_filter", str(path))
    return path


def test_it_amends_and_refuses_in_every_dialect(cluster):
    cluster.client.create_queue("short", {"started": False})
    cluster.write("job.sh", "#!/bin/sh\ntrue\n")
    install(cluster, POLICY, sys.executable)
    ways = [
        (cluster, "qyard submit --time {} job.sh"),
        (cluster.dialect("slurm"), "sbatch -t {} job.sh"),
        (cluster.dialect("pbs"), "qsub -l walltime={} job.sh"),
        (cluster.dialect("sge"), "qsub -l h_rt={} job.sh"),
    ]

    for job, (shell, line) in enumerate(ways, 1):
        assert "an hour at most, submit" in shell.fails(*line.format("2:00:00").split())
        shell.ok(*line.format("0:10:00").split())
        spec = cluster.task(job).spec
        assert (spec.queue, spec.labels["seen"], spec.warnings[-1]) == ("short", b"yes", "moved")


def test_an_alteration_cannot_undo_it(cluster):
    cluster.client.create_queue("short", {"started": False})
    install(cluster, POLICY, sys.executable)
    job = cluster.submit("--time", "10m", "--", "true")

    assert "an hour at most, alter" in cluster.fails("qyard", "alter", job, "--time", "2h")
    cluster.ok("qyard", "alter", job, "--time", "20m", "--queue", "batch")

    assert (cluster.task(job).spec.queue, cluster.task(job).spec.time_limit) == ("short", 1200)


def test_it_knows_nodes_by_the_words_of_the_options(cluster):
    node = cluster.client.status().nodes[0].name
    program = """if True:
        import json, sys
        asked = json.load(sys.stdin)
        job = {"on": asked["job"]["not_on"], "not_on": []}
        print(json.dumps({"job": job, "message": asked["arguments"][0]}))
    """
    install(cluster, program, sys.executable)

    shown = cluster.json("show", cluster.submit("--hold", "--not-on", node, "--", "true"))

    assert (shown["on"], shown["not_on"], shown["warnings"]) == ([node], [], ["true"])


def test_a_filter_that_fails_lets_nothing_in(cluster):
    cluster.client.configure("submit_filter_timeout", "2")
    for program, complaint in {
        """echo '{"job": {"cpus": 99}}'""": "the largest node has 2",
        """echo '{"job": {"cpus": "two"}}'""": "does not fit its field",
        """echo '{"job": {"stdout": "/x"}}'""": "may not change 'stdout'",
        """echo '{"user": "root"}'""": "unknown field `user`",
        "echo fine": "it printed 'fine', which is no answer",
        "echo no database >&2; exit 3": "exited with status 3: no database",
        "sleep 600": "ran out of time",
    }.items():
        path = install(cluster, program)
        assert complaint in cluster.fails("qyard", "submit", "--", "true")
    path.chmod(0o777)

    assert "others may change" in cluster.fails("qyard", "submit", "--", "true")
    assert cluster.client.status().next_job == 1


@pytest.mark.parametrize("answer", ["", "{}"])
def test_the_server_serves_others_while_it_runs(cluster, answer):
    cluster.client.configure("submit_filter_timeout", "40")
    wait = f"cd {cluster.directory}; echo >begun; until [ -e go ]; do sleep 0.05; done"
    install(cluster, f"{wait}; echo {answer}")

    with cluster.popen("qyard", "submit", "--", "true") as submission:
        eventually(lambda: cluster.read("begun"))
        assert cluster.client.status().next_job == 1
        cluster.write("go", "")
        assert submission.communicate()[0] == b"1\n"


def test_the_doctor_reports_a_failure_until_the_filter_is_unset(cluster):
    install(cluster, "exit 3")
    cluster.fails("qyard", "submit", "--", "true")

    done = cluster.run("qyard", "doctor")
    assert done.returncode == 1
    assert "FAULT  configuration: the site's submit filter failed" in done.stdout

    cluster.ok("qyard", "config", "unset", "submit_filter")
    assert "FAULT" not in cluster.ok("qyard", "doctor")
