import json
import re
import textwrap

import pytest

from harness import ROOT
from qyard.formats import sind
from qyard.formats.sind_model import NodeSpec, User
from qyard.model.errors import QyardError

UNENFORCED = {"accounting_storage_enforce": "none"}


def read(text):
    return sind.read(b"kind: Cluster\n" + textwrap.dedent(text).strip().encode(), "c.yaml")


def test_the_kind_alone_gives_a_controller_and_a_worker():
    spec = read("")
    assert [(n.name, n.cpus, n.memory) for n in spec.nodes] == [
        ("controller", 1, 512 << 20),
        ("worker-0", 1, 512 << 20),
    ]
    assert (spec.name, spec.realm, spec.notes) == ("default", "sind", ())
    assert (spec.auth, spec.security, spec.dialect) == ("munge", "tls", "slurm")
    assert (spec.queues, spec.settings) == ({"all": {}}, {"default_queue": "all"} | UNENFORCED)


def test_the_forms_of_nodes_mix_and_override_the_defaults():
    spec = read("""
        defaults: &small {cpus: 2, memory: 1g}
        nodes:
          - worker: 2
          - submitter
          - {role: worker, count: 0, <<: *small, cpus: 8, tmpSize: 1m, managed: no}
          - controller
    """)
    assert [node.name for node in spec.nodes[:4]] == [
        *("controller", "submitter", "worker-0", "worker-1")
    ]
    assert spec.nodes[3] == NodeSpec("worker-1", "worker", 2, 1 << 30)
    assert spec.nodes[4:] == (NodeSpec("worker-2", "worker", 8, 1 << 30, 1 << 20, False),)


def test_missing_ids_take_the_lowest_free_values_users_first():
    spec = read("""
        groups: [staff, {name: physics, gid: 1001}]
        users:
          - no
          - {name: bob, groups: [staff, physics]}
          - {name: carol, uid: 1000, group: physics}
          - {name: dave, group: staff}
    """)
    assert spec.users == (
        User("no", 1002, 1002),
        User("bob", 1003, 1003, ("staff", "physics")),
        User("carol", 1000, 1001),
        User("dave", 1001, 1000),
    )


def test_slurm_lines_become_settings_and_queues_and_the_rest_is_reported():
    spec = read("""
        nodes: [controller, db, worker: 3]
        defaults: {image: "slurm:25", capAdd: [SYS_ADMIN]}
        slurm:
          cgroup: ConstrainCores=yes
          main:
            first: |
              killwait=7  # a comment
              Licenses=matlab:4,ansys
              SchedulerType=sched/backfill
              DefMemPerNode=100
            second: |
              PartitionName=DEFAULT MaxTime=90
              PartitionName=short Nodes=worker-[0,2] Default=YES \\
                  DefaultTime=1:30 OverSubscribe=NO
              PartitionName=long MaxTime=2-12 State=down PriorityTier=3
    """)
    assert spec.settings == {
        **UNENFORCED,
        "default_queue": "short",
        "kill_grace": "7s",
        "resource.matlab": "4",
        "resource.ansys": "1",
    }
    memory = {"default-memory": "100M"}
    short = {"max-time": "1h30m", "default-time": "2m", "nodes": "worker-0,worker-2"}
    long = {"max-time": "2d12h", "priority": "3"}
    assert spec.queues == {"all": memory, "short": memory | short, "long": memory | long}
    assert spec.queue_verbs == {"long": ["stop"]}
    expected = ("3: image", "3: capAdd", "5: slurm.cgroup", "10: 'Sched", "15: 'OverS")
    assert len(spec.notes) == len(expected)
    for note, start in zip(spec.notes, expected, strict=True):
        assert note.startswith(f"c.yaml, line {start}")


DB = "nodes: [controller, db, worker]\n"
LIMITS = DB + "accounts:\n- name: a\n  limits:\n"
UNMANAGED = "nodes: [{role: controller, managed: false}, worker]\n"


