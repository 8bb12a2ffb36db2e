import shutil
import tempfile
from pathlib import Path

import pytest

from harness import Cluster, require_root
from sites import Site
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


@pytest.fixture(scope="module")
def module_site():
    require_root()
    base = Path(tempfile.mkdtemp(prefix="qyard-test-"))
    base.chmod(0o755)
    site = Site(base)
    try:
        yield site
    finally:
        site.tear_down()
        shutil.rmtree(base)
