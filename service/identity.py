"""What tells one database from another."""

import os
from dataclasses import dataclass

import sqlalchemy as sa

from tunewell.database.location import File, Server, locate
from tunewell.database.service_tables import identity
from tunewell.database.sql import SqlStore

# libpq's settings that choose a database, and the variables that it takes them from.
_VARIABLES = {
    "host": "PGHOST",
    "hostaddr": "PGHOSTADDR",
    "port": "PGPORT",
    "dbname": "PGDATABASE",
    "user": "PGUSER",
    "service": "PGSERVICE",
}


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


def further_address(url: sa.URL) -> dict[str, str]:
    """What chooses a PostgreSQL database besides the host, port and name in its URL."""
    in_url = {"host": url.host, "port": url.port, "dbname": url.database, "user": url.username}
    found = {key: os.environ.get(name) for key, name in _VARIABLES.items() if not in_url.get(key)}
    if found.get("port") == "5432":  # the default
        del found["port"]
    found |= {k: ",".join(values) for k, values in url.normalized_query.items() if k in _VARIABLES}
    user = found.pop("user", url.username)
    if not (url.database or found.get("dbname")):
        found["dbname"] = user
    if found.get("service"):
        found["servicefile"] = os.environ.get("PGSERVICEFILE")
    return {key: value for key, value in sorted(found.items()) if value}
