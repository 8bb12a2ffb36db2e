"""Rewrite the end of each dialect's page in docs/ from the tables in its commands.

A command's module has a `GRAMMAR`, and may have `FIELDS`: a title and the names under it.
"""

from collections.abc import Iterator
from pathlib import Path

from qyard.dialects import registry
from qyard.dialects.options import Grammar, Support

DOCS = Path(__file__).resolve().parent.parent / "docs"
MARK = "<!-- The rest is written by tools/dialect_pages.py. -->"
PAGES = {
    "slurm": "slurm.md",
    "pbs": "pbs.md",
    "sge": "grid-engine.md",
    "nqs": "nqs.md",
    "nqsv": "nqsv.md",
}

_TITLES = {
    Support.HONOURED: ("Option", "Effect"),
    Support.IGNORED: ("Accepted with a warning", "Why it has no effect"),
    Support.REFUSED: ("Not supported", "Why"),
}


def _options(grammar: Grammar) -> Iterator[str]:
    for support, titles in _TITLES.items():
        rows: dict[str, list[str]] = {}
        for option in grammar.options:
            if option.support is support:
                value = option.value if support is Support.HONOURED else ""
                form = f"{', '.join(option.names.split())} {value}".strip()
                rows.setdefault(option.help, []).append(f"`{form}`")
        if rows:
            yield from ("", f"| {' | '.join(titles)} |", "|---|---|")
            for text, forms in rows.items():
                cells = (cell.replace("|", "\\|") for cell in (", ".join(forms), text))
                yield f"| {' | '.join(cells)} |"


def page(dialect: str) -> str:
    """The page as it should be."""
    prose = (DOCS / PAGES[dialect]).read_text().partition(MARK)[0]
    lines = [prose.rstrip(), "", MARK, "", "## Commands"]
    for command, name in registry.load(dialect).COMMANDS.items():
        module = registry.load(dialect, name)
        grammar = module.GRAMMARS[command] if hasattr(module, "GRAMMARS") else module.GRAMMAR
        lines += ["", f"### {command}", "", f"    {grammar.usage}", *_options(grammar)]
        for title, names in getattr(module, "FIELDS", {}).items():
            lines += ["", f"{title}: {', '.join(f'`{each}`' for each in names)}."]
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    for each, file in PAGES.items():
        if (DOCS / file).exists():
            (DOCS / file).write_text(page(each))
