"""The commands that the pages show, taken from the pages themselves."""

import io
import re
import shlex
import sys
from itertools import groupby, takewhile

import pytest
from commands.support import stand_in
from docs.pages import PAGES, spans, typed_lines

from harness import ROOT
from qyard.cli.main import main
from qyard.cli.parser import Parser
from qyard.command.context import Context
from qyard.model.settings import check_key, usual_key
from terminals import Terminal

README, GUIDE = ROOT / "README.md", ROOT / "docs/guide.md"
SCRIPTS = ("train.sh", "sweep.sh", "prepare.sh", "report.sh", "fit.sh", "model.sh", "job.sh")
NOT_RUN = ("bin/test", "sudo ")
"""The first is what runs this, and the second would change the machine."""
KEYS_THAT_END = {"qyard top": "q", "qyard shell": "exit\r"}
PLACEHOLDERS = r"[A-Z][A-Z_-]*|.*\.\.\.|\[.*|.*\|.*"


def type_in(cluster, lines):
    """At a terminal, whose prompt counts the lines and names any command that has failed."""
    with Terminal(cluster, env={"PS1": r"line \# failed [$failed]"}) as terminal:
        typed = ["trap 'failed=$BASH_COMMAND' ERR", *lines]
        for number, line in enumerate(typed, 2):
            terminal.type(f"{line}\r")
            for start, keys in KEYS_THAT_END.items():
                if line.startswith(start):
                    terminal.await_raw()
                    terminal.type(keys)
            terminal.see(f"line {number} failed [")
            assert f"line {number} failed []" in terminal.text, terminal.text


def job_for(cluster, verb):
    """One in a state that the command can act on."""
    if verb in ("suspend", "signal"):
        cluster.await_state(job := cluster.submit("--", "sleep", "600"), "running")
    elif verb in ("hold", "move", "alter", "cancel"):
        job = cluster.submit("--start", "+1h", "--time", "1m", "train.sh")
    else:
        cluster.ended(job := cluster.submit("--", "false" if verb == "rerun" else "true"))
    return job


def test_the_guide_and_the_quick_start_work_as_typed(unstarted):
    cluster = unstarted
    for name in (*SCRIPTS, "train.py", "big"):
        cluster.write(name, "#!/bin/sh\n")
    (cluster.directory / "bin").symlink_to(cluster.environment["PATH"].partition(":")[0])
    stand_in(cluster, "solver", "").rename(cluster.directory / "solver")
    mpirun = stand_in(cluster, "mpirun", 'exec "$@"')
    cluster.environment["PATH"] = f"{mpirun.parent}:{cluster.environment['PATH']}"
    cluster.ok("qyard", "up", "--nodes", 3, "--cpus", 4, "--memory", "8G", "--gpus", 1)
    cluster.client.configure("sendmail", str(stand_in(cluster, "sendmail", "cat >/dev/null")))
    cluster.client.configure("pin_cpus", "no")
    lines = [each for page in (GUIDE, README) for each in typed_lines(page)]
    *lines, stop = (line for line in lines if not line.startswith(NOT_RUN))

    type_in(cluster, lines)

    jobs = [job["id"] for job in cluster.json("jobs", "--all")]
    cluster.ok("qyard", "wait", *jobs)
    about_a_job = [span.split() for span in spans(GUIDE) if re.match(r"qyard .* 12\b", span)]
    assert len(jobs) > 15 and len(about_a_job) > 12
    for words in about_a_job:
        job = job_for(cluster, words[1])
        cluster.ok(*dict.fromkeys(job if word in ("12", "13", "14") else word for word in words))
    type_in(cluster, [stop])
    assert not cluster.processes()


def commands_in(line):
    """The arguments of each `qyard` in a line of shell. What another prints stands for an id."""
    while inner := re.search(r"\$\(([^()]*)\)", line):
        yield from commands_in(inner[1])
        line = line.replace(inner[0], "12")
    line = re.sub(r"\$\w+", "12", line.replace("$PWD", "/here"))
    lexer = shlex.shlex(line, posix=True, punctuation_chars=True)
    lexer.whitespace_split = True
    for _, group in groupby(lexer, lambda word: set(word or "x") <= set(lexer.punctuation_chars)):
        words = list(group)
        while words and (words[0] == "sudo" or re.match(r"\w+=", words[0])):
            del words[0]
        if words[:1] in (["qyard"], ["bin/qyard"]):
            yield words[1:]
            if "--" in words:
                yield from commands_in(shlex.join(words[words.index("--") + 1 :]))


class Accepted(Exception):
    pass


@pytest.fixture
def mistake_in(monkeypatch, scratch):
    """What the real command says against some arguments. It stops once it has parsed them."""
    parse = Parser.parse

    def parse_and_stop(parser, argv):
        parsers.append(parser)
        options = parse(parser, argv)
        if parser.prog == "qyard config set":
            check_key(usual_key(options.key), options.host[0]).parse(options.value)
        raise Accepted

    def mistake_in(words, *, whole):
        parsers.clear()
        context = Context(dict.fromkeys(homes, str(scratch)), None, io.StringIO(), io.StringIO(), 0)
        try:
            status = main(words, context)
        except Accepted:
            return ""
        said = context.stderr.getvalue() if status else ""
        if not whole and re.search("are required|expected one argument", said):
            options = (word for word in words if word.startswith("--"))
            return " ".join(set(options) - set(parsers[-1]._option_string_actions))
        return said

    parsers, homes = [], ("HOME", "QYARD_HOME", "QYARD_LAB_HOME")
    monkeypatch.setattr(Parser, "parse", parse_and_stop)
    return mistake_in


def test_every_command_on_every_page_is_accepted(mistake_in):
    answers = {}
    for page in PAGES:
        for line in typed_lines(page):
            for words in commands_in(line) if "qyard " in line else ():
                answers[page.name, shlex.join(words)] = mistake_in(words, whole=True)
        # A sentence may name just a part of a command, or have a placeholder for the rest.
        for span in spans(page):
            for words in commands_in(span) if "qyard " in span else ():
                known = list(takewhile(lambda word: not re.fullmatch(PLACEHOLDERS, word), words))
                answers[page.name, span] = mistake_in(known, whole=False)

    assert len(answers) > 300
    assert {where: said for where, said in answers.items() if said} == {}
    assert "--memory" in mistake_in(["submit", "--memroy", "1G"], whole=True)
    assert mistake_in(["alter", "--memroy"], whole=False) == "--memroy"


def test_the_python_examples_print_what_they_say(cluster):
    examples = re.findall(r"```python\n(.*?)```", (ROOT / "docs/python.md").read_text(), re.S)

    assert len(examples) >= 5
    for example in examples:
        printed = cluster.ok(sys.executable, "-c", example)
        assert printed.strip() == example.rpartition("  # ")[2].strip()
