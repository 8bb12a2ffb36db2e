"""`qyard site`."""

import asyncio
import base64
import os
import socket
from argparse import Namespace
from collections.abc import Sequence
from functools import partial
from typing import get_args

from qyard.admin import setup, units
from qyard.auth import certificates, keys
from qyard.auth.dial import renew_certificate
from qyard.auth.tokens import parse_token
from qyard.cli.config import setting_type
from qyard.cli.parser import Parser, Verb, checked, dispatch
from qyard.cli.views import print_json, print_table
from qyard.client import daemons
from qyard.client.api import Client
from qyard.client.heads import survey
from qyard.command.context import Context
from qyard.dialects import registry
from qyard.dialects.install import install
from qyard.formats import pbs_conf
from qyard.local.home import SITE_HOME, Home, host_name
from qyard.local.site import DEFAULT_PORT, Auth, Security, SiteConfig, check_store_url, load
from qyard.model.errors import QyardError
from qyard.model.setting_values import address
from qyard.model.text import check_identifier, printable
from qyard.model.units import format_moment, parse_duration, parse_integer
from qyard.model.users import IdentityMode
from qyard.wire.site import DECLARABLE, Application

_TOKEN_SECONDS = 3600


def _new_home(context: Context) -> Home:
    return Home(context.environment.get("QYARD_HOME") or SITE_HOME)


def _config(context: Context) -> SiteConfig:
    if not context.client.home.is_site:
        raise QyardError("this host belongs to no site; see 'qyard site --help'")
    return load(context.client.home)


def _store_url(text: str) -> str:
    try:
        return check_store_url(text.strip())
    except ValueError as error:
        raise QyardError(str(error)) from None


def _add_resources(parser: Parser) -> None:
    for key, metavar in zip(DECLARABLE, ("N", "SIZE", "[TYPE:]N", "NAMES"), strict=True):
        valid = setting_type(key)
        about = "that jobs can ask for" if key == "features" else "default: as detected"
        parser.add_argument(f"--{key}", type=valid, metavar=metavar, help=about)


def _declared(options: Namespace) -> dict[str, str]:
    return {key: value for key in DECLARABLE if (value := getattr(options, key))}


def _bring_up(home: Home, context: Context) -> None:
    os.umask(0o022)
    for dialect in registry.PACKAGES:
        install(home, dialect, os.path.join(home.path, "bin", dialect))
    if home.path != SITE_HOME or not units.install(home):
        context.warn("qyard: no systemd service was made: have 'qyard up' run at boot")
    daemons.start(home)


def _create(argv: Sequence[str], context: Context) -> int:
    parser = Parser(
        "site create",
        context,
        "Make this machine the head of a site for all its users, and start it. Needs root.",
        "--single",
        "--name hpc --service-user qyard --no-compute",
        "--auth munge --address head.cluster.example",
        "--identity clientIds --no-compute",
    )
    add = parser.add_argument
    add("--single", action="store_true", help="only this machine: no port and no keys")
    add("--name", default="qyard", help="of the cluster")
    add(
        "--service-user",
        metavar="USER",
        help=f"who the server runs as; default: {pbs_conf.SERVICE_USER}, else root",
    )
    add("--no-compute", action="store_true", help="run no jobs on this machine")
    add(
        "--address",
        type=checked(address),
        help="by which the other hosts reach this one; default: its full name",
    )
    add(
        "--port",
        type=checked(partial(parse_integer, least=1, most=65534)),
        help=f"default: {DEFAULT_PORT}",
    )
    add("--security", choices=get_args(Security), help="of all traffic; default: tls")
    add("--auth", choices=get_args(Auth), help="how users on other hosts are known; default: key")
    add("--munge-socket", metavar="PATH", help="default: MUNGE's own")
    about = "where users need accounts: on every host (local, the default), on the head and login"
    add("--identity", choices=get_args(IdentityMode), help=f"{about} hosts, or on login hosts only")
    about = "a PostgreSQL database, which several heads can share; default: a file here"
    add("--store", type=checked(_store_url), metavar="URL", help=about)
    add("--passfile", metavar="FILE", help="with its password, in the form of .pgpass")
    reconnect = setting_type("ijs_reconnect_timeout")
    about = "how long a session keeps its CPUs for a user who was cut off, such as 10m; default: 0"
    add("--reconnect", type=reconnect, metavar="TIME", help=about)
    _add_resources(parser)
    parser.add_json()
    options = parser.parse(argv)
    network = ("port", "security", "auth", "munge_socket", "identity")
    chosen = {name: value for name in network if (value := getattr(options, name))}
    if options.single and (chosen or options.address or options.no_compute):
        parser.error("--single runs jobs here and uses no network, so it takes no such option")
    if options.no_compute and _declared(options):
        parser.error("--no-compute offers no CPUs or memory, GPUs or features")
    if options.passfile and not options.store:
        parser.error("--passfile needs --store")
    if options.munge_socket and options.auth != "munge":
        parser.error("--munge-socket needs --auth munge")
    if options.identity == "clientIds" and options.auth not in (None, "key"):
        parser.error("--identity clientIds needs --auth key, whose tokens carry the accounts")
    check_identifier("cluster", options.name)
    home = _new_home(context)
    setup.check_fresh(home)
    config = SiteConfig(
        host_name=host_name(),
        head=True,
        compute=not options.no_compute,
        server="" if options.single else printable(options.address or socket.getfqdn()),
        service_user=options.service_user or pbs_conf.service_user(context.environment) or "root",
        store=options.store or "",
        **chosen,
    )
    home = setup.create(home, config, options.passfile)
    _bring_up(home, context)
    with Client(home) as client:
        client.configure("cluster_name", options.name)
        if options.reconnect:
            client.configure("ijs_reconnect_timeout", options.reconnect)
        elif not options.json:
            context.warn(
                "For sessions that outlast a lost link: qyard config set ijs_reconnect_timeout 10m"
            )
        for key, value in _declared(options).items():
            client.configure(key, value, config.host_name)
        token = client.issue_token(_TOKEN_SECONDS).token if config.server else None
    if options.json:
        print_json(context, {"home": home.path, "token": token})
    elif token:
        context.warn(f"The site {options.name} is up. Within the hour, run this on each other host")
        context.warn("(with --login on one that is not to run jobs):")
        context.print(f"sudo qyard site join {token}")
    else:
        context.print(f"The site {options.name} is up: every user of this machine can submit jobs.")
    return 0


