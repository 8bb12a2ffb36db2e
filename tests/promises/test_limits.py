"""Past each limit comes a refusal, which takes little memory and little CPU time."""

import os
import re
import resource
import tempfile
import traceback
from pathlib import Path

import pytest
from engine.rig import Rig
from promises import crowds, web_excesses  # noqa: F401
from promises.excesses import EXCESSES

from harness import ROOT
from qyard.model import bounds
from qyard.model.errors import QyardError

NO_LIMITS = {"MIB", "READER_ID"}
MORE_MEMORY = 256 * bounds.MIB
CPU_SECONDS = 15
"""Many times what the dearest needs, on a slow machine."""


def under_caps(attempt):
    """What it is refused with, in a fork that the kernel ends when it goes over."""
    reader, writer = os.pipe()
    if not (child := os.fork()):
        try:
            size = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
            resource.setrlimit(resource.RLIMIT_AS, (size + MORE_MEMORY,) * 2)
            resource.setrlimit(resource.RLIMIT_CPU, (CPU_SECONDS,) * 2)
            attempt()
            os.write(writer, b"accepted")
        except QyardError as refusal:
            os.write(writer, f"refused: {refusal}".encode())
        except BaseException:
            os.write(writer, traceback.format_exc().encode())
        finally:
            os._exit(0)
    os.close(writer)
    with open(reader) as pipe:
        said = pipe.read()
    os.waitpid(child, 0)
    return said or "killed"


@pytest.mark.parametrize("bound", EXCESSES)
def test_one_more_than_the_limit_is_refused(bound):
    attempt, words = EXCESSES[bound]
    rig, value = Rig(), getattr(bounds, bound, 0)
    rig.connect()

    with tempfile.TemporaryDirectory(prefix="qyard-test-", dir="/dev/shm") as directory:
        said = under_caps(lambda: attempt(rig, value + 1, Path(directory)))

    assert said.startswith("refused: ") and words in said, said
    assert len(said) < 5000


def test_the_cap_on_memory_holds():
    assert "MemoryError" in under_caps(lambda: bytearray(2 * MORE_MEMORY))


def test_no_bound_lacks_a_test():
    others = "".join(path.read_text() for path in ROOT.glob("tests/**/test_*.py"))
    named = set(re.findall(r"\bbounds\.([A-Z_]+)", others))

    stated = {name for name in vars(bounds) if name.isupper()} - NO_LIMITS

    assert sorted(stated - EXCESSES.keys() - named) == [], "give each a row in excesses.py"
