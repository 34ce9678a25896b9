"""A real PostgreSQL server on loopback, which lasts for one session of tests.

Import the fixtures into a conftest.py. A test that asks for one is left out, with the reason, where
no server is installed. With CI=true it fails instead.
"""

import os
import pwd
import secrets
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from contextlib import contextmanager
from glob import glob
from itertools import count
from pathlib import Path

import psycopg
import pytest

from tests.programs import lacking

NOT_INSTALLED = "PostgreSQL is not installed (on Debian: apt-get install postgresql)"


def binaries():
    """The folder of the server's programs, or None. Debian keeps it off the path."""
    folders = [os.environ.get("PATH", ""), *sorted(glob("/usr/lib/postgresql/*/bin"), reverse=True)]
    initdb = shutil.which("initdb", path=os.pathsep.join(folders))
    return initdb and Path(initdb).resolve().parent


class Server:
    def __init__(self, folder, settings):
        self._data, self._log = folder / "data", folder / "log"
        self._settings = {
            "listen_addresses": "127.0.0.1",
            "unix_socket_directories": "",
            **settings,
        }
        self._password = secrets.token_hex(12)
        self._numbers = count()
        self._process = None
        self._options = {"cwd": folder, "stderr": subprocess.STDOUT, "start_new_session": True}
        if os.getuid() == 0:  # PostgreSQL refuses to run as root.
            nobody = pwd.getpwnam("nobody")
            os.chown(folder, nobody.pw_uid, nobody.pw_gid)
            self._options |= {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            self.port = probe.getsockname()[1]

        (folder / "password").write_text(self._password)
        (folder / "password").chmod(0o644)
        options = "--username=tunewell --pwfile=password --auth=scram-sha-256 --encoding=UTF8"
        if self._spawn("initdb", *options.split(), "--no-locale", "--no-sync").wait():
            raise RuntimeError(self._log.read_text())

    def url(self, name):
        return f"postgresql://tunewell:{self._password}@127.0.0.1:{self.port}/{name}"

    def start(self):
        """Returns when the server takes connections. It keeps its port and its data."""
        if self._process:
            return
        settings = [f"--{name}={value}" for name, value in self._settings.items()]
        self._process = self._spawn("postgres", "-p", str(self.port), *settings)
        deadline = time.monotonic() + 120
        while True:
            try:
                return self._execute("SELECT 1")
            except psycopg.OperationalError:
                if self._process.poll() is not None or time.monotonic() > deadline:
                    raise RuntimeError(self._log.read_text()) from None
                time.sleep(0.05)

    def stop(self, *, crash=False):
        """Ends every connection. After a `crash`, the next start has to recover from the log."""
        if self._process:
            self._process.send_signal(signal.SIGQUIT if crash else signal.SIGINT)
            self._process.wait()
            self._process = None

    def restart(self, *, crash=False):
        self.stop(crash=crash)
        self.start()

    @contextmanager
    def database(self):
        """The URL of a new, empty database."""
        name = f"test_{next(self._numbers)}"
        self._execute(f"CREATE DATABASE {name}")
        try:
            yield self.url(name)
        finally:
            self.start()  # A test that failed may have left it stopped.
            self._execute(f"DROP DATABASE {name} WITH (FORCE)")

    def _execute(self, statement):
        with psycopg.connect(self.url("postgres"), autocommit=True) as connection:
            connection.execute(statement)

    def _spawn(self, program, *args):
        with self._log.open("a") as log:
            command = [binaries() / program, "-D", self._data, *args]
            return subprocess.Popen(command, stdout=log, **self._options)


@contextmanager
def running_server(**settings):
    # Only its owner can enter pytest's temporary folder.
    with tempfile.TemporaryDirectory(prefix="tunewell-postgres-") as folder:
        server = Server(Path(folder), settings)
        try:
            server.start()
            yield server
        finally:
            server.stop(crash=True)


@pytest.fixture(scope="session")
def postgres():
    """The server. Data need not outlast the machine, so it does not wait for the disk."""
    if not binaries():
        lacking(NOT_INSTALLED)
    with running_server(fsync="off", max_connections=200) as server:
        yield server


@pytest.fixture
def postgres_url(postgres):
    with postgres.database() as url:
        yield url


POSTGRESQL = pytest.param("postgresql", marks=pytest.mark.slow)


@pytest.fixture(params=["sqlite", POSTGRESQL])
def sql_db(request, tmp_path):
    """A `db` of each kind, with no tables yet."""
    if request.param == "sqlite":
        return str(tmp_path / "team.db")
    return request.getfixturevalue("postgres_url")
