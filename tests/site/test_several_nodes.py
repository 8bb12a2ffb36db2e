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


def test_nodes_are_drained_and_set_by_lists_and_a_wrong_name_drains_none(unstarted):
    cluster = unstarted
    cluster.ok("qyard", "up", "--nodes", "3")

    assert "no node 'node-4'" in cluster.fails("qyard", "node", "drain", "node-[3-4]")
    cluster.ok("qyard", "node", "drain", "node-1", "node-[1-2]")
    cluster.ok("qyard", "config", "set", "features", "ib", "--host", "node-[2-3]")

    found = [(node["state"], node["features"]) for node in cluster.json("node")]
    assert found == [("drained", []), ("drained", ["ib"]), ("up", ["ib"])]
