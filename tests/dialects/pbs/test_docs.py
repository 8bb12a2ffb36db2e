import dialect_pages
from qyard.dialects.pbs import COMMANDS


def test_the_page_matches_the_tables():
    assert (dialect_pages.DOCS / "pbs.md").read_text() == dialect_pages.page("pbs")


def test_every_command_explains_itself_without_a_cluster(unstarted):
    shell = unstarted.dialect("pbs")
    for command in COMMANDS:
        assert shell.ok(command, "--help").startswith(f"usage: {command} ")
    assert not unstarted.processes()
