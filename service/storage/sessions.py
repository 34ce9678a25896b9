"""The dashboard's sign-ins. A cookie holds a session's id, and only that id's hash is stored."""

import secrets
import time

import sqlalchemy as sa

from tunewell.database.service_tables import sessions, tokens
from tunewell.database.sql import SqlStore
from tunewell.service.storage.tokens import Token, hash_secret, select_tokens

SESSION_SECONDS = 30 * 86400


def start_session(store: SqlStore, token: Token) -> str:
    id, now = secrets.token_urlsafe(32), time.time()
    with store.connector.transaction(write=True) as connection:
        connection.execute(sessions.delete().where(sessions.c.expires <= now))
        row = {"hash": hash_secret(id), "token": token.id, "expires": now + SESSION_SECONDS}
        connection.execute(sessions.insert(), row)
    return id


def session_token(store: SqlStore, id: str) -> Token | None:
    """The token that it was started with, unless the session has ended."""
    live = sessions.c.hash == hash_secret(id), sessions.c.expires > time.time()
    owner = tokens.c.id.in_(sa.select(sessions.c.token).where(*live))
    with store.connector.transaction() as connection:
        return next(iter(select_tokens(connection, owner)), None)


def end_session(store: SqlStore, id: str) -> None:
    with store.connector.transaction(write=True) as connection:
        connection.execute(sessions.delete().where(sessions.c.hash == hash_secret(id)))
