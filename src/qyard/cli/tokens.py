"""`qyard token`."""

from base64 import b64encode
from collections.abc import Sequence

from qyard.cli.parser import Parser, checked
from qyard.cli.views import print_json
from qyard.client.tokens import DEFAULT_SECONDS
from qyard.command.context import Context
from qyard.model.text import printable
from qyard.model.units import parse_duration


def token(argv: Sequence[str], context: Context) -> int:
    about = "Print a token for the REST API. Whoever has it can act as you until it expires."
    parser = Parser("token", context, about, "", "--lifetime 7d", "--user ana", "--revoke-all")
    add = parser.add_argument
    add("--lifetime", type=checked(parse_duration), metavar="TIME", help="default: 30m")
    add("--user", type=printable, metavar="NAME", help="for root and the service user: whose")
    other = parser.add_mutually_exclusive_group().add_argument
    other(
        "--revoke-all", action="store_true", help="replace the key, which ends everybody's tokens"
    )
    other("--key", action="store_true", help="print the key in base64, to make tokens elsewhere")
    parser.add_json()
    options = parser.parse(argv)
    if (options.revoke_all or options.key) and (options.lifetime, options.user) != (None, None):
        parser.error("--revoke-all and --key concern all tokens, and take no --user or --lifetime")
    if options.user == "":
        parser.error("--user needs a name")
    tokens = context.client.tokens
    result: dict[str, object]
    if options.revoke_all:
        tokens.revoke_all()
        text, result = "all tokens are revoked", {"revoked": True}
    elif options.key:
        text = b64encode(tokens.key()).decode()
        result = {"key": text}
    else:
        seconds = DEFAULT_SECONDS if options.lifetime is None else options.lifetime
        made = tokens.issue(seconds, options.user or "")
        text, result = made.token, {"token": made.token, "user": made.user, "expires": made.expires}
    if options.json:
        print_json(context, result)
    else:
        context.print(text)
    return 0
