"""`qconf`."""

import os
import pwd
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

from msgspec.structs import replace

from qyard.command.context import Context
from qyard.dialects.environment import login
from qyard.dialects.options import Given, Option, Options, refused
from qyard.dialects.sge import attributes, tables
from qyard.dialects.sge.attributes import NONE, Kind, Values
from qyard.dialects.sge.frontend import Rejection, caller, grammar, items, no_operands, run
from qyard.dialects.sge.host_objects import GLOBAL, Configurations, ExecutionHosts, parameters
from qyard.dialects.sge.queue_objects import Environments, Queues
from qyard.dialects.sge.set_objects import HostGroups, Projects, UserSets
from qyard.dialects.sge.site import Site
from qyard.dialects.sge.translation import names
from qyard.model.errors import Cause, QyardError
from qyard.model.text import printable, quoted

Handler = Callable[[Given, Site, Context], None]


def _said(text: str) -> Rejection:
    """A failure that needs no more words than Grid Engine's."""
    return Rejection("see qconf -help", printable(text))


# Objects

_OBJECTS: dict[str, type[Kind]] = {
    "queue": Queues,
    "pe": Environments,
    "exechost": ExecutionHosts,
    "conf": Configurations,
    "hostgroup": HostGroups,
    "userset": UserSets,
}
_UNKNOWN = {
    Queues: 'No cluster queue or queue instance matches the phrase "{}"',
    Environments: "{} is not a parallel environment",
    Configurations: "configuration {} not defined",
    HostGroups: 'Host group "{}" does not exist',
    UserSets: 'access list "{}" does not exist',
    Projects: "{} is not known as project",
}


def _list(kind: type[Kind], empty: str, _: Given, site: Site, context: Context) -> None:
    if not (found := kind(site).names()):
        raise _said(f"no {empty} defined")
    context.print(*found)


def _show(of: type[Kind], given: Given, site: Site, context: Context) -> None:
    kind = of(site)
    if of is Queues and not given.value:
        context.print(*kind.lines("template", kind.template("template")))
        return
    for name in map(kind.canonical, items(given.value) or [GLOBAL]):
        if (values := kind.read(name)) is None:
            raise _said(_UNKNOWN[of].format(name))
        context.print(*kind.lines(name, values))


def _existing(kind: Kind, name: str) -> Values:
    if (values := kind.read(name)) is None:
        raise _said(f'denied: {kind.noun} "{name}" does not exist')
    return values


def _save(of: type[Kind], given: Given, site: Site, context: Context) -> None:
    """A capital letter reads a file, and a small one runs the editor."""
    kind, adding = of(site), given.spelling[1] in "aA"
    if given.spelling[1].isupper():
        values = attributes.parse(attributes.file_text(given.value, context))
        name = values.get(kind.name_key, "") if kind.name_key else os.path.basename(given.value)
        if not name:
            raise QyardError(f"{quoted(given.value)} has no line for {kind.name_key}")
    else:
        name = given.value or ("template" if kind.name_key else GLOBAL)
        is_new = adding or (of is Configurations and kind.read(kind.canonical(name)) is None)
        shown = kind.template(name) if is_new else _existing(kind, kind.canonical(name))
        values = attributes.parse(attributes.edited(kind.lines(name, shown), context))
        name = values.get(kind.name_key, name) if adding else name
    name = name if adding and of is Queues else kind.canonical(name)
    if adding and kind.is_defined(name):
        shown_name = name if of is Configurations else f'"{name}"'
        raise _said(f"{kind.noun} {shown_name} already exists")
    adding = adding or (of is Configurations and kind.read(name) is None)
    _write(kind, name, values, None if adding else _existing(kind, name), context.warn, context)


def _write(
    kind: Kind,
    name: str,
    values: Values,
    before: Values | None,
    say: Callable[[str], None],
    context: Context,
) -> None:
    if before and kind.canonical(values.get(kind.name_key, name)) != name:
        raise QyardError(f"a {kind.noun} cannot be renamed")
    kind.write(name, values, before)
    deed = f'added "{name}" to' if before is None else f'modified "{name}" in'
    say(f"{caller(context)} {deed} {kind.noun} list")
    for warning in kind.warnings:
        context.warn(f"qconf: warning: {warning}")


