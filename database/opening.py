"""Opening a store for any form of `db`."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any, TypeAlias, get_args

from tunewell.compiler.errors import Error
from tunewell.database.connection import (
    Connector,
    ReadOnlyError,
    guest_connector,
    postgres_connector,
    sqlite_connector,
)
from tunewell.database.creation import creating
from tunewell.database.location import File, Server, Service, locate
from tunewell.database.memory import MemoryStore
from tunewell.database.read_only import has_log
from tunewell.database.schema import migrate, read_as_current, stored_revision
from tunewell.database.sql import SqlStore
from tunewell.database.store import Database
from tunewell.database.tables import OLDEST_READABLE, RECORDS_REVISION, REVISION
from tunewell.database.unions import UnionPolicy, UnionStore

DatabaseSpec: TypeAlias = (
    "str | os.PathLike[str] | Database | Union | list[Any] | tuple[Any, ...] | None"
)


@dataclass(frozen=True, slots=True, repr=False)  # A member may hold a password.
class Union:
    members: tuple[DatabaseSpec, ...]
    pick: UnionPolicy


@dataclass(frozen=True, slots=True)
class Upgrade:
    """The tables' revision, which is None `before` if there were none."""

    location: str
    before: str | None
    after: str


def union(*members: DatabaseSpec, pick: UnionPolicy = "first") -> Union:
    """Several databases as one `db`. All are read, and only the first is written.

    Where several have a hit that is as near, `pick` takes the "first" one's or the "fastest".
    """
    if not members:
        raise Error("a union has no members; give at least one database")
    if pick not in get_args(UnionPolicy):
        raise Error(f"pick is {pick!r}; give 'first' or 'fastest'")
    return Union(members, pick)


@contextmanager
def open_store(db: DatabaseSpec = None, *, create: bool = True) -> Iterator[Database]:
    """The store at a SQLite path, a URL or ":memory:", with its tables up to date.

    None is $TUNEWELL_DB, else a file in the user's data folder. An open store is left open, and a
    list is a `union`. Without `create`, a file that does not exist is an error, unless it is the
    unnamed default, which reads as empty. A new file goes again if the block fails with it empty.
    """
    if isinstance(db, list | tuple):
        db = union(*db)
    if isinstance(db, Union):
        with ExitStack() as stack:
            # These come first, so that a mistake in one leaves no new file behind.
            others = [stack.enter_context(open_store(m, create=False)) for m in db.members[1:]]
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
    elif isinstance(place, File) and not (place.exists or place.named or create):
        yield MemoryStore(str(place.path))
    else:
        with _up_to_date(place, OLDEST_READABLE, create) as (connector, _):
            yield SqlStore(connector)


@contextmanager
def open_sql(
    db: str | os.PathLike[str] | None = None, *, create: bool = True
) -> Iterator[SqlStore]:
    """For work that needs the tables themselves. Without `create`, a missing file is an error."""
    with _up_to_date(_tables_of(db), OLDEST_READABLE, create) as (connector, _):
        yield SqlStore(connector)


def service_of(db: DatabaseSpec) -> str | None:
    """The address of the service that `db` writes to, if it is one."""
    if isinstance(db, list | tuple):
        db = union(*db)
    if isinstance(db, Union):
        return service_of(db.members[0])
    place = None if isinstance(db, Database) else locate(db)
    return place.address if isinstance(place, Service) else None


def upgrade(db: str | os.PathLike[str] | None = None) -> Upgrade:
    """Create a database's tables, or bring them up to date."""
    with _up_to_date(_tables_of(db), REVISION, create=True) as (connector, before):
        return Upgrade(connector.location, before, REVISION)


def has_tables(db: str) -> bool:
    """Whether the database has been started. It creates and changes nothing."""
    place = _tables_of(db)
    if isinstance(place, File):
        return place.exists and place.path.stat().st_size > 0
    connector = _connector(place)
    try:
        return stored_revision(connector) is not None
    finally:
        connector.engine.dispose()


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
def _up_to_date(
    place: File | Server, oldest: str, create: bool
) -> Iterator[tuple[Connector, str | None]]:
    """A connector, and the revision that was found. One that may not be written can be `oldest`."""
    with ExitStack() as stack:
        if isinstance(place, File) and not place.exists:
            if not create:
                raise Error(
                    f"the database {place.path} does not exist; mend the path, or start it with "
                    "`tunewell tune` or `tunewell db upgrade`"
                )
            stack.enter_context(creating(place))
        connector = _connector(place)
        stack.callback(connector.engine.dispose)
        if isinstance(place, File) and place.writable:
            # A writer folds a leftover log into the file on closing, and the file may not be ours.
            logged = has_log(place.path)
            before = stored_revision(sqlite_connector(place.path, "ro") if logged else connector)
            connector.use_wal()
        else:
            before = stored_revision(connector)
        if before != REVISION:
            try:
                migrate(connector)
            except ReadOnlyError:
                if before is None or before < oldest:
                    raise
                if before < RECORDS_REVISION:
                    read_as_current(connector)
        yield connector, before


def _connector(place: File | Server) -> Connector:
    if isinstance(place, File):
        return sqlite_connector(place.path) if place.writable else guest_connector(place.path)
    return postgres_connector(place.url, place.shown)
