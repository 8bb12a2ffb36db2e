"""`qyard account`, `usage`, `apply` and `export`."""

import csv
import time

import pytest
from msgspec import inspect, structs

from qyard.formats.declaration import reader, writer
from qyard.formats.declaration.model import Declaration
from qyard.formats.limit_values import limit_text, read_limit
from qyard.model.accounts import Accounts
from qyard.model.errors import QyardError
from qyard.model.limits import AMOUNTS, OTHER_MEASURES
from qyard.model.site import Device, Queue

SITE = """\
settings:
  default_queue: short
  resource: {matlab: 4}
  managers: [ada, bea]
  kill_grace: 2s
hosts:
  HOST: {tmpdir: /var/tmp, cpus: 2}
queues:
  short: {max_time: 1h, qos: high, labels: {note: 'no'}}
  long:
qos:
  high: {priority: 5, limits: {job.matlab: 1}}
accounts:
  theory: {parent: physics, limits: {MaxJobs: 1}}
  physics:
    shares: 3
    limits: {running.memory: 1.5G, used.cpus: 2000000h}
users:
  ada: {accounts: [theory, physics], coordinates: [theory]}
  bea:
    role: Operator
    accounts:
      physics/long: {priority: 0, qos: [high, normal]}
"""


def read(text):
    live = Declaration.of(Accounts.initial(), [Queue("batch")], [])
    return reader.read(text.encode(), "site.yaml", live, ["HOST"], [])


@pytest.mark.both_stores
def test_accounts_are_made_shown_changed_and_logged(cluster):
    def account(*words):
        return cluster.ok("qyard", "account", *words)

    account("add", "physics", "running.cpus=4", "--shares", "3", "used.memory=4G*10h")
    account("add", "theory", "--parent", "physics", "MaxJobs=1")
    account("add", "theory/ada,bea")
    account("qos", "high", "--priority", "3", "--deny-on-limit", "yes", "job.time=1h")
    changed = account("set", "physics", "running.cpus=none", "job.time=2d", "--qos", "high")
    assert "running.cpus 4 -> none" in changed
    account("users", "bea", "--coordinates", "physics", "--role", "operator")
    cluster.ok("qyard", "down")
    cluster.up()

    assert "job.time=2d used.memory=40G*1h" in account()
    (ada,) = cluster.json("account", "tree", "theory/ada", "--inherited")
    assert (ada["limits"], ada["qos"]) == ({"job.time": 172800, "user_running.jobs": 1}, ["high"])
    assert account("users", "bea").split()[5:] == ["bea", "operator", "theory", "theory", "physics"]
    assert cluster.json("account", "qos", "high")[0]["deny_on_limit"]
    added, altered = cluster.json("account", "log", "physics")
    assert (added["verb"], altered["fields"]["running.cpus"]) == ("add", ["4", None])
    assert added["by"] == cluster.ok("id", "-un").strip()

    assert "already exists" in cluster.fails("qyard", "account", "add", "physics")
    assert "--recursive" in cluster.fails("qyard", "account", "remove", "physics")
    assert "- association theory/ada" in account("remove", "physics", "-r", "--dry-run")
    assert len(cluster.json("account")) == 5
    account("remove", "physics", "-r")
    assert len(cluster.json("account")) == 1


@pytest.mark.both_stores
def test_usage_counts_every_run_within_the_period_and_its_csv_holds_no_formula(cluster):
    me = cluster.ok("id", "-un").strip()
    cluster.ended(cluster.submit("--account", '=1+1";@x', "--", "true"))
    cluster.ok("qyard", "account", "add", "physics")
    cluster.ok("qyard", "account", "add", "theory", "--parent", "physics")
    cluster.ok("qyard", "account", "add", f"theory/{me}")
    job = cluster.submit("--cpus", "2", "--", "sleep", "0.2")
    first = cluster.ended(job)
    cluster.ok("qyard", "requeue", job)
    second = cluster.ended(job)

    physics, theory, own = cluster.json("usage", "--account", "physics")[1:]
    held = 2 * (first.elapsed(0) + second.elapsed(0))
    assert physics["cpu_hours"] == theory["cpu_hours"] == pytest.approx(held / 3600, abs=1e-6)
    assert (own["user"], own["jobs"]) == (me, 2)
    (half,) = cluster.client.accounts.charges(second.started + second.elapsed(0) / 2, time.time())
    assert half.used["cpus"] == pytest.approx(second.elapsed(0), abs=1e-4)
    assert cluster.json("usage", "--until", "1h") == []
    rows = csv.DictReader(cluster.ok("qyard", "usage", "--by", "account", "--csv").splitlines())
    assert {row["account"] for row in rows} == {"theory", "'=1+1\";@x"}
    standing = cluster.json("usage", "--fair-share", "--account", "theory", "--user", me)
    assert standing[0]["usage_percent"] > 0
    assert "did you mean physics?" in cluster.fails("qyard", "usage", "--account", "fysics")


def test_usage_counts_each_task_of_an_array_once_though_they_are_sent_ahead(cluster):
    cluster.ok("qyard", "wait", cluster.submit("--array", "1-60", "-o", "/dev/null", "--", "true"))
    assert cluster.json("usage", "--by", "user")[0]["jobs"] == 60


