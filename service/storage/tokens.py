"""Access tokens. A secret is shown once, and only its hash is stored."""

import hashlib
import secrets
import time
from collections.abc import Iterable
from dataclasses import asdict, dataclass, replace
from enum import StrEnum

import sqlalchemy as sa

from tunewell.compiler.errors import Error
from tunewell.compiler.records.record import storable
from tunewell.compiler.system.passwords import TOKEN_SECRET
from tunewell.database.connection import take_lock
from tunewell.database.service_tables import sessions, tokens
from tunewell.database.sql import SqlStore
from tunewell.service.errors import Conflict, NotFound

_SHORTER_THAN_A_SECRET = 20
MAX_NAME = 100


class Role(StrEnum):
    """Each may do all that those before it may."""

    RECORDS = "records"
    READ = "read"
    WRITE = "write"
    ADMIN = "admin"

    def covers(self, other: "Role") -> bool:
        return list(Role).index(self) >= list(Role).index(other)


@dataclass(frozen=True, slots=True)
class Token:
    """`name` is the author of what the token commits. Times are Unix times."""

    id: str
    name: str
    role: Role
    created: float
    revoked: float | None = None


def create_token(store: SqlStore, name: str, role: str) -> tuple[Token, str]:
    """A new token and its secret. Tokens may share a name, so that one can replace another."""
    if not (name.strip() and name.isprintable() and len(name) <= MAX_NAME):
        raise Error(f"a token's name is 1 to {MAX_NAME} printable characters; give its user's")
    if TOKEN_SECRET.search(name):
        raise Error("the name is a token's secret, and anyone may see a name; give its user's")
    if role not in list(Role):
        raise Error(f"that is not a role; give one of {', '.join(Role)}")
    with store.connector.transaction(write=True) as connection:
        return insert_token(connection, name, Role(role))


def insert_token(connection: sa.Connection, name: str, role: Role) -> tuple[Token, str]:
    token, secret = Token(secrets.token_hex(6), name, role, time.time()), new_secret()
    row = asdict(token) | {"role": str(role), "hash": hash_secret(secret)}
    connection.execute(tokens.insert(), row)
    return token, secret


def new_secret() -> str:
    return f"tw_{secrets.token_urlsafe(32)}"


def list_tokens(store: SqlStore) -> list[Token]:
    """The oldest first, revoked ones too."""
    with store.connector.transaction() as connection:
        return select_tokens(connection, sa.true())


def revoke_token(store: SqlStore, key: str, *, keep_an_admin: bool = False) -> Token:
    """Revoke the token with this id or secret, or the one live token with this name.

    No message repeats a `key` that may be a secret that is mistyped or of another service.
    """
    key = storable(key)
    exact = (tokens.c.id == key) | (tokens.c.hash == hash_secret(key.strip()))
    with store.connector.transaction(write=True) as connection:
        take_lock(connection, "revocation")
        found = select_tokens(connection, exact) or select_tokens(connection, tokens.c.name == key)
        if not found:
            is_safe = len(key) <= _SHORTER_THAN_A_SECRET and "tw_" not in key
            what = f"the id or name {key!r}" if is_safe else "that id, name or secret"
            raise NotFound(f"no token has {what}; see `tunewell token list`")
        match [token for token in found if token.revoked is None]:
            case []:
                return found[-1]
            case [token]:
                if keep_an_admin and is_last_admin(token, select_tokens(connection, sa.true())):
                    raise Conflict("that is the last admin's token; make another admin first")
                return replace(token, revoked=end_token(connection, token.id))
            case several:
                ids = ", ".join(token.id for token in several)
                raise Conflict(f"several tokens have that name; give one of their ids: {ids}")


def is_last_admin(token: Token, every: Iterable[Token]) -> bool:
    return [each for each in every if each.role == Role.ADMIN and not each.revoked] == [token]


def end_token(connection: sa.Connection, id: str) -> float:
    """Revoke it, and end its sign-ins. Gives the time."""
    now = time.time()
    connection.execute(tokens.update().where(tokens.c.id == id), {"revoked": now})
    connection.execute(sessions.delete().where(sessions.c.token == id))
    return now


def find_token(store: SqlStore, secret: str) -> Token | None:
    with store.connector.transaction() as connection:
        return next(iter(select_tokens(connection, tokens.c.hash == hash_secret(secret))), None)


def select_tokens(connection: sa.Connection, where: sa.ColumnElement[bool]) -> list[Token]:
    # By name, since a read-only database may be of an older revision.
    columns = tokens.c["id", "name", "role", "created", "revoked"]
    query = sa.select(*columns).where(where).order_by(tokens.c.created, tokens.c.id)
    return [
        Token(row.id, row.name, Role(row.role), row.created, row.revoked)
        for row in connection.execute(query)
    ]


def hash_secret(secret: str) -> str:
    # A secret has 256 random bits, so it needs neither salt nor a slow hash.
    return hashlib.sha256(secret.encode()).hexdigest()