@pytest.mark.parametrize(
    ("text", "line", "words"),
    [
        ("node: [worker]", 2, "no key 'node' (did you mean nodes?)"),
        ("nodes:\n- controller\n- wroker", 4, "did you mean worker?"),
        ("nodes:\n- controller\n- role: worker\n  cpu: 2", 5, "did you mean cpus?"),
        ("nodes:\n- controller\n- worker: 2\n  cpus: 2", 4, "'role: worker' with other keys"),
        ("nodes: [worker]", 2, "must have a controller"),
        ("nodes: [controller]", 2, "must have a worker"),
        ("nodes: controller", 2, "takes a list"),
        ("nodes: [controller, submitter: 2, worker]", 2, "more than one submitter"),
        ("nodes: [controller, worker: 999999]", 2, "more than 250 nodes"),
        ("nodes: [controller, worker: -1]", 2, "outside the range"),
        ("nodes: [controller, worker, {role: submitter, managed: false}]", 2, "not for the sub"),
        (UNMANAGED.replace("worker", "{role: worker, managed: true}"), 2, "no node can be"),
        (UNMANAGED + "slurm: {main: KillWait=1}", 3, "slurm has no effect"),
        ("nodes: [controller, {role: worker, backupController: true}]", 2, "only for the"),
        ("accounts: [physics]", 2, "accounts needs a managed db"),
        ("slurm: {main: AccountingStorageEnforce=limits}", 2, "needs a managed db"),
        (DB.replace("db", "{role: db, managed: no}") + "accounts: [a]", 3, "needs a managed db"),
        (DB + "slurm: {main: AccountingStorageEnforce=limit}", 3, "did you mean limits?"),
        (DB + "accounts: [Physics]", 3, "cannot name an account"),
        (DB + "accounts: [root]", 3, "already has the account root"),
        (DB + "accounts:\n- {name: a, parent: b}\n- b", 4, "b must be declared before a"),
        (DB + "accounts: [physics, {name: a, parent: fysics}]", 3, "did you mean physics?"),
        (LIMITS + "    MaxJob: 1", 6, "did you mean MaxJobs?"),
        (LIMITS + "    MaxJobs: many", 6, "not a whole number"),
        (LIMITS + "    GrpTRES: 4", 6, "such as cpu=4"),
        (LIMITS + "    MaxJobs: 1\n    maxjobs: 2", 7, "line 6 has set already"),
        (LIMITS + "    {GrpTRES: cpu=4,mem=2G}", 6, "quote a text that has commas"),
        (LIMITS + "    QOS: high", 6, "no QOS 'high'"),
        (DB + "accounts: [physics]\nusers: [{name: a, accounts: [fysics]}]", 4, "mean physics?"),
        (DB + "accounts: [p]\nusers: [{name: a, accounts: [p], adminLevel: Admin}]", 4, "admin?"),
        ("users:\n- name: bob\n  adminLevel: admin", 4, "needs bob to be in an account"),
        (DB + "accounts: [p]\nusers: [{name: a, coordinator: [p]}]", 4, "a to be in an account"),
        ("identity: {mode: nssSlurm, controllerUsers: true}", 2, "needs 'mode: clientIds'"),
        ("identity: clientIds\nqyard: {auth: munge}", 3, "needs 'auth: key'"),
        (UNMANAGED + "identity: nssSlurm", 3, "can only be local"),
        ("identity: nssslurm", 2, "did you mean nssSlurm?"),
        ("name: My_Lab", 2, "lowercase"),
        ("name: a\nname: b", 3, "already given on line 2"),
        ("defaults: {memory: 512}", 2, "less than 6m"),
        ("defaults: {cpus: 1.5}", 2, "not a whole number"),
        ("defaults:\n\tcpus: 2", 3, "indent with spaces"),
        ("name:\xa0a\nrealm: b", 3, "line 2 has a no-break space"),
        ("defaults: &a {<<: *a}", 2, "nested too deeply"),
        ("---\nkind: Cluster", 2, "single document"),
        ("users: [Alice]", 2, "cannot name a user"),
        ("users: [root]", 2, "already has root"),
        ("users: [a, a]", 2, "already declared"),
        ("users: [{name: a, uid: 999}]", 2, "outside the range"),
        ("users: [{name: a, uid: 65534}]", 2, "belongs to the system"),
        ("users: [{name: a, uid: 2000}, {name: b, uid: 2000}]", 2, "belongs to a"),
        ("groups: [physics]\nusers: [{name: a, groups: [fysics]}]", 3, "did you mean physics?"),
        ("groups: [{name: g, gid: 2000}]\nusers: [{name: a, uid: 2000}]", 3, "private group"),
        ("storage: {dataStorage: {mountPath: /etc/x}}", 2, "for themselves"),
        ("storage: {dataStorage: {type: hostPath}}", 2, "needs a hostPath"),
        ("slurm:\n  main: |\n    KillWait=1\n    KillWait=soon", 5, "not a whole number"),
        ("slurm: {main: KillWait}", 2, "Key=Value"),
        ("slurm: {main: PartitionName=p Nodes=worker-7}", 2, "no managed worker 'worker-7'"),
        ("qyard: {dialect: pbss}", 2, "did you mean pbs?"),
        ("qyard: {settings: {kill_grase: 3}}", 2, "did you mean kill_grace?"),
    ],
)
def test_a_mistake_is_named_with_its_line(text, line, words):
    with pytest.raises(QyardError) as refusal:
        read(text)
    assert str(refusal.value).startswith(f"c.yaml, line {line}: ")
    assert words in str(refusal.value)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows_means_the_same(encoding):
    text = "kind: Cluster\nusers: [alice]\nslurm:\n  main: |\n    KillWait=3\n    Foo=1\n"
    saved = text.replace("\n", "\r\n").encode(encoding)
    assert sind.read(saved, "c.yaml") == sind.read(text.encode(), "c.yaml")


