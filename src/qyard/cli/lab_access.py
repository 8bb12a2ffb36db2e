"""`qyard lab exec`, `enter`, `ssh` and `logs`, which become the program they run, and `forward`."""

import os
import signal
from collections.abc import Sequence
from functools import partial
from typing import NoReturn

from qyard.cli.lab_options import LabParser
from qyard.cli.parser import Verb, checked
from qyard.command.context import Context
from qyard.lab import host
from qyard.lab.node import API_PORT
from qyard.model.errors import QyardError
from qyard.model.text import quoted
from qyard.model.units import parse_integer

_SSH_OPTIONS_WITH_VALUES = "BbcDEeFIiJLlmOoPpQRSWw"
_SLURM_SERVICES = {
    "slurmctld": "server",
    "slurmd": "agent",
    "munged": "munge",
    "ssh": "sshd",
    "slurmrestd": "web",
}


def _become(command: Sequence[str], context: Context) -> NoReturn:
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores them, and so would the heir.
        signal.signal(number, signal.SIG_DFL)
    os.execve(command[0], list(command), context.environment)


def _split(argv: Sequence[str]) -> tuple[Sequence[str], Sequence[str]]:
    dashes = argv.index("--") if "--" in argv else len(argv)
    return argv[:dashes], argv[dashes + 1 :]


def _inside(
    parser: LabParser, argv: Sequence[str], command: Sequence[str], context: Context
) -> NoReturn:
    parser.add_cluster()
    parser.add_argument("--user", "-u", default="root")
    parser.add_argument("--node", help="in place of the submitter, or else the controller")
    if not command and not {"-h", "--help"}.intersection(argv):
        parser.error("give the command after --, as in: qyard lab exec -- sinfo")
    options = parser.parse(argv)
    if "." in (options.node or ""):
        lab, node = parser.node(options.node)
    else:
        lab = parser.lab()
        node = lab[options.node] if options.node else lab.login
    elsewhere = lab.spec.data_path if options.user == "root" else ""
    directory = lab.inside(context.directory) or elsewhere
    terminal = {key: context.environment[key] for key in ["TERM"] if key in context.environment}
    _become(node.command(command, options.user, directory, terminal), context)


def _exec(argv: Sequence[str], context: Context) -> int:
    parser = LabParser(
        "exec",
        context,
        "Run a command in a cluster, in the current directory if its nodes share that.",
        "-- sinfo",
        "dev --user alice --node worker-1 -- id",
        usage="[CLUSTER] [OPTION...] -- COMMAND...",
    )
    _inside(parser, *_split(argv), context)


def _enter(argv: Sequence[str], context: Context) -> int:
    parser = LabParser("enter", context, "Open a shell in a cluster.", "", "dev --user alice")
    _inside(parser, argv, ["bash", "--login"], context)


def _ssh(argv: Sequence[str], context: Context) -> int:
    parser = LabParser(
        "ssh",
        context,
        "Log in through a node's sshd, over the cluster's network. Other options go to ssh.",
        "worker-0",
        "-t alice@submitter.dev -- top",
        usage="[SSH-OPTION...] [USER@]NODE [-- COMMAND...]",
    )
    parser.add_argument("target", metavar="[USER@]NODE")
    before, command = _split(argv)
    words = list(before)
    ours: list[str] = []
    for_ssh: list[str] = []
    while words:
        word = words.pop(0)
        is_ours = not word.startswith("-") or word.startswith("--") or word == "-h"
        # In a cluster of letters, the first that takes a value takes the rest or the next word.
        takers = [n for n, letter in enumerate(word) if letter in _SSH_OPTIONS_WITH_VALUES]
        takes_next = word == "--realm" if is_ours else takers[:1] == [len(word) - 1]
        value = [words.pop(0)] if takes_next and words else []
        (ours if is_ours else for_ssh).extend([word, *value])
    user, at, name = parser.parse(ours).target.rpartition("@")
    lab, node = parser.node(name)
    if "sshd" not in node.logs:
        raise QyardError("nodes run no sshd: install it (on Debian: openssh-server) and start anew")
    node.require_running()
    ssh = [host.tool("ssh"), "-F", str(lab.keys.config), *for_ssh]
    _become([*ssh, "--", f"{user}{at}{node.full_name}", *command], context)


def _logs(argv: Sequence[str], context: Context) -> int:
    about = "Print the log of a service, also of a node that is stopped."
    parser = LabParser("logs", context, about, "controller", "worker-0.dev sshd --follow")
    parser.add_argument("node", metavar="NODE")
    services = (
        "server, relay, agent, web, sackd, postgresql, munge or sshd; default: the node's first"
    )
    parser.add_argument("service", nargs="?", metavar="SERVICE", help=services)
    parser.add_argument("-f", "--follow", action="store_true", help="go on printing as it grows")
    options = parser.parse(argv)
    _, node = parser.node(options.node)
    service = _SLURM_SERVICES.get(options.service, options.service) or next(iter(node.logs), "")
    if service not in node.logs:
        known = ", ".join(node.logs) or "none"
        raise QyardError(f"{node.name} has no service {quoted(service)}; it has {known}")
    tail = [host.tool("tail"), "-n", "+1", *(["-F"] if options.follow else [])]
    _become([*host.as_lab_root(), *tail, f"{node.disk}{node.logs[service]}"], context)


def _forward(argv: Sequence[str], context: Context) -> int:
    about = "Print an address on this machine that leads to a port of a node, until interrupted."
    parser = LabParser("forward", context, about, "api", "worker-0.dev 8888 --port 8888")
    port = checked(partial(parse_integer, most=65535))
    parser.add_argument("node", metavar="NODE")
    parser.add_argument(
        "far", nargs="?", type=port, default=API_PORT, metavar="PORT", help=f"default: {API_PORT}"
    )
    parser.add_argument("--port", type=port, default=0, metavar="N", help="here; default: any")
    options = parser.parse(argv)
    with parser.node(options.node)[1].forwarding(options.far, options.port) as chosen:
        context.print(f"127.0.0.1:{chosen}")
        context.stdout.flush()
        signal.pause()
    return 0


VERBS: dict[str, Verb] = {
    "exec": (_exec, "run a command in a cluster"),
    "enter": (_enter, "open a shell in a cluster"),
    "ssh": (_ssh, "log in to a node"),
    "forward": (_forward, "reach a port of a node from this machine"),
    "logs": (_logs, "print the log of a node's service"),
}
