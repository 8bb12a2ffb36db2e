"""The complexes and the resource quota sets, which qconf shows and takes as whole tables."""

from collections.abc import Iterator
from typing import Any

from msgspec.structs import replace

from qyard.command.columns import Column, line
from qyard.command.context import Context
from qyard.dialects.options import Given
from qyard.dialects.sge import attributes, complexes, quota_sets
from qyard.dialects.sge.attributes import NONE
from qyard.dialects.sge.complexes import Declared
from qyard.dialects.sge.frontend import Rejection, caller, items
from qyard.dialects.sge.quota_sets import QuotaSet
from qyard.dialects.sge.resources import COMPLEXES, full_name
from qyard.dialects.sge.site import ENVIRONMENT_RESOURCE, Site
from qyard.dialects.sge.translation import STOCK_COMPLEXES, queue_defaults
from qyard.model.errors import QyardError
from qyard.model.text import printable, quoted
from qyard.wire.accounts import Reconfigure
from qyard.wire.requests import Assign

_DESCRIPTION, _DISABLED = "sge.rqs.", "sge.rqs-off."
"""Before a set's name, the `label` settings with its description, and its rules while disabled."""


def _text(given: Given, shown: list[str], context: Context) -> str:
    """A capital letter reads a file, and a small one runs the editor."""
    if given.spelling[1].isupper():
        return attributes.file_text(given.value, context)
    return attributes.edited(shown, context)


# Complexes


def _implied(site: Site) -> dict[str, Declared]:
    """Those that need no declaration."""
    rows = {name: (known.shortcut, known.type) for name, known in COMPLEXES.items()}
    counted = [n for n in site.status.settings.resource if not n.startswith(ENVIRONMENT_RESOURCE)]
    rows |= {name: (name, "INT") for name in counted}
    rows |= {n: (n, "STRING" if valued else "BOOL") for n, valued in site.features().items()}
    found = {}
    for name, (shortcut, kind) in rows.items():
        use = COMPLEXES[name].use if name in COMPLEXES else ""
        text = kind in ("STRING", "HOST")
        consumed = "YES" if kind == "INT" or use in ("memory", "exclusive", "gpu") else "NO"
        relation = "EXCL" if use == "exclusive" else "==" if text or kind == "BOOL" else "<="
        default = NONE if text else "0:0:0" if kind == "TIME" else "0"
        found[name] = Declared(shortcut, kind, relation, "YES", consumed, default, "0")
    return found


def _complex_lines(site: Site) -> Iterator[str]:
    columns = [Column(width) for width in (19, 10, 9, 5, 11, 10, 8, 0)]
    titles = "#name shortcut type relop requestable consumable default urgency"
    yield from (line(columns, titles.split()), "#" + "-" * 86)
    for name, own in sorted((_implied(site) | site.complexes).items()):
        yield line(columns, (name, *own)).rstrip()
    yield "# >#< starts a comment but comments are not saved across edits --------"


def show_complexes(_: Given, site: Site, context: Context) -> None:
    context.print(*_complex_lines(site))


def change_complexes(given: Given, site: Site, context: Context) -> None:
    text = _text(given, list(_complex_lines(site)), context)
    lines = (each for _, each in attributes.numbered_lines(text) if each[:1] not in "#")
    table = {full_name(name, {}): own for name, own in map(complexes.parse_line, lines)}
    if not table:
        raise QyardError("the list of complexes is empty; qconf -sc prints one to start from")
    implied, before = _implied(site), site.complexes
    wanted = {
        name: own
        for name, own in table.items()
        if name not in STOCK_COMPLEXES and (name in before or own != implied.get(name))
    }
    changed = sorted(name for name in before | wanted if before.get(name) != wanted.get(name))
    settings = [
        Assign(f"label.{complexes.LABEL}{n}", " ".join(wanted[n]) if n in wanted else None)
        for n in changed
    ]
    counted = site.status.settings.resource
    old, new = queue_defaults(before, counted), queue_defaults(wanted, counted)
    fields: dict[str, Any] = {key: new[key] for key in new if old[key] != new[key]}
    queues = [replace(queue, **fields) for queue in site.status.queues if queue.kind == "batch"]
    site.client.accounts.reconfigure(Reconfigure(queues=queues, assignments=settings))
    for name in changed:
        deed = "modified {} in" if name in before or name in implied else "added {} to"
        deed = (deed if name in wanted else "removed {} from").format(f'"{name}"')
        context.warn(f"{caller(context)} {deed} complex entry list")
        if name in wanted and name not in COMPLEXES:
            own = wanted[name]
            unheeded = own.default_count and name not in counted
            later = "its default counts only if it is given when the resource has complex_values"
            for reason in filter(None, (own.shortfall(), later * bool(unheeded))):
                context.warn(f"qconf: warning: {name}: {reason}")


