"""Backups, restores and moves, through the real commands."""

import os
import shutil
import stat

import pytest
from commands.support import PASS_GATE, pid_in, queue

from harness import eventually, is_alive
from qyard.model.actions import Release
from sites import ALICE, SERVICE

LEDGER = "echo $QYARD_JOB_ID >>ledger"


def ledger(cluster):
    return sorted(map(int, cluster.read("ledger").split()))


@pytest.mark.both_stores
def test_after_a_restore_nothing_runs_twice_until_somebody_says_so(cluster, gate):
    cluster.up(cpus=4)
    done = queue(cluster, LEDGER)
    cluster.ended(done)
    survivor = int(gate.job(first=LEDGER, then="exit 7"))
    wait = "until [ -e go ]; do sleep 0.05; done"
    ends_later = queue(cluster, f"{LEDGER}; echo >began; {wait}")
    eventually(lambda: cluster.read("began"))
    follower = cluster.submit("--afterok", ends_later, input=LEDGER)
    stays = f"{LEDGER}; echo $$ >pid.$QYARD_JOB_ID; {PASS_GATE}"
    starts_later, kept_back = (queue(cluster, stays, hold=True) for _ in range(2))

    cluster.ok("qyard", "backup", "saved")
    cluster.write("go", "")
    cluster.ended(follower)
    cluster.client.control(Release(), [starts_later])
    unknown = queue(cluster, stays)
    forgotten = [pid_in(cluster, f"pid.{job}") for job in (starts_later, unknown)]
    ran = ledger(cluster)
    assert "qyard down" in cluster.fails("qyard", "restore", "saved")
    cluster.ok("qyard", "down")
    report = cluster.json("restore", "saved", "--skip-ids", "500")
    cluster.ok("qyard", "up")

    assert stat.S_IMODE((cluster.directory / "saved").stat().st_mode) == 0o600
    assert (report["held"], report["running"]) == (3, 2) and "earlier" in report["kept"]
    assert cluster.task(done).state == "completed"
    eventually(lambda: not any(map(is_alive, forgotten)), "the forgotten attempts to be stopped")
    for job in (ends_later, follower, starts_later):
        assert "system" in cluster.task(job).holds
    assert "backup" in cluster.ok("qyard", "why", ends_later)
    assert "had begun on" in cluster.ok("qyard", "history", starts_later)
    gate.open()
    assert cluster.ended(survivor).outcome.exit_code == 7
    fresh = queue(cluster, LEDGER)
    cluster.ended(fresh)
    assert fresh == kept_back + 501 and ledger(cluster) == [*ran, fresh]

    cluster.ok("qyard", "release", "--restored")
    assert cluster.ended(follower).state == "completed"
    assert ledger(cluster) == sorted([*ran, fresh, ends_later, int(follower)])
    assert cluster.task(kept_back).holds == ("user",)


@pytest.mark.sqlite_only
def test_a_move_there_and_back_keeps_jobs_running_and_holds_none(cluster, gate, postgres_url):
    running = gate.job("--cpus", "2", first=LEDGER, then="exit 3")
    waiting = queue(cluster, LEDGER)
    assert "qyard down" in cluster.fails("qyard", "move-store", postgres_url)
    cluster.ok("qyard", "down")
    cluster.ok("qyard", "move-store", postgres_url)
    cluster.ok("qyard", "up")
    assert cluster.task(running).state == "running"
    added = queue(cluster, LEDGER)
    cluster.ok("qyard", "down")

    url = cluster.home / "store.url"
    aside = url.rename(cluster.base / "aside")
    assert f"was moved to {postgres_url}" in cluster.fails("qyard", "up")
    aside.rename(url)
    cluster.ok("qyard", "move-store", "sqlite")
    cluster.ok("qyard", "up")
    gate.open()

    assert cluster.ended(running).outcome.exit_code == 3
    assert [cluster.ended(job).state for job in (waiting, added)] == ["completed"] * 2
    assert ledger(cluster) == [1, 2, 3] and not url.exists()