def _remove(of: type[Kind], given: Given, site: Site, context: Context) -> None:
    kind = of(site)
    for name in items(given.value):
        name = name if of is Queues else kind.canonical(name)
        if of is not Configurations:
            _existing(kind, name)
        kind.remove(name)
        context.warn(f'{caller(context)} removed "{name}" from {kind.noun} list')


def _attribute(given: Given, site: Site, context: Context) -> None:
    of, key, value, words = given.values
    if of not in _OBJECTS:
        raise QyardError(f"{quoted(of)} is not supported: the objects are {', '.join(_OBJECTS)}")
    for word in items(words):
        kind, host = _OBJECTS[of](site), word.partition("@")[2] * (of == "queue")
        name = kind.canonical(word)
        before = (kind.read(name) or {}) if of == "conf" else _existing(kind, name)
        entry = printable(f"[{host}={value}]" if host else value)
        if host and key != "slots":
            raise QyardError("only slots can differ between a queue's hosts")
        verb = given.spelling[1]
        listlike = host or key.endswith(
            ("list", "lists", "_values", "_thresholds", "projects", "entries")
        )
        if key.endswith("_params") and verb != "r":
            entry = _merged_parameters(verb, before.get(key, NONE), entry)
        elif listlike and (verb != "r" or host):
            if not items(value):
                raise QyardError(f"no entry of {quoted(key)} is given; -rattr with NONE empties it")
            entry = _merged(verb, before.get(key, NONE), entry)
        elif verb == "d":
            raise QyardError(f"{quoted(key)} is not a list: set it with -mattr")
        _write(kind, name, before | {printable(key): entry}, before, context.print, context)


def _merged(verb: str, old: str, new: str) -> str:
    entries = {entry.partition("=")[0]: entry for entry in items(old) if entry != NONE}
    for entry in items(new):
        if verb == "d":
            entries.pop(entry.partition("=")[0], None)
        else:
            entries[entry.partition("=")[0]] = entry
    return ("," if "=" in old + new else " ").join(entries.values()) or NONE


def _merged_parameters(verb: str, old: str, new: str) -> str:
    before, given = (
        {entry.partition("=")[0].lower(): entry for entry in parameters(text)}
        for text in (old, new)
    )
    if verb == "d" and (absent := given.keys() - before.keys()):
        raise QyardError(f"{quoted(min(absent))} is not in that list")
    kept = (entry for name, entry in (before | given).items() if verb != "d" or name not in given)
    return ",".join(kept) or NONE


# Lists of users and hosts


class _Roster(NamedTuple):
    setting: str
    noun: str
    list_name: str


_ROSTERS = {
    "s": _Roster("submit_hosts", "submit host", "submit host list"),
    "h": _Roster("admin_hosts", "admin host", "administrative host list"),
    "m": _Roster("managers", "manager", "manager list"),
    "o": _Roster("operators", "operator", "operator list"),
}


def _owner(context: Context) -> str:
    uid = os.stat(context.client.home.path).st_uid
    try:
        return pwd.getpwuid(uid).pw_name
    except KeyError:
        return str(uid)


