"""Two heads on one PostgreSQL, and a worker. Each test leaves all of them running."""

import asyncio
import json
import os
import shutil
import signal
import tempfile
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import pytest
from stores import SHARED

from harness import Cluster, eventually, kill, require_root
from qyard import QyardError, make_job
from qyard.auth.dial import dial
from qyard.client import api
from qyard.local import heads
from qyard.local import site as site_file
from qyard.model.filters import Filter
from qyard.wire import requests as rq
from qyard.wire.framing import pack
from qyard.wire.link import Link
from qyard.wire.site import Identity
from sites import ALICE, SERVICE, Site, free_ports

pytestmark = pytest.mark.xdist_group("heads")

LONG_LEASE, SHORT_LEASE = 600, 2
NOTE = 'echo "$0" >> ledger'


class Twins(Site):
    """The lease is long but for the moment of a fault, so a slow machine deposes nobody."""

    def set_up(self, postgres):
        self.postgres, self.url = postgres, postgres.new_database()
        self.create("--store", self.url)
        self.head.client.configure("takeover_timeout", str(LONG_LEASE))
        self.worker = self.join("worker")
        self.worker.ok("qyard", "down")
        self.head_token = self.head.json("site", "token", "--head")["token"]
        self.second = self.join_head("second", self.head_token)
        self.heads = {site_file.load(self.head.client.home).host_name: self.head}
        self.heads["second"] = self.second
        self.second.ok("qyard", "site", "takeover")
        # It has never heard of the second head, and is sent there by the first.
        self.worker.ok("qyard", "up")
        self.client = self.worker.client

    def join_head(self, name, token):
        host = self.host(name)
        where = "--address", "127.0.0.1", "--port", free_ports(2)
        host.set_up("join", token, "--name", name, *where)
        return host

    def roles(self):
        """The leader and the other, once that stands by."""

        def settled():
            states = {each.state: each.head.name for each in self.client.status().heads}
            return states.keys() == {"leader", "standby"} and states

        states = eventually(settled, "a leader and a stand-by")
        return self.heads[states["leader"]], self.heads[states["standby"]]

    @contextmanager
    def short_lease(self):
        """Gives the leader, which the caller must strike at once, and the other."""
        leader, other = self.roles()
        left = "SELECT lease_end - date_part('epoch', clock_timestamp()) FROM leader"
        # Else the previous test's short lease could pass for this one's, with a long one to come.
        eventually(lambda: self.postgres.sql(left, self.url)[0][0] > LONG_LEASE / 2)
        self.client.configure("takeover_timeout", str(SHORT_LEASE))
        eventually(lambda: self.postgres.sql(left, self.url)[0][0] <= SHORT_LEASE)
        for host in (self.worker, self.head, self.second):
            eventually(lambda h=host: heads.load(h.client.home).takeover_timeout == SHORT_LEASE)
        try:
            yield leader, other
        finally:
            self.client.configure("takeover_timeout", str(LONG_LEASE))

    def start(self, name, until="true"):
        script = f"{NOTE}; until {until}; do sleep 0.05; done"
        return self.worker.submit("--name", name, "--", "sh", "-c", script, name)

    def starts(self, name):
        return self.worker.read("ledger").split().count(name)


@pytest.fixture(scope="module")
def twins():
    require_root()
    base = Path(tempfile.mkdtemp(prefix="qyard-test-"))
    base.chmod(0o755)
    postgres, made = SHARED.new_server(), Twins(base)
    try:
        made.set_up(postgres.start())
        yield made
    finally:
        try:
            made.tear_down()
        finally:
            postgres.remove()
            shutil.rmtree(base)


def test_the_heads_are_shown(twins):
    leader, _ = twins.roles()
    first = next(iter(twins.heads))
    slurm = twins.worker.dialect("slurm")

    status = twins.worker.json("status")
    checks = twins.second.run("qyard", "doctor").stdout

    assert [head["name"] for head in status["heads"]] == [first, "second"]
    assert twins.heads[status["server"]["host"]] is leader
    assert status["server"]["pid"] == leader.pid_of("server")
    assert "(leader)" in checks
    assert "(standby)" in checks
    assert slurm.ok("scontrol", "ping").splitlines() == [
        f"Slurmctld(primary) at {first} is UP",
        "Slurmctld(backup) at second is UP",
    ]
    assert "SlurmctldHost[1]        = second\n" in slurm.ok("scontrol", "show", "config")


def test_those_who_run_the_cluster_do_so_on_every_head_and_nowhere_else(twins):
    leader, other = twins.roles()
    leader.client.configure("managers", ALICE)
    token = "qyard", "site", "token", "--head"

    assert "only root or the service user on a head" in leader.user(ALICE).fails(*token)
    assert "only root or the service user on a head" in twins.worker.fails(*token)
    assert "may remove a head" in twins.worker.fails("qyard", "site", "revoke", "second")
    of_a_node = twins.worker.ok("qyard", "token").strip()
    with (
        api.Client(leader.home, token=of_a_node) as client,
        pytest.raises(QyardError, match="only root or the service user on a head"),
    ):
        client.issue_token(60, head=True)
    leader.client.configure("admin_hosts", "nowhere")
    other.user(SERVICE).ok(*token)
    other.client.configure("admin_hosts", None)