def _token(argv: Sequence[str], context: Context) -> int:
    about = "Print the line that joins a host. Whoever has it can join any number until it expires."
    parser = Parser("site token", context, about, "", "--lifetime 10m", "--head")
    about = "for one more head, which gets all the site's secrets; needs root on a head"
    parser.add_argument("--head", action="store_true", help=about)
    parser.add_argument(
        "--lifetime",
        type=checked(parse_duration),
        default=_TOKEN_SECONDS,
        metavar="TIME",
        help="default: 1h",
    )
    parser.add_json()
    options = parser.parse(argv)
    issued = context.client.issue_token(options.lifetime, head=options.head)
    if options.json:
        print_json(context, {"token": issued.token, "expires": issued.expires})
    else:
        context.print(f"sudo qyard site join {issued.token}")
    return 0


def _join(argv: Sequence[str], context: Context) -> int:
    about = "Make this machine a node of a site, or with the right token a head. Needs root."
    parser = Parser("site join", context, about, "qy1-...", "--login qy1-...", "- < token.txt")
    add = parser.add_argument
    add("token", metavar="TOKEN", help="from 'qyard site token'; - reads it from stdin")
    add("--login", action="store_true", help="take commands here, and run no jobs")
    add("--name", default="", help="default: the name of the address that the server sees")
    add("--again", action="store_true", help="replace the keys of a host that was revoked")
    add(
        "--address",
        type=checked(address),
        help="of a head, for other hosts; default: its full name",
    )
    port = checked(partial(parse_integer, least=1, most=65534))
    add("--port", type=port, help="of a head; default: that of the leader")
    add(
        "--store",
        type=checked(_store_url),
        metavar="URL",
        help="of a head; default: that of the leader",
    )
    _add_resources(parser)
    options = parser.parse(argv)
    if options.login and _declared(options):
        parser.error("--login offers no CPUs or memory, GPUs or features")
    text = (
        os.fsdecode(bytes(context.stdin.buffer.read(4096)))
        if options.token == "-"
        else options.token
    )
    token = parse_token(text.strip().removeprefix("sudo qyard site join"))
    if not token.service_user and (options.address or options.port or options.store):
        parser.error("--address, --port and --store need a token from 'qyard site token --head'")
    home = _new_home(context)
    if options.again and _config(context).dials:
        daemons.stop(home)
    else:
        setup.check_fresh(home)
    application = Application(b"", b"", host_name(), options.name, _declared(options))
    if token.service_user:
        application.address = options.address or socket.getfqdn(), options.port or token.port
    compute = not options.login and (bool(_declared(options)) or not token.service_user)
    home = setup.join(home, token, application, compute=compute, store=options.store or "")
    _bring_up(home, context)
    config = load(home)
    if config.head:
        context.print(f"{config.host_name} has joined as a head, and stands by")
        return _check_standby(home, config)
    context.print(
        f"{config.host_name} has joined the site of {config.server} as host #{config.host_number}"
    )
    return 0


