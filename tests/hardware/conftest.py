import subprocess
from contextlib import closing
from pathlib import Path

import pytest
from commands.support import Gate

from harness import require_program


@pytest.fixture
def driver(unstarted):
    """The directory that steers a stand-in for NVIDIA's library, which the cluster will load."""
    require_program("cc")
    state = unstarted.base / "driver"
    state.mkdir()
    source, library = Path(__file__).with_name("nvml.c"), state / "libnvidia-ml.so.1"
    subprocess.run(
        ["cc", "-shared", "-fPIC", f'-DSTATE="{state}"', "-o", library, source], check=True
    )
    unstarted.environment["LD_LIBRARY_PATH"] = str(state)
    return state


@pytest.fixture
def gate(unstarted):
    with closing(Gate(unstarted)) as gate:
        yield gate
