"""Finding the subcommand. Only its own module is imported."""

import gc
import os
import sys
from collections.abc import Sequence

from qyard import launcher
from qyard.local.home import Home

gc.disable()  # Collections during imports cost a short command a tenth of its time.

TYPE_CHECKING = False  # The rest is imported only if no warm process takes the command.
if TYPE_CHECKING:
    from qyard.command.context import Context

COMMANDS = {
    "Running jobs": {
        "run": ("sessions", "queue a command, show its output, exit with its status"),
        "submit": ("submit", "queue a script or a command and print its id"),
        "step": ("step", "start copies of a program on the nodes of a running job"),
        "shell": ("sessions", "queue a shell with a terminal"),
        "attach": ("sessions", "return to a session that you left or lost"),
        "check": ("check", "show how a script is understood, without submitting it"),
        "wait": ("wait", "wait for jobs to end"),
    },
    "Looking at jobs": {
        "jobs": ("listing", "list jobs"),
        "top": ("top", "watch jobs, nodes and accounts, live"),
        "show": ("inspect", "all about one job"),
        "logs": ("logs", "print a job's output"),
        "report": ("delivery", "print a job's times, limits, usage and outcome"),
        "why": ("inspect", "say what a job waits for"),
        "history": ("listing", "what happened to a job, or which jobs have ended"),
    },
    "Controlling jobs": {
        "cancel": ("control", "end jobs"),
        "hold": ("control", "keep jobs from starting"),
        "release": ("control", "let held jobs start"),
        "alter": ("control", "change what jobs ask for"),
        "move": ("control", "move jobs to another queue"),
        "suspend": ("control", "freeze running jobs"),
        "resume": ("control", "let suspended jobs go on"),
        "signal": ("control", "send a signal to running jobs"),
        "deliver": ("delivery", "list output that was not delivered, or try again"),
        "requeue": ("control", "run jobs again from the start"),
        "rerun": ("control", "run again only the tasks that did not complete"),
    },
    "The cluster": {
        "status": ("cluster", "the daemons, nodes, GPUs and queues at a glance"),
        "web": ("web", "serve the dashboard, the REST API and metrics"),
        "token": ("tokens", "print a token that signs you in there"),
        "up": ("cluster", "start your cluster"),
        "down": ("cluster", "stop its daemons"),
        "autostart": ("autostart", "start it at every boot"),
        "queue": ("queues", "list, create and change queues"),
        "node": ("nodes", "list, drain and resume nodes"),
        "limits": ("limits", "which limits of jobs each node enforces"),
        "reserve": ("reservations", "keep nodes for some users, or for maintenance"),
        "device": ("devices", "printers and instruments, and sending files to them"),
        "overflow": ("overflow", "let jobs go to an existing Slurm cluster"),
        "peer": ("peers", "trust other clusters, to send jobs back and forth"),
        "site": ("site", "set up a cluster for many users or many machines"),
        "doctor": ("doctor", "find out what is wrong with this host"),
        "env": ("env", "use the commands of Slurm, PBS, Grid Engine or NQS"),
        "config": ("config", "list and change settings"),
        "account": ("accounts", "accounts, their users and limits, and QOS"),
        "usage": ("usage", "who has used how much, and fair share"),
        "export": ("declare", "print settings, queues and accounts as a file"),
        "apply": ("declare", "bring the cluster to the state in such a file"),
        "import": ("migrate", "take over another batch system's configuration or history"),
        "backup": ("backups", "copy the store to a file, while the cluster runs"),
        "restore": ("backups", "put such a file in the place of the store"),
        "move-store": ("backups", "move the store to PostgreSQL, or back"),
        "lab": ("lab", "disposable clusters of several nodes, on this machine"),
        "simulate": ("simulate", "replay a workload to see what a policy would do"),
    },
    "Help": {
        "man": ("manual", "show the manual page"),
        "completion": ("completion", "print the Tab completion for bash or zsh"),
    },
}

_EXAMPLES = """
examples:
  qyard run -- hostname
  qyard submit --cpus 4 --memory 8G --time 2h train.sh
  qyard wait $(qyard submit --array 1-100 -- sh -c 'echo $QYARD_TASK_INDEX')

'qyard COMMAND --help' has each command's options and examples."""


def _usage() -> str:
    lines = ["usage: qyard COMMAND [OPTION...]"]
    for title, commands in COMMANDS.items():
        lines += [
            "",
            f"{title}:",
            *(f"  {name:<10} {text}" for name, (_, text) in commands.items()),
        ]
    return "\n".join([*lines, _EXAMPLES])


def main(argv: Sequence[str], context: "Context") -> int:
    from qyard.model.text import quoted, suggestion
    from qyard.model.version import __version__

    modules = {name: row[0] for commands in COMMANDS.values() for name, row in commands.items()}
    if list(argv[:1]) == ["help"]:
        argv = [*argv[1:2], "--help"]
    name = argv[0] if argv else "--help"
    if name in ("-h", "--help", "--version"):
        context.print(f"qyard {__version__}" if name == "--version" else _usage())
        return 0
    if name not in modules:
        from qyard.cli.habits import native_command

        hint = suggestion(native_command(name) or name, modules) or "; see 'qyard --help'"
        context.warn(f"qyard: there is no command {quoted(name)}{hint}")
        return 2
    function = "migrate" if name == "import" else name.replace("-", "_")
    command = getattr(__import__(f"qyard.cli.{modules[name]}", fromlist=[function]), function)
    gc.enable()
    try:
        return int(command(argv[1:], context))
    except SystemExit as stop:  # How argparse ends after help or a mistake.
        return int(stop.code or 0)


def entry() -> None:
    launcher.hand_over(Home.find(os.environ).path, "", "qyard", sys.argv[1:])
    plain_entry()


def plain_entry() -> None:
    from qyard.command.context import exit_with

    exit_with("qyard", main, sys.argv[1:])
