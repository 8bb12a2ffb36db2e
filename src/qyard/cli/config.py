"""`qyard config`."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from qyard.cli.parser import Parser, Verb, checked, dispatch
from qyard.cli.views import print_json, print_table
from qyard.command.context import Context
from qyard.formats import hostlist
from qyard.model.errors import QyardError
from qyard.model.setting_values import period
from qyard.model.settings import KEYS, Assignment, Settings, check_key, usual_key
from qyard.model.text import counted, printable
from qyard.model.units import format_duration, format_moment, parse_duration


def setting_type(key: str, *other_words: str) -> Callable[[str], str]:
    """An argument's type that checks a value of a setting and keeps its spelling."""

    def check(text: str) -> str:
        if text not in other_words:
            KEYS[key].parse(text)
        return text

    return checked(check)


class _Row(NamedTuple):
    key: str
    value: str
    host: str
    source: str
    meaning: str


def _default(name: str) -> str:
    """As one would type it."""
    value = getattr(Settings(), name)
    if isinstance(value, bool):
        return "yes" if value else "no"
    if value and KEYS[name].parse in (parse_duration, period):
        return format_duration(value)
    return ",".join(value) if isinstance(value, tuple) else str(value)


def _rows(assignments: Sequence[Assignment]) -> Iterator[_Row]:
    for name, known in KEYS.items():
        own = [each for each in assignments if each.key.partition(".")[0] == name]
        if known.family and not own:
            yield _Row(f"{name}.NAME", "", "", "default", known.meaning)
        elif not known.family and all(each.host for each in own):
            yield _Row(name, known.unset or _default(name), "", "default", known.meaning)
        for each in sorted(own, key=lambda each: (each.key, each.host)):
            source = f"{each.by}, {format_moment(each.at)}"
            yield _Row(each.key, each.value, each.host, source, known.meaning)


def _list(argv: Sequence[str], context: Context) -> int:
    parser = Parser("config list", context, "List the settings, and who set each.", "", "--json")
    parser.add_json()
    as_json = parser.parse(argv).json
    rows = list(_rows(context.client.status().assignments))
    if as_json:
        print_json(context, [row._asdict() for row in rows])
    else:
        cells = ([printable(cell) or "-" for cell in row] for row in rows)
        print_table(context, ("KEY", "VALUE", "HOST", "SET BY", "MEANING"), cells)
    return 0


def _parser(verb: str, context: Context, about: str, *examples: str) -> Parser:
    parser = Parser(f"config {verb}", context, about, *examples)
    parser.add_argument("key", type=str, metavar="KEY")
    if verb == "get":
        parser.add_argument("--host", default="", help="for this node only")
    else:
        about = "for these nodes only, such as n[1-4],big"
        parser.add_argument("--host", type=checked(hostlist.expand_some), default=[""], help=about)
    return parser


def _get(argv: Sequence[str], context: Context) -> int:
    parser = _parser("get", context, "Print the value of a setting.", "kill_grace")
    parser.add_json()
    options = parser.parse(argv)
    options.key = usual_key(options.key)
    check_key(options.key, options.host)
    rows = _rows(context.client.status().assignments)
    matches = [row for row in rows if row.key == options.key and row.host in ("", options.host)]
    if not matches:
        raise QyardError(f"{options.key} is not set")
    if options.json:
        print_json(context, matches[-1]._asdict())
    else:
        context.print(printable(matches[-1].value))
    return 0


def _set(argv: Sequence[str], context: Context) -> int:
    examples = ("resource.matlab 4", "kill_grace 30s", "tmpdir /scratch --host ada")
    parser = _parser("set", context, "Change a setting, at once and for good.", *examples)
    parser.add_argument("value", metavar="VALUE")
    options = parser.parse(argv)
    return _assign(options.key, options.value, options.host, context)


def _unset(argv: Sequence[str], context: Context) -> int:
    options = _parser("unset", context, "Return a setting to its default.", "kill_grace").parse(
        argv
    )
    return _assign(options.key, None, options.host, context)


def _assign(key: str, value: str | None, hosts: list[str], context: Context) -> int:
    for host in hosts:
        context.client.configure(key, value, host)
    return 0


def _reload(argv: Sequence[str], context: Context) -> int:
    about = "Have the server read PBS's policy files in its directory again, as SIGHUP does."
    parser = Parser("config reload", context, about, "", "--dry-run")
    parser.add_argument("--dry-run", action="store_true", help="only show what would change")
    dry_run = parser.parse(argv).dry_run
    result = context.client.read_policy(dry_run=dry_run)
    context.print(*result.changes, *(f"note: {remark}" for remark in result.remarks))
    read = f"Read {', '.join(result.files)}" if result.files else "There are no policy files"
    changes = counted(len(result.changes), "change")
    context.print(f"{read}: {changes}{' would be made' if dry_run else ''}.")
    return 0


_VERBS: dict[str, Verb] = {
    "list": (_list, "list the settings"),
    "set": (_set, "change one"),
    "get": (_get, "print one"),
    "unset": (_unset, "return one to its default"),
    "reload": (_reload, "read the policy files again"),
}


def config(argv: Sequence[str], context: Context) -> int:
    return dispatch("config", _VERBS, argv, context, answering=("get", "reload"))
