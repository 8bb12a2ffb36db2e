"""Making this machine the head of a new site, or a member of one."""

import asyncio
import os
import subprocess
from codecs import BOM_UTF8
from pathlib import Path

from msgspec.structs import replace

from qyard.auth import certificates, keys, tls, tokens
from qyard.auth.call import reaching
from qyard.auth.leader import find_leader
from qyard.local import heads, identity, ownership, site, sockets, userdb
from qyard.local.home import Home, host_name
from qyard.local.site import SiteConfig, write_file
from qyard.model.errors import Cause, QyardError
from qyard.model.text import printable
from qyard.wire.site import Application, Enrol, Membership, Sealed

_NETWORK_FILE_SYSTEMS = ("nfs", "nfs4", "cifs", "smb3", "lustre", "gpfs", "ceph", "beegfs", "afs")
_NOBODY = 65534


def check_fresh(home: Home) -> None:
    where = printable(home.path)
    if os.getuid():
        raise QyardError("setting up a site needs root: run this with sudo", Cause.DENIED)
    if home.is_site:
        raise QyardError(f"this host already belongs to a site, in {where}; 'qyard up' starts it")
    if home.has_store:
        raise QyardError(f"{where} holds a personal cluster; set QYARD_HOME to another directory")
    if (kind := file_system_of(home.path)) in _NETWORK_FILE_SYSTEMS:
        raise QyardError(
            f"{where} is on {kind}. Each host keeps its own keys, sockets and records there, and "
            "the store needs local locks: set QYARD_HOME to a directory on a local disk"
        )
    if problem := installation_problem(home):
        raise QyardError(problem)


def file_system_of(path: str) -> str:
    target, found = Path(path).resolve(), ("", "")
    for line in os.fsdecode(Path("/proc/self/mounts").read_bytes()).splitlines():
        _, point, kind, *_ = (field.replace("\\040", " ") for field in line.split(" "))
        if target.is_relative_to(point) and len(point) >= len(found[0]):
            found = point, kind
    return found[1]


def installation_problem(home: Home) -> str:
    """Users run the commands, and the daemons import more after they have given up root."""
    command = [home.python[0], "-I", "-c", "import qyard"]
    try:
        subprocess.run(
            command,
            user=_NOBODY,
            group=_NOBODY,
            extra_groups=[],
            cwd="/",
            check=True,
            capture_output=True,
        )
    except (OSError, subprocess.CalledProcessError):
        return (
            f"other users cannot run the qyard of {printable(command[0])}. Install it where all "
            "can read it, for example: /usr/bin/python3 -m venv /opt/qyard && "
            "/opt/qyard/bin/pip install ."
        )
    return ""


def _make_directories(home: Home, config: SiteConfig) -> None:
    for rule in ownership.rules(home, config):
        ownership.repair(rule)


def _check_store(home: Home, config: SiteConfig) -> None:
    user = identity.account(config.service_user)
    done = subprocess.run(
        [home.python[0], "-I", "-m", "qyard.admin.vacancy", home.path, config.store],
        user=user.pw_uid,
        group=user.pw_gid,
        extra_groups=[],
        cwd="/",
        env={},
        capture_output=True,
    )
    if done.returncode:
        raise QyardError(printable(done.stderr.strip()), Cause.STORE)


def create(home: Home, config: SiteConfig, passfile: str | None = None) -> Home:
    """`qyard.toml` comes last, so that a set-up that was cut short can be run again."""
    identity.account(config.service_user)
    userdb.require(config)
    _make_directories(home, config)
    if passfile:
        _keep_server_secrets(
            home, config, {"pgpass": keys.read_secret(passfile).removeprefix(BOM_UTF8)}
        )
    if config.store:
        _check_store(home, config)
    if config.server:
        authority_key, authority = certificates.new_authority("qyard authority")
        secrets = {
            keys.SERVER_KEY: keys.new_key(),
            keys.CLUSTER_KEY: keys.new_key(),
            keys.AUTHORITY_KEY: authority_key,
            keys.AUTHORITY: authority,
        }
        _keep_server_secrets(home, config, secrets)
        write_file(home.file(f"node_priv/{keys.CLUSTER_KEY}"), secrets[keys.CLUSTER_KEY])
    site.save(home, config)
    return Home(home.path)


def join(
    home: Home, token: tokens.JoinToken, application: Application, *, compute: bool, store: str = ""
) -> Home:
    """With an address in the application, as a head. `store` replaces the leader's own URL."""
    server, port = application.address or (token.server, token.port)
    config = SiteConfig(
        host_name=host_name(),
        head=bool(token.service_user),
        compute=compute,
        server=server,
        port=port,
        security=token.security,
        identity=token.identity,
        service_user=token.service_user or "root",
    )
    userdb.require(config)
    _make_directories(home, config)
    for each in (port, config.relay_port) if config.head else ():
        try:
            sockets.listen_everywhere(each).close()
        except OSError as error:
            raise QyardError(
                f"cannot listen on port {each}: {os.strerror(error.errno or 0)}"
            ) from None
    private, application.public_key = certificates.new_key_pair()
    granted = asyncio.run(_apply(token, application))
    for name, secret in {
        keys.HOST_KEY: granted.host_key,
        keys.HOST_CERTIFICATE: private + granted.certificate,
        keys.AUTHORITY: granted.authority,
        keys.CLUSTER_KEY: granted.cluster_key,
    }.items():
        if secret:
            write_file(home.file(f"node_priv/{name}"), secret)
    if granted.head:
        _keep_server_secrets(home, config, granted.head.files)
        config = replace(config, store=store or granted.head.store)
    if granted.leadership.heads:
        heads.save(home, granted.leadership)
    told = {"auth": granted.auth, "munge_socket": granted.munge_socket}
    site.save(home, replace(config, host_name=granted.name, host_number=granted.number, **told))
    return Home(home.path)


def _keep_server_secrets(home: Home, config: SiteConfig, secrets: dict[str, bytes]) -> None:
    user = identity.account(config.service_user)
    for name, secret in secrets.items():
        write_file(path := home.file(f"sched_priv/{os.path.basename(name)}"), secret)
        os.lchown(path, user.pw_uid, user.pw_gid)


async def _apply(token: tokens.JoinToken, application: Application) -> Membership:
    context = tls.unverified() if token.security == "tls" else None
    call, challenge = await find_leader([(token.server, token.port), *token.others], context)
    async with reaching(*call.address):
        try:
            application.nonce = challenge.nonce
            sealed = tokens.seal(token.secret, application)
            reply = await call.ask(
                Enrol(token.expires, token.salt, sealed, bool(token.service_user)), Sealed
            )
        finally:
            call.close()
    granted = tokens.unseal(token.secret, reply.sealed, Membership)
    if granted.nonce != challenge.nonce:
        raise QyardError("the answer was made for another connection", Cause.DENIED)
    return granted
