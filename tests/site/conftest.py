import pytest

from harness import require_root
from sites import Site


@pytest.fixture
def site(scratch):
    """Not yet created."""
    require_root()
    made = Site(scratch)
    yield made
    made.tear_down()


@pytest.fixture
def shared(site):
    """Root on a site of one machine."""
    return site.create("--single", "--cpus", "2").head
