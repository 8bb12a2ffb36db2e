"""The checks of Dask and Parsl, where no node has room for more than one worker."""

import pytest

from peers import run_client_check
from qyard.model.filters import Filter

pytestmark = pytest.mark.xdist_group("clients")

# The check itself asks for one node.
THREE_NODE_PILOTS = """
import runpy, sys
from functools import partial
from parsl import providers

providers.SlurmProvider = partial(providers.SlurmProvider, nodes_per_block=3)
del sys.argv[0]
runpy.run_path(sys.argv[0], run_name="__main__")
"""


@pytest.fixture
def nodes(unstarted):
    unstarted.ok("qyard", "up", "--nodes", 3, "--cpus", 1, "--memory", "2G")
    unstarted.client.configure("kill_grace", "2")
    return unstarted


@pytest.mark.parametrize("dialect", ["slurm", "pbs", "sge"])
def test_dask_has_workers_on_two_nodes(nodes, dialect):
    run_client_check(nodes, "dask_jobqueue", dialect)
    assert nodes.task(1).node != nodes.task(2).node


def test_parsl_has_a_pilot_on_three_nodes(nodes):
    run_client_check(nodes, "parsl", "slurm", "-c", THREE_NODE_PILOTS)
    pilot = nodes.task(1)
    steps = nodes.client.steps(Filter(refs=(pilot.ref,)))
    assert len({place.node for step in steps for place in step.places}) == 3
