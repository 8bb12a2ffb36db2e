import pytest
from engine.rig import Rig


@pytest.fixture
def rig():
    """One node with two CPUs and 4G of memory."""
    rig = Rig()
    rig.connect()
    return rig
