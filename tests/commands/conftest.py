from contextlib import closing

import pytest
from commands.support import Gate

from harness import require


@pytest.fixture
def gate(cluster):
    with closing(Gate(cluster)) as gate:
        yield gate


@pytest.fixture(params=["cgroup", "subreaper"])
def contained(request, cluster):
    """The cluster, under each kind of containment in turn."""
    if request.param == "subreaper":
        cluster.ok("qyard", "config", "set", "containment", "subreaper")
    (node,) = cluster.json("status")["nodes"]
    if request.param == "cgroup":
        require("cgroup" in node["containment"], "needs to create cgroups")
    assert node["containment"].startswith(request.param)
    return cluster
