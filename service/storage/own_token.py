"""The admin token that a server makes for the user who runs it."""

import platform
from dataclasses import dataclass, field

import sqlalchemy as sa

from tunewell.compiler.records.record import local_author, storable
from tunewell.database import keyring
from tunewell.database.connection import take_lock
from tunewell.database.service_tables import tokens
from tunewell.database.sql import SqlStore
from tunewell.service.storage.tokens import Role, end_token, hash_secret, insert_token


@dataclass(frozen=True, slots=True)
class OwnToken:
    """It is `new` if this start made it."""

    id: str
    secret: str = field(repr=False)
    new: bool


def own_token(store: SqlStore) -> OwnToken | None:
    """The one that this user has, else a new one, unless the team makes its tokens itself."""
    with store.connector.transaction(write=True) as connection:
        take_lock(connection, "own token")
        live = connection.execute(sa.select(tokens).where(tokens.c.revoked.is_(None))).all()
        for row in live:
            if row.kept_in and hash_secret(secret := keyring.read_secret(row.id)) == row.hash:
                keyring.write_secret(row.id, secret)  # A copy or a restore may have opened it up.
                return OwnToken(row.id, secret, new=False)
        lost = [row.id for row in live if row.kept_in == _place(row.id)]
        if not lost and not all(row.kept_in for row in live):
            return None
        for id in lost:
            end_token(connection, id)
        token, secret = insert_token(connection, local_author(), Role.ADMIN)
        mine = tokens.update().where(tokens.c.id == token.id)
        connection.execute(mine, {"kept_in": _place(token.id)})
        keyring.write_secret(token.id, secret)
        return OwnToken(token.id, secret, new=True)


def _place(id: str) -> str:
    return storable(f"{platform.node()}:{keyring.secret_file(id)}")
