"""Editing accounts in memory: all or nothing, a sound tree, and who may do what."""

import random
from contextlib import suppress
from copy import deepcopy

import pytest
from engine.rig import ADA, BEA, Rig

from qyard.engine import access, reservations
from qyard.engine.accounts import SiteEdits, amend
from qyard.model import actions
from qyard.model.access import Caller, Role
from qyard.model.account_edits import (
    ChangeAssociation,
    ChangePerson,
    ChangeQos,
    PutAssociation,
    PutPerson,
    PutQos,
    RemoveAssociation,
    RemovePerson,
    RemoveQos,
    SetUsage,
    edits_between,
)
from qyard.model.account_tree import highest_of, in_effect, walk
from qyard.model.accounts import Accounts, Association, Person, Qos
from qyard.model.errors import Cause, QyardError
from qyard.model.indices import Ref, parse_ref
from qyard.model.site import Queue, Reservation
from qyard.model.task import Owner

ROOT = Owner("qyard", "root", 0, 0)
CAROL = Owner("qyard", "carol", 1002, 1002)
PHYSICS = {"running.cpus": 4, "user_running.jobs": 2}


def edit(rig, *edits, by=ROOT, site=None, **options):
    result = amend(rig.cluster, Caller(by, "head"), edits, site, **options)
    rig.turn()
    return result


def limit(key, **caps):
    return ChangeAssociation(key, {"limits": {n.replace("__", "."): c for n, c in caps.items()}})


def account(name, parent="root", **fields):
    return PutAssociation(Association(name, parent=parent, **fields))


def member(name, user, queue="", **fields):
    return PutAssociation(Association(name, user, queue, **fields))


@pytest.fixture
def rig():
    """bea coordinates physics, which holds theory, and carol is an operator."""
    made = Rig()
    made.connect(cpus=8)
    edit(
        made,
        member("theory", "ada"),
        member("physics", "bea"),
        member("chem", "carol"),
        member("chem", "dan"),
        account("theory", "physics"),
        account("physics", "science", limits=PHYSICS, shares=3, priority=1, qos=("low",)),
        account("science", limits={"running.memory": 100}, priority=5, qos=("high", "low")),
        account("chem", "science", qos=("normal",)),
        ChangePerson("bea", {"coordinates": ["physics"]}),
        ChangePerson("carol", {"role": Role.OPERATOR}),
        *(PutQos(Qos(name)) for name in ("high", "low")),
    )
    return made


@pytest.mark.parametrize(
    ("wanted", "message"),
    [
        (account("a/b"), "cannot name"),
        (account("a:b"), "cannot name"),
        (account("Physics"), "differ only in letter case"),
        (member("chem", "a/b"), "not the name of a user"),
        (member("chem", "a b"), "not the name of a user"),
        (member("chem", "ada", "short"), "no queue 'short'"),
        (member("chen", "ada"), "did you mean chem?"),
        (account("x", "chem/dan"), "no account 'chem/dan'"),
        (account("x", "x"), "below itself"),
        (account("science", "theory"), "below itself"),
        (account("root", "chem"), "cannot have a parent"),
        (RemoveAssociation("root"), "cannot be removed"),
        (RemoveAssociation("chem/ada"), "not in account chem"),
        (ChangeAssociation("chem", {"account": "bio"}), "cannot be renamed"),
        (ChangeAssociation("chem", {"shares": -1}), "shares must be"),
        (ChangeAssociation("chem", {"shares": "many"}), "does not fit"),
        (ChangeAssociation("chem", {"qos": ["hihg"]}), "did you mean high?"),
        (ChangeAssociation("theory", {"default_qos": "high"}), "not be allowed its default"),
        (limit("chem", runing__cpus=1), "did you mean running.cpus?"),
        (limit("chem", running__cpu=1), "did you mean cpus?"),
        (limit("chem", queued__cpus=1), "queued takes jobs"),
        (limit("chem", running__cpus=-1), "must be 0 to"),
        (ChangePerson("ada", {"default_account": "chem"}), "is not in chem"),
        (ChangePerson("ada", {"coordinates": ["bio"]}), "no account 'bio'"),
        (ChangePerson("adda", {}), "did you mean ada?"),
        (RemoveQos("low"), "in use by"),
        (RemoveQos("normal"), "cannot be removed"),
        (ChangeQos("a:b", {}, create=True), "cannot name"),
        (SetUsage("physics", 5), "only be reset"),
        (SetUsage("root/a/b"), "not the name of a user"),
        (SetUsage("theory/ada", float("nan")), "usage must be"),
    ],
)
def test_a_mistake_is_named_and_undoes_the_whole_request(rig, wanted, message):
    before = deepcopy(rig.cluster.accounts)
    with pytest.raises(QyardError) as refusal:
        edit(rig, account("fine"), wanted)
    assert message in str(refusal.value)
    assert rig.cluster.accounts == before


