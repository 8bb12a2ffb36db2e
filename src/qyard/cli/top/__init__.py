"""`qyard top`. Only the modules below this one import Textual."""

import os
from collections.abc import Sequence

from qyard.cli.parser import Parser, checked
from qyard.command.context import Context
from qyard.local.identity import user_name
from qyard.model.errors import QyardError
from qyard.model.units import parse_duration


def top(argv: Sequence[str], context: Context) -> int:
    about = "Watch the jobs, nodes and accounts, live. Press ? for the keys, and q to leave."
    parser = Parser("top", context, about, "", "--mine", "--interval 10s")
    parser.add_argument("--mine", action="store_true", help="begin with only your own jobs")
    parser.add_argument(
        "--interval", type=checked(parse_duration), default=2, metavar="TIME", help="default: 2s"
    )
    options = parser.parse(argv)
    if options.interval < 1:
        parser.error("the interval must be at least 1s")
    is_dumb = context.environment.get("TERM") == "dumb"
    if is_dumb or not all(
        each.isatty() for each in (context.stdin, context.stdout, context.stderr)
    ):
        raise QyardError("top needs a terminal; 'qyard status' and 'qyard jobs' print plain text")
    context.client.status()  # Without a cluster, say so here and not on an empty screen.
    context.client.close()
    from qyard.cli.top.app import Top

    user = user_name(os.getuid()) or str(os.getuid())
    app = Top(context.client.home, user, options.interval, mine=options.mine)
    app.run()
    return app.return_code or 0
