import os
import pwd
from pathlib import Path

import pytest

from harness import eventually
from qyard import Client, QyardError
from sites import ALICE, BOB, CAROL, SERVICE


def test_one_command_shares_a_machine_and_each_job_has_exactly_its_owners_ids(shared):
    probe = "id -u; id -G; grep -E '^(Uid|CapEff)' /proc/self/status; ls /proc/self/fd"
    for name in (ALICE, BOB, ALICE):
        account = pwd.getpwnam(name)
        uid, groups = account.pw_uid, os.getgrouplist(name, account.pw_gid)

        words = shared.user(name).ok("qyard", "run", "-", input=probe).split()

        ids = [uid, *groups, "Uid:", uid, uid, uid, uid, "CapEff:", "0" * 16]
        assert words == [*map(str, ids), "0", "1", "2", "3"]
    assert not list(shared.home.glob("*/*.key"))


def test_the_server_is_the_service_user_for_good(shared):
    status = Path(f"/proc/{shared.pid_of('server')}/status").read_text()

    assert "Uid:\t" + "\t".join([str(pwd.getpwnam(SERVICE).pw_uid)] * 4) in status
    assert f"CapPrm:\t{'0' * 16}" in status
    assert "only root" in shared.user(SERVICE).fails("qyard", "down")


def test_a_wrong_owner_stops_the_server_and_is_repaired_also_after_a_change_of_user(shared):
    job = shared.user(ALICE).submit("--hold", "--", "true")
    shared.ok("qyard", "down")
    config = shared.home / "qyard.toml"
    config.write_text(config.read_text().replace(f'"{SERVICE}"', f'"{CAROL}"'))
    complaint = f"sched_priv has incorrect permissions, make sure it is owned by {CAROL}"

    assert complaint in shared.fails("qyard", "up")
    assert complaint in (shared.home / "server.log").read_text()
    assert complaint in shared.run("qyard", "doctor").stdout

    shared.run("qyard", "doctor", "-f")
    shared.ok("qyard", "up")
    assert "FAULT" not in shared.ok("qyard", "doctor")
    assert shared.task(job).owner.name == ALICE


@pytest.mark.parametrize("source", ["pbs.conf", "environment"])
def test_the_service_user_is_also_read_as_pbs_names_it(site, source):
    conf = site.head.write("pbs.conf", f"PBS_HOME=/x\r\nPBS_DAEMON_SERVICE_USER={BOB}\r\n")
    env = {"PBS_CONF_FILE": str(conf)}
    if source == "environment":
        env["PBS_DAEMON_SERVICE_USER"] = CAROL

    site.head.ok("qyard", "site", "create", "--single", env=env)

    assert (site.head.home / "sched_logs").owner() == (BOB if source == "pbs.conf" else CAROL)


def test_links_in_a_users_paths_never_lead_root_to_a_protected_file(shared):
    secret = shared.base / "protected"
    secret.mkdir()
    (secret / "file").write_text("untouched")
    alice = shared.user(ALICE)
    alice.ok("ln", "-s", secret / "file", "link")

    linked = alice.submit("--output", "link", "--", "echo", "overwritten")
    swapped = alice.submit("--", "sh", "-c", f'rmdir "$TMPDIR"; ln -s {secret} "$TMPDIR"; kill $$')

    assert "Permission denied" in shared.ended(linked).outcome.detail
    assert shared.ended(swapped).state == "signalled"
    assert (secret / "file").read_text() == "untouched"


def test_nobody_reads_another_users_script_or_environment(shared):
    alice, bob = shared.user(ALICE), shared.user(BOB)
    alice.write("job.sh", 'echo "$0"; exec sleep 600')
    job = alice.submit("--env", "SECRET=hunter2", "job.sh")
    spooled = eventually(lambda: alice.read(f"qyard-{job}.out")).strip()

    assert "hunter2" in alice.ok("qyard", "show", job, "--env")
    assert f"belongs to {ALICE}" in bob.fails("qyard", "show", job, "--env")
    assert "Permission denied" in bob.fails("cat", spooled)
    assert bob.run("grep", "-rs", "hunter2", shared.home).stdout == ""
    assert ALICE in bob.ok("qyard", "jobs", "--json", "--user", "all")


def test_a_queue_admits_only_its_users_and_groups(shared):
    shared.ok("qyard", "queue", "create", "own", "--users", ALICE, "--groups", CAROL)
    bob = shared.user(BOB)

    for name in (ALICE, CAROL):
        shared.user(name).submit("--hold", "--queue", "own", "--", "true")
    assert f"only for {ALICE}, group {CAROL}" in bob.fails(
        "qyard", "submit", "-q", "own", "--", "true"
    )
    assert "only for" in bob.fails("qyard", "move", "own", bob.submit("--hold", "--", "true"))


def test_a_job_that_stops_its_parent_can_still_be_cancelled_and_drains_nothing(shared):
    alice = shared.user(ALICE)
    job = alice.submit("--", "sh", "-c", "kill -STOP $PPID; echo stopped; exec sleep 600")
    eventually(lambda: alice.read(f"qyard-{job}.out"))

    alice.ok("qyard", "cancel", job)

    assert shared.ended(job).state == "cancelled"
    assert [node.state for node in shared.client.status().nodes] == ["up"]


def test_a_token_reads_only_its_users_output_and_only_with_their_rights(shared):
    alice, secret = shared.user(ALICE), shared.write("of-root", "secret")
    secret.chmod(0o600)
    job = alice.submit("--output", "mine", "--", "echo", "words")
    alice.ok("qyard", "wait", job)

    def output(user):
        with Client(shared.home, token=shared.client.tokens.issue(600, user).token) as client:
            return client.output(job)

    assert output(ALICE) == "words\n"
    with pytest.raises(QyardError, match=f"belongs to {ALICE}"):
        output(BOB)
    with pytest.raises(QyardError, match=f"only {ALICE} may read"):
        output("root")
    alice.ok("ln", "-sf", secret, "mine")
    with pytest.raises(QyardError, match="Permission denied"):
        output(ALICE)
