"""The words after the options of sacctmgr and sreport: `alice where account=a set MaxJobs=1`."""

from collections.abc import Iterable, Sequence

from qyard.dialects.slurm.frontend import Failure
from qyard.model.text import printable, quoted, suggestion

_ALIASES = {"acct": "accounts", "woplimits": "wopl", "withcoordinators": "withcoord"}
_UNKEPT = ("withdeleted", "withrawqoslevel", "withwckeys", "wopinfo")
"""Flags of Slurm that must not pass for names."""


def keyword(word: str, choices: Iterable[str], least: int = 1) -> str:
    """The first choice that starts with the word, in any case; empty for none."""
    word = _ALIASES.get(word.lower(), word.lower())
    starting = [each for each in choices if len(word) >= least and each.startswith(word)]
    return word if word in starting else next(iter(starting), "")


class Clauses:
    """`keys` are conditions and `flags` stand alone; other words alone are names.

    What follows `set` is a setting. With `open_ended`, so is any other `KEY=VALUE`.
    """

    def __init__(
        self,
        words: Sequence[str],
        keys: Sequence[str],
        flags: Sequence[str] = (),
        *,
        open_ended: bool = False,
    ) -> None:
        self.given: dict[str, str] = {}
        self.flags: set[str] = set()
        self.settings: dict[str, str] = {}
        setting = False
        for word in words:
            key, equals, value = word.partition("=")
            value = value[1:-1] if value[:1] + value[-1:] in ("''", '""') else value
            if word.lower() in ("where", "set"):
                setting = word.lower() == "set"
            elif equals and not setting and (known := keyword(key, keys)):
                self._add(known, value)
            elif equals and (setting or open_ended):
                self.settings[key.lower()] = value
            elif not equals and (flag := keyword(word, flags, 4 if len(word) < 5 else 5)):
                self.flags.add(flag)
            elif not equals and not setting and "names" in keys and not keyword(word, _UNKEPT, 5):
                self._add("names", word)
            else:
                hint = suggestion(key.lower(), (*keys, *flags)) or f"; use {', '.join(keys)}"
                raise Failure(
                    f" Unknown condition: {printable(word[:200])}",
                    bare=True,
                    hint=f"{quoted(key)} means nothing here{hint}",
                )

    def _add(self, key: str, value: str) -> None:
        self.given[key] = ",".join(filter(None, (self.given.get(key), value)))

    def listed(self, *keys: str) -> list[str]:
        items = (item.strip() for key in keys for item in self.given.get(key, "").split(","))
        return list(dict.fromkeys(filter(None, items)))

    def allows(self, value: str, *keys: str) -> bool:
        """`user=` with nothing after it asks for those without one."""
        if self.given.keys().isdisjoint(keys):
            return True
        wanted = self.listed(*keys)
        if "accounts" in keys or "parents" in keys:
            value, wanted = value.lower(), [each.lower() for each in wanted]
        return value in wanted if wanted else not value

    def take(self, key: str, least: int) -> str | None:
        """Remove a setting, which may have been cut short, and return its value."""
        given = next((each for each in self.settings if keyword(each, [key], least)), None)
        return None if given is None else self.settings.pop(given)
