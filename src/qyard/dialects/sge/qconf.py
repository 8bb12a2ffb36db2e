"""`qconf`."""

import os
import pwd
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

from qyard.command.columns import Column, line
from qyard.command.context import Context
from qyard.dialects.environment import login
from qyard.dialects.options import Given, Option, Options, refused
from qyard.dialects.sge import attributes
from qyard.dialects.sge.attributes import NONE, Kind, Values
from qyard.dialects.sge.frontend import Rejection, caller, grammar, items, no_operands, run
from qyard.dialects.sge.host_objects import GLOBAL, Configurations, ExecutionHosts, parameters
from qyard.dialects.sge.queue_objects import Environments, Queues
from qyard.dialects.sge.resources import COMPLEXES
from qyard.dialects.sge.site import ALL_HOSTS, ENVIRONMENT_RESOURCE, Site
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
}
_UNKNOWN = {
    Queues: 'No cluster queue or queue instance matches the phrase "{}"',
    Environments: "{} is not a parallel environment",
    Configurations: "configuration {} not defined",
}


def _list(kind: type[Kind], empty: str, _: Given, site: Site, context: Context) -> None:
    if not (names := kind(site).names()):
        raise _said(f"no {empty} defined")
    context.print(*names)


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
        values = attributes.read_file(given.value, context)
        name = values.get(kind.name_key, "") if kind.name_key else os.path.basename(given.value)
        if not name:
            raise QyardError(f"{quoted(given.value)} has no line for {kind.name_key}")
    else:
        name = given.value or ("template" if kind.name_key else GLOBAL)
        shown = kind.template(name) if adding else _existing(kind, kind.canonical(name))
        values = attributes.edit(kind.lines(name, shown), context)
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
    of, key, value, names = given.values
    if of not in _OBJECTS:
        raise QyardError(f"{quoted(of)} is not supported: the objects are {', '.join(_OBJECTS)}")
    for word in items(names):
        kind, host = _OBJECTS[of](site), word.partition("@")[2]
        name = kind.canonical(word)
        before = (kind.read(name) or {}) if of == "conf" else _existing(kind, name)
        entry = printable(f"[{host}={value}]" if host else value)
        if host and key != "slots":
            raise QyardError("only slots can differ between a queue's hosts")
        verb = given.spelling[1]
        listlike = host or key.endswith(("list", "lists", "_values", "_thresholds"))
        if key.endswith("_params") and verb != "r":
            entry = _merged_parameters(verb, before.get(key, NONE), entry)
        elif listlike and (verb != "r" or host):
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


def _complexes(_: Given, site: Site, context: Context) -> None:
    columns = [Column(width) for width in (19, 10, 9, 5, 11, 10, 8, 0)]
    rows = {name: (known.shortcut, known.type) for name, known in COMPLEXES.items()}
    counted = [n for n in site.status.settings.resource if not n.startswith(ENVIRONMENT_RESOURCE)]
    rows |= {name: (name, "INT") for name in counted}
    rows |= {n: (n, "STRING" if valued else "BOOL") for n, valued in site.features().items()}
    titles = "#name shortcut type relop requestable consumable default urgency"
    context.print(line(columns, titles.split()), "#" + "-" * 86)
    for name, (shortcut, kind) in sorted(rows.items()):
        use = COMPLEXES[name].use if name in COMPLEXES else ""
        text = kind in ("STRING", "HOST")
        consumed = kind == "INT" or use in ("memory", "exclusive", "gpu")
        relation = "EXCL" if use == "exclusive" else "==" if text or kind == "BOOL" else "<="
        default = NONE if text else "0:0:0" if kind == "TIME" else "0"
        cells = (name, shortcut, kind, relation, "YES", "YES" if consumed else "NO", default, "0")
        context.print(line(columns, cells).rstrip())
    context.print("# >#< starts a comment but comments are not saved across edits --------")


def _host_group(given: Given, site: Site, context: Context) -> None:
    hosts = " ".join(ExecutionHosts(site).names())
    if given.spelling == "-shgrpl":
        context.print(ALL_HOSTS)
    elif given.value != ALL_HOSTS:
        raise _said(f'Host group "{given.value}" does not exist')
    elif given.spelling == "-shgrp":
        context.print(f"group_name {ALL_HOSTS}", f"hostlist {hosts}")
    else:
        context.print(hosts)


