"""Jobs run on while the daemons are replaced by those of a release with newer formats."""

import pytest
from commands.support import pid_in

import qyard
from harness import Shell, eventually, is_alive

NEXT_RELEASE = """
import sys
from qyard.wire import framing

framing.REVISIONS.append((lambda message: message, lambda message: message))
framing.VERSION += 1
if "qyard.server" in sys.orig_argv:
    from qyard.store import schema

    schema.MIGRATIONS.append(lambda db: db.execute("CREATE TABLE novelty (n INTEGER)"))
"""


@pytest.mark.both_stores
def test_jobs_keep_running_through_an_upgrade_and_a_downgrade_is_refused(cluster, gate):
    cluster.up(cpus=3)
    ending, cancelled = gate.job(first="echo once >>ledger", then="exit 5"), gate.job()
    cluster.ok("qyard", "down")
    cluster.write("next/sitecustomize.py", NEXT_RELEASE)
    newer = {"PYTHONPATH": str(cluster.directory / "next"), "QYARD_WARM": "no"}
    upgraded = Shell(cluster.directory, cluster.environment | newer)
    try:
        upgraded.ok("qyard", "up")
        with pytest.raises(qyard.QyardError, match="two ends speak versions"):
            cluster.client.status()
        upgraded.ok("qyard", "cancel", cancelled)
        eventually(lambda: not is_alive(pid_in(cluster, f"pid.{cancelled}")))
        upgraded.ok("qyard", "submit", input="echo $$ >pid.new; flock --shared gate true")
        new = pid_in(cluster, "pid.new")
        upgraded.ok("qyard", "down")

        assert "written by a newer release" in cluster.fails("qyard", "up")
        agent = cluster.run(*cluster.client.home.python, "-m", "qyard.node", cluster.home)
        assert agent.returncode and "written by a newer release" in agent.stdout
        assert is_alive(new)

        upgraded.ok("qyard", "up")
        gate.open()
        assert upgraded.run("qyard", "wait", ending).returncode
        assert '"exit_code": 5' in upgraded.ok("qyard", "show", ending, "--json")
        assert cluster.read("ledger") == "once\n"
    finally:
        gate.open()
        upgraded.ok("qyard", "down", "--cancel")
