"""Fixtures that make labs. pytest imports this at every start, so the lab is imported late."""

import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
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
