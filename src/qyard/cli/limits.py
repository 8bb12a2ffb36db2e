"""`qyard limits`."""

from collections.abc import Sequence

from qyard.cli.parser import Parser
from qyard.cli.views import print_json, print_table
from qyard.command.context import Context
from qyard.command.limits import Answers, by_nodes, chosen_nodes
from qyard.formats import hostlist
from qyard.model.ceilings import CEILINGS
from qyard.model.text import printable


def limits(argv: Sequence[str], context: Context) -> int:
    about = "List the limits that --limit sets, and whether and how each node enforces them."
    parser = Parser("limits", context, about, "", "ada --json")
    parser.add_argument("nodes", nargs="*", metavar="NODE", help="default: all")
    parser.add_json()
    options = parser.parse(argv)
    groups = by_nodes(chosen_nodes(context.client.status(), options.nodes))
    if options.json:
        print_json(context, {name: _json(answers) for answers, names in groups for name in names})
        return 0
    for number, (answers, names) in enumerate(groups):
        context.print(*[""] * bool(number), f"On {printable(hostlist.compress(names))}:")
        rows = (
            (
                each.name,
                f"{each.title}, of {'each process' if each.per_process else 'the job'}",
                f"by {words}" if enforced else f"no: {words}",
            )
            for each, (enforced, words) in zip(CEILINGS.values(), answers, strict=True)
        )
        print_table(context, ("LIMIT", "ON", "ENFORCED"), rows)
    return 0


def _json(answers: Answers) -> dict[str, object]:
    return {
        name: {"enforced": enforced, "by" if enforced else "why": words}
        for name, (enforced, words) in zip(CEILINGS, answers, strict=True)
    }
