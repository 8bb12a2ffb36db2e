"""`qyard web`."""

import logging
from collections.abc import Sequence
from functools import partial
from importlib.util import find_spec

from qyard.cli.parser import Parser, checked
from qyard.command.context import Context
from qyard.local import logs
from qyard.local.daemon import raise_descriptor_limit
from qyard.model.errors import QyardError
from qyard.model.units import format_duration, parse_duration, parse_integer

PORT = 6820
_LINK_SECONDS = 12 * 3600


def web(argv: Sequence[str], context: Context) -> int:
    parser = Parser(
        "web",
        context,
        "Serve the dashboard, the REST API, slurmrestd's routes and /metrics until interrupted.\n"
        "It prints a link that signs you in. Other users sign in with their own 'qyard token'.",
        "",
        "--port 0",
        "--host 0.0.0.0 --certificate web.crt --key web.key --no-link",
    )
    add, port = parser.add_argument, checked(partial(parse_integer, most=65535))
    add("--host", default="127.0.0.1", metavar="ADDRESS", help="default: 127.0.0.1")
    add("--port", type=port, default=PORT, metavar="N", help=f"default: {PORT}; 0 for any")
    add("--certificate", metavar="FILE", help="speak HTTPS with this one, in PEM")
    add("--key", metavar="FILE", help="its private key, unless it is in the same file")
    add("--log", metavar="FILE", help="write its log here, with rotation; default: stderr")
    link = parser.add_mutually_exclusive_group().add_argument
    link(
        "--lifetime", type=checked(parse_duration), metavar="TIME", help="the link's; default: 12h"
    )
    link("--no-link", action="store_true", help="print no token, as for a service")
    options = parser.parse(argv)
    if options.key and not options.certificate:
        parser.error("--key needs --certificate")
    if not all(map(find_spec, ("starlette", "uvicorn", "prometheus_client"))):
        remedy = "in qyard's source, run: pip install '.[web]'"
        raise QyardError(f"the web server is not installed; {remedy}")
    from qyard.web import serving

    logs.start("web", logging.WARNING, path=options.log)
    raise_descriptor_limit()
    client, secure = context.client, bool(options.certificate)
    server = serving.Server(client.home, options.certificate, options.key)
    with serving.listen(options.host, options.port) as listener:
        line, note = serving.address_of(listener, options.host, secure=secure), ""
        if not options.no_link:
            seconds = _LINK_SECONDS if options.lifetime is None else options.lifetime
            client.start()
            made = client.tokens.issue(seconds)
            client.close()
            line += f"#token={made.token}"
            note = f"The link signs you in as {made.user} for {format_duration(seconds)}. "
        if not (secure or serving.is_loopback(listener)):
            context.warn(
                "qyard web: warning: tokens cross the network unencrypted; "
                "give --certificate and --key, or keep to loopback behind ssh or a proxy"
            )

        def announce() -> None:
            context.print(line)
            context.stdout.flush()
            if context.stderr.isatty():
                context.warn(f"{note}Ctrl-C stops the web server; jobs carry on.")

        server.when_ready = announce
        server.run([listener])
    return 0
