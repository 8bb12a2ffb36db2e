"""Shortcuts for tests of the policy."""

from msgspec.structs import replace

from qyard.engine import administration, attempts, waiting
from qyard.model.accounts import ROOT, Association, Person, Qos
from qyard.model.site import Machine
from qyard.model.task import Owner

HOUR, DAY = 3600, 86400


def user(number):
    return Owner("qyard", f"user{number}", 2000 + number, 2000 + number)


def by_age_alone(rig):
    rig.configure("size_weight", 0)
    rig.configure("fair_share_weight", 0)


def add_node(rig, name, cpus=2, topology=(), **settings):
    attempts.node_connected(rig.cluster, Machine(name, cpus, 4 << 30, "first", "", topology), [])
    for key, value in settings.items():
        administration.assign(rig.cluster, user(0), key, str(value), name)
    rig.turn()


def account(rig, name, *users, parent=ROOT, **fields):
    accounts = rig.cluster.accounts
    accounts.associations[name] = Association(name, parent=parent, **fields)
    for owner in users:
        member = Association(name, owner.name)
        accounts.associations[member.key] = member
        accounts.people.setdefault(owner.name, Person(owner.name, name))
    rig.cluster.accounts_changed()
    rig.turn()


def change(rig, key, **fields):
    associations = rig.cluster.accounts.associations
    associations[key] = replace(associations[key], **fields)
    rig.cluster.accounts_changed()
    rig.turn()


def qos(rig, name, **fields):
    rig.cluster.accounts.qos[name] = Qos(name, **fields)
    change(rig, ROOT, qos=tuple(rig.cluster.accounts.qos))


def shares(rig, job):
    return {share.node: share.cpus for share in rig.task(job).allocation}


def starts(rig):
    return {each.key: each.start for each in waiting.prospects(rig.cluster)}