def _roster(roster: _Roster, given: Given, site: Site, context: Context) -> None:
    status, of_hosts = site.status, roster.setting.endswith("hosts")
    members: list[str] = list(getattr(status.settings, roster.setting))
    owner = _owner(context) if roster.setting == "managers" else ""
    if of_hosts and not members:  # The setting then lets every host in.
        members = sorted({status.host, *status.members, *(node.name for node in status.nodes)})
    if owner and owner not in members:
        members.append(owner)
    if given.spelling[1] == "s":
        if not members:
            raise _said(f"no {roster.noun} defined")
        context.print(*sorted(members))
    for name in map(printable, items(given.value)):
        if of_hosts and name not in members and len(known := site.hosts(name)) == 1:
            name = known[0].name
        if given.spelling[1] == "d":
            if name not in members:
                raise _said(f'denied: {roster.noun} "{name}" does not exist')
            if name == owner:
                raise QyardError(f"{name} owns the cluster, and is always a manager")
            if of_hosts and len(members) == 1:
                raise QyardError(f"the last {roster.noun} stays: an empty list lets every host in")
            members.remove(name)
            deed = f'{caller(context)} removed "{name}" from'
        elif name in members:
            if not of_hosts:
                raise _said(f'{roster.noun} "{name}" already exists')
            context.warn(f'{roster.noun.replace(" ", "")} "{name}" already exists')
            continue
        else:
            members.append(name)
            deed = f"{name} added to" if of_hosts else f'{caller(context)} added "{name}" to'
        context.client.configure(roster.setting, ",".join(members))
        context.warn(f"{deed} {roster.list_name}")


# The rest


def _resolved(given: Given, site: Site, context: Context) -> None:
    if HostGroups(site).read(given.value) is None:
        raise _said(_UNKNOWN[HostGroups].format(given.value))
    context.print(" ".join(node.name for node in site.hosts(given.value)))


def _access_list(given: Given, site: Site, context: Context) -> None:
    kind, adding = UserSets(site), given.spelling == "-au"
    for name in map(printable, items(given.values[1])):
        values = kind.read(name) if adding else _existing(kind, name)
        members, said = names((values or {}).get("entries", NONE)), []
        for user in map(printable, items(given.values[0])):
            if (user in members) == adding:
                state = f'"{user}" is already' if adding else f'user "{user}" is not'
                raise _said(f'{state} in access list "{name}"')
            (members.append if adding else members.remove)(user)
            said.append(f'added "{user}" to' if adding else f'deleted user "{user}" from')
        kind.write(name, {"entries": ",".join(members) or NONE}, values)
        context.print(*(f'{deed} access list "{name}"' for deed in said))


def _none(what: str, *_: object) -> None:
    raise _said(f"no {what} defined")


