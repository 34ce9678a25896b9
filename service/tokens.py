"""Access tokens. A secret is shown once, and only its hash is stored."""

import hashlib
import secrets
import time
from dataclasses import asdict, dataclass, replace
from enum import StrEnum

import sqlalchemy as sa

from tunewell.compiler.errors import Error
from tunewell.compiler.records import storable
from tunewell.database.service_tables import tokens
from tunewell.database.sql import SqlStore
from tunewell.service.errors import Conflict, NotFound

MAX_NAME = 100


class Role(StrEnum):
    """Each may do all that those before it may."""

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
    if role not in list(Role):
        raise Error(f"{role!r} is not a role; give one of {', '.join(Role)}")
    token = Token(secrets.token_hex(6), name, Role(role), time.time())
    secret = f"tw_{secrets.token_urlsafe(32)}"
    with store.connector.transaction(write=True) as connection:
        row = asdict(token) | {"role": str(role), "hash": _hash(secret)}
        connection.execute(tokens.insert(), row)
    return token, secret


def list_tokens(store: SqlStore) -> list[Token]:
    """The oldest first, revoked ones too."""
    with store.connector.transaction() as connection:
        return _select(connection, sa.true())


def revoke_token(store: SqlStore, key: str) -> Token:
    """Revoke the token with this id, or the one live token with this name."""
    key = storable(key)
    with store.connector.transaction(write=True) as connection:
        found = _select(connection, tokens.c.id == key) or _select(connection, tokens.c.name == key)
        if not found:
            raise NotFound(f"no token has the id or name {key!r}; see `tunewell token list`")
        match [token for token in found if token.revoked is None]:
            case []:
                return found[-1]
            case [token]:
                now = time.time()
                connection.execute(tokens.update().where(tokens.c.id == token.id), {"revoked": now})
                return replace(token, revoked=now)
            case several:
                ids = ", ".join(token.id for token in several)
                raise Conflict(f"several tokens are named {key!r}; give one of their ids: {ids}")


def find_token(store: SqlStore, secret: str) -> Token | None:
    with store.connector.transaction() as connection:
        return next(iter(_select(connection, tokens.c.hash == _hash(secret))), None)


def has_tokens(store: SqlStore) -> bool:
    """Whether one was ever made. Revoked ones count, so that revoking never opens a service."""
    with store.connector.transaction() as connection:
        return connection.execute(sa.select(tokens.c.id).limit(1)).first() is not None


def _select(connection: sa.Connection, where: sa.ColumnElement[bool]) -> list[Token]:
    # By name, since a read-only database may be of an older revision.
    columns = tokens.c["id", "name", "role", "created", "revoked"]
    query = sa.select(*columns).where(where).order_by(tokens.c.created, tokens.c.id)
    return [
        Token(row.id, row.name, Role(row.role), row.created, row.revoked)
        for row in connection.execute(query)
    ]


def _hash(secret: str) -> str:
    # A secret has 256 random bits, so it needs neither salt nor a slow hash.
    return hashlib.sha256(secret.encode()).hexdigest()