def test_the_tree_has_a_greatest_depth(rig):
    chain = [account(f"a{n}", f"a{n - 1}" if n else "root") for n in range(33)]
    edit(rig, *chain[:32])
    with pytest.raises(QyardError, match="at most 32 levels"):
        edit(rig, chain[32])


def test_a_default_account_follows_only_where_there_is_no_choice(rig):
    people = lambda: rig.cluster.accounts.people  # noqa: E731
    edit(rig, member("chem", "ada"), member("physics", "ada"))
    assert people()["ada"].default_account == "theory"
    with pytest.raises(QyardError, match="choose another first"):
        edit(rig, RemoveAssociation("theory"))
    edit(rig, RemoveAssociation("physics"), RemoveAssociation("chem/dan"))
    assert people() == {"ada": Person("ada", "chem"), "carol": Person("carol", "chem", 2)}


def test_removing_an_association_cancels_its_jobs_and_lowering_a_limit_spares_them(rig):
    ada, bea = rig.submit("1-3"), rig.submit(owner=BEA)
    edit(rig, limit("physics", running__cpus=1))
    assert rig.states(ada, bea) == "RRPR"

    assert edit(rig, RemoveAssociation("theory"), dry_run=True)[1] == [ada]
    assert rig.states(ada) == "RRP"
    edit(rig, RemoveAssociation("theory"))
    assert [bool(task.stop) for task in rig.on_nodes()] == [True, True, False]
    for index in (1, 2):
        rig.finish(f"{ada}_{index}", "cancelled")
    assert rig.states(ada, bea) == "XXXR"


def test_a_qos_stays_while_a_job_or_a_queue_has_it(rig):
    edit(rig, PutQos(Qos("spare")))
    job = rig.submit(owner=ROOT, qos="spare", hold=True)
    with pytest.raises(QyardError, match=f"in use by job {job}"):
        edit(rig, RemoveQos("spare"))
    rig.control(actions.Cancel(), job)
    rig.queue("batch", qos="spare")
    with pytest.raises(QyardError, match="in use by queue batch"):
        edit(rig, RemoveQos("spare"))
    edit(rig, RemoveQos("spare"), site=SiteEdits([Queue("batch")]))


def test_queues_settings_and_accounts_change_together_or_not_at_all(rig):
    settings = [("default_queue", "short", ""), ("resource.matlab", "2", "")]
    site = SiteEdits([Queue("short", qos="new")], ["batch"], settings)
    wanted = PutQos(Qos("new", limits={"running.matlab": 1})), member("chem", "ada", "short")
    job, before = rig.submit(hold=True), deepcopy((rig.cluster.site, rig.cluster.accounts))
    with pytest.raises(QyardError, match="still has 1 job"):
        edit(rig, *wanted, site=site)
    assert (rig.cluster.site, rig.cluster.accounts) == before

    rig.control(actions.Cancel(), job)
    edit(rig, *wanted, site=site)
    rig.restart()
    assert rig.task(rig.submit(account="chem")).spec.queue == "short"


def test_resetting_an_account_takes_its_usage_from_those_above_once(rig):
    edit(rig, SetUsage("theory/ada", 100), SetUsage("chem/dan", 300))
    edit(rig, SetUsage("physics"))
    standings = rig.cluster.scheduler.tallies.standings(rig.cluster.now)
    usage = {each.account: each.usage for each in standings if not each.user}
    assert usage == {"root": 300, "science": 300, "chem": 300, "physics": 0, "theory": 0}


