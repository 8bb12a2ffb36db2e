"""`qyard man`: the manual page, written from the parsers. The wheel's copy is made here too."""

import argparse
import subprocess
from collections.abc import Iterator, Sequence

from qyard.cli.main import COMMANDS
from qyard.cli.outline import arguments, help_of, parsers
from qyard.cli.parser import Parser
from qyard.command.context import Context
from qyard.model.errors import QyardError
from qyard.model.version import __version__

_DESCRIPTION = (
    "qyard queues jobs and runs them when there is room. The first submission starts a personal "
    "cluster, which needs no root. 'qyard env' provides the commands of Slurm, PBS, Grid Engine "
    "and NQS.",
    "An ID is a job, such as 12, or tasks of an array: 12_3 or 12_[1-5]. A SIZE is written like "
    "512M or 4G, and a TIME like 90s, 2h30m or 1-12:00:00.",
)
_TAIL = {
    "ENVIRONMENT": {
        "QYARD_HOME": "The directory of the cluster to use.",
        "QYARD_JOB_ID, QYARD_TASK_INDEX, QYARD_CPUS, QYARD_NODES": "Set in every job.",
    },
    "FILES": {
        "/var/lib/qyard": "The state of a site, which is the default cluster where there is one.",
        "~/.local/state/qyard/HOST": "The state and the logs of a personal cluster.",
    },
    "EXIT STATUS": {
        "0": "Success.",
        "1": "A refusal or a failure. 'qyard run' exits with the status of its job.",
        "2": "A mistake in the command line.",
    },
}


def man(argv: Sequence[str], context: Context) -> int:
    about = "Show the manual page. Into a file or a pipe, write its source."
    parser = Parser("man", context, about, "", "> ~/.local/share/man/man1/qyard.1")
    parser.parse(argv)
    text = page(context)
    if not context.stdout.isatty():
        context.stdout.write(text)
        return 0
    try:
        return subprocess.run(["man", "-l", "-"], input=text.encode(), check=False).returncode
    except FileNotFoundError:
        raise QyardError("'man' is not installed; 'qyard COMMAND --help' has the same") from None


def page(context: Context) -> str:
    lines = [
        f'.TH QYARD 1 "" "qyard {__version__}" "User Commands"',
        *(".nh", ".ad l", ".SH NAME"),
        r"qyard \- a batch system for one workstation or a whole cluster",
        *(".SH SYNOPSIS", r"\fBqyard\fR \fICOMMAND\fR [\fIOPTION\fR...]", ".SH DESCRIPTION"),
        "\n.PP\n".join(map(_text, _DESCRIPTION)),
    ]
    for title, commands in COMMANDS.items():
        lines.append(f".SH {title.upper()}")
        for name in commands:
            for words, parser in parsers([name], context):
                lines += _command(words, parser)
    for title, entries in _TAIL.items():
        lines.append(f".SH {title}")
        lines += (f".TP\n\\fB{_text(term)}\\fR\n{_text(text)}" for term, text in entries.items())
    return "\n".join(lines) + "\n"


def _command(words: Sequence[str], parser: Parser) -> Iterator[str]:
    yield f'.SS "qyard {_text(" ".join(words))}"'
    yield _text(" ".join(parser.format_usage().split()[1:]).replace(" [-h]", ""))
    yield from (".PP", _text(parser.description or ""))
    for action in arguments(parser):
        if not isinstance(action, argparse._HelpAction) and (action.help or action.option_strings):
            yield from (".TP", _term(action), _text(help_of(action)))
    yield from (".PP", ".RS 2", ".EX")
    yield from (_text(line.strip()) for line in (parser.epilog or "").splitlines()[1:])
    yield from (".EE", ".RE")


def _term(action: argparse.Action) -> str:
    choices = "|".join(map(str, action.choices or ()))
    value = "" if action.nargs == 0 else str(action.metavar or choices or action.dest.upper())
    flags = ", ".join(rf"\fB{_text(flag)}\fR" for flag in action.option_strings)
    return " ".join(filter(None, [flags, value and rf"\fI{_text(value)}\fR"]))


def _text(text: str) -> str:
    """So that roff prints what can be pasted into a shell, and takes no line for a request."""
    plain = {"\\": r"\e", "-": r"\-", "'": r"\(aq", "`": r"\(ga", "~": r"\(ti", "^": r"\(ha"}
    lines = text.translate(str.maketrans(plain)).split("\n")
    return "\n".join(rf"\&{line}" if line[:1] in ("", ".") else line for line in lines)
