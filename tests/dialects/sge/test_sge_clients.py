"""Unmodified workflow tools, and the page that describes the commands."""

import pytest

import dialect_pages
from peers import run_client_check


@pytest.mark.xdist_group("clients")
@pytest.mark.parametrize("check", ["dask_jobqueue", "parsl", "snakemake"])
def test_a_workflow_tool_does_real_work(cluster, check):
    run_client_check(cluster, check, "sge")


def test_the_page_matches_the_tables():
    assert (dialect_pages.DOCS / "grid-engine.md").read_text() == dialect_pages.page("sge")
