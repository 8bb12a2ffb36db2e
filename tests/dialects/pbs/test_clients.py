import pytest

from peers import run_client_check


@pytest.mark.xdist_group("clients")
@pytest.mark.parametrize(
    ("check", "dialect"),
    [("dask_jobqueue", "pbs"), ("parsl", "pbs"), ("parsl", "torque"), ("snakemake", "pbs")],
)
def test_a_workflow_tool_does_real_work(cluster, check, dialect):
    run_client_check(cluster, check, dialect)
