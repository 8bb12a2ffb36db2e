"""Named sets of nodes and of users, and the lists that refer to them as `@NAME`."""

from collections.abc import Callable, Collection, Iterable, Mapping

Sets = Mapping[str, tuple[str, ...]]


def expanded(names: Iterable[str], sets: Sets) -> set[str]:
    """With each `@NAME` replaced by its members. One that is not defined has none."""
    found, left = set(), list(names)
    while left:
        if (name := left.pop()) not in found:
            found.add(name)
            left += sets.get(name[1:], ()) if name.startswith("@") else ()
    return {name for name in found if not name.startswith("@")}


def names_of_user(user: str, groups: Iterable[str]) -> set[str]:
    """All that stands for them in a list, where a Unix group is `%GROUP`."""
    return {user, *(f"%{group}" for group in groups)}


def selects(entries: Collection[str], names: Collection[str], sets: Sets) -> bool:
    """Whether a list takes in what goes by these names, of which there may be none.

    An entry is a name, a wildcard or `@SET`, and with `!` it shuts out. A list of nothing but
    such entries takes in all else.
    """

    def any_of(wanted: Callable[[str], bool]) -> bool:
        members = expanded((each.removeprefix("!") for each in filter(wanted, entries)), sets)
        if not members.isdisjoint(names):
            return True
        patterns = [each for each in members if "*" in each or "?" in each]
        if not patterns:
            return False
        from fnmatch import fnmatchcase

        return any(
            fnmatchcase(name, each)
            for name in names
            for each in patterns
            if name.startswith("%") == each.startswith("%")
        )

    if any_of(_shuts_out):
        return False
    return all(map(_shuts_out, entries)) or any_of(lambda each: not _shuts_out(each))


def _shuts_out(entry: str) -> bool:
    return entry.startswith("!")
