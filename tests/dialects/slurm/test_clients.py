import pytest

from peers import run_client_check

pytestmark = pytest.mark.xdist_group("clients")


@pytest.mark.parametrize("check", ["dask_jobqueue", "parsl", "snakemake", "submitit"])
def test_workflow_tool_works_unchanged(cluster, check):
    run_client_check(cluster, check, "slurm")