# Resource quota sets


def _sets(site: Site) -> dict[str, QuotaSet]:
    settings = site.status.settings
    rules = {
        key.removeprefix(_DISABLED): tuple(text.split(";"))
        for key, text in settings.label.items()
        if key.startswith(_DISABLED)
    }
    return {
        name: QuotaSet(
            name,
            settings.label.get(_DESCRIPTION + name, ""),
            name in settings.quota,
            list(enumerate(own)),
        )
        for name, own in sorted((rules | settings.quota).items())
    }


def _named(site: Site, text: str) -> list[QuotaSet]:
    known = _sets(site)
    if absent := [name for name in items(text) if name not in known]:
        original = f'denied: resource quota set "{printable(absent[0])}" does not exist'
        raise Rejection("qconf -srqsl lists them", original)
    return [known[name] for name in items(text) or known]


def _set_lines(site: Site, found: list[QuotaSet]) -> list[str]:
    return [line for each in found for line in quota_sets.lines_of(each, site.complexes)]


def show_sets(given: Given, site: Site, context: Context) -> None:
    if not (found := _named(site, given.value)):
        raise Rejection("see qconf -arqs", "no resource quota set list defined")
    only_names = given.spelling == "-srqsl"
    context.print(*([each.name for each in found] if only_names else _set_lines(site, found)))


def _parsed(text: str) -> Iterator[QuotaSet]:
    lines: quota_sets.Lines | None = None
    for number, each in attributes.numbered_lines(text):
        if each == "{" and lines is None:
            lines = []
        elif each == "}" and lines is not None:
            yield quota_sets.read_set(lines)
            lines = None
        elif each[:1] not in "#":
            if lines is None:
                raise QyardError(f"line {number}: {quoted(each)} stands outside {{ and }}")
            lines.append((number, each))
    if lines is not None:
        raise QyardError("the last resource quota set has no closing brace")


def _assignments(name: str, found: QuotaSet | None, site: Site) -> Iterator[Assign]:
    def refuse(reason: str) -> None:
        raise QyardError(reason)

    settings = site.status.settings
    known = quota_sets.Vocabulary(site.complexes, settings.resource, settings.host_group)
    limits = found.limits if found else ()
    rules = ";".join(str(quota_sets.read_rule(text, known, refuse)) for _, text in limits)
    yield Assign(f"quota.{name}", rules if found and found.enabled else None)
    yield Assign(f"label.{_DISABLED}{name}", rules if found and not found.enabled else None)
    yield Assign(f"label.{_DESCRIPTION}{name}", (found and found.description) or None)


def change_sets(given: Given, site: Site, context: Context) -> None:
    """To modify without a name is to replace all of them."""
    verb, known = given.spelling[1], _sets(site)
    only = given.values[-1] if verb in "md" or len(given.values) > 1 else ""
    replaced = [] if verb in "aA" else _named(site, only)
    wanted: dict[str, QuotaSet] = {}
    if verb != "d":
        blank = QuotaSet(given.value or "template", "", False, [(0, "to cpus=0")])
        text = _text(given, _set_lines(site, [blank] if verb == "a" else replaced), context)
        wanted = {
            each.name: each for each in _parsed(text) if each.name in (items(only) or [each.name])
        }
        if not wanted:
            raise QyardError("that has no such resource quota set; -drqs deletes one")
    if verb in "aA" and (twice := wanted.keys() & known.keys()):
        raise Rejection("use -Mrqs", f'resource quota set "{min(twice)}" already exists')
    names = dict.fromkeys((*wanted, *(each.name for each in replaced)))
    settings = [each for name in names for each in _assignments(name, wanted.get(name), site)]
    site.client.accounts.reconfigure(Reconfigure(assignments=settings))
    for name in names:
        deed = "modified {} in" if name in known else "added {} to"
        deed = (deed if name in wanted else "removed {} from").format(f'"{name}"')
        context.warn(f"{caller(context)} {deed} resource quota set list")
