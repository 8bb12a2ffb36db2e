"""The manual's pages as a Markdown renderer reads them."""

import re
from functools import cache

from markdown_it import MarkdownIt  # It comes with rich.

from harness import ROOT

PAGES = (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")))


@cache
def tokens(page):
    outer = MarkdownIt("commonmark").enable("table").parse(page.read_text())
    return [each for token in outer for each in (token, *(token.children or ()))]


def typed_lines(page):
    """Of the blocks of shell code. Where a block shows prompts, its other lines are output."""
    lines = []
    for token in tokens(page):
        if token.type in ("code_block", "fence") and token.info in ("", "sh", "console"):
            text = token.content.replace("\\\n", "")
            lines += re.findall(r"(?m)^\$ (.*)", text) or filter(None, text.splitlines())
    return lines


def spans(page):
    """The code in its sentences and tables."""
    return [token.content for token in tokens(page) if token.type == "code_inline"]


def links(page):
    kinds = ("link_open", "image")
    return [
        each.attrGet("href") or each.attrGet("src") for each in tokens(page) if each.type in kinds
    ]


def anchors(page):
    """As GitHub makes them from headings."""
    found = tokens(page)
    titles = (found[n + 1].content for n, each in enumerate(found) if each.type == "heading_open")
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}