def test_a_bad_file_makes_nothing_and_the_manuals_files_are_good(outside):
    for content, words in (("", "is empty"), ("name: x", "kind: Cluster"), ("\udcff", "UTF-8")):
        outside.write("c.yaml", content)
        assert words in outside.refusal("create", "cluster", "--config", "c.yaml")
    assert "No such file" in outside.refusal("create", "cluster", "--config", "missing.yaml")
    examples = re.findall(r"```yaml\n(.*?)```", (ROOT / "docs/lab.md").read_text(), re.DOTALL)
    assert examples
    for example in examples:
        assert json.loads(outside.create(example, "--check"))["notes"] == []
    assert not outside.labs.path.exists()


def test_only_a_misspelt_slurm_key_gets_a_hint():
    spec = read("slurm: {main: KilWait=3 SlurmdTimeout=0 PrologFlags=Alloc}")
    assert [note.partition("not applied")[2] for note in spec.notes] == [
        *(" (did you mean KillWait?)", "", "")
    ]


def test_limits_that_nothing_enforces_or_that_have_no_equivalent_get_a_note():
    limits = LIMITS + "    grptres: cpu=4,mem=2G\n    MaxWall: 12:00:00\n    minpriothresh: 5\n"
    spec = read(limits + "slurm: {main: AccountingStorageEnforce=associations}")
    assert spec.accounts[1].association.limits == {
        "running.cpus": 4,
        "running.memory": 2 << 30,
        "job.time": 12 * 3600,
    }
    assert [note.split(";")[0].split(": ")[:2] for note in spec.notes] == [
        ["c.yaml, line 8", "MinPrioThresh is not applied"],
        ["c.yaml, line 3", "the limits are not enforced"],
    ]
    for word in ("limits", "safe", "all"):
        assert len(read(limits + f"slurm: {{main: AccountingStorageEnforce={word}}}").notes) == 1


def test_a_group_of_a_partition_that_nobody_declared_gets_a_note():
    spec = read("groups: [physics]\nslurm: {main: PartitionName=p AllowGroups=fysics}")
    assert spec.notes == (
        "c.yaml, line 3: 'fysics' is not declared under groups (did you mean physics?)",
    )
