import re
import sys

from harness import ROOT
from qyard.model.settings import KEYS


def test_the_reference_lists_every_setting():
    listed = re.findall(
        r"^\| `(\w+)(?:\.NAME)?`( \*)? \|.*\|.*\|$", (ROOT / "docs/reference.md").read_text(), re.M
    )

    assert listed == [(name, " *" * key.per_host) for name, key in KEYS.items()]


def test_every_link_between_pages_leads_somewhere():
    for page in (ROOT / "README.md", *ROOT.glob("docs/*.md")):
        for target in re.findall(r"\]\(([\w./-]+\.md)", page.read_text()):
            assert (page.parent / target).exists(), f"{page.name} links to {target}"


def test_the_python_examples_print_what_they_say(cluster):
    examples = re.findall(r"```python\n(.*?)```", (ROOT / "docs/python.md").read_text(), re.S)

    assert len(examples) >= 5
    for example in examples:
        printed = cluster.ok(sys.executable, "-c", example)
        assert printed.strip() == example.rpartition("  # ")[2].strip()