COORDINATOR_MAY = [
    [account("lattice", "theory"), member("lattice", "eve")],
    [member("physics", "dan")],
    [RemoveAssociation("theory")],
    [RemovePerson("ada")],
    [limit("theory", running__cpus=4, user_running__jobs=1, job__time=60)],
    [limit("physics", running__cpus=3, job__time=60)],
    [ChangeAssociation("theory", {"shares": 100, "priority": 1, "qos": ["low"]})],
    [ChangeAssociation("physics", {"labels": {"description": "ours"}})],
    [ChangePerson("ada", {"coordinates": ["theory"]})],
    [account("lattice", "physics"), ChangeAssociation("theory", {"parent": "lattice"})],
]
ONLY_STAFF_MAY = [
    [account("bio")],
    [member("chem", "ada")],
    [RemoveAssociation("physics")],
    [RemoveAssociation("chem/dan")],
    [RemovePerson("dan")],
    [PutPerson(Person("eve"))],
    [limit("physics", running__cpus=5)],
    [limit("physics", running__cpus=None)],
    [limit("physics", user_running__jobs=None)],
    [limit("theory", running__cpus=5)],
    [limit("theory", running__memory=101)],
    [limit("physics/bea", user_running__jobs=3)],
    [member("theory", "ada", "batch", limits={"user_running.jobs": 3})],
    [limit("science", running__memory=1)],
    [ChangeAssociation("physics", {"shares": 4})],
    [ChangeAssociation("physics", {"priority": 2})],
    [ChangeAssociation("physics", {"priority": None})],
    [ChangeAssociation("physics", {"qos": []})],
    [ChangeAssociation("theory", {"priority": 2})],
    [ChangeAssociation("theory/ada", {"qos": ["high"]})],
    [ChangeAssociation("physics", {"parent": "root"})],
    [ChangeAssociation("theory", {"parent": "chem"})],
    [ChangeAssociation("chem", {"parent": "physics"})],
    [RemoveAssociation("physics"), account("physics", "science"), member("physics", "bea")],
    [ChangePerson("ada", {"role": Role.OPERATOR})],
    [ChangePerson("bea", {"coordinates": ["physics", "science"]})],
    [member("physics", "dan"), ChangePerson("dan", {"default_account": "physics"})],
    [ChangeQos("low", {"priority": 9})],
    [SetUsage("theory/ada")],
]


def may(rig, who, edits):
    try:
        edit(rig, *edits, by=who, dry_run=True)
    except QyardError as error:
        assert error.cause is Cause.DENIED, error
        return False
    return True


@pytest.mark.parametrize("edits", COORDINATOR_MAY + ONLY_STAFF_MAY, ids=str)
def test_a_coordinator_manages_their_subtree_and_grants_no_more_than_they_hold(rig, edits):
    allowed = [may(rig, who, edits) for who in (ADA, BEA, CAROL)]
    assert allowed == [False, edits in COORDINATOR_MAY, True]


def test_only_a_manager_makes_managers_and_anyone_chooses_their_own_default(rig):
    assert not may(rig, CAROL, [ChangePerson("carol", {"role": Role.MANAGER})])
    edit(rig, ChangePerson("dan", {"role": Role.MANAGER}), member("chem", "ada"))
    assert not may(rig, CAROL, [RemovePerson("dan")])
    assert may(rig, ADA, [ChangePerson("ada", {"default_account": "chem"})])
    rig.configure("admin_hosts", "gate")
    assert not any(may(rig, who, COORDINATOR_MAY[0]) for who in (BEA, CAROL))


def test_a_coordinator_cannot_refill_a_budget_by_removing_who_spent_it(rig):
    edit(rig, limit("science", used__cpus=3600), SetUsage("theory/ada", 3600))
    with suppress(QyardError):
        edit(rig, RemoveAssociation("theory/ada"), by=BEA)
    assert rig.states(rig.submit(owner=BEA)) == "P"


def test_a_coordinator_controls_the_jobs_that_are_charged_below_them(rig):
    edit(rig, member("chem", "ada"), member("physics", "ada"))
    inside, outside = rig.submit(hold=True), rig.submit(hold=True, account="chem")
    mixed = rig.submit("1-4", hold=True)
    rig.control(actions.Alter({"account": "chem", "qos": ""}), f"{mixed}_4")

    def allowed(action, job):
        with suppress(QyardError):
            ref = Ref(job) if isinstance(job, int) else parse_ref(job)
            return bool(access.permitted_action(rig.cluster, Caller(BEA, "head"), action, ref))
        return False

    controls = actions.Cancel(), actions.PutOnHold(), actions.Release(), actions.Requeue()
    for action in (*controls, actions.Alter({"account": "physics"})):
        jobs = inside, f"{mixed}_[1-3]", outside, mixed
        assert [allowed(action, job) for job in jobs] == [True, True, False, False], action
    for changes in ({"account": "chem"}, {"account": ""}, {"priority": 0}, {"stdout": b"/x"}):
        assert not allowed(actions.Alter(changes), inside)
    assert not allowed(actions.PutOnHold("operator"), inside)


def test_coordination_does_not_reach_in_from_a_peer(rig):
    job, guest = rig.submit(hold=True), Caller(BEA, "head", is_guest=True)
    with pytest.raises(QyardError, match="belongs to ada"):
        access.permitted_action(rig.cluster, guest, actions.Cancel(), Ref(job))


