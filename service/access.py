"""Who is calling, and what they may do."""

import hmac
import re
import secrets
from collections.abc import Iterable
from dataclasses import dataclass
from ipaddress import ip_address

from starlette.datastructures import Headers
from starlette.requests import cookie_parser

from tunewell.compiler.errors import Error
from tunewell.database.sql import SqlStore
from tunewell.service.errors import Forbidden, Unauthorised
from tunewell.service.tokens import Role, Token, find_token, has_tokens, list_tokens

COOKIE, CSRF_HEADER = "tunewell_token", "X-CSRF-Token"
_REMEDY = "get one from `tunewell token create`, and set TUNEWELL_TOKEN"


@dataclass(frozen=True, slots=True)
class Caller:
    """`name` is the token's, and empty where the service is open."""

    name: str
    role: Role

    def require(self, role: Role) -> None:
        if not self.role.covers(role):
            raise Forbidden(f"this needs a token with the role {role}, and yours has {self.role}")

    def require_own(self, author: str, what: str) -> None:
        if self.name != author and self.role != Role.ADMIN:
            raise Forbidden(f"{what} is not yours; ask its author, or use an admin's token")


class Gate:
    """A service is open while it listens on loopback and no token was ever made.

    `worker_token` is the secret of the server's own workers, which is stored nowhere.
    """

    def __init__(self, store: SqlStore, host: str, worker_token: str | None) -> None:
        self._store, self._loopback, self._worker_token = store, is_loopback(host), worker_token
        if not self._loopback:
            require_live_token(host, list_tokens(store))

    def identify(self, headers: Headers, method: str = "GET") -> Caller:
        """By the bearer token, or else by the dashboard's cookie."""
        secret = bearer_secret(headers) or _proven_cookie(headers, method)
        if secret and secrets.compare_digest(secret.encode(), (self._worker_token or "").encode()):
            return Caller("worker", Role.WRITE)
        if secret and (token := find_token(self._store, secret)):
            if token.revoked:
                raise Unauthorised(f"the token was revoked; {_REMEDY}")
            return Caller(token.name, token.role)
        if self._is_open():
            self.refuse_other_sites(headers)
            return Caller("", Role.ADMIN)
        raise Unauthorised(f"the token is {'not known' if secret else 'missing'}; {_REMEDY}")

    def refuse_other_sites(self, headers: Headers) -> None:
        """Any web page can send requests to loopback, and read the replies by rebinding its name.

        It cannot add a token, so a service that needs one may stand behind any name.
        """
        host, origin = headers.get("host", "").lower(), headers.get("origin")
        name = re.fullmatch(r"(?:\[(.+)\]|([^:]+))(?::[0-9]*)?", host)
        if not (name and is_loopback(name[1] or name[2])):
            cause = f"the Host {host!r} is not loopback"
        elif origin is not None and origin.lower() != f"http://{host}":
            cause = f"the Origin {origin!r} is another site"
        else:
            return
        if self._is_open():
            raise Forbidden(f"{cause}, and the service has no tokens; use 127.0.0.1, or make one")

    def _is_open(self) -> bool:
        return self._loopback and not has_tokens(self._store)


def require_live_token(host: str, tokens: Iterable[Token]) -> None:
    """For a service that is to listen beyond loopback."""
    if all(token.revoked for token in tokens):
        raise Error(
            f"a service on {host!r} can be reached from other machines, so it needs a token, and "
            "the database has no token that is in force; make one with `tunewell token create NAME "
            "--role admin` on the same --db, or listen on 127.0.0.1"
        )


def bearer_secret(headers: Headers) -> str:
    scheme, _, secret = headers.get("authorization", "").partition(" ")
    return secret.strip() if scheme.lower() == "bearer" else ""


def csrf_token(headers: Headers) -> str:
    """What only the service's own pages can tell a browser that has this cookie."""
    return hmac.new(_cookie(headers).encode(), b"csrf", "sha256").hexdigest()


def _cookie(headers: Headers) -> str:
    return cookie_parser(headers.get("cookie", "")).get(COOKIE, "")


def _proven_cookie(headers: Headers, method: str) -> str:
    """A browser also sends its cookie for pages on other ports and sibling domains."""
    secret, proof = _cookie(headers), headers.get(CSRF_HEADER, "")
    proven = secrets.compare_digest(proof.encode(), csrf_token(headers).encode())
    if secret and method not in ("GET", "HEAD") and not proven:
        raise Forbidden(f"the request has a cookie, and not its {CSRF_HEADER}; reload the page")
    return secret


def is_loopback(host: str) -> bool:
    """No name is looked up, since whoever owns it decides the answer."""
    try:
        return host.lower() == "localhost" or ip_address(host).is_loopback
    except ValueError:
        return False
