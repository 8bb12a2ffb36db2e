import shutil
import signal
import tempfile
from pathlib import Path

import pytest

pytest.register_assert_rewrite("harness", "peers", "sites")

from harness import LAUNCHER, Cluster, require_root  # noqa: E402
from sites import Site  # noqa: E402

pytest_plugins = ["stores"]


def pytest_addoption(parser):
    parser.addoption("--plain", action="store_true", help="run commands without a warm process")


def pytest_configure(config):
    if config.getoption("--plain"):
        LAUNCHER["QYARD_WARM"] = "no"
    # Under nohup or in the background these are ignored. Unlike that, a handler is not inherited.
    for number in (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT):
        if signal.getsignal(number) is signal.SIG_IGN:
            signal.signal(number, lambda *_: None)


@pytest.fixture
def scratch():
    """Unlike `tmp_path`, it is removed after the test, and other users can reach it."""
    path = Path(tempfile.mkdtemp(prefix="qyard-test-"))
    path.chmod(0o755)
    yield path
    shutil.rmtree(path)


@pytest.fixture
def unstarted(scratch):
    """A cluster that does not exist yet."""
    cluster = Cluster(scratch)
    yield cluster
    cluster.tear_down()


@pytest.fixture
def cluster(unstarted):
    """Two CPUs, 4G of memory, and two seconds between TERM and KILL."""
    return unstarted.up()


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


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """The workflow tools' checks give up after a fixed time, so `bin/test` runs them apart."""
    for item in items:
        if any(mark.args == ("clients",) for mark in item.iter_markers("xdist_group")):
            item.add_marker("alone")
