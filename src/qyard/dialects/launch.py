"""Where an installed command of a dialect begins."""

import gc
import sys
from collections.abc import Sequence

from qyard.command.context import Context, Main, exit_with
from qyard.dialects import registry
from qyard.local.home import Home

_BETWEEN_COLLECTIONS = 50_000
"""A long listing makes many objects and no garbage."""


def main_of(dialect: str, command: str) -> Main:
    def main(argv: Sequence[str], context: Context) -> int:
        context.dialect, context.command = dialect, command
        module = registry.load(dialect, registry.load(dialect).COMMANDS[command])
        gc.set_threshold(_BETWEEN_COLLECTIONS)
        gc.enable()
        return int(module.main(argv, context))

    return main


def launch(dialect: str, command: str, home: str) -> None:
    exit_with(command, main_of(dialect, command), sys.argv[1:], Home(home))
