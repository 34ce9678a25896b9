"""Who is calling, and what they may do."""

import hmac
import secrets
from dataclasses import dataclass

from starlette.datastructures import Headers
from starlette.requests import cookie_parser

from tunewell.compiler.tir.hashing import digest
from tunewell.database.sql import SqlStore
from tunewell.service.errors import Forbidden, Unauthorised
from tunewell.service.storage.identity import DatabaseIdentity
from tunewell.service.storage.sessions import session_token
from tunewell.service.storage.tokens import Role, find_token

CSRF_HEADER = "X-CSRF-Token"
_REMEDY = "get one from `tunewell token create`, and set TUNEWELL_TOKEN"


@dataclass(frozen=True, slots=True)
class Caller:
    """`name` is the token's."""

    name: str
    role: Role

    def require(self, role: Role) -> None:
        if not self.role.covers(role):
            raise Forbidden(f"this needs a token with the role {role}, and yours has {self.role}")

    def require_own(self, author: str, what: str) -> None:
        if self.name != author and self.role != Role.ADMIN:
            raise Forbidden(f"{what} is not yours; ask its author, or use an admin's token")


class Gate:
    """`worker_token` is the secret of the server's own workers, which is stored nowhere."""

    def __init__(
        self, store: SqlStore, database: DatabaseIdentity, worker_token: str | None
    ) -> None:
        self._store, self._worker_token = store, worker_token
        # A browser keeps one cookie of a name for all ports of a host.
        self.cookie = f"tunewell_session_{digest([database.id, database.place])[:12]}"

    def identify(self, headers: Headers, method: str = "GET") -> Caller:
        """By the bearer token, or else by the dashboard's session."""
        if secret := bearer_secret(headers):
            if secrets.compare_digest(secret.encode(), (self._worker_token or "").encode()):
                return Caller("worker", Role.WRITE)
            if not (token := find_token(self._store, secret)):
                raise Unauthorised(f"the token is not known; {_REMEDY}")
        elif session := self.session(headers):
            self._check_proof(headers, method)
            if not (token := session_token(self._store, session)):
                raise Unauthorised("the sign-in has ended; reload the page, and sign in again")
        else:
            raise Unauthorised(f"the token is missing; {_REMEDY}")
        if token.revoked:
            raise Unauthorised(f"the token was revoked; {_REMEDY}")
        return Caller(token.name, token.role)

    def session(self, headers: Headers) -> str:
        """The id in the request's cookie, or else empty."""
        return cookie_parser(headers.get("cookie", "")).get(self.cookie, "")

    def csrf_token(self, headers: Headers) -> str:
        """What only the service's own pages can tell a browser that has this cookie."""
        return hmac.new(self.session(headers).encode(), b"csrf", "sha256").hexdigest()

    def _check_proof(self, headers: Headers, method: str) -> None:
        """A browser also sends its cookie for pages on other ports and sibling domains."""
        proof = headers.get(CSRF_HEADER, "")
        proven = secrets.compare_digest(proof.encode(), self.csrf_token(headers).encode())
        if method not in ("GET", "HEAD") and not proven:
            raise Forbidden(f"the request has a cookie, and not its {CSRF_HEADER}; reload the page")


def bearer_secret(headers: Headers) -> str:
    scheme, _, secret = headers.get("authorization", "").partition(" ")
    return secret.strip() if scheme.lower() == "bearer" else ""
