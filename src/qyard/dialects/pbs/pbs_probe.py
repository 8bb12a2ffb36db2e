"""`pbs_probe`."""

import os
from collections.abc import Sequence
from contextlib import suppress

from qyard.command.context import Context
from qyard.dialects.options import Grammar, Option, Options
from qyard.dialects.pbs import frame
from qyard.formats import pbs_conf
from qyard.local import ownership, site
from qyard.model.errors import Cause, QyardError
from qyard.model.text import printable, quoted

GRAMMAR = Grammar(
    "pbs_probe [-f] [-v]",
    (
        Option("-f", "", "repair the owners and modes of a site's directories; needs root"),
        Option("-v", "", "list the directories that are in order too"),
        *frame.COMMON,
    ),
)


def main(argv: Sequence[str], context: Context) -> int:
    return frame.run(GRAMMAR, _probe, argv, context)


def _probe(options: Options, context: Context) -> int:
    """As in PBS, finding a fault is no failure."""
    if options.operands:
        raise frame.UsageError(f"{quoted(options.operands[0])} is no option")
    home = context.client.home
    if not home.is_site:
        context.print("This is a personal cluster, which has no shared directories to check.")
        return 0
    if "-f" in options and os.getuid():
        raise QyardError("only root may repair", Cause.DENIED)
    config = site.load(home)
    rules = ownership.rules(home, config)
    context.print("====== PBS Infrastructure Report =======", "")
    for rule in rules if "-f" in options else ():
        for fault in ownership.faults(rule):
            ownership.repair(fault)
            context.print(f"{printable(fault.path)} was repaired")
    faults = {rule: list(ownership.faults(rule)) for rule in rules}
    for rule, found in faults.items():
        context.print(*(fault.complaint for fault in found))
        if "-v" in options and not found:
            context.print(f"{printable(rule.path)} is in order")
    with suppress(OSError):  # A user may be unable to read pbs.conf.
        named = pbs_conf.service_user(context.environment)
        if config.head and named not in ("", config.service_user):
            context.print(
                f"{pbs_conf.SERVICE_USER} is {quoted(named)}, but the service user is "
                f"{config.service_user}: after set-up, change it in {printable(home.config)}"
            )
    clean = not any(faults.values())
    context.print("No problems were found." if clean else "To repair: pbs_probe -f, as root.")
    return 0
