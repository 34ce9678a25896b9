"""Transactions on a SQL database, with its failures as `Error`s."""

import sqlite3
import time
import zlib
from collections.abc import Container, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from typing import Literal

import sqlalchemy as sa

from tunewell.compiler.errors import Error
from tunewell.database.read_only import guest_engine

BUSY_SECONDS = 60.0

CHOOSE_ANOTHER = "give the path of a Tunewell database, or of a new file"
_SQLITE_REMEDIES = {
    sqlite3.SQLITE_NOTADB: CHOOSE_ANOTHER,
    sqlite3.SQLITE_CORRUPT: "restore it from a backup, or start a new file",
    sqlite3.SQLITE_BUSY: "another process holds it; try again when that has ended",
    sqlite3.SQLITE_FULL: "free some disk space",
    sqlite3.SQLITE_READONLY: "get permission to write it and its folder, or use a copy",
    sqlite3.SQLITE_CANTOPEN: "check the permissions of the file and its folder",
}
# A reader cannot mend the log's index, and gets these while a writer is setting it up.
_WRITER_AT_WORK = (sqlite3.SQLITE_READONLY_RECOVERY, sqlite3.SQLITE_READONLY_CANTINIT)
_POSTGRES_READ_ONLY = ("25006", "42501")  # read_only_sql_transaction, insufficient_privilege
# A server that vanishes without closing its connections is noticed within about a minute.
_POSTGRES_DEFAULTS = {
    "connect_timeout": "10",
    "keepalives_idle": "30",
    "keepalives_interval": "10",
    "keepalives_count": "3",
    "tcp_user_timeout": "60000",
    "application_name": "tunewell",
    "client_encoding": "utf8",
}
# Behind PgBouncer, each transaction may be in another session, so none keeps a prepared statement.
POSTGRES_ARGUMENTS = {"prepare_threshold": None}


class DatabaseError(Error):
    """The database failed, which is no fault of the request. It may pass, as a restart does."""


class ReadOnlyError(DatabaseError):
    """A write to a database that this user may only read."""


@dataclass(frozen=True, slots=True)
class Connector:
    """`location` names the database in messages, and holds no password. `engine.url` does."""

    engine: sa.Engine = field(repr=False)
    location: str
    writable: bool = True

    @contextmanager
    def transaction(self, *, write: bool = False) -> Iterator[sa.Connection]:
        """A reader sees one snapshot. On PostgreSQL, a writer sees others' commits as they come."""
        if write and not self.writable:
            remedy = _SQLITE_REMEDIES[sqlite3.SQLITE_READONLY]
            raise ReadOnlyError(f"the database {self.location} is read-only; {remedy}")
        with self._explained(), self.engine.connect() as connection:
            if self.engine.name == "sqlite":
                # SQLite waits for the write lock only if a transaction asks before it reads.
                connection.exec_driver_sql("BEGIN IMMEDIATE" if write else "BEGIN")
                if not self.writable:  # Its first read takes the snapshot.
                    _patiently(connection, "PRAGMA schema_version", _WRITER_AT_WORK)
            else:
                level = "READ COMMITTED" if write else "REPEATABLE READ"
                connection.execution_options(isolation_level=level).begin()
                if not write:  # It would take longer to compile a large lookup than to run it.
                    connection.exec_driver_sql("SET LOCAL jit = off")
            yield connection
            connection.commit()

    def use_wal(self) -> None:
        """Let SQLite's readers and one writer work at once. The file remembers this."""
        with self._explained(), self.engine.connect() as connection:
            # The busy timeout does not cover two processes that switch at once.
            _patiently(connection, "PRAGMA journal_mode = WAL", [sqlite3.SQLITE_BUSY])

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except sa.exc.SQLAlchemyError as error:
            cause = str(getattr(error, "orig", error)).strip().partition("\n")[0]
            url = self.engine.url
            in_query = (url.normalized_query.get(key, ()) for key in ("password", "sslpassword"))
            for password in filter(None, chain([url.password], *in_query)):
                cause = cause.replace(password, "***")
            code = _sqlite_code(error) & 0xFF
            remedy = _SQLITE_REMEDIES.get(code, "check that it is reachable and undamaged")
            kind = ReadOnlyError if code == sqlite3.SQLITE_READONLY else DatabaseError
            if getattr(getattr(error, "orig", None), "sqlstate", None) in _POSTGRES_READ_ONLY:
                kind, remedy = ReadOnlyError, "connect to the primary, as a user who may do that"
            raise kind(f"the database {self.location} cannot be used: {cause}; {remedy}") from None


def sqlite_connector(path: Path, mode: Literal["rwc", "ro"] = "rwc") -> Connector:
    """For a user who may write the file and its folder."""

    def connect() -> sqlite3.Connection:
        connection = sqlite3.connect(
            f"{path.as_uri()}?mode={mode}",
            uri=True,
            timeout=BUSY_SECONDS,
            isolation_level=None,  # The driver would begin transactions late, and none for DDL.
            check_same_thread=False,
        )
        connection.execute("PRAGMA foreign_keys = ON")
        return connection

    writable = mode != "ro"
    pool = sa.QueuePool if writable else sa.NullPool
    url = sa.URL.create("sqlite", database=str(path))
    return Connector(sa.create_engine(url, creator=connect, poolclass=pool), str(path), writable)


def guest_connector(path: Path) -> Connector:
    """For one who may only read the file, while its owner may write it."""
    return Connector(guest_engine(path, BUSY_SECONDS), str(path), writable=False)


def postgres_connector(url: sa.URL, location: str) -> Connector:
    """Each connection is tried before use, so a restart fails only what it interrupts."""
    if url.drivername == "postgresql":
        url = url.set(drivername="postgresql+psycopg")
    url = url.set(query={**_POSTGRES_DEFAULTS, **url.query})
    try:
        engine = sa.create_engine(
            url, pool_pre_ping=True, pool_timeout=BUSY_SECONDS, connect_args=POSTGRES_ARGUMENTS
        )
    except (ImportError, sa.exc.ArgumentError) as error:
        raise Error(
            f"the database {location} has no usable driver: {error}; begin with postgresql://"
        ) from None
    return Connector(engine, location)


def clock(connection: sa.Connection) -> float:
    """The database's own Unix time. SQLite's is that of this machine."""
    if connection.dialect.name != "postgresql":
        return time.time()
    now = sa.extract("epoch", sa.func.clock_timestamp())
    return float(connection.execute(sa.select(now)).scalar_one())


def take_lock(connection: sa.Connection, name: str) -> None:
    """Keep out others who take this lock, until this writing transaction ends.

    SQLite has one writer anyway.
    """
    if connection.dialect.name == "postgresql":
        number = zlib.crc32(f"tunewell.{name}".encode())
        connection.execute(sa.select(sa.func.pg_advisory_xact_lock(sa.cast(number, sa.BigInteger))))


def _patiently(connection: sa.Connection, statement: str, passing: Container[int]) -> None:
    """Repeat a statement while it fails with one of these codes, plain or extended."""
    deadline = time.monotonic() + BUSY_SECONDS
    while True:
        try:
            connection.exec_driver_sql(statement).all()
            return
        except sa.exc.OperationalError as error:
            code = _sqlite_code(error)
            if not (code in passing or code & 0xFF in passing) or time.monotonic() > deadline:
                raise
            time.sleep(0.02)


def _sqlite_code(error: sa.exc.SQLAlchemyError) -> int:
    return int(getattr(getattr(error, "orig", None), "sqlite_errorcode", 0))
