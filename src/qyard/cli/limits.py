"""`qyard limits`."""

from collections.abc import Sequence

from qyard.cli.parser import Parser
from qyard.cli.views import print_json, print_table
from qyard.command.context import Context
from qyard.command.limits import answers, enforced_on, where
from qyard.model.site import Enforced


def limits(argv: Sequence[str], context: Context) -> int:
    about = "List the limits that --limit sets, and whether and how each node enforces them."
    parser = Parser("limits", context, about, "", "ada --json")
    parser.add_argument("hosts", nargs="*", metavar="NODE", help="or a peer; default: all nodes")
    parser.add_json()
    options = parser.parse(argv)
    groups = enforced_on(context.client, options.hosts)
    if options.json:
        print_json(context, {node: _json(group) for group in groups for node in group.nodes})
        return 0
    for number, group in enumerate(groups):
        context.print(*[""] * bool(number), f"On {where(group)}:")
        rows = (
            (
                each.name,
                f"{each.title}, of {'each process' if each.per_process else 'the job'}",
                f"by {words}" if enforced else f"no: {words}",
            )
            for each, enforced, words in answers(group)
        )
        print_table(context, ("LIMIT", "ON", "ENFORCED"), rows)
    return 0


def _json(group: Enforced) -> dict[str, object]:
    return {
        each.name: {"enforced": enforced, "by" if enforced else "why": words}
        for each, enforced, words in answers(group)
    }