def test_apply_reaches_the_declared_state_and_export_gives_it_back(cluster):
    cluster.write("before.yaml", before := cluster.ok("qyard", "export"))
    cluster.write("site.yaml", SITE.replace("HOST", cluster.client.status().nodes[0].name))

    planned = cluster.ok("qyard", "apply", "site.yaml", "--dry-run").splitlines()
    assert {"- queue batch", "+ queue long", "+ setting resource.matlab: 4"} < set(planned)
    assert not any("kill_grace" in line for line in planned), "2s is the 2 that it has"
    assert cluster.ok("qyard", "export") == before
    assert cluster.ok("qyard", "apply", "site.yaml").splitlines() == planned[:-1]
    assert cluster.client.status().nodes[0].settings.tmpdir == "/var/tmp"
    exported = cluster.ok("qyard", "export")
    for text in (exported, cluster.ok("qyard", "export", "--json"), cluster.read("site.yaml")):
        assert cluster.ok("qyard", "apply", "-", input=text) == "nothing to change\n"

    only = "accounts: {physics: {shares: 3}}"
    done = cluster.run("qyard", "apply", "-", input=only)
    assert "- association theory/ada" in done.stdout and "does not list" in done.stderr
    now = cluster.json("export")
    assert (now["users"]["ada"], list(now["queues"])) == (
        {"accounts": ["physics"]},
        ["short", "long"],
    )
    cluster.ok("qyard", "apply", "-", input=exported)
    assert cluster.ok("qyard", "export") == exported
    cluster.ok("qyard", "apply", "before.yaml")
    assert cluster.ok("qyard", "export") == before


def test_apply_reads_the_users_and_accounts_of_a_sind_file(cluster):
    text = """
        kind: Cluster
        nodes: [controller, db, worker]
        accounts:
          - {name: physics, limits: {GrpTRES: cpu=4}}
          - {name: theory, parent: physics}
        users:
          - {name: bob, accounts: [theory, physics], coordinator: [physics], adminLevel: operator}
          - dave
    """
    cluster.ok("qyard", "apply", "-", input=text)
    assert cluster.ok("qyard", "apply", "-", input=text) == "nothing to change\n"
    assert "declares nothing" in cluster.run("qyard", "apply", "-", input="kind: Cluster").stderr
    state = cluster.json("export")
    assert state["accounts"]["physics"] == {"limits": {"running.cpus": 4}}
    bob = {"accounts": ["theory", "physics"], "role": "operator", "coordinates": ["physics"]}
    assert state["users"]["bob"] == bob


@pytest.mark.parametrize(
    ("good", "bad", "message"),
    [
        ("queues:", "queus:", "line 8: the file has no key 'queus' (did you mean queues?)"),
        ("kill_grace", "kil_grace", "line 5: there is no setting 'kil_grace' (did you mean"),
        ("2s", "soon", "line 5: kill_grace: 'soon' is not a duration"),
        ("queue: short", "queue: shrot", "line 2: there is no queue 'shrot' (did you mean short?)"),
        ("HOST", "HOST2", "line 7: there is no host 'HOST2' (did you mean HOST?)"),
        ("cpus: 2}", "managers: x}", "line 7: managers holds for the whole cluster"),
        ("max_time", "maxtime", "line 9: short has no key 'maxtime' (did you mean max_time?)"),
        ("qos: high", "qos: hihg", "line 9: there is no QOS 'hihg' (did you mean high?)"),
        ("job.matlab", "job.matlb", "line 12: there is no resource 'matlb' (did you mean matlab?)"),
        ("parent: physics", "parent: fysics", "line 14: there is no account 'fysics' (did you"),
        ("shares: 3", "parent: theory", "line 14: account theory would be below itself"),
        ("MaxJobs: 1", "GrpTRES: cpu=4,mem=2G", "line 14: 'mem=2G' has no value"),
        ("1.5G", "1500", "line 17: running.memory: the size '1500' needs a unit"),
        ("2000000h", "2000000", "line 17: used.cpus: used.cpus counts over time"),
        ("coordinates: [theory]", "default_account: root", "line 19: 'root' is not among ada's"),
        ("Operator", "operater", "line 21: role cannot be 'operater' (did you mean operator?)"),
        ("physics/long", "physics/lng", "line 23: there is no queue 'lng' (did you mean long?)"),
        ("  high: {priority: 5, limits: {job.matlab: 1}}\n", "", "line 11: qos is empty"),
    ],
)
def test_a_mistake_in_a_declaration_gets_its_line(good, bad, message):
    with pytest.raises(QyardError) as refusal:
        read(SITE.replace(good, bad))
    assert f"site.yaml, {message}" in str(refusal.value)


def other_value(kind, default):
    match kind:
        case inspect.BoolType():
            return not default
        case inspect.IntType():
            return 1025
        case inspect.LiteralType():
            return kind.values[-1]
        case inspect.DictType():
            return {"yes": other_value(kind.value_type, None)}
        case inspect.VarTupleType():
            return ("HOST",)
        case inspect.BytesType():
            return b"null: \xff\n#"
        case inspect.StrType():
            return "normal"
    pytest.fail(f"teach this test and formats.declaration.fields about {kind}")


def test_every_field_of_a_queue_survives_the_file():
    fields = inspect.type_info(Queue).fields
    queue = Queue(**{field.name: other_value(field.type, field.default) for field in fields})
    queues, devices = {"normal": queue, **read(SITE).queues}, {"HOST": Device("HOST", "HOST")}
    declared = structs.replace(read(SITE), queues=queues, devices=devices)
    assert read(writer.write(declared)) == declared


def test_every_limit_is_written_as_it_is_read():
    for kind, (amounts, others) in OTHER_MEASURES.items():
        for name in (f"{kind}.{measure}" for measure in (*AMOUNTS * amounts, *others)):
            for cap in (0, 1, 61, 3600, 3 << 29):
                assert read_limit(name, limit_text(name, cap)) == {name: cap}
