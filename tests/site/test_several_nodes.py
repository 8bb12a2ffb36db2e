def test_a_personal_cluster_can_be_several_named_nodes(unstarted):
    cluster = unstarted
    cluster.ok("qyard", "up", "--nodes", "3", "--cpus", "1", "--memory", "1G")
    jobs = [cluster.submit("--", "sleep", "600") for _ in range(3)]

    assert sorted(cluster.task(job).node for job in jobs) == ["node-1", "node-2", "node-3"]
    assert "largest node has 1" in cluster.fails("qyard", "submit", "--cpus", "2", "--", "true")
    assert "node-3 still runs jobs" in cluster.fails("qyard", "up", "--nodes", "2")

    cluster.ok("qyard", "down", "--cancel")
    cluster.ok("qyard", "up")
    assert [(node["state"], node["cpus"]) for node in cluster.json("node")] == [("up", 1)] * 3
    cluster.ok("qyard", "up", "--nodes", "2")
    assert [node["name"] for node in cluster.json("node")] == ["node-1", "node-2"]
    cluster.ok("qyard", "up", "--nodes", "1")
    assert [(node["cpus"], node["memory"]) for node in cluster.json("node")] == [(1, 1 << 30)]
