"""The pages agree with the product and with each other."""

import re

from docs.pages import PAGES, anchors, links

from harness import ROOT
from qyard.model.settings import KEYS


def test_the_reference_lists_every_setting():
    listed = re.findall(
        r"^\| `(\w+)(?:\.NAME)?`( \*)? \|.*\|.*\|$", (ROOT / "docs/reference.md").read_text(), re.M
    )

    assert listed == [(name, " *" * key.per_host) for name, key in KEYS.items()]


def test_every_link_leads_to_a_file_and_a_heading_and_every_page_has_one():
    broken, reached = [], set()
    for page in PAGES:
        for link in (each for each in links(page) if "://" not in each):
            path, _, anchor = link.partition("#")
            target = (page.parent / path).resolve() if path else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name} links to {link}")
            reached |= {target} - {page}

    assert broken == []
    assert set(PAGES) - reached <= {ROOT / "README.md"}
