"""`qyard env`."""

import shlex
from collections.abc import Sequence

from qyard.cli.parser import Parser
from qyard.cli.views import print_json
from qyard.command.context import Context
from qyard.dialects import registry
from qyard.dialects.install import commands_directory, install
from qyard.model.errors import QyardError
from qyard.model.text import printable, quoted


def env(argv: Sequence[str], context: Context) -> int:
    parser = Parser(
        "env",
        context,
        "Print shell lines that put another scheduler's commands, bound to this cluster, first on\n"
        'the PATH. Use them as: eval "$(qyard env slurm)"',
        "slurm",
        "pbs --install ~/bin",
    )
    parser.add_argument("dialect", type=str.lower, choices=list(registry.PACKAGES))
    parser.add_argument("--install", metavar="DIR", help="write the commands here, for good")
    parser.add_json()
    options = parser.parse(argv)
    home = context.client.home
    if options.install:
        directory = context.path(options.install)
        commands = install(home, options.dialect, directory)
        lines = [f"installed in {printable(directory)}: {' '.join(commands)}"]
    else:
        directory = commands_directory(home, options.dialect)
        if ":" in directory or not directory.isprintable():
            raise QyardError(f"{quoted(directory, 200)} cannot be on the PATH: use --install DIR")
        lines = [
            f"export QYARD_HOME={shlex.quote(home.path)};",
            f'export PATH={shlex.quote(directory)}"${{PATH:+:$PATH}}";',
        ]
    if options.json:
        print_json(context, {"home": home.path, "directory": directory})
    else:
        context.print(*lines)
    return 0
