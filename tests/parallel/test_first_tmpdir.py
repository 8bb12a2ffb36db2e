"""The link by which the first node's TMPDIR leads to that of each other node."""

import os
from types import SimpleNamespace

import pytest

from harness import require_root
from qyard.model.task import Part, Share
from qyard.node.program import LaunchError, first_tmpdir_here


def test_ranks_are_not_led_into_a_directory_that_another_user_has_put_there(tmp_path):
    require_root()
    first, own = tmp_path / "first", tmp_path / "own"
    own.mkdir()
    task = SimpleNamespace(parts=[Part(tmpdir=bytes(first))])
    run = SimpleNamespace(task=task, part=1, tmpdir=bytes(own), share=Share("n2", 1, 0))
    with first_tmpdir_here(run):
        assert first.resolve() == own

    first.mkdir()  # As where the nodes share a file system.
    with first_tmpdir_here(run):
        assert not first.is_symlink()

    os.chown(first, 1234, 1234)
    with pytest.raises(LaunchError, match="another user"), first_tmpdir_here(run):
        pass
