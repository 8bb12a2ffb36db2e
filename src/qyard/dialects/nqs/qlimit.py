"""`qlimit`."""

from collections.abc import Sequence

from qyard.command.context import Context
from qyard.command.limits import answers, enforced_on, where
from qyard.dialects.nqs import frame, limits
from qyard.dialects.options import Options

GRAMMAR = frame.grammar("qlimit [NODE | HOST]...")


def main(argv: Sequence[str], context: Context) -> int:
    return frame.run(GRAMMAR, _show, argv, context)


def _show(options: Options, context: Context) -> int:
    for group in enforced_on(context.client, options.operands):
        lines: dict[bool, list[str]] = {True: [], False: []}
        for ceiling, enforced, words in answers(group):
            name = f"{limits.title(ceiling)} limit ({limits.flag(ceiling)})"
            lines[enforced].append(f"    {name:<49} {words}")
        context.print(f"{where(group)}:", "  Enforced, by:", *lines[True])
        context.print("  Ignored, because:", *lines[False], "")
    context.print("Shell strategy = FREE")
    return 0