def test_a_head_joins_once_with_its_own_kind_of_token_and_can_be_removed(twins):
    leader, _ = twins.roles()
    third, join = twins.host("refused"), ("qyard", "site", "join", "--name", "third")
    where = "--address", "127.0.0.1", "--port", free_ports(2)
    plain = twins.client.issue_token(600).token

    assert "has been used" in third.fails(*join, twins.head_token, *where)
    assert "need a token from" in third.fails(*join, plain, *where)
    assert not (third.home / "sched_priv" / "server.key").exists()
    third = twins.join_head("third", leader.client.issue_token(600, head=True).token)
    eventually(lambda: len(heads.load(twins.client.home).heads) == 3, "the worker to learn of it")
    own_name = twins.client.status().host
    assert "leads the site" in leader.fails("qyard", "site", "revoke", own_name)
    leader.ok("qyard", "site", "revoke", "third")

    assert "there is no head" in leader.fails("qyard", "site", "takeover", "third")
    eventually(lambda: len(heads.load(twins.client.home).heads) == 2, "the worker to forget it")
    third.ok("qyard", "down")


def test_jobs_and_commands_outlast_a_killed_leader(twins):
    running = twins.start("running", until="[ -e gate ]")
    eventually(lambda: twins.starts("running"))
    with twins.worker.popen("qyard", "wait", running) as waiting:
        with twins.short_lease() as (leader, other):
            kill(leader.pid_of("server"))
            # On the head that has just lost its server.
            assert leader.ok("qyard", "run", "--", "echo", "after") == "after\n"
        twins.worker.write("gate", "")

        assert waiting.wait() == 0
    assert twins.starts("running") == 1
    assert twins.client.status().pid == other.pid_of("server")
    leader.ok("qyard", "up")


def test_a_frozen_leader_that_wakes_neither_writes_nor_launches_nor_answers(twins):
    home = twins.client.home
    smuggled = make_job(["sh", "-c", NOTE, "smuggled"], name="smuggled", directory=twins.work)

    async def story():
        with twins.short_lease():
            # Connections that no gateway will close, with requests that wait for the thaw.
            calls = [await dial(home, site_file.load(home), Identity(0, 0, "root")) for _ in "ab"]
            for call in calls:
                await call.ask(rq.Hello(), rq.Done)
            pid = twins.client.status().pid
            os.kill(pid, signal.SIGSTOP)
            try:
                for call, request in zip(
                    calls, (rq.Submit(b"k", [smuggled]), rq.GetStatus()), strict=True
                ):
                    call.writer.write(pack(request))
                # This client's own connection leads to the frozen server too.
                eventually(lambda: twins.client.status().pid != pid, "a takeover")
                twins.worker.ended(twins.start("meanwhile"))
            finally:
                os.kill(pid, signal.SIGCONT)
        answers = []
        for call in calls:
            with closing(call), suppress(ConnectionError):
                answers.append(await call.reader.read())
        return answers

    assert not any(asyncio.run(story()))
    twins.roles()
    twins.worker.ended(twins.start("later"))
    assert [twins.starts(name) for name in ("smuggled", "meanwhile", "later")] == [0, 1, 1]
    assert b"smuggled" not in {task.spec.name for task in twins.client.tasks(Filter())}


def test_a_leader_that_trusts_its_lease_wrongly_is_stopped_by_the_store(twins):
    leader, _ = twins.roles()
    before, deposed = twins.client.status().epoch, leader.server_log().count("leads no more")

    twins.postgres.sql("UPDATE leader SET epoch = epoch + 1, writer = NULL", twins.url)
    job = twins.start("fenced")

    assert twins.worker.ended(job).state == "completed"
    assert twins.starts("fenced") == 1
    assert twins.client.status().epoch > before + 1
    assert leader.server_log().count("leads no more") == deposed + 1


def test_a_planned_stop_hands_over_without_waiting_for_the_lease(twins):
    leader, other = twins.roles()

    leader.ok("qyard", "down")

    assert other.ok("qyard", "run", "--", "echo", "on") == "on\n"
    assert "is DOWN" in twins.worker.dialect("slurm").ok("scontrol", "ping")
    assert "does not answer" in other.fails("qyard", "site", "takeover")
    leader.ok("qyard", "up")


def test_a_takeover_changes_no_policy(twins):
    leader, other = twins.roles()
    path = leader.home / "sched_priv" / "sched_config"
    path.write_text("half_life: 5:00:00\n")
    shutil.chown(path, SERVICE)
    leader.ok("qyard", "config", "reload")
    read = twins.client.status().assignments

    other.ok("qyard", "site", "takeover")

    assert "copy them to every head" in other.fails("qyard", "config", "reload")
    assert twins.client.status().assignments == read
    assert any("half_life" in each.key for each in read)


