"""Every request and every action against every role, through the server's own socket."""

import inspect
import os
import pickle
import pwd
from typing import get_args

from msgspec import Struct

import qyard
from qyard.client.channel import Channel
from qyard.model import actions
from qyard.model.account_edits import ChangeAssociation
from qyard.model.errors import Cause
from qyard.model.filters import Filter, Window
from qyard.model.indices import Ref
from qyard.model.site import Reservation
from qyard.model.spec import Attachment, Ticket
from qyard.server.permissions import LEAST_ROLE
from qyard.wire import accounts, measures, pages, peers, tokens
from qyard.wire import requests as rq
from qyard.wire.news import Follow
from sites import ALICE, BOB, CAROL

MANAGER = "nobody"
STRANGER, OWNER, OPERATOR = BOB, ALICE, CAROL
EVERYONE = {STRANGER, OWNER, OPERATOR, MANAGER}
STAFF = {OPERATOR, MANAGER}
REPLIES = {
    *(rq.Refusal, rq.Done, rq.Prove, rq.Accepted, rq.Examined, rq.Results, rq.StepStarted),
    *(rq.GpuHolder, rq.ProspectPage, rq.GpuStatus, rq.Reserved, rq.PolicyRead),
    *(rq.Waited, rq.TaskPage, rq.StepPage, rq.EventPage, rq.Counts, rq.PayloadReply),
    *(accounts.AccountsReply, accounts.Amended, accounts.AmendmentPage),
    *(tokens.SignedIn, tokens.AccessToken, tokens.TokenKey),
    *(measures.Measures, measures.Histogram, measures.EventCount),
    *(peers.Peers, peers.PeerStatus, peers.PeerSurvey, pages.JobPage, pages.Bookings),
    *(accounts.Imported, accounts.Standings, accounts.Charges, accounts.Quotas),
    *(rq.NodeStatus, rq.Status, rq.Token, rq.Users, rq.Piece),
}


def as_user(name, action):
    """The result of `action` in a child with that user's ids."""
    reader, writer = os.pipe()
    if not (child := os.fork()):
        try:
            account = pwd.getpwnam(name)
            os.setgid(account.pw_gid)
            os.setuid(account.pw_uid)
            os.write(writer, pickle.dumps(action()))
        finally:
            os._exit(0)
    os.close(writer)
    with open(reader, "rb") as answer:
        result = pickle.load(answer)
    os.waitpid(child, 0)
    return result


def is_denied(home, request):
    link = Channel(home)._connect()
    link.unpacker.expect(dict)
    link.send(request)
    reply = link.receive()
    causes = [result[3] for result in reply.get("results", [])] or [reply.get("cause")]
    return causes == [Cause.DENIED]


def who_may(host, request):
    home = host.client.home
    return {name for name in EVERYONE if not as_user(name, lambda: is_denied(home, request))}


def staffed(host):
    host.client.configure("operators", OPERATOR)
    host.client.configure("managers", MANAGER)
    host.client.edit_queue("batch", {"started": False})
    return Ref(int(host.user(OWNER).submit("--", "true")))


