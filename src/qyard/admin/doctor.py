"""Finding what keeps a host from working, and saying how to mend it."""

import asyncio
import os
import pwd
import socket
import time
from collections.abc import Iterator
from contextlib import closing
from ipaddress import ip_address
from typing import NamedTuple

from qyard.admin import setup
from qyard.auth import certificates, keys
from qyard.auth.call import reaching
from qyard.auth.dial import host_context, prove_host
from qyard.auth.leader import find_leader
from qyard.client.api import Client
from qyard.client.daemons import daemons_of
from qyard.client.heads import survey
from qyard.local import heads, locks, ownership, site, userdb
from qyard.local.home import Home
from qyard.local.site import SiteConfig
from qyard.model.errors import Cause, QyardError
from qyard.model.heads import HeadStatus
from qyard.model.text import printable
from qyard.model.units import format_duration, format_moment
from qyard.model.users import is_site_id
from qyard.wire.site import Compare, Compared

_SKEW_SECONDS = 30
_EXPIRY_WARNING_SECONDS = 30 * 86400


class Finding(NamedTuple):
    check: str
    problem: str = ""
    """Empty if the check passed."""
    fix: str = ""


def examine(client: Client, *, repair: bool) -> Iterator[Finding]:
    home = client.home
    if home.is_site:
        config = site.load(home)
        yield from _permissions(home, config, repair)
        if os.getuid() == 0:
            yield Finding("installation", setup.installation_problem(home))
            if config.needs_userdb:
                yield Finding("users in jobs", userdb.problem())
            yield from _daemons(home)
        if found := survey(home):
            yield from _heads(found)
            if all(each.state != "leader" for each in found):
                fix = "one that reaches the database does so in seconds"
                yield Finding("leader", "no head leads", fix)
                return  # A request would only wait for one.
            if os.getuid() == 0:
                yield from _as_host(home, config)
        elif config.server:
            yield from _network(home, config)
    yield from _cluster(client)


def _permissions(home: Home, config: SiteConfig, repair: bool) -> Iterator[Finding]:
    rules = ownership.rules(home, config)
    if repair:
        for rule in rules:
            for fault in ownership.faults(rule):
                ownership.repair(fault)
                yield Finding(f"repair of {printable(fault.path)}")
    faults = [fault for rule in rules for fault in ownership.faults(rule)]
    yield from (Finding("permissions", each.complaint, "sudo qyard doctor -f") for each in faults)
    if not faults:
        yield Finding("permissions")


def _daemons(home: Home) -> Iterator[Finding]:
    for name in daemons_of(home):
        stopped = locks.holder(home.lock(name)) is None
        logs = [home.log(name), *[home.service_log] * (name == "server")]
        fix = f"sudo qyard up; if it stops again, read {printable(' and '.join(logs))}"
        yield Finding(name, f"the {name} is not running" if stopped else "", fix)


def _heads(found: list[HeadStatus]) -> Iterator[Finding]:
    for each in found:
        head, problem, fix = each.head, "", ""
        if each.state == "down":
            problem = f"the head {head.name} does not answer at {head.address}:{head.port}"
            fix = f"run 'qyard up' there, and open TCP port {head.port} in its firewall"
        elif each.state == "no_database":
            problem = f"the head {head.name} cannot reach the database"
            fix = "read sched_logs/server.log there"
        yield Finding(f"head {head.name}" + f" ({each.state})" * (not problem), problem, fix)


def _network(home: Home, config: SiteConfig) -> Iterator[Finding]:
    name_fix = f"give {config.server} the head node's network address in DNS or /etc/hosts"
    try:
        address = str(socket.getaddrinfo(config.server, config.port)[0][4][0])
    except (OSError, UnicodeError) as error:
        yield Finding("server name", f"{config.server} does not resolve: {error}", name_fix)
        return
    try:
        socket.create_connection((config.server, config.port), timeout=5).close()
    except OSError as error:
        if not config.head and address != config.server and ip_address(address).is_loopback:
            problem = f"{config.server} resolves to {address}, which is this host"
            yield Finding("server name", problem, name_fix)
        else:
            reason = error.strerror or "no answer"
            problem = f"port {config.port} of {config.server} ({address}) is closed: {reason}"
            fix = (
                f"run 'qyard up' on the head node, and open TCP port {config.port} in its firewall"
            )
            yield Finding("port", problem, fix)
        return
    yield from (Finding("server name"), Finding("port"))
    if not config.head and os.getuid() == 0:
        yield from _as_host(home, config)


