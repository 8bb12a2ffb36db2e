"""User sets, projects, users and the share tree."""

from functools import partial

from msgspec.structs import replace

from qyard.dialects.sge import translation
from qyard.dialects.sge.attributes import NONE
from qyard.dialects.sge.importing.reading import Reading
from qyard.dialects.sge.importing.records import Record
from qyard.dialects.sge.translation import names
from qyard.model import bounds
from qyard.model.accounts import ROOT, Association, Person
from qyard.model.errors import QyardError
from qyard.model.setting_values import check_user_name
from qyard.model.text import check_identifier
from qyard.model.units import parse_integer

_TICKETS = "there are no tickets; give shares to an account or a user"


def read_people(reading: Reading) -> None:
    reading.each("user set", partial(_user_set, reading))
    reading.each("project", partial(_project, reading))
    nodes = {record.values.get("id", ""): record for record in reading.of_kind("share").values()}
    if nodes:
        _branch(reading, nodes.pop(next(iter(nodes))), ROOT, nodes, 0)
    for record in nodes.values():
        with reading.at(record, "id"):
            raise QyardError("this node is not in the share tree")
    reading.each("user", partial(_user, reading))


def _user_set(reading: Reading, record: Record) -> None:
    define = partial(reading.site.set, f"user_set.{record.name}")
    define("none")
    handlers = {"type": None, "fshare": _TICKETS, "oticket": _TICKETS}
    reading.honour(record, handlers | {"entries": lambda it: define(translation.set_members(it))})


def _account(reading: Reading, name: str, **fields: object) -> None:
    check_identifier("new account", name)
    if name == ROOT:
        raise QyardError("only the top of the account tree can be called root")
    associations = reading.site.accounts.associations
    associations[name] = replace(associations.get(name, Association(name, parent=ROOT)), **fields)


def _project(reading: Reading, record: Record) -> None:
    _account(reading, record.name)
    lists: dict[str, list[str]] = {"acl": [], "xacl": []}
    reading.honour(
        record,
        {
            "oticket": _TICKETS,
            "fshare": lambda text: _account(reading, record.name, shares=parse_integer(text) or 1),
            "acl": lambda text: lists["acl"].extend(reading.user_sets(text)),
            "xacl": lambda text: lists["xacl"].extend(reading.user_sets(text)),
        },
    )
    users = translation.selection(lists["acl"] or ["*"], lists["xacl"])
    reading.site.set(f"account_users.{record.name}", ",".join(users))


def _join(reading: Reading, user: str, account: str, *, default: bool, **fields: int) -> None:
    """A job that names no project is charged to no project."""
    check_user_name(user)
    accounts = reading.site.accounts
    own = Association(account, user)
    accounts.associations[own.key] = replace(accounts.associations.get(own.key, own), **fields)
    if default:
        accounts.people[user] = Person(user, account)
    elif user not in accounts.people:
        _join(reading, user, ROOT, default=True)


def _branch(
    reading: Reading, node: Record, account: str, nodes: dict[str, Record], depth: int
) -> None:
    projects = reading.of_kind("project")
    with reading.at(node, "childnodes"):
        if depth >= bounds.ACCOUNT_DEPTH - 1:
            raise QyardError("the tree is too deep")
        children = names(node.values.get("childnodes", NONE))
        if absent := [each for each in children if each not in nodes]:
            raise QyardError(f"there is no node {absent[0]}, or it has two parents")
        for child in [nodes.pop(each) for each in dict.fromkeys(children)]:
            with reading.site.at(child.path, child.line):
                shares = parse_integer(child.values.get("shares", "1"))
                is_project = child.name in projects or child.values.get("type") == "1"
                if is_project or names(child.values.get("childnodes", NONE)):
                    known = reading.site.accounts.associations.get(child.name)
                    if known and (known.parent != ROOT or child.name not in projects):
                        raise QyardError(f"{child.name} is in the tree twice")
                    _account(reading, child.name, parent=account, shares=shares)
                    _branch(reading, child, child.name, nodes, depth + 1)
                elif child.name != "default":
                    _join(
                        reading, child.name, account, default=account not in projects, shares=shares
                    )
                elif account != ROOT and account not in projects:
                    raise QyardError("default: users who are not named stand under the root")
                elif shares != 1 and len(children) > 1:
                    raise QyardError(f"default: a user who is not named has 1 share, not {shares}")


def _user(reading: Reading, record: Record) -> None:
    def default_project(text: str) -> None:
        if names(text):
            if text not in reading.site.accounts.associations:
                raise QyardError(f"the files lack the project {text}")
            _join(reading, record.name, text, default=True)

    cluster = reading.of_kind("configuration").get("global")
    is_usual = cluster and cluster.values.get("auto_user_fshare") == record.values.get("fshare")
    handlers = {"oticket": _TICKETS, "fshare": None if is_usual else _TICKETS, "delete_time": None}
    reading.honour(record, handlers | {"default_project": default_project})
