"""Opening a store for any form of `db`."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TypeAlias

from tunewell.compiler.errors import Error
from tunewell.database.connection import Connector, has_log, postgres_connector, sqlite_connector
from tunewell.database.location import File, Server, locate
from tunewell.database.memory import MemoryStore
from tunewell.database.schema import migrate, stored_revision
from tunewell.database.sql import SqlStore
from tunewell.database.store import Database
from tunewell.database.tables import REVISION

DatabaseSpec: TypeAlias = str | os.PathLike[str] | Database | None


@dataclass(frozen=True, slots=True)
class Upgrade:
    """The tables' revision, which is None `before` if there were none."""

    location: str
    before: str | None
    after: str


@contextmanager
def open_store(db: DatabaseSpec = None, *, create: bool = True) -> Iterator[Database]:
    """The store at a SQLite path, a SQLAlchemy URL or ":memory:", with its tables up to date.

    None is $TUNEWELL_DB, else a file in the user's data folder. An open store is left open.
    Without `create`, a file that does not exist stays so, and reads as an empty store.
    """
    if isinstance(db, Database):
        yield db
    elif (place := locate(db)) is None:
        yield MemoryStore()
    elif isinstance(place, File) and not place.exists and not create:
        yield MemoryStore(str(place.path))
    else:
        with _up_to_date(place) as (connector, _):
            yield SqlStore(connector)


@contextmanager
def open_sql(db: str | os.PathLike[str] | None = None) -> Iterator[SqlStore]:
    """As `open_store`, for work that needs the tables themselves."""
    with _up_to_date(_tables_of(db)) as (connector, _):
        yield SqlStore(connector)


def upgrade(db: str | os.PathLike[str] | None = None) -> Upgrade:
    """Create a database's tables, or bring them up to date."""
    with _up_to_date(_tables_of(db)) as (connector, before):
        return Upgrade(connector.location, before, REVISION)


def _tables_of(db: object) -> File | Server:
    if (place := locate(db)) is None:
        raise Error("a database in memory has no tables; give a SQLite path or a PostgreSQL URL")
    return place


@contextmanager
def _up_to_date(place: File | Server) -> Iterator[tuple[Connector, str | None]]:
    """A connector, and the revision that was found."""
    connector = _connector(place)
    try:
        # A writer folds a leftover log into the file on closing, and the file may not be ours.
        logged = isinstance(place, File) and has_log(place.path)
        reader = _connector(place, may_write=False) if logged else connector
        before = stored_revision(reader)
        if isinstance(place, File) and place.writable:
            connector.use_wal()
        if before != REVISION:
            migrate(connector)
        yield connector, before
    finally:
        connector.engine.dispose()


def _connector(place: File | Server, *, may_write: bool = True) -> Connector:
    if isinstance(place, File):
        return sqlite_connector(place.path, writable=place.writable and may_write)
    return postgres_connector(place.url, place.shown)