def _check_standby(home: Home, config: SiteConfig) -> int:
    for each in survey(home):
        if each.head.name == config.host_name and each.state in ("down", "no_database"):
            raise QyardError(
                f"but it does not answer at {config.server}:{config.port}"
                if each.state == "down"
                else f"but it cannot reach the store; see {home.service_log}"
            )
    return 0


def _takeover(argv: Sequence[str], context: Context) -> int:
    about = "Have a head that stands by lead the site. Jobs carry on, and commands wait."
    parser = Parser("site takeover", context, about, "", "head2")
    parser.add_argument("head", metavar="HEAD", nargs="?", default="", help="default: the first")
    head = context.client.hand_over(parser.parse(argv).head)
    context.print(f"{head} leads the site")
    return 0


def _hosts(argv: Sequence[str], context: Context) -> int:
    parser = Parser("site hosts", context, "List the hosts that have joined the site.", "")
    parser.add_json()
    as_json = parser.parse(argv).json
    status = context.client.status()
    states = {node.name: node.state for node in status.nodes}
    hosts = [
        {"name": name, "number": number, "compute": states.get(name)}
        for name, number in {status.host: 0, **status.members}.items()
    ]
    if as_json:
        print_json(context, hosts)
    else:
        rows = ([str("-" if cell is None else cell) for cell in host.values()] for host in hosts)
        print_table(context, ("HOST", "NUMBER", "COMPUTE"), rows)
    return 0


def _users(argv: Sequence[str], context: Context) -> int:
    about = "List the users that a site with the identity clientIds has learned from their tokens."
    parser = Parser("site users", context, about, "")
    parser.add_json()
    as_json = parser.parse(argv).json
    users = sorted(context.client.users().items())
    if as_json:
        print_json(context, [{"name": name, "uid": uid} for name, uid in users])
    else:
        print_table(context, ("USER", "UID"), ([name, str(uid)] for name, uid in users))
    return 0


def _forget(argv: Sequence[str], context: Context) -> int:
    about = "Let a user's name take another uid, or their uid another name. Jobs keep the old ones."
    parser = Parser("site forget", context, about, "ana")
    parser.add_argument("user", metavar="USER")
    context.client.forget_user(parser.parse(argv).user)
    return 0


def _revoke(argv: Sequence[str], context: Context) -> int:
    about = "Cut a host off at once and for good. Its jobs show as unknown until they are given up."
    parser = Parser("site revoke", context, about, "worker-3")
    parser.add_argument("host", metavar="HOST")
    context.client.revoke(parser.parse(argv).host)
    return 0


def _renew(argv: Sequence[str], context: Context) -> int:
    about = "Give this host a new key and certificate. Its agent does so by itself twice a year."
    Parser("site renew", context, about, "").parse(argv)
    config = _config(context)
    if not config.dials:
        raise QyardError("the server makes itself a new certificate whenever it starts")
    certificate = asyncio.run(renew_certificate(context.client.home, config))
    context.print(
        f"the new certificate is good until {format_moment(certificates.expiry(certificate))}"
    )
    return 0


def _key(argv: Sequence[str], context: Context) -> int:
    parser = Parser("site key", context, "Print the cluster key in base64. Needs root.", "")
    parser.add_json()
    as_json = parser.parse(argv).json
    _config(context)
    key = base64.b64encode(keys.host_secret(context.client.home, keys.CLUSTER_KEY)).decode()
    context.print(f'{{"key": "{key}"}}' if as_json else key)
    return 0


_VERBS: dict[str, Verb] = {
    "hosts": (_hosts, "list the hosts"),
    "create": (_create, "make this machine the head of a new site"),
    "join": (_join, "make this machine a node of one"),
    "token": (_token, "print the line that joins a host"),
    "revoke": (_revoke, "cut a host off"),
    "takeover": (_takeover, "have another head lead"),
    "users": (_users, "list the users known from their tokens"),
    "forget": (_forget, "forget the uid of one of them"),
    "renew": (_renew, "give this host a new certificate"),
    "key": (_key, "print the cluster key"),
}


def site(argv: Sequence[str], context: Context) -> int:
    return dispatch("site", _VERBS, argv, context)
