"""Where an installed command of a dialect begins."""

import gc
import sys
from collections.abc import Sequence

from qyard.command.context import Context, exit_with
from qyard.dialects import registry
from qyard.local.home import Home


def launch(dialect: str, command: str, home: str) -> None:
    def main(argv: Sequence[str], context: Context) -> int:
        context.dialect, context.command = dialect, command
        module = registry.load(dialect, registry.load(dialect).COMMANDS[command])
        gc.enable()
        return int(module.main(argv, context))

    exit_with(command, main, sys.argv[1:], Home(home))