def test_an_outage_of_the_database_is_ridden_out(twins):
    twins.roles()
    running = twins.start("steady", until="[ -e back ]")
    eventually(lambda: twins.starts("steady"))
    logs = [host.server_log for host in twins.heads.values()]
    before = [len(log()) for log in logs]

    def news():
        return [log()[seen:] for log, seen in zip(logs, before, strict=True)]

    twins.postgres.kill()
    with twins.worker.popen("qyard", "submit", "--", "sh", "-c", NOTE, "patient") as submitting:
        try:
            eventually(lambda: all("standing by: cannot reach" in each for each in news()))
            checks = twins.worker.run("qyard", "doctor").stdout
        finally:
            twins.postgres.start()
        job = submitting.stdout.read().decode().strip()
    twins.worker.write("back", "")

    assert [twins.worker.ended(each).state for each in (running, job)] == ["completed"] * 2
    assert [twins.starts("steady"), twins.starts("patient")] == [1, 1]
    assert "no head leads" in checks
    assert "NODE DOWN: node worker" not in "".join(news())


def test_an_idle_leader_notices_by_itself_that_its_connection_to_the_database_is_lost(twins):
    twins.roles()
    epoch = twins.client.status().epoch
    writer = f"pg_stat_activity WHERE application_name = 'qyard writer {epoch}'"

    assert twins.postgres.sql(f"SELECT pg_terminate_backend(pid) FROM {writer}") == [(True,)]

    eventually(lambda: twins.client.status().epoch > epoch, "the leader to load the store anew")


def test_a_listing_waits_for_the_database(twins):
    job = twins.worker.submit("--hold", "--", "true")
    with twins.short_lease() as (leader, _):
        seen = len(leader.server_log())
        twins.postgres.kill()
        with twins.worker.popen("qyard", "jobs", "--all", "--json") as listing:
            try:
                eventually(lambda: "standing by: cannot reach" in leader.server_log()[seen:])
            finally:
                twins.postgres.start()

            assert job in [str(each["id"]) for each in json.load(listing.stdout)]


def test_a_submission_whose_answer_never_comes_says_that_it_may_count(twins, monkeypatch):
    monkeypatch.setattr(api, "_SETTLE_SECONDS", 0)
    monkeypatch.setattr(api, "_SITE_RETRY_SECONDS", 0)
    leader, other = twins.roles()
    job, agent = make_job(["true"], directory=twins.work), other.pid_of("agent")
    other.client.status()
    send = Link.send

    def send_and_lose_the_gateway(link, message):
        send(link, message)
        kill(agent)

    monkeypatch.setattr(Link, "send", send_and_lose_the_gateway)
    os.kill(leader.pid_of("server"), signal.SIGSTOP)
    try:
        with pytest.raises(QyardError, match="the job may have been accepted"):
            other.client.submit(job)
    finally:
        os.kill(leader.pid_of("server"), signal.SIGCONT)
        other.ok("qyard", "up")


def test_a_peer_and_a_join_token_follow_the_leader(twins, scratch):
    leader, other = twins.roles()
    token, peer = twins.client.issue_token(600).token, Cluster(scratch)

    def is_linked():
        return [each["state"] for each in other.json("peer")] == ["connected"]

    try:
        peer.up().client.configure("cluster_name", "laptop")
        peer.ok("qyard", "peer", "accept", leader.ok("qyard", "peer", "invite", "laptop").strip())
        eventually(is_linked)
        leader.ok("qyard", "down")

        eventually(is_linked, "the peer to find the other head")
        twins.host("late").set_up("join", token, "--name", "late", "--login")
    finally:
        leader.ok("qyard", "up")
        peer.tear_down()


def test_an_agent_takes_no_launch_from_a_server_of_an_earlier_epoch(cluster):
    path = Path(cluster.client.home.heads)
    told = json.loads(eventually(lambda: path.exists() and path.read_text()))
    cluster.ok("qyard", "queue", "stop", cluster.client.status().settings.default_queue)
    job = cluster.submit("--", "touch", "launched")
    kill(cluster.pid_of("agent"))
    eventually(lambda: cluster.client.status().nodes[0].state == "down")
    cluster.ok("qyard", "queue", "start", cluster.client.status().settings.default_queue)
    later = told["term"] | {"epoch": told["term"]["epoch"] + 1}
    path.write_text(json.dumps(told | {"term": later}))

    with cluster.popen(*cluster.client.home.python, "-m", "qyard.node", cluster.home) as agent:
        refusals = (line for line in agent.stderr if b"refused a server of epoch" in line)
        assert all(next(refusals) for _ in range(3))
        agent.terminate()

    assert cluster.task(job).state == "running"
    assert not (cluster.directory / "launched").exists()
    path.unlink()
    cluster.ok("qyard", "up")
    assert cluster.ended(job).state == "completed"