def _as_host(home: Home, config: SiteConfig) -> Iterator[Finding]:
    rejoin = (
        f"on the head node: qyard site revoke {config.host_name}; qyard site token. Here: "
        "qyard site join --again TOKEN"
    )
    try:
        expires = certificates.expiry(keys.host_secret(home, keys.HOST_CERTIFICATE))
        if config.security == "tls" and expires < time.time() + _EXPIRY_WARNING_SECONDS:
            fix = "qyard site renew" if expires > time.time() else f"check the clock; else {rejoin}"
            yield Finding("certificate", f"it is good until {format_moment(expires)}", fix)
        skew, compared = asyncio.run(_compare(home, config))
    except QyardError as error:
        yield Finding("keys", f"wrong key or certificate: {error}", rejoin)
        return
    if compared.auth != config.auth:
        problem = f"the server uses auth {compared.auth}, and this host {config.auth}"
        yield Finding("keys", problem, rejoin)
    else:
        wrong = config.auth == "key" and not compared.same_key
        yield Finding("keys", "wrong key: the cluster key is not the server's" * wrong, rejoin)
    problem = f"the server uses identity {compared.identity}, and this host {config.identity}"
    fix = f'write identity = "{compared.identity}" in qyard.toml here; qyard down; qyard up'
    yield Finding("identity", problem * (compared.identity != config.identity), fix)
    way = "ahead of" if skew > 0 else "behind"
    problem = f"this host's clock is {format_duration(abs(skew))} {way} the server's"
    yield Finding("clock", problem * (abs(skew) > _SKEW_SECONDS), "run chrony on every host")
    yield from _names(config.host_name, compared)


def _names(own: str, compared: Compared) -> Iterator[Finding]:
    resolved = compared.resolved_name
    problem = f"the server resolves this host's address {compared.address} to {resolved}, not {own}"
    fix = f"mend DNS, or add the line '{own} {resolved}' to host_aliases on the head node"
    yield Finding("host name", problem * (resolved not in ("", own)), fix)
    for name, uid in compared.other_uids.items():
        here, shown = pwd.getpwnam(name).pw_uid, printable(name)
        problem = f"uid mismatch: {shown} is {here} here and {uid} on the head node"
        yield Finding("users", problem, f"usermod -u {uid} {shown}, and chown their files")
    if not compared.other_uids:
        yield Finding("users")


async def _compare(home: Home, config: SiteConfig) -> tuple[float, Compared]:
    users = {each.pw_name: each.pw_uid for each in pwd.getpwall() if is_site_id(each.pw_uid)}
    key = keys.host_secret(home, keys.CLUSTER_KEY) if config.auth == "key" else b""
    known = heads.load(home)
    call, challenge = await find_leader(heads.addresses(known, config), host_context(home, config))
    async with reaching(*call.address):
        skew = time.time() - challenge.now
        with closing(call):
            await prove_host(call, challenge, home, config)
            request = Compare(users, keys.sign(key, "check", challenge.nonce))
            return skew, await call.ask(request, Compared)


def _cluster(client: Client) -> Iterator[Finding]:
    try:
        status = client.status()
    except QyardError as error:
        text, fix, home = str(error), "", client.home
        if error.cause is Cause.UNREACHABLE and not (home.is_site or home.has_store):
            text = f"this host has joined no site, and {printable(home.path)} holds no cluster"
            fix = (
                "to join a site, run here the line that 'qyard site token' prints on its head. "
                "'qyard up' would start a personal cluster instead"
            )
        elif "MUNGE" in text:
            fix = "run munged on both hosts, with the same munge.key and clocks that agree"
            text = f"wrong key: {text}" if "Invalid credential" in text else text
        yield Finding("requests", text, fix)
        return
    yield Finding("requests", status.problem)
    yield from (Finding("configuration", warning) for warning in status.warnings)
    for node in status.nodes:
        if node.state == "down":
            yield Finding("nodes", f"node {node.name} is down", "run 'sudo qyard doctor' there")
        elif node.drained:
            problem = f"node {node.name} is drained: {node.note or 'no reason was given'}"
            yield Finding("nodes", problem, f"qyard node resume {node.name}")
