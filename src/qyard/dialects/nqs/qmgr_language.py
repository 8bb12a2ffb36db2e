"""The words of a `qmgr` command, and the keywords that they shorten."""

import re
from collections.abc import Collection, Iterable

from qyard.model.errors import QyardError
from qyard.model.text import quoted, suggestion

_TOKEN = re.compile(r"""\(([^()]*)\)|"([^"]*)"|'([^']*)'|([;#=])|([^\s()"'=;]+)|(\S)""")


def commands(line: str) -> list[list[str]]:
    """`name=(a, b)` is two words. A `;` parts commands, and a `#` begins a comment."""
    found: list[list[str]] = [[]]
    for match in _TOKEN.finditer(line):
        words, mark = found[-1], match[4]
        if match[6]:
            raise QyardError(f"the {match[6]} in {quoted(line.strip())} has no partner")
        if mark == "#":
            break
        if mark == ";":
            found.append([])
        elif not mark:
            word = next(text for text in match.groups() if text is not None).strip()
            if words and (words[-1].endswith(",") or word.startswith(",")):
                words[-1] += word
            else:
                words.append(word)
    return [words for words in found if words]


def items(text: str) -> list[str]:
    return text.replace(",", " ").split()


def keyword(word: str, choices: Collection[str]) -> str:
    """In any case, and cut to any start that is unique."""
    if (spelled := word.lower()) in choices:
        return spelled
    starting = [choice for choice in choices if spelled and choice.startswith(spelled)]
    if len(starting) == 1:
        return starting[0]
    if starting:
        raise QyardError(f"{quoted(word)} could be {' or '.join(starting)}")
    hint = suggestion(spelled, choices) or f"; expected one of: {', '.join(choices)}"
    raise QyardError(f"unknown word {quoted(word)}{hint}")


def split_command(words: list[str], known: Iterable[str]) -> tuple[str, list[str]]:
    """The command that the first words name, and its arguments."""
    paths, taken = [name.split() for name in known], 0
    while len(paths) > 1 or len(paths[0]) > taken:
        choices = list(dict.fromkeys(path[taken] for path in paths))
        if taken == len(words):
            raise QyardError(f"{quoted(' '.join(words))} must go on with: {', '.join(choices)}")
        chosen = keyword(words[taken], choices)
        paths = [path for path in paths if path[taken] == chosen]
        taken += 1
    return " ".join(paths[0]), words[taken:]
