import shutil
import socket
import subprocess
import tempfile
from pathlib import Path

import pytest

from harness import Shell, eventually, require_program
from peers import real_cluster

# The real command. A file NAME.before or NAME.after stops it at that point while the file lasts.
_GATED = """#!/bin/bash
cd {top}; echo {name} >>calls
gate() {{ while [ -e {name}.$1 ]; do touch {name}.waits; sleep 0.05; done; }}
gate before
[ -e {name}.instead ] && exec sh {name}.instead
said=$({real}/{name} "$@"); status=$?
gate after
echo "$said"; exit $status
"""


@pytest.fixture(scope="module")
def base():
    path = Path(tempfile.mkdtemp(prefix="qyard-test-"))
    path.chmod(0o755)
    yield path
    shutil.rmtree(path)


@pytest.fixture(scope="module")
def slurm(base):
    extra = "PartitionName=short Nodes=node1 MaxTime=5\nEnforcePartLimits=ALL\nLicenses=lic:2"
    with real_cluster("slurm", base, 4, PEER_ACCOUNTING="1", PEER_SLURM_CONF=extra) as shell:
        yield shell


@pytest.fixture
def gates(slurm, scratch):
    top, real = scratch / "gates", slurm.directory.parent / "bin"
    shutil.copytree(real, top)
    shell = Shell(top, {})
    for name in ("sbatch", "squeue", "sacct", "scancel"):
        shell.write(name, _GATED.format(top=top, real=real, name=name))
    return shell


@pytest.fixture(scope="module")
def ssh_options(base):
    """Of an sshd of the test's own, on which the name `login` leads to this user."""
    require_program("sshd", "ssh")
    shell = Shell(base, {"PATH": "/usr/sbin:/usr/bin"})
    for key in ("host_key", "user_key"):
        shell.ok("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", key)
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    shell.write("known_hosts", f"login {shell.read('host_key.pub')}")
    config = shell.write(
        "ssh_config",
        f"HostName 127.0.0.1\nPort {port}\nHostKeyAlias login\nIdentityFile {base}/user_key\n"
        f"UserKnownHostsFile {base}/known_hosts\nKexAlgorithms curve25519-sha256\n",
    )
    shell.write(
        "sshd_config",
        f"ListenAddress 127.0.0.1:{port}\nHostKey {base}/host_key\nPidFile {base}/sshd.pid\n"
        f"AuthorizedKeysFile {base}/user_key.pub\nStrictModes no\nUsePAM yes\n",
    )
    # Its own /run spares the machine's the directory that sshd insists on.
    start = (
        f"mount -t tmpfs none /run && mkdir /run/sshd && exec /usr/sbin/sshd -Df {base}/sshd_config"
    )
    with shell.popen("unshare", "-m", "sh", "-c", start, stderr=subprocess.DEVNULL) as daemon:
        try:
            eventually(lambda: shell.read("sshd.pid"), "sshd")
            yield f"-F {config}"
        finally:
            daemon.terminate()
