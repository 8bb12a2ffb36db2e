import os
from pathlib import Path
from unittest import mock

import pytest

from harness import Cluster


@pytest.fixture(scope="module")
def common(tmp_path_factory):
    """One cluster for a module, and this process in its user's place."""
    cluster, before = Cluster(tmp_path_factory.mktemp("api")), Path.cwd()
    os.chdir(cluster.directory)
    try:
        with mock.patch.dict(os.environ, cluster.environment):
            yield cluster.up()
    finally:
        os.chdir(before)
        cluster.tear_down()
