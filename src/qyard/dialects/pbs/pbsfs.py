"""`pbsfs`."""

import os
import re
from collections.abc import Iterator, Sequence

from qyard.command.context import Context
from qyard.dialects.options import Grammar, Option, Options
from qyard.dialects.pbs import frame
from qyard.local import identity, site
from qyard.model.account_edits import SetUsage
from qyard.model.accounts import ROOT, Standing, association_key
from qyard.model.errors import QyardError
from qyard.model.limits import POOL
from qyard.model.text import quoted, suggestion

GRAMMAR = Grammar(
    "pbsfs [-I default] [-p | -t | -d | -e | -g NAME | -c NAME NAME | -s NAME USAGE]",
    (
        Option("-p", "", "a table of all groups and users; the default"),
        Option("-t", "", "the same as a tree"),
        Option("-g", "", "all about one group or user"),
        Option("-c", "", "which of two goes first"),
        Option("-s", "", "set a user's usage, in seconds; a group's only to 0"),
        Option("-d", "", "halve all usage"),
        Option("-e", "", "forget the usage of users who are in no group"),
        Option("-I", "SCHEDULER", "the scheduler, which is always default"),
        *frame.COMMON,
    ),
)

_OPERANDS = {"-p": 0, "-t": 0, "-d": 0, "-e": 0, "-g": 1, "-c": 2, "-s": 2}
_TOP = "TREEROOT"


def main(argv: Sequence[str], context: Context) -> int:
    return frame.run(GRAMMAR, _fair_share, argv, context)


def _fair_share(options: Options, context: Context) -> int:
    verb, *others = [name for name in _OPERANDS if name in options] or ["-p"]
    if others:
        raise frame.UsageError(f"give only one of {verb} and {others[0]}")
    if len(options.operands) != _OPERANDS[verb]:
        raise frame.UsageError(f"{verb} takes {('no', 'one', 'two')[_OPERANDS[verb]]} arguments")
    if (scheduler := options.text("-I", "default")) != "default":
        raise QyardError(f"Scheduler {quoted(scheduler)} does not exist")
    _become_service_user(context)
    accounts = context.client.accounts
    pooled = POOL in context.client.status().settings.resource
    tree = _Tree(accounts.standings(), f"{POOL if pooled else 'ncpus'}*walltime")
    users = {key: each for key, each in tree.standings.items() if each.user and each.usage}
    match verb, *options.operands:
        case "-g", name:
            context.print(*tree.detail(tree.find(name)))
        case "-c", first, second:
            ranks = [tree.standings[tree.find(name)].rank for name in (first, second)]
            tie = f"{first} == {second}"
            context.print(tie if ranks[0] == ranks[1] else first if ranks[0] < ranks[1] else second)
        case "-s", name, usage:
            if not re.fullmatch(r"[0-9]{1,15}(\.[0-9]*)?", usage):
                raise QyardError(f"{quoted(usage)} is not a number of seconds")
            accounts.edit([SetUsage(tree.find(name), float(usage))])
        case ["-d"]:
            accounts.edit(SetUsage(key, each.usage / 2) for key, each in users.items())
        case ["-e"]:
            listed = accounts.get().associations
            accounts.edit(SetUsage(key) for key in users if key not in listed)
        case _:
            context.print(*(tree.outline() if verb == "-t" else tree.table()))
    return 0


def _become_service_user(context: Context) -> None:
    home = context.client.home
    if home.is_site and not os.getuid() and (config := site.load(home)).head:
        user = identity.account(config.service_user)
        identity.become(user, user.pw_gid)


class _Tree:
    """Groups and users are numbered in the order in which they are listed."""

    def __init__(self, standings: list[Standing], unit: str) -> None:
        self._unit = unit
        self.standings = {association_key(s.account, s.user, s.queue): s for s in standings}
        below: dict[str, list[str]] = {}
        for key, each in self.standings.items():
            below.setdefault(each.account if each.user else each.parent, []).append(key)
        self._paths: dict[str, list[str]] = {}
        ahead = [[ROOT]]
        while ahead:
            path = ahead.pop()
            self._paths[path[-1]] = path
            ahead += ([*path, key] for key in sorted(below.get(path[-1], []), reverse=True))
        self._numbers = {key: number for number, key in enumerate(self._paths)}

    def _name(self, key: str) -> str:
        return _TOP if key == ROOT else self.standings[key].user or key

    def _group(self, key: str) -> int:
        return -1 if key == ROOT else self._numbers[self._paths[key][-2]]

    def find(self, name: str) -> str:
        """A user in several accounts is written ACCOUNT/USER."""
        names = {key: self._name(key) for key in self._paths}
        found = [name] if name in names else [key for key in names if names[key] == name]
        if not found:
            hint = suggestion(name, names.values())
            raise QyardError(f"Fairshare Entity {quoted(name)} does not exist{hint}")
        if len(found) > 1:
            raise QyardError(f"{name} is in several groups: write one of {', '.join(found)}")
        return found[0]

    def table(self) -> Iterator[str]:
        yield f"Fairshare usage units are in: {self._unit}"
        for key, number in self._numbers.items():
            each = self.standings[key]
            yield (
                f"{self._name(key):10}: Grp: {self._group(key):<5}  cgrp: {number:<4} "
                f"Shares: {each.shares:<6} Usage: {each.usage:<6.0f} Perc: {each.target:7.3%}"
            )

    def outline(self) -> Iterator[str]:
        for key, path in self._paths.items():
            yield f"{' ' * (5 * len(path) - 5 or 1)}{self._name(key)}({self._numbers[key]})"

    def detail(self, key: str) -> Iterator[str]:
        each = self.standings[key]
        yield f"fairshare entity: {self._name(key)}"
        for title, value in {
            "Resgroup": self._group(key),
            "cresgroup": self._numbers[key],
            "Shares": each.shares,
            "Percentage": f"{each.target:%}",
            "fairshare_tree_usage": f"{each.effective_part:f}",
            "usage": f"{each.usage:.0f} ({self._unit})",
            "usage/perc": _per_target(each),
        }.items():
            yield f"{title:24}: {value}"
        yield "Path from root: "
        for step in self._paths[key]:
            each = self.standings[step]
            yield (
                f"{self._name(step):10}: {self._numbers[step]:5} {each.usage:10.0f} / "
                f"{each.target:5.3f} = {_per_target(each)}"
            )


def _per_target(standing: Standing) -> str:
    return f"{standing.usage / standing.target if standing.target else -1:.0f}"
