"""Fixtures that make labs. pytest imports this at every start, so the lab is imported late."""

import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from qyard.client.api import Client
    from qyard.lab.cluster import Lab


def _labs() -> Iterator[Callable[..., "Lab"]]:
    """Make a cluster from the text of a cluster file; skip the test where that is not allowed."""
    import tempfile
    import textwrap
    import warnings

    from msgspec.structs import replace

    from qyard.formats import sind
    from qyard.lab.cluster import Labs
    from qyard.lab.host import Unavailable

    labs = Labs(os.environ.get("QYARD_LAB_HOME") or tempfile.gettempdir())

    def make(config: str = "kind: Cluster", directory: str | os.PathLike[str] = ".") -> "Lab":
        spec = sind.read(textwrap.dedent(config).encode(), "the cluster file")
        spec = replace(spec, realm=f"pytest-{os.urandom(4).hex()}")
        try:
            lab = labs.create(spec, os.path.abspath(directory), os.environ, ends_with_caller=True)
        except Unavailable as error:
            pytest.skip(str(error))
        made.callback(lab.delete)
        for note in lab.notes:
            warnings.warn(note, stacklevel=2)
        return lab

    with ExitStack() as made:
        yield make


qyard_lab = pytest.fixture(_labs, name="qyard_lab")
qyard_module_lab = pytest.fixture(_labs, name="qyard_module_lab", scope="module")
qyard_session_lab = pytest.fixture(_labs, name="qyard_session_lab", scope="session")


@pytest.fixture
def qyard_nodes(monkeypatch: pytest.MonkeyPatch) -> Iterator[Callable[..., "Client"]]:
    """Start several named nodes under this user, and put a dialect's commands on the PATH."""
    import json
    import subprocess
    import sys
    import tempfile

    from qyard.client.api import Client
    from qyard.local.home import Home

    def start(count: int = 2, cpus: int = 1, memory: str = "1G", dialect: str = "slurm") -> Client:
        home = started.enter_context(tempfile.TemporaryDirectory(prefix="qyard-nodes-"))

        def qyard(*argv: str) -> bytes:
            command = [sys.executable, "-P", "-m", "qyard", *argv]
            return subprocess.check_output(command, env={**os.environ, "QYARD_HOME": home})

        started.callback(qyard, "down", "--cancel")
        qyard("up", f"--nodes={count}", f"--cpus={cpus}", f"--memory={memory}")
        commands = json.loads(qyard("env", dialect, "--json"))["directory"]
        monkeypatch.setenv("QYARD_HOME", home)
        monkeypatch.setenv("PATH", commands, prepend=":")
        return started.enter_context(Client(Home(home)))

    with ExitStack() as started:
        yield start
