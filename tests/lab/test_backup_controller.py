"""Two controllers, with PostgreSQL on the db node."""

import json

import pytest

from harness import eventually, require
from qyard.formats import sind
from qyard.lab import host, postgres
from qyard.model.errors import QyardError

pytestmark = pytest.mark.xdist_group("lab")

TWO = "kind: Cluster\nnodes: [{role: controller, backupController: true}, worker]\n"


def test_the_file_gets_a_db_node_and_sinds_timeout():
    spec = sind.read(TWO.encode(), "file")

    assert [node.name for node in spec.nodes] == [
        "controller",
        "controller-backup",
        "db",
        "worker-0",
    ]
    assert "a db node is added" in spec.notes[0]
    assert spec.settings["takeover_timeout"] == "20s"


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        (TWO + "slurm: {main: StateSaveLocation=/x}", "StateSaveLocation cannot be set"),
        (TWO.replace("worker]", "worker, {role: db, managed: false}]"), "needs a managed db"),
    ],
)
def test_what_cannot_go_with_a_backup_is_refused(text, complaint):
    with pytest.raises(QyardError, match=complaint):
        sind.read(text.encode(), "file")


@pytest.mark.usefixtures("able")
def test_control_passes_to_the_backup_and_back_and_output_still_arrives(outside):
    try:
        postgres.programs()
    except host.Unavailable as error:
        require(False, str(error))
    outside.create(TWO + "users: [alice]\nqyard: {settings: {shared_files: no}}")

    def in_control():
        return outside.lab("exec", "--", "hostname").strip()

    def alice(script):
        return outside.lab("exec", "--user", "alice", "--", "sh", "-c", f"cd /tmp; {script}")

    assert in_control() == "controller"
    assert "SlurmctldTimeout        = 20 sec\n" in alice("scontrol show config")
    outside.lab("exec", "--", "scontrol", "takeover")
    assert in_control() == "controller-backup"

    outside.lab("power", "cut", "controller")
    assert alice("scontrol ping") == (
        "Slurmctld(primary) at controller is DOWN\nSlurmctld(backup) at controller-backup is UP\n"
    )
    # The two ends of this delivery meet at the backup's relay.
    assert alice("qyard wait $(qyard submit -o out -- hostname); cat out") == "worker-0\n"
    assert alice("srun hostname") == "worker-0\n"

    outside.lab("power", "on", "controller")
    eventually(lambda: in_control() == "controller", "the primary to take control back")
    jobs = json.loads(alice("qyard jobs --all --json"))
    assert [job["state"] for job in jobs] == ["completed"] * 2
