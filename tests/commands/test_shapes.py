"""The native options for nodes, ranks and features."""


def test_nodes_ranks_and_features_decide_where_a_job_runs(unstarted):
    cluster = unstarted
    cluster.ok("qyard", "up", "--nodes", 3, "--cpus", 4, "--gpus", 1)
    cluster.ok("qyard", "config", "set", "features", "ib,amd", "--host", "node-3")

    def placed(*options):
        job = cluster.submit(*options, "--", "true")
        assert cluster.ended(job).state == "completed"
        return {
            s["node"][-1]: (s["slots"], s["cpus"]) for s in cluster.json("show", job)["allocation"]
        }

    assert placed("--nodes", 3) == dict.fromkeys("123", (1, 1))
    assert placed("-N2", "--ranks-per-node", 2, "-c2", "--not-on", "node-1") == dict.fromkeys(
        "23", (2, 4)
    )
    assert placed("--nodes", 2, "--ranks", 4, "--on", "node-[1-2]") == dict.fromkeys("12", (2, 2))
    assert sorted(placed("--nodes", "1-3", "--ranks", 5).values()) == [(1, 1), (4, 4)]
    assert placed("--feature", "intel|amd,ib") == {"3": (1, 1)}
    assert "ib,amd" in cluster.ok("qyard", "node")
    for options, complaint in (
        ("--nodes 2-3", "needs --ranks"),
        ("--nodes 3-2", "not a range"),
        ("--nodes 3 --ranks 2", "too few"),
        ("--nodes 2 --ranks 5 --ranks-per-node 2", "do not fit"),
        ("--nodes 4", "node"),
        ("--feature a||b", "not a list of features"),
        ("--feature arm", "arm"),
    ):
        assert complaint in cluster.fails("qyard", "submit", *options.split(), "--", "true")


def test_altering_the_shape_keeps_the_cpus_of_each_rank(unstarted):
    cluster = unstarted
    cluster.ok("qyard", "up", "--nodes", 2, "--cpus", 4, "--gpus", 1)
    job = cluster.submit("--hold", "--cpus", 2, "--", "true")

    cluster.ok("qyard", "alter", job, "--nodes", 2, "--gpus", 1)
    assert (cluster.task(job).cpus, cluster.task(job).gpus) == (4, 2)
    cluster.ok("qyard", "alter", job, "--cpus", 3)
    cluster.ok("qyard", "release", job)

    assert [(share.cpus, share.gpus) for share in cluster.ended(job).allocation] == [(3, (0,))] * 2
    assert sorted(cluster.json("show", job)["node_names"]) == ["node-1", "node-2"]
