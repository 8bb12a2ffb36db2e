"""Completion in real shells, and the manual page in real `man`."""

import os

import pytest

from harness import Cluster, require_program
from qyard import make_job
from qyard.cli.completion import offers
from qyard.cli.outline import arguments, parsers
from qyard.command.context import Context
from terminals import Terminal


@pytest.fixture(scope="module")
def context(common):
    common.client.create_queue("overnight", {})
    common.client.configure("next_job_id", "4711")
    common.client.submit(make_job(["true"], name="nap: $(touch odd)", hold=True))
    common.write("train.sh", "")
    context = Context(os.environ, None, None, None, 0o022)
    yield context
    context.client.close()


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("sub", "submit"),
        ("help rer", "rerun"),
        ("queue cr", "create"),
        ("queue --j", "--json"),
        ("queue stop ", "batch overnight"),
        ("queue create ", ""),
        ("submit --hold --que", "--queue"),
        ("submit -q o", "overnight"),
        ("submit --queue=o", "overnight"),
        ("submit --afterok 9,", "9,4711"),
        ("submit -c 2 ", ":files"),
        ("run -- ", ":files"),
        ("move overnight ", "4711"),
        ("signal US", "USR1 USR2"),
        ("show 4711 ", ""),
        ("config set kill_", "kill_grace"),
        ("completion ", "bash zsh"),
        ("lab create clu", "cluster"),
        ("nonsense ", ""),
    ],
)
def test_what_is_offered(context, line, words):
    *before, begun = line.split(" ")

    assert " ".join(offers(before, begun, context)) == words


@pytest.mark.parametrize("shell", ["bash --norc", "zsh -f"])
def test_tab_completes_in_a_real_shell(context, common, shell):
    require_program(name := shell.split()[0])
    (node,) = common.client.status().nodes
    with Terminal(common, *shell.split()) as terminal:
        terminal.type(f"source <(qyard completion {name}); echo loaded$?\n")
        terminal.see("loaded0")
        for typed, shown in [
            ("qyard subm\t--que\tov\ttra\t", "qyard submit --queue overnight train.sh"),
            ("qyard jobs --queue=ov\t", "qyard jobs --queue=overnight"),
            ("qyard cancel 4\t", "qyard cancel 4711"),
            ("qyard node dr\t\t", f"qyard node drain {node.name}"),
        ]:
            first, *others = typed.split("\t")[:-1]
            for keys in (first, *others):
                terminal.type(keys + "\t")
            terminal.see(shown)
            terminal.type("\x15")
    assert not (common.directory / "odd").exists()


def test_completion_starts_no_cluster(scratch):
    cluster = Cluster(scratch)

    assert cluster.ok("qyard", "completion", "--offer", "cancel", "") == ""
    assert not cluster.home.exists()


def test_the_manual_has_every_command_and_option(context, common):
    require_program("man")
    common.write("qyard.1", common.ok("qyard", "man"))
    done = common.run("man", "--warnings", "-l", "qyard.1", env={"MANWIDTH": "120"})

    assert (done.returncode, done.stderr) == (0, "")
    for words, parser in parsers([], context):
        section = done.stdout.split(f"\n   qyard {' '.join(words)}\n")[1].split("\n   qyard ")[0]
        for action in arguments(parser)[1:]:
            assert ", ".join(action.option_strings) in section, words
    with Terminal(common, "qyard", "man", env={"MANPAGER": "head -20"}) as terminal:
        terminal.see("a batch system for one workstation")
