import shutil
import tempfile

import pytest

from harness import Cluster
from webs import serving


@pytest.fixture(scope="module")
def served():
    """A personal cluster that the tests of one file share, with `web` as its web server."""
    base = tempfile.mkdtemp(prefix="qyard-test-")
    cluster = Cluster(base)
    try:
        with serving(cluster.up(), env={"OF_THE_WEB_PROCESS": "1"}) as cluster.web:
            yield cluster
    finally:
        cluster.tear_down()
        shutil.rmtree(base)