def test_every_request_is_open_to_exactly_its_roles(shared):
    ref, job = staffed(shared), qyard.make_job(["true"], directory="/")
    expected = [
        (rq.Hello(), EVERYONE),
        (rq.Submit(b"key", [job]), EVERYONE),
        (rq.Examine(job), EVERYONE),
        (rq.Wait([ref], 0), EVERYONE),
        (Follow([Ref(10**9)]), EVERYONE),
        (rq.ListTasks(Filter()), EVERYONE),
        (pages.ListJobs(Filter(), Window(0, 1)), EVERYONE),
        (pages.ListBookings([], 1), EVERYONE),
        (rq.ListSteps(Filter()), EVERYONE),
        (rq.ListEvents(ref), EVERYONE),
        (rq.ListProspects(frozenset()), EVERYONE),
        (rq.CountTasks(Filter()), EVERYONE),
        (rq.GetStatus(), EVERYONE),
        (measures.GetMeasures(), EVERYONE),
        (rq.Control(actions.PutOnHold(), [ref]), STAFF | {OWNER}),
        (rq.StartStep(ref, job.spec, job.payload, False), {OWNER}),
        (rq.Attach(ref, Attachment(Ticket(b"/nowhere", b""), "watch")), {OWNER}),
        (rq.GetPayload(ref), {OWNER, MANAGER}),
        (rq.PutPiece(b"name", 0, b""), EVERYONE),
        (rq.GetPiece(ref, 0), {OWNER}),
        (rq.CreateDevice("none", {}), {MANAGER}),
        (rq.EditDevice("none", {"enabled": True, "forms": []}), STAFF),
        (rq.EditDevice("none", {"server": "true"}), {MANAGER}),
        (rq.RemoveDevice("none"), {MANAGER}),
        (accounts.GetAccounts(), EVERYONE),
        (accounts.ListAmendments(), EVERYONE),
        (accounts.GetStandings(), EVERYONE),
        (accounts.GetQuotas(), EVERYONE),
        (accounts.GetCharges(0, 1), EVERYONE),
        (accounts.EditAccounts([ChangeAssociation("root", {"shares": 2})], True), STAFF),
        (accounts.Reconfigure(), {MANAGER}),
        (accounts.ImportHistory([], 0), {MANAGER}),
        (rq.EditNode("none", True), STAFF),
        (rq.GiveUpJobs("none"), STAFF),
        (rq.EditQueue("batch", {"enabled": True}), STAFF),
        (rq.EditQueue("batch", {"enabled": True, "max_cpus": 9}), {MANAGER}),
        (rq.CreateReservation(Reservation("over", 1, 2)), STAFF),
        (rq.EditReservation("none", {}), STAFF),
        (rq.RemoveReservation("none"), STAFF),
        (rq.CreateQueue("other", {}), {MANAGER}),
        (rq.RemoveQueue("other"), {MANAGER}),
        (rq.RemoveNode("none"), {MANAGER}),
        (rq.Assign("kill_grace", "1"), {MANAGER}),
        (rq.ReadPolicy(), {MANAGER}),
        (rq.IssueToken(1), {MANAGER}),
        (rq.HandOver("none"), {MANAGER}),
        (rq.Revoke("none"), {MANAGER}),
        (rq.ForgetUser("none"), {MANAGER}),
        (rq.ListUsers(), EVERYONE),
        (tokens.SignIn("none"), EVERYONE),
        (tokens.IssueAccessToken(60), EVERYONE),
        (tokens.IssueAccessToken(60, OWNER), {OWNER}),
        (tokens.GetTokenKey(), set()),
        (tokens.ReplaceTokenKey(), {MANAGER}),
        (peers.ListPeers(), EVERYONE),
        (peers.SurveyPeer("none"), EVERYONE),
        (peers.InvitePeer("", 1, {}), {MANAGER}),
        (peers.AcceptPeer("", {}), {MANAGER}),
        (peers.EditPeer("none", {}), {MANAGER}),
        (peers.RemovePeer("none"), {MANAGER}),
    ]
    declared = {
        each
        for module in (rq, tokens, measures, accounts, pages, peers)
        for name, each in inspect.getmembers(module, inspect.isclass)
        if issubclass(each, Struct) and each.__module__ == module.__name__ and name[0] != "_"
    }

    assert {type(request) for request, _ in expected} == set(LEAST_ROLE)
    assert declared - REPLIES - {rq.Credential} | {Follow} == set(LEAST_ROLE)
    for request, allowed in expected:
        assert who_may(shared, request) == allowed, request
    owners = [task.owner.name for task in shared.client.tasks(Filter())]
    assert sorted(owners) == sorted([OWNER, *EVERYONE]), "a retry key is its sender's alone"


def test_every_action_is_open_to_exactly_its_roles(shared):
    ref, own = staffed(shared), STAFF | {OWNER}
    expected = [
        (actions.Release(), own),
        (actions.PutOnHold(), own),
        (actions.PutOnHold("operator"), STAFF),
        (actions.SendSignal(10), own),
        (actions.SendMessage(b"hello"), own),
        (actions.Suspend(), STAFF),
        (actions.Resume(), STAFF),
        (actions.SwapOrder(ref.job), STAFF),
        (actions.Alter({"priority": -1}), own),
        (actions.Alter({"priority": 1}), STAFF),
        (actions.Alter({"shell": b"/bin/sh"}), {OWNER}),
        (actions.Alter({"stdout": b"/dev/null"}), {OWNER}),
        (actions.Deliver(), own),
        (actions.Peek("label"), {OWNER}),
        (actions.StartNow(), STAFF),
        (actions.Cancel(), own),
        (actions.Requeue(), own),
    ]

    assert {type(action) for action, _ in expected} == set(get_args(actions.Action))
    for action, allowed in expected:
        assert who_may(shared, rq.Control(action, [ref])) == allowed, action


def test_a_user_cannot_undo_an_operators_hold_jump_the_queue_or_extend_a_running_job(shared):
    held, alice = staffed(shared), shared.user(OWNER)
    shared.client.control(actions.PutOnHold("operator"), [held])
    shared.client.edit_queue("batch", {"started": True})
    eager = alice.submit("--priority", "9", "--time", "1h", "--", "sleep", "600")

    assert "only an operator" in alice.fails("qyard", "release", held)
    assert shared.task(eager).spec.priority == 0
    assert "only an operator may raise it" in alice.ok("qyard", "show", eager)
    for longer in ("2h", "none"):
        assert "only an operator" in alice.fails("qyard", "alter", eager, "--time", longer)
    alice.ok("qyard", "alter", eager, "--time", "30m")


def test_submit_hosts_and_admin_hosts_count_aliases_and_never_lock_out_the_head(site):
    head = site.create().head
    worker, login = site.join("worker"), site.join("login", "--login")
    (head.home / "host_aliases").write_text("Gate.example.org, login; gate-ib\r\n")
    head.ok("qyard", "config", "set", "submit_hosts", "gate.example.org")
    head.ok("qyard", "config", "set", "admin_hosts", "gate-ib")

    login.user(ALICE).submit("--hold", "--", "true")
    assert '"worker" is no submit host' in worker.user(ALICE).fails("qyard", "submit", "--", "true")
    login.ok("qyard", "queue", "stop", "batch")
    assert "worker is no admin host" in worker.fails("qyard", "queue", "start", "batch")
    head.ok("qyard", "config", "unset", "admin_hosts")
    assert f"refused {ALICE} on worker" in head.server_log()
