"""What tells one database from another, and whether it is well."""

import time
from dataclasses import dataclass

import sqlalchemy as sa

from tunewell.database.address import further_address
from tunewell.database.location import File, Server, locate
from tunewell.database.service_tables import identity
from tunewell.database.sql import SqlStore
from tunewell.database.tables import records


@dataclass(frozen=True, slots=True)
class DatabaseIdentity:
    """A copy of a database has the same `id`, and another `place`: its file or its address."""

    id: str
    place: str


def identify_database(store: SqlStore, db: str) -> DatabaseIdentity:
    with store.connector.transaction() as connection:
        id = connection.execute(sa.select(identity.c.id)).scalar_one()
    if isinstance(place := locate(db), File):
        return DatabaseIdentity(id, str(place.path))
    assert isinstance(place, Server)
    url = place.url
    address = sa.URL.create("postgresql", None, None, url.host, url.port, url.database)
    return DatabaseIdentity(id, str(address.set(query=further_address(url))))


def check_commits(store: SqlStore) -> None:
    """Raises a `DatabaseError` unless records could be stored now."""
    with store.connector.transaction(write=True) as connection:
        nothing = sa.select(records).where(sa.false())
        connection.execute(records.insert().from_select(records.c.keys(), nothing))
        connection.execute(identity.update().values(checked=time.time()))