@pytest.mark.parametrize("changes", [{"account": "physics"}, {"qos": "high"}], ids=str)
def test_a_user_cannot_take_a_running_job_from_under_its_limits(rig, changes):
    edit(rig, member("physics", "ada"), ChangeAssociation("theory", {"qos": ["low", "high"]}))
    running, held = rig.submit(qos="low"), rig.submit(qos="low", hold=True)

    def alter(who, job):
        access.permitted_action(rig.cluster, Caller(who, "head"), actions.Alter(changes), Ref(job))

    alter(ADA, held)
    alter(CAROL, running)
    if "account" in changes:
        alter(BEA, running)
    with pytest.raises(QyardError, match=r"only an operator may change the .* of a running job"):
        alter(ADA, running)


def ended_job(rig, **fields):
    job = rig.submit(**fields)
    rig.finish(job)
    return job


def test_a_job_from_before_its_owner_had_an_account_runs_again_under_its_limits(rig):
    job = ended_job(rig, owner=Owner("qyard", "eve", 1004, 1004))
    edit(rig, member("chem", "eve", limits={"running.jobs": 0}))
    rig.control(actions.Requeue(), job)
    assert (rig.task(job).spec.account, rig.states(job)) == ("chem", "P")


def reserve(rig, **fields):
    wanted = Reservation(name="", start=rig.cluster.now, end=rig.cluster.now + 600, **fields)
    name = reservations.create(rig.cluster, ROOT, wanted, 0).name
    rig.turn()
    return name


def test_an_old_job_does_not_get_into_anothers_reservation_of_the_same_name(rig):
    name = reserve(rig, users=("ada",))
    job = ended_job(rig, reservation=name, time_limit=60)
    reservations.remove(rig.cluster, ROOT, name, cancel=False)
    assert reserve(rig, users=("bea",)) == name
    assert rig.control(actions.Requeue(), job).cause is Cause.DENIED


def test_a_reservation_is_only_for_accounts_that_exist(rig):
    with pytest.raises(QyardError, match="did you mean physics"):
        reserve(rig, accounts=("phisics",))
    name = reserve(rig, accounts=("theory",))
    edit(rig, RemoveAssociation("theory"))
    assert reservations.edit(rig.cluster, name, {"note": "kept"}, 0).note == "kept"


def random_edit(chance):
    names = ["science", "physics", "theory", "chem", "lattice"]
    name, user = chance.choice(names), chance.choice(["ada", "bea", "dan"])
    key, cap = chance.choice([name, f"{name}/{user}"]), chance.choice([None, 1, 2, 3, 9])
    return chance.choice(
        [
            account(name, chance.choice(names)),
            member(name, user),
            RemoveAssociation(key),
            limit(key, running__cpus=cap),
            limit(key, user_running__jobs=cap),
            ChangeAssociation(key, {"priority": cap}),
            ChangeAssociation(key, {"qos": chance.choice([[], ["low"], ["high"]])}),
            ChangeAssociation(name, {"parent": chance.choice(names)}),
            ChangePerson(user, {"coordinates": chance.sample(names, 1)}),
        ]
    )


def outside_physics(accounts):
    keys = (key for key in accounts.associations if not highest_of(accounts, key, ["physics"]))
    return {key: accounts.associations[key] for key in keys}


@pytest.mark.parametrize("seed", range(5))
def test_no_run_of_a_coordinators_edits_gains_anything(rig, seed):
    chance, outside, made = random.Random(seed), outside_physics(rig.cluster.accounts), 0
    for _ in range(400):
        with suppress(QyardError):
            made += bool(
                edit(rig, *(random_edit(chance) for _ in range(chance.randint(1, 2))), by=BEA)[0]
            )
        accounts = rig.cluster.accounts
        assert outside_physics(accounts) == outside
        assert accounts.associations["physics"].limits["running.cpus"] <= 4
        for _, each in walk(accounts, "physics"):
            held = in_effect(accounts, each)
            assert held.limits["user_running.jobs"] <= 2
            assert (held.priority <= 1, held.qos) == (True, ("low",))
        if accounts.people.get("bea", Person("")).coordinates != ("physics",):
            edit(rig, ChangePerson("bea", {"coordinates": ["physics"]}, create=True))
    assert made > 10


@pytest.mark.parametrize("seed", range(5))
def test_any_edits_leave_a_sound_tree_to_which_there_is_a_way_from_any_other(rig, seed):
    chance, copy = random.Random(seed), Rig()
    for _ in range(200):
        with suppress(QyardError):
            edit(rig, *(random_edit(chance) for _ in range(chance.randint(1, 3))))
        accounts = rig.cluster.accounts
        assert {each.key for _, each in walk(accounts)} == accounts.associations.keys()
        for each in accounts.associations.values():
            default = each.user and accounts.people[each.user].default_account
            assert not each.user or accounts.association_of(default, each.user, "")
        if chance.random() < 0.1:
            edit(copy, *edits_between(copy.cluster.accounts, accounts))
            assert copy.cluster.accounts == accounts
    assert accounts != Accounts.initial()
