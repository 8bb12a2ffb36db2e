"""Which role may send which request. One that is not listed here is not even decoded."""

from qyard.engine import access
from qyard.engine.cluster import Cluster
from qyard.model.access import Caller, Role
from qyard.wire import accounts, measures, news, pages, peers, tokens
from qyard.wire import requests as rq

LEAST_ROLE: dict[type, tuple[Role, str]] = {
    rq.Hello: (Role.USER, "connect"),
    tokens.SignIn: (Role.USER, "connect"),
    # `server.tokens` also looks at whose it is to be, and keeps the key from mere managers.
    tokens.IssueAccessToken: (Role.USER, "get a token"),
    tokens.GetTokenKey: (Role.MANAGER, "read the token key"),
    tokens.ReplaceTokenKey: (Role.MANAGER, "revoke all tokens"),
    rq.Submit: (Role.USER, "submit"),
    rq.Examine: (Role.USER, "submit"),
    rq.Wait: (Role.USER, "wait"),
    news.Follow: (Role.USER, "follow jobs"),
    rq.ListTasks: (Role.USER, "list jobs"),
    rq.ListSteps: (Role.USER, "list jobs"),
    rq.ListEvents: (Role.USER, "list jobs"),
    rq.ListProspects: (Role.USER, "list jobs"),
    rq.CountTasks: (Role.USER, "list jobs"),
    pages.ListJobs: (Role.USER, "list jobs"),
    pages.ListBookings: (Role.USER, "list jobs"),
    rq.ListUsers: (Role.USER, "list users"),
    rq.GetStatus: (Role.USER, "see the status"),
    measures.GetMeasures: (Role.USER, "see the status"),
    rq.PutPiece: (Role.USER, "submit"),
    # For these five, `engine.access` also looks at whose job it is.
    rq.GetPiece: (Role.USER, "read a job's data"),
    rq.Control: (Role.USER, "control jobs"),
    rq.StartStep: (Role.USER, "start a step"),
    rq.Attach: (Role.USER, "attach to a session"),
    rq.GetPayload: (Role.USER, "read a script"),
    accounts.GetAccounts: (Role.USER, "see the accounts"),
    accounts.ListAmendments: (Role.USER, "see the accounts"),
    accounts.GetStandings: (Role.USER, "see usage"),
    accounts.GetQuotas: (Role.USER, "see usage"),
    accounts.GetCharges: (Role.USER, "see usage"),
    # `engine.account_rights` looks at what would change.
    accounts.EditAccounts: (Role.USER, "change accounts"),
    accounts.Reconfigure: (Role.MANAGER, "change queues and settings"),
    peers.ListPeers: (Role.USER, "list the peers"),
    peers.SurveyPeer: (Role.USER, "list a peer's queues"),
    peers.InvitePeer: (Role.MANAGER, "invite a peer"),
    peers.AcceptPeer: (Role.MANAGER, "accept an invitation"),
    peers.EditPeer: (Role.MANAGER, "change a peer"),
    peers.RemovePeer: (Role.MANAGER, "remove a peer"),
    accounts.ImportHistory: (Role.MANAGER, "import history"),
    rq.EditNode: (Role.OPERATOR, "drain or resume a node"),
    rq.GiveUpJobs: (Role.OPERATOR, "give up a node's jobs"),
    rq.EditQueue: (Role.OPERATOR, "change a queue"),
    rq.CreateReservation: (Role.OPERATOR, "make a reservation"),
    rq.EditReservation: (Role.OPERATOR, "change a reservation"),
    rq.RemoveReservation: (Role.OPERATOR, "delete a reservation"),
    rq.EditDevice: (Role.OPERATOR, "change a device"),
    rq.CreateDevice: (Role.MANAGER, "create a device"),
    rq.RemoveDevice: (Role.MANAGER, "delete a device"),
    rq.CreateQueue: (Role.MANAGER, "create a queue"),
    rq.RemoveQueue: (Role.MANAGER, "delete a queue"),
    rq.RemoveNode: (Role.MANAGER, "remove a node"),
    rq.Assign: (Role.MANAGER, "change settings"),
    rq.ReadPolicy: (Role.MANAGER, "have the policy files read"),
    rq.IssueToken: (Role.MANAGER, "make a join token"),
    rq.HandOver: (Role.MANAGER, "have another head take over"),
    rq.ForgetUser: (Role.MANAGER, "forget a user's uid"),
    rq.Revoke: (Role.MANAGER, "revoke a host"),
}


def check(cluster: Cluster, caller: Caller, request: object) -> None:
    access.require(cluster, caller, *LEAST_ROLE[type(request)])
    if isinstance(request, rq.EditQueue) and request.changes.keys() - {"enabled", "started"}:
        access.require(cluster, caller, Role.MANAGER, "change a queue's limits")
    if isinstance(request, rq.EditDevice) and request.changes.keys() - {"enabled", "forms"}:
        access.require(cluster, caller, Role.MANAGER, "change more of a device than its forms")
