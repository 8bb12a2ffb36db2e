import os


def test_the_first_command_starts_a_cluster_and_shows_the_output(unstarted):
    done = unstarted.run("qyard", "run", "--", "uname", "-n")

    assert (done.returncode, done.stdout, done.stderr) == (0, f"{os.uname().nodename}\n", "")
    assert [job["state"] for job in unstarted.json("jobs", "--all")] == ["completed"]
