import os
from contextlib import suppress
from pathlib import Path

import pytest

from harness import BIN, Shell, eventually, is_alive, require, require_program, require_root
from qyard.lab import host
from qyard.lab.cluster import Labs
from qyard.local.home import SYSTEM_PATH


@pytest.fixture(scope="session")
def able():
    """The product's own fixtures would skip where CI must fail."""
    require_root()
    require_program("munged", "sshd", "ssh", "newuidmap")
    try:
        host.check()
    except host.Unavailable as error:
        require(False, str(error))


class Host(Shell):
    """Somebody at the command line, with a directory for labs of their own."""

    def __init__(self, base):
        self.labs = Labs(base / "labs")
        (base / "work").mkdir()
        path = f"{BIN}:{SYSTEM_PATH}"
        variables = {"PATH": path, "HOME": str(base), "QYARD_LAB_HOME": str(self.labs.path)}
        super().__init__(base / "work", variables)

    def lab(self, *argv, **options):
        return self.ok("qyard", "lab", *argv, **options)

    def refusal(self, *argv, status=1, **options):
        done = self.run("qyard", "lab", *argv, **options)
        assert done.returncode == status, done
        return done.stderr

    def create(self, config, *argv, **options):
        return self.lab("create", "cluster", "--config", "-", *argv, input=config, **options)

    def first_processes(self):
        """Those of these labs and of their nodes, found without the product's help."""
        found = []
        for entry in Path("/proc").glob("[0-9]*"):
            with suppress(OSError):
                if (entry / "comm").read_bytes().startswith(b"qyard-lab"):
                    files = [os.readlink(link) for link in (entry / "fd").iterdir()]
                    if any(str(self.labs.path) in file for file in files):
                        found.append(int(entry.name))
        return list(filter(is_alive, found))


@pytest.fixture
def outside(scratch):
    shell = Host(scratch)
    yield shell
    for name, realm in shell.labs.everything():
        shell.labs.delete(name, realm)
    eventually(lambda: not shell.first_processes(), "the labs' processes to end")
