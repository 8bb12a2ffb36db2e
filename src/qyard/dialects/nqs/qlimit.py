"""`qlimit`."""

from collections.abc import Sequence

from qyard.command.columns import table
from qyard.command.context import Context
from qyard.command.limits import Answers, by_nodes, chosen_nodes
from qyard.dialects.nqs import frame, limits
from qyard.dialects.options import Options
from qyard.formats import hostlist
from qyard.model.ceilings import CEILINGS
from qyard.model.text import printable

GRAMMAR = frame.grammar("qlimit [HOST...]")


def main(argv: Sequence[str], context: Context) -> int:
    return frame.run(GRAMMAR, _show, argv, context)


def _show(options: Options, context: Context) -> int:
    for answers, names in by_nodes(chosen_nodes(context.client.status(), options.operands)):
        context.print(f"{printable(hostlist.compress(names))}:", *_lines(answers), "")
    context.print("Shell strategy = FREE")
    return 0


def _lines(answers: Answers) -> list[str]:
    pairs = list(zip(CEILINGS.values(), answers, strict=True))
    lines = table([(f"{limits.title(c)} limit ({limits.flag(c)})", how) for c, (_, how) in pairs])
    return [
        line
        for title, wanted in (("  Enforced, by:", True), ("  Ignored, because:", False))
        for line in (
            title,
            *(
                f"    {text}"
                for text, (is_on, _) in zip(lines, answers, strict=True)
                if is_on is wanted
            ),
        )
    ]