def _actions() -> Iterator[tuple[Option, Handler]]:
    for suffix, kind, value, empty in (
        ("conf", Configurations, "HOST?", "config"),
        ("q", Queues, "QUEUE?", "cqueue list"),
        ("p", Environments, "NAME", "parallel environment"),
        ("hgrp", HostGroups, "GROUP?", "host group list"),
        ("prj", Projects, "PROJECT?", "project list"),
    ):
        noun, name = kind.noun, value.rstrip("?")
        yield Option(f"-s{suffix}", value, f"show a {noun}"), partial(_show, kind)
        yield Option(f"-s{suffix}l", "", f"list each {noun}"), partial(_list, kind, empty)
        for verb in ("add", "modify"):
            save, letter = partial(_save, kind), verb[0]
            yield Option(f"-{letter}{suffix}", value, f"{verb} a {noun} in $EDITOR"), save
            yield Option(f"-{letter.upper()}{suffix}", "FILE", f"{verb} a {noun} from a file"), save
        yield Option(f"-d{suffix}", f"{name},...", f"delete a {noun}"), partial(_remove, kind)
    hosts = ExecutionHosts
    yield Option("-se", "HOST", "show an execution host, or global"), partial(_show, hosts)
    yield Option("-sel", "", "list the execution hosts"), partial(_list, hosts, "execution host")
    yield (
        Option("-me", "HOST", "edit its complex_values, or global's"),
        partial(_save, hosts),
    )
    yield Option("-Me", "FILE", "the same from a file"), partial(_save, hosts)
    yield Option("-de", "HOST,...", "forget a host that is down"), partial(_remove, hosts)
    for verb in ("add to", "modify", "replace", "delete from"):
        purpose = f"{verb} an attribute of a {', '.join(_OBJECTS)}"
        yield Option(f"-{verb[0]}attr", "OBJECT KEY VALUE NAME,...", purpose), _attribute
    for letter, roster in _ROSTERS.items():
        for verb, value in (("show", ""), ("add to", "NAME,..."), ("delete from", "NAME,...")):
            purpose = f"{verb} the {roster.list_name}"
            yield Option(f"-{verb[0]}{letter}", value, purpose), partial(_roster, roster)
    yield Option("-shgrp_resolved", "GROUP", "list the hosts of a host group"), _resolved
    yield Option("-su", "NAME,...", "show a user set"), partial(_show, UserSets)
    yield Option("-sul", "", "list the user sets"), partial(_list, UserSets, "userset list")
    yield Option("-au", "USER,... NAME,...", "add users and @groups to user sets"), _access_list
    yield Option("-du", "USER,... NAME,...", "delete them from user sets"), _access_list
    yield Option("-Au", "FILE", "add a user set from a file"), partial(_save, UserSets)
    yield Option("-Mu", "FILE", "modify a user set from a file"), partial(_save, UserSets)
    yield Option("-mu", "NAME", "modify a user set in $EDITOR"), partial(_save, UserSets)
    yield Option("-dul", "NAME,...", "delete a user set"), partial(_remove, UserSets)
    yield Option("-sc", "", "list the resources that -l takes"), tables.show_complexes
    yield Option("-mc", "", "modify that list in $EDITOR"), tables.change_complexes
    yield Option("-Mc", "FILE", "replace it from a file"), tables.change_complexes
    yield Option("-srqs", "NAME,...?", "show resource quota sets"), tables.show_sets
    yield Option("-srqsl", "", "list them"), tables.show_sets
    for option, value, purpose in (
        ("-arqs", "NAME?", "add a resource quota set in $EDITOR"),
        ("-Arqs", "FILE", "add those of a file"),
        ("-mrqs", "NAME,...?", "modify some, or all, in $EDITOR"),
        ("-Mrqs", "FILE", "replace all with those of a file; with a name after it, only that one"),
        ("-drqs", "NAME,...", "delete some"),
    ):
        yield Option(option, value, purpose), tables.change_sets
    yield Option("-sss", "", "show the scheduler's host"), lambda _, s, c: c.print(s.status.host)
    for option, what in (
        ("-suserl", "user list"),
        ("-scall", "calendar"),
        ("-sckptl", "ckpt interface definition"),
    ):
        yield Option(option, "", "say that there are none"), partial(_none, what)


_ACTIONS = dict(_actions())

GRAMMAR = grammar(
    "qconf OPTION...",
    *_ACTIONS,
    refused("-ae -Ae", "HOST", "a host joins when its agent connects"),
    refused("-ssconf -msconf -Msconf -tsm", "", "the scheduler has no such configuration"),
    refused("-suser -auser -Auser -muser -Muser -duser", "NAME", "users need no entry"),
    refused(
        "-sstree -astree -Astree -mstree -Mstree -dstree", "", "shares are those of qyard account"
    ),
    refused("-scal -acal -Acal -mcal -Mcal -dcal", "NAME", "see the setting prime_hours"),
    refused("-sckpt -ackpt -Ackpt -mckpt -Mckpt -dckpt", "NAME", "no checkpoints are taken"),
    refused("-km -ks -ke -kej", "", "stop the daemons with qyard down"),
)
FIELDS = {
    f"What has an effect in a {kind.noun}": kind.effective
    for kind in (Configurations, Queues, Environments)
}


def main(argv: Sequence[str], context: Context) -> int:
    return run(GRAMMAR, _qconf, argv, context)


def _qconf(options: Options, context: Context) -> int:
    if options.operands and options.given and options.given[-1].spelling == "-Mrqs":
        last = options.given.pop()
        options.given.append(replace(last, values=(last.value, options.operands.pop())))
    no_operands(options)
    if not options.given:
        raise QyardError("give an option; see qconf -help")
    try:
        for given in options.given:
            _ACTIONS[given.option](given, Site(context.client).reach(), context)
    except QyardError as error:
        if error.cause is not Cause.DENIED:
            raise
        original = f'denied: "{login(context).user}" must be manager for this operation'
        raise Rejection(str(error), original) from None
    return 0
