"""`qyard doctor`."""

import os
from collections.abc import Sequence

from qyard.admin.doctor import examine
from qyard.cli.parser import Parser
from qyard.cli.views import print_json
from qyard.command.context import Context


def doctor(argv: Sequence[str], context: Context) -> int:
    parser = Parser(
        "doctor",
        context,
        "Check this host and its way to the server, and say how to mend what is wrong.\n"
        "Root can check the most: keys, clock, names and uids.",
        "",
        "-f",
    )
    parser.add_argument("-f", "--fix", action="store_true", help="repair owners and modes")
    parser.add_json()
    options = parser.parse(argv)
    if options.fix and (os.getuid() or not context.client.home.is_site):
        parser.error("-f repairs the directories of a site, and needs root")
    findings = []
    for each in examine(context.client, repair=options.fix):
        findings.append(each if each.problem else each._replace(fix=""))
        if options.json:
            continue
        context.print(
            f"FAULT  {each.check}: {each.problem}" if each.problem else f"ok     {each.check}"
        )
        if each.problem and each.fix:
            context.print(f"       to mend it: {each.fix}")
    if options.json:
        print_json(context, [each._asdict() for each in findings])
    return int(any(each.problem for each in findings))
