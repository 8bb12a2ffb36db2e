"""The real schedulers and workflow tools of ../shared."""

import subprocess
from contextlib import contextmanager

from harness import ROOT, SHARED, Shell, require, require_program, require_root

_CLIENTS_PYTHON = ROOT / ".venv-clients" / "bin" / "python"
_DAEMONS = {"slurm": "slurmctld", "gridengine": "qconf"}


@contextmanager
def real_cluster(peer, base, slots=2, **settings):
    """A shell whose PATH has the commands of a real `slurm` or `gridengine`."""
    script, directory = SHARED / "peers" / peer, base / peer
    require(script.exists(), "needs ../shared/peers")
    require_root()
    require_program(_DAEMONS[peer])
    environment = {"PATH": "/usr/sbin:/usr/bin:/sbin:/bin", "HOME": str(base), "LANG": "C.UTF-8"}
    try:
        subprocess.run(
            [script, "up", directory, str(slots)], env=environment | settings, check=True
        )
        (directory / "work").mkdir()
        path = f"{directory}/bin:{environment['PATH']}"
        yield Shell(directory / "work", environment | {"PATH": path})
    finally:
        subprocess.run([script, "down", directory], env=environment, check=True)


def run_client_check(cluster, check, dialect, *python_options):
    """Have an unmodified workflow tool do real work through a dialect's commands."""
    script = SHARED / "clients" / f"check_{check}.py"
    require(script.exists(), "needs ../shared/clients")
    require(_CLIENTS_PYTHON.exists(), "needs the workflow tools in .venv-clients; see .ci/run")
    shell = cluster.dialect(dialect)
    environment = {"TMPDIR": str(cluster.base)}
    if check == "snakemake":
        environment["PYTHONPATH"] = str(ROOT / "tests" / "steady_interrupt")
    with shell.popen(
        _CLIENTS_PYTHON,
        *python_options,
        script,
        dialect,
        env=environment,
        stderr=subprocess.STDOUT,
    ) as process:
        output = process.communicate()[0].decode(errors="replace")
    assert process.returncode == 0, output
    assert f"\n{output}".rpartition("\nPASS ")[1], output