def _project(given: Given, _: Site, context: Context) -> None:
    associations = context.client.accounts.get().associations
    names = sorted(key for key, each in associations.items() if each.parent)
    if given.spelling == "-sprjl":
        if not names:
            _none("project list")
        context.print(*names)
    elif given.value not in names:
        raise _said(f"{given.value} is not known as project")
    else:
        users = {each.user for each in associations.values() if each.account == given.value}
        context.print(f"name {given.value}", "oticket 0")
        context.print(f"fshare {associations[given.value].shares}")
        context.print(f"acl {' '.join(sorted(users - {''})) or NONE}", f"xacl {NONE}")


def _none(what: str, *_: object) -> None:
    raise _said(f"no {what} defined")


def _actions() -> Iterator[tuple[Option, Handler]]:
    for suffix, kind, value, empty in (
        ("conf", Configurations, "HOST?", "config"),
        ("q", Queues, "QUEUE?", "cqueue list"),
        ("p", Environments, "NAME", "parallel environment"),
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
        Option("-me", "HOST", "edit its GPUs and features, or global's counted resources"),
        partial(_save, hosts),
    )
    yield Option("-Me", "FILE", "the same from a file"), partial(_save, hosts)
    yield Option("-de", "HOST,...", "forget a host that is down"), partial(_remove, hosts)
    for verb in ("add to", "modify", "replace", "delete from"):
        purpose = f"{verb} an attribute of a queue, pe, exechost or conf"
        yield Option(f"-{verb[0]}attr", "OBJECT KEY VALUE NAME,...", purpose), _attribute
    for letter, roster in _ROSTERS.items():
        for verb, value in (("show", ""), ("add to", "NAME,..."), ("delete from", "NAME,...")):
            purpose = f"{verb} the {roster.list_name}"
            yield Option(f"-{verb[0]}{letter}", value, purpose), partial(_roster, roster)
    yield Option("-sc", "", "list the resources that -l takes"), _complexes
    yield Option("-shgrpl", "", f"list the host groups: {ALL_HOSTS}"), _host_group
    yield Option("-shgrp -shgrp_resolved", "GROUP", "show a host group"), _host_group
    yield Option("-sprjl", "", "list the projects, which are the accounts"), _project
    yield Option("-sprj", "PROJECT", "show one, with its shares and its users"), _project
    yield Option("-sss", "", "show the scheduler's host"), lambda _, s, c: c.print(s.status.host)
    for option, what in (
        ("-sul", "userset list"),
        ("-suserl", "user list"),
        ("-srqsl -srqs", "resource quota set list"),
        ("-scall", "calendar"),
        ("-sckptl", "ckpt interface definition"),
    ):
        yield Option(option, "", "say that there are none"), partial(_none, what)


_ACTIONS = dict(_actions())

GRAMMAR = grammar(
    "qconf OPTION...",
    *_ACTIONS,
    refused("-ae -Ae", "HOST", "a host joins when its agent connects"),
    refused("-mc -Mc", "FILE", "use -mattr exechost complex_values NAME=VALUE HOST|global"),
    refused("-ssconf -msconf -Msconf -tsm", "", "the scheduler has no such configuration"),
    refused("-ahgrp -Ahgrp -mhgrp -Mhgrp -dhgrp", "GROUP", f"the one host group is {ALL_HOSTS}"),
    refused("-aprj -Aprj -mprj -Mprj -dprj", "NAME", "projects are accounts: use qyard account"),
    refused("-su -au -Au -mu -Mu -du -dul", "NAME", "there are no access lists"),
    refused("-suser -auser -Auser -muser -Muser -duser", "NAME", "users need no entry"),
    refused("-sstree -astree -Astree -mstree -Mstree -dstree", "", "there is no share tree"),
    refused("-arqs -Arqs -mrqs -Mrqs -drqs", "NAME", "there are no resource quota sets"),
    refused("-scal -acal -Acal -mcal -Mcal -dcal", "NAME", "there are no calendars"),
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
