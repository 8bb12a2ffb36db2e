"""Host groups, user sets and projects, as qconf sees them."""

from collections.abc import Iterable
from types import MappingProxyType

from qyard.dialects.sge import translation
from qyard.dialects.sge.attributes import NONE, Kind, Values
from qyard.dialects.sge.site import ALL_HOSTS
from qyard.dialects.sge.translation import names
from qyard.model.account_edits import ChangeAssociation, RemoveAssociation
from qyard.model.errors import QyardError
from qyard.model.text import quoted
from qyard.model.units import parse_integer
from qyard.wire.accounts import Reconfigure
from qyard.wire.requests import Assign


def shown_users(entries: Iterable[str]) -> str:
    """A user set goes by its bare name, and `@` marks a Unix group."""
    return " ".join(each.removeprefix("@").replace("%", "@") for each in entries) or NONE


class HostGroups(Kind):
    noun, name_key, width = "host group", "group_name", 0
    effective = ("hostlist",)
    defaults = MappingProxyType({"hostlist": NONE})

    def names(self) -> list[str]:
        return sorted({ALL_HOSTS, *(f"@{name}" for name in self.site.status.settings.host_group)})

    def is_defined(self, name: str) -> bool:
        return name.startswith("@") and name[1:] in self.site.status.settings.host_group

    def read(self, name: str) -> Values | None:
        if name not in self.names():
            return None
        every = tuple(node.name for node in self.site.status.nodes)
        members = self.site.status.settings.host_group.get(name[1:], every)
        return self.template(name) | {"hostlist": " ".join(members) or NONE}

    def write(self, name: str, values: Values, before: Values | None) -> None:
        if not name.startswith("@"):
            raise QyardError(f"the name of a host group begins with @, unlike {quoted(name)}")
        self.check(values, before or {})
        members = []
        for each in names(values.get("hostlist", NONE)):
            if each.startswith("@") and not self.is_defined(each):
                raise QyardError(f"no host group {quoted(each)} is defined")
            if not each.startswith("@") and not self.site.hosts(each):
                self.warnings.append(f"{each} has not joined the cluster yet")
            members.append(each if each.startswith("@") else each.partition(".")[0])
        self.site.client.configure(f"host_group.{name[1:]}", ",".join(members) or "none")

    def remove(self, name: str) -> None:
        if not self.is_defined(name):
            raise QyardError(f"{ALL_HOSTS} is built in")
        self.site.client.configure(f"host_group.{name[1:]}", None)


class UserSets(Kind):
    noun, name_key, width = "userset", "name", 7
    effective = ("entries",)
    defaults = MappingProxyType({"type": "ACL", "fshare": "0", "oticket": "0", "entries": NONE})

    def names(self) -> list[str]:
        return sorted(self.site.status.settings.user_set)

    def read(self, name: str) -> Values | None:
        if (members := self.site.status.settings.user_set.get(name)) is None:
            return None
        return self.template(name) | {"entries": shown_users(members).replace(" ", ",")}

    def write(self, name: str, values: Values, before: Values | None) -> None:
        self.check(values, before or {})
        members = translation.set_members(values.get("entries", NONE))
        self.site.client.configure(f"user_set.{name}", members)

    def remove(self, name: str) -> None:
        self.site.client.configure(f"user_set.{name}", None)


class Projects(Kind):
    """They are the accounts."""

    noun, name_key, width = "project", "name", 0
    effective = ("fshare", "acl", "xacl")
    defaults = MappingProxyType({"oticket": "0", "fshare": "0", "acl": NONE, "xacl": NONE})

    def names(self) -> list[str]:
        associations = self.site.client.accounts.get().associations
        return sorted(key for key, each in associations.items() if each.parent)

    def read(self, name: str) -> Values | None:
        associations = self.site.client.accounts.get().associations
        if name not in associations or not associations[name].parent:
            return None
        members = sorted({each.user for each in associations.values() if each.account == name})
        entries = self.site.status.settings.account_users.get(name, members[1:])
        return self.template(name) | {
            "fshare": str(associations[name].shares),
            "acl": shown_users(each for each in entries if each[0] not in "!*"),
            "xacl": shown_users(each[1:] for each in entries if each[0] == "!"),
        }

    def write(self, name: str, values: Values, before: Values | None) -> None:
        self.check(values, before or {})
        values = (before or self.template(name)) | values
        settings = []
        if not before or any(values[key] != before[key] for key in ("acl", "xacl")):
            admitted, excluded = (self.users(values[key]) for key in ("acl", "xacl"))
            users = ",".join(translation.selection(admitted or ["*"], excluded))
            settings.append(Assign(f"account_users.{name}", users))
        edit = ChangeAssociation(name, {"shares": parse_integer(values["fshare"]) or 1}, True)
        self.site.client.accounts.reconfigure(Reconfigure([edit], assignments=settings))

    def remove(self, name: str) -> None:
        unset = [Assign(f"account_users.{name}", None)]
        self.site.client.accounts.reconfigure(
            Reconfigure([RemoveAssociation(name)], assignments=unset)
        )
