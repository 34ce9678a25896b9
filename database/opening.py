"""Opening a store for any form of `db`."""

import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any, TypeAlias, get_args

from tunewell.compiler.errors import Error
from tunewell.database.connection import (
    Connector,
    ReadOnlyError,
    has_log,
    postgres_connector,
    sqlite_connector,
)
from tunewell.database.location import File, Server, Service, locate
from tunewell.database.memory import MemoryStore
from tunewell.database.schema import migrate, stored_revision
from tunewell.database.sql import SqlStore
from tunewell.database.store import Database
from tunewell.database.tables import OLDEST_READABLE, REVISION
from tunewell.database.unions import Pick, UnionStore

DatabaseSpec: TypeAlias = (
    "str | os.PathLike[str] | Database | Union | list[Any] | tuple[Any, ...] | None"
)


@dataclass(frozen=True, slots=True, repr=False)  # A member may hold a password.
class Union:
    members: tuple[DatabaseSpec, ...]
    pick: Pick


@dataclass(frozen=True, slots=True)
class Upgrade:
    """The tables' revision, which is None `before` if there were none."""

    location: str
    before: str | None
    after: str


def union(*members: DatabaseSpec, pick: Pick = "first") -> Union:
    """Several databases as one `db`. All are read, and only the first is written.

    Where several have a hit that is as near, `pick` takes the "first" one's or the "fastest".
    """
    if not members:
        raise Error("a union has no members; give at least one database")
    if pick not in get_args(Pick):
        raise Error(f"pick is {pick!r}; give 'first' or 'fastest'")
    return Union(members, pick)


@contextmanager
def open_store(db: DatabaseSpec = None, *, create: bool = True) -> Iterator[Database]:
    """The store at a SQLite path, a URL or ":memory:", with its tables up to date.

    None is $TUNEWELL_DB, else a file in the user's data folder. An open store is left open, and a
    list is a `union`. Without `create`, a file that does not exist stays so, and reads as empty.
    """
    if isinstance(db, list | tuple):
        db = union(*db)
    if isinstance(db, Union):
        with ExitStack() as stack:
            # These come first, so that a mistake in one leaves no new file behind.
            others = [stack.enter_context(_existing(member)) for member in db.members[1:]]
            first = stack.enter_context(open_store(db.members[0], create=create))
            yield UnionStore([first, *others], db.pick)
    elif isinstance(db, Database):
        yield db
    elif (place := locate(db)) is None:
        yield MemoryStore()
    elif isinstance(place, Service):
        from tunewell.database.http import open_http  # Most users need no HTTP client.

        with open_http(place.address) as store:
            yield store
    elif isinstance(place, File) and not place.exists and not create:
        yield MemoryStore(str(place.path))
    else:
        with _up_to_date(place, OLDEST_READABLE) as (connector, _):
            yield SqlStore(connector)


@contextmanager
def open_sql(
    db: str | os.PathLike[str] | None = None, *, create: bool = True
) -> Iterator[SqlStore]:
    """For work that needs the tables themselves. Without `create`, a missing file is an error."""
    place = _tables_of(db)
    if not create:
        _check_exists(place)
    with _up_to_date(place, OLDEST_READABLE) as (connector, _):
        yield SqlStore(connector)


def upgrade(db: str | os.PathLike[str] | None = None) -> Upgrade:
    """Create a database's tables, or bring them up to date."""
    with _up_to_date(_tables_of(db), REVISION) as (connector, before):
        return Upgrade(connector.location, before, REVISION)


def _existing(db: DatabaseSpec) -> AbstractContextManager[Database]:
    if isinstance(db, str | os.PathLike):
        _check_exists(locate(db))
    return open_store(db, create=False)


def _check_exists(place: object) -> None:
    if isinstance(place, File) and not place.exists:
        raise Error(f"the database {place.path} does not exist; mend the path")


def _tables_of(db: object) -> File | Server:
    place = locate(db)
    if place is None or isinstance(place, Service):
        what = f"{place.shown} is a service" if place else "is in memory"
        raise Error(
            f"the database {what}, and this needs its tables; "
            "give a SQLite path or a postgresql:// URL"
        )
    return place


@contextmanager
def _up_to_date(place: File | Server, oldest: str) -> Iterator[tuple[Connector, str | None]]:
    """A connector, and the revision that was found. One that may not be written can be `oldest`."""
    connector = _connector(place)
    try:
        # A writer folds a leftover log into the file on closing, and the file may not be ours.
        logged = isinstance(place, File) and has_log(place.path)
        reader = _connector(place, may_write=False) if logged else connector
        before = stored_revision(reader)
        if isinstance(place, File) and place.writable:
            connector.use_wal()
        if before != REVISION:
            try:
                migrate(connector)
            except ReadOnlyError:
                if before is None or before < oldest:
                    raise
        yield connector, before
    finally:
        connector.engine.dispose()


def _connector(place: File | Server, *, may_write: bool = True) -> Connector:
    if isinstance(place, File):
        return sqlite_connector(place.path, writable=place.writable and may_write)
    return postgres_connector(place.url, place.shown)
