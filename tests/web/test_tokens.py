"""Who a token makes its bearer, on a site whose web server runs under a uid with no account."""

import time
from base64 import b64decode

import jwt
import pytest

import qyard
from harness import Shell, eventually
from qyard.model.errors import Cause, QyardError
from sites import ALICE, BOB, CAROL, SERVICE
from webs import events, ok, refusal, serving

ME, JOBS = "/api/v1/me", "/api/v1/jobs"
UNKNOWN_UID = {"user": 61999, "group": 61999, "extra_groups": []}


@pytest.fixture(scope="module")
def head(module_site):
    """With `web`, which runs on another host of the site."""

    head = module_site.create().head
    head.node = module_site.join("node")
    shell = Shell(module_site.work, head.node.user(ALICE).environment)
    with serving(shell, "--no-link", **UNKNOWN_UID) as head.web:
        yield head


def bearer(head, user, seconds=600):
    return head.web.client(head.client.tokens.issue(seconds, user).token)


def minted(head, **claims):
    claims = {"iat": int(time.time()), "exp": int(time.time()) + 600} | claims
    return jwt.encode(claims, head.client.tokens.key(), "HS256")


def test_without_a_token_only_the_page_and_the_documents_are_served(head):
    nobody = head.web.client()
    assert "token" not in head.web.link
    for document in ("/api/v1/openapi.json", "/openapi/v3"):
        for path, methods in ok(nobody.get(document))["paths"].items():
            for method in methods:
                assert nobody.request(method, path).status_code == 401, (method, path)
    page = nobody.get("/")
    assert page.status_code == 200
    assert page.headers["content-security-policy"].startswith("default-src 'self';")
    assert page.headers["x-content-type-options"] == "nosniff"


def test_a_job_is_the_token_users_and_the_role_table_holds(head):
    head.client.configure("operators", CAROL)
    alice = head.web.client(head.user(ALICE).ok("qyard", "token").strip())
    bob, carol = bearer(head, BOB), bearer(head, CAROL)
    script = "id -un; echo $HOME"
    job = ok(alice.post(JOBS, json={"script": script, "directory": str(head.directory)}), 201)["id"]
    head.ended(job)
    (head.directory / f"qyard-{job}.out").chmod(0o600)

    assert ok(alice.get(f"{JOBS}/{job}/log"))["text"] == f"{ALICE}\n{ok(alice.get(ME))['home']}\n"
    (head.directory / f"qyard-{job}.out").chmod(0o644)
    assert ok(bob.get(f"{JOBS}/{job}"))["user"] == ALICE
    for private in ("log", "log/stream", "script", "environment"):
        for other in (bob, carol):
            assert ALICE in refusal(other.get(f"{JOBS}/{job}/{private}"), 403)
    refusal(bob.post(f"{JOBS}/{job}/requeue", json={"hold": True}), 403)
    assert ok(carol.post(f"{JOBS}/{job}/requeue", json={"hold": True}))["tasks"] == 1
    assert "operator" in refusal(bob.post("/api/v1/nodes/node/resume"), 403)
    roles = [ok(each.get(ME))["role"] for each in (alice, carol, bearer(head, SERVICE))]
    assert roles == ["user", "operator", "manager"]


def test_only_root_and_the_service_user_name_others(head):
    head.client.configure("managers", BOB)
    assert "only root" in head.user(BOB).fails("qyard", "token", "--user", ALICE)
    assert "only root" in head.user(BOB).fails("qyard", "token", "--key")
    head.client.configure("managers", None)
    assert "no account" in head.fails("qyard", "token", "--user", "nonesuch")
    token = head.user(SERVICE).ok("qyard", "token", "--user", ALICE).strip()
    as_bob = {"X-SLURM-USER-NAME": BOB}

    assert ok(head.web.client(token).get(ME))["user"] == ALICE
    assert "only root" in refusal(head.web.client(token, **as_bob).get(ME), 401)
    assert ok(head.web.client(minted(head, sun="root"), **as_bob).get(ME))["user"] == BOB


def test_a_token_from_no_admin_host_gives_no_role(head):
    head.client.configure("operators", CAROL)
    head.client.configure("admin_hosts", head.client.status().host)
    tokens = [host.user(CAROL).ok("qyard", "token").strip() for host in (head, head.node)]
    with qyard.Client(head.home) as client:
        roles = [client.sign_in(token).role.name for token in tokens]
    head.client.configure("admin_hosts", None)
    assert roles == ["OPERATOR", "USER"]


def test_a_token_that_is_not_right_is_refused_with_the_cause(head):
    claims = {"sun": "root", "exp": int(time.time()) + 600}
    wrong = {
        "malformed": "not.a.token",
        "not signed with this cluster's key": jwt.encode(claims, b"k" * 32, "HS256"),
        "HS256": jwt.encode(claims, None, "none"),
        "expired": minted(head, sun=ALICE, exp=1),
        "`exp`": jwt.encode({"sun": ALICE}, head.client.tokens.key(), "HS256"),
        "longer than": minted(head, sun=ALICE, exp=2**40),
        "names no user": minted(head),
        "no account": minted(head, sun="nonesuch"),
    }
    for cause, token in wrong.items():
        assert cause in refusal(head.web.client(token).get(ME), 401)
    identity = {"name": ALICE, "gecos": "A", "dir": "/", "shell": "/bin/sh", "gids": [0]}
    claimed = head.web.client(minted(head, sun=ALICE, uid=0, gid=0, id=identity))
    assert ok(claimed.get(ME))["uid"] == head.user(ALICE).account.pw_uid


def test_a_refused_token_does_not_leave_the_connection_its_openers(head):
    with qyard.Client(head.home) as client:
        client.status()
        with pytest.raises(QyardError):
            client.sign_in("none")
        with pytest.raises(QyardError) as refused:
            client.status()
    assert refused.value.cause is Cause.BAD_TOKEN


def test_a_token_cannot_outlast_itself(head):
    own = head.client.tokens.issue(600)
    with qyard.Client(head.home, token=own.token) as client:
        assert client.tokens.issue(86400, ALICE).expires == own.expires
        with pytest.raises(QyardError, match="token key"):
            client.tokens.key()


def test_expiry_ends_a_stream(head):
    def opened():
        http = bearer(head, ALICE, next(lifetimes))
        response = http.send(http.build_request("GET", "/api/v1/events?user=none"), stream=True)
        return response.status_code == 200 and response

    lifetimes = (2**n for n in range(9))  # On a busy machine the first may be over too soon.
    *_, (name, data) = events(eventually(opened))
    assert (name, data["error"]["cause"]) == ("error", "bad_token")


def test_tokens_outlast_a_restart_but_not_a_new_key(head):
    key, alice = b64decode(head.ok("qyard", "token", "--key")), bearer(head, ALICE)
    head.ok("qyard", "down")
    head.ok("qyard", "up")
    assert head.client.tokens.key() == key

    with alice.stream("GET", "/api/v1/events?user=none") as stream:
        head.ok("qyard", "token", "--revoke-all")
        *_, (name, data) = events(stream)

    assert (name, data["error"]["cause"]) == ("error", "bad_token")
    assert "revoked" in refusal(alice.get(ME), 401)
    assert ok(bearer(head, ALICE).get(ME))["user"] == ALICE
