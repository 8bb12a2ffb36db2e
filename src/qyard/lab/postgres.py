"""The host's own PostgreSQL, on the db node of a lab with two controllers."""

from pathlib import Path

from qyard.formats.sind_model import SERVICE_USER
from qyard.lab import host
from qyard.lab.record import NETWORK

HOME = "/var/lib/postgresql"
DATA = f"{HOME}/data"
LOG = f"{HOME}/postgresql.log"

_MAKE = f"""
set -e
install -d -o {SERVICE_USER} -g {SERVICE_USER} -m 755 {HOME}
cd {HOME}
(umask 077; cat > password; chown {SERVICE_USER} password)
setpriv --reuid={SERVICE_USER} --regid={SERVICE_USER} --clear-groups "$1/initdb" --no-sync \
    --encoding=UTF8 --locale=C --auth-local=peer --auth-host=scram-sha-256 --pwfile=password {DATA}
rm password
echo 'host all all {NETWORK}.0/24 scram-sha-256' >> {DATA}/pg_hba.conf
printf '%s\\n' "listen_addresses = '*'" "unix_socket_directories = '{HOME}'" \
    "shared_buffers = 32MB" >> {DATA}/postgresql.conf
"""


def programs() -> str:
    """Debian keeps them off the path."""
    versions = Path("/usr/lib/postgresql").glob("[0-9]*/bin/initdb")
    if newest := max(versions, key=lambda path: float(path.parts[-3]), default=None):
        return str(newest.parent)
    return str(Path(host.tool("initdb", "; backupController needs it")).resolve().parent)


def url(cluster: str) -> str:
    return f"postgresql://{SERVICE_USER}@db.{cluster}/postgres"


def make_command() -> list[str]:
    """For root, with the password on stdin."""
    return ["sh", "-c", _MAKE, "sh", programs()]


def start_command() -> list[str]:
    """For the service user, while none runs. After a boot, the old pid may be another's."""
    script = (
        f'rm -f {DATA}/postmaster.pid {HOME}/.s.PGSQL.*; exec "$1/pg_ctl" -D {DATA} -l {LOG} start'
    )
    return ["sh", "-c", script, "sh", programs()]