@pytest.mark.sqlite_only
def test_mistakes_are_named_and_a_damaged_store_is_kept_when_it_is_replaced(cluster):
    job = queue(cluster, "true", hold=True)
    store, saved = cluster.home / "qyard.db", cluster.directory / "saved"
    cluster.ok("qyard", "backup", saved)
    assert "--replace" in cluster.fails("qyard", "backup", saved)
    assert "another disk" in cluster.fails("qyard", "backup", "--replace", store)
    assert "No such file" in cluster.fails("qyard", "backup", "missing/saved")
    cluster.ok("qyard", "down")
    before = store.read_bytes()
    cluster.write("text", "no store\n" * 1000)
    (cluster.directory / "short").write_bytes(saved.read_bytes()[:9000])

    for name in ("text", "short"):
        assert "nothing was restored" in cluster.fails("qyard", "restore", name)
    refusal = cluster.fails("qyard", "move-store", "postgresql://me:secret@/x?host=/nonexistent")
    assert "pgpass" in refusal and "secret" not in refusal
    nowhere = f"postgresql:///x?host={cluster.base}"
    assert "cannot reach" in cluster.fails("qyard", "move-store", nowhere)
    assert store.read_bytes() == before

    os.truncate(store, 6000)
    kept = cluster.json("restore", saved)["kept"]
    cluster.ok("qyard", "up")
    assert os.path.getsize(kept) == 6000 and cluster.task(job).state == "pending"


@pytest.mark.sqlite_only
def test_root_moves_and_restores_a_site_as_its_service_user_with_a_password(site, own_postgres):
    own_postgres.sql("CREATE ROLE plain LOGIN PASSWORD 'open sesame'")
    own_postgres.sql("CREATE DATABASE site OWNER plain")
    (own_postgres.data / "pg_hba.conf").write_text("local all all scram-sha-256\n")
    own_postgres.stop()
    url = own_postgres.start().url("site", "plain")
    head = site.create("--cpus", "1", "--single").head
    alice, private = head.user(ALICE), head.base / "private"
    job = alice.submit("--hold", "--", "id", "-un")
    private.mkdir(0o700)
    (private / "pgpass").write_text("\ufeff*:*:*:plain:open sesame\r\n")

    assert "for root" in alice.fails("qyard", "backup", "stolen")
    head.ok("qyard", "backup", private / "of-sqlite")
    head.ok("qyard", "down")
    assert "password" in head.fails("qyard", "move-store", url)
    head.ok("qyard", "move-store", url, "--passfile", private / "pgpass")
    head.ok("qyard", "backup", private / "of-postgres", env={"PGSSLMODE": "root's own"})
    head.ok("qyard", "restore", private / "of-sqlite")
    head.ok("qyard", "up")

    assert "operator" in alice.fails("qyard", "release", job)
    head.ok("qyard", "release", job)
    assert head.ended(job).state == "completed" and head.read(f"qyard-{job}.out") == f"{ALICE}\n"
    assert "sesame" not in (head.home / "qyard.toml").read_text()
    owners = {path.owner() for path in (head.home / "sched_priv").iterdir()}
    assert owners == {SERVICE} and (private / "of-postgres").owner() == "root"


@pytest.mark.sqlite_only
def test_a_lost_head_is_replaced_from_a_backup_and_its_files_while_a_job_runs_on(site):
    head, _ = site.create().head, site.join("worker")
    script = "echo >>began; until [ -e go ]; do sleep 0.05; done"
    job = head.user(ALICE).submit("--", "sh", "-c", script)
    eventually(lambda: head.read("began"))
    head.ok("qyard", "backup", "saved")
    files = "qyard.toml *_priv accounting"
    head.ok("sh", "-c", f"cd $QYARD_HOME; tar -cf {site.work}/tar --exclude='qyard.db*' {files}")
    head.ok("qyard", "down")
    shutil.rmtree(head.home)

    site.create().head.ok("qyard", "down")
    head.ok("tar", "-xf", "tar", "-C", head.home)
    head.ok("qyard", "restore", "saved")
    head.ok("qyard", "up")
    head.write("go", "")

    assert (head.ended(job).state, head.read("began")) == ("completed", "\n")
