"""A real PostgreSQL server for tests, on a Unix socket in a directory of its own."""

import itertools
import os
import pwd
import shutil
import signal
import subprocess
from contextlib import suppress
from pathlib import Path

from harness import eventually, is_alive, require

PROGRAMS = max(Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=Path("/")).parent

# Tests kill processes and never the machine, so nothing need be synced.
SETTINGS = {"listen_addresses": "", "fsync": "off", "shared_buffers": "16MB", "autovacuum": "off"}


class Postgres:
    """`directory` must be one that other users can reach. It copies a `template`."""

    def __init__(self, directory, template=None):
        require((PROGRAMS / "postgres").exists(), "needs Debian's postgresql")
        self.directory, self.data = Path(directory), Path(directory, "data")
        self.directory.mkdir(exist_ok=True)
        self.directory.chmod(0o755)
        self._ids, self._process, self._numbers = {}, None, itertools.count()
        if os.geteuid() == 0:
            nobody = pwd.getpwnam("nobody")
            os.chown(self.directory, nobody.pw_uid, nobody.pw_gid)
            self._ids = {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
        if template:
            make = ["cp", "-a", template.data, self.data]
        else:
            options = "--no-sync", "--auth=trust", "--username=qyard", "-EUTF8", "--locale=C"
            make = [PROGRAMS / "initdb", *options, "--wal-segsize=1", self.data]
        subprocess.run(make, check=True, capture_output=True, cwd="/", **self._ids)

    def url(self, database="postgres", user="qyard"):
        return f"postgresql://{user}@/{database}?host={self.directory}"

    def start(self, **settings):
        options = [f"--{key}={value}" for key, value in (SETTINGS | settings).items()]
        command = [PROGRAMS / "postgres", "-D", self.data, "-k", self.directory, *options]
        with open(self.directory / "log", "ab") as log:
            self._process = subprocess.Popen(command, stdout=log, stderr=log, cwd="/", **self._ids)
        eventually(self._is_ready, "PostgreSQL to start")
        return self

    def _is_ready(self):
        assert self._process.poll() is None, (self.directory / "log").read_text()
        with suppress(OSError, IndexError):
            lines = (self.data / "postmaster.pid").read_text().splitlines()
            return int(lines[0]) == self._process.pid and lines[7].strip() in ("ready", "standby")
        return False

    def sql(self, statement, url=None):
        """The rows of its result, if it has one."""
        import psycopg

        with psycopg.connect(url or self.url(), autocommit=True) as connection:
            connection.execute("SET search_path = qyard")
            cursor = connection.execute(statement)
            return cursor.fetchall() if cursor.description else None

    def new_database(self):
        """The URL of an empty one."""
        name = f"store_{next(self._numbers)}"
        self.sql(f"CREATE DATABASE {name} STRATEGY file_copy")
        return self.url(name)

    @staticmethod
    def name(url):
        return url.partition("@/")[2].partition("?")[0]

    def drop_database(self, url):
        self.sql(f"DROP DATABASE {self.name(url)} WITH (FORCE)")

    def _children(self):
        pid = self._process.pid
        found = []
        for stat in Path("/proc").glob("[0-9]*/stat"):
            with suppress(OSError):
                if int(stat.read_bytes().rpartition(b") ")[2].split()[1]) == pid:
                    found.append(int(stat.parent.name))
        return found

    def _signal_children(self, number):
        children = self._children()
        for pid in children:
            with suppress(ProcessLookupError):
                os.kill(pid, number)
        return children

    def freeze(self):
        self._process.send_signal(signal.SIGSTOP)
        self._signal_children(signal.SIGSTOP)

    def thaw(self):
        self._signal_children(signal.SIGCONT)
        self._process.send_signal(signal.SIGCONT)

    def stop(self, how=signal.SIGINT):
        if self._process:
            self.thaw()
            self._process.send_signal(how)
            self._process.wait()
            self._process = None

    def kill(self):
        self._process.send_signal(signal.SIGSTOP)
        children = self._signal_children(signal.SIGKILL)
        self._process.kill()
        self._process.wait()
        self._process = None
        eventually(lambda: not any(map(is_alive, children)), "PostgreSQL's processes to die")

    def remove(self):
        self.stop(signal.SIGQUIT)
        shutil.rmtree(self.directory)
