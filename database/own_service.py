"""Sending the token of this user's own server, to that server alone."""

from collections.abc import Generator
from ipaddress import ip_address

import httpx2

from tunewell.database.keyring import secret_for


class OwnServiceAuth(httpx2.Auth):
    """It looks before each request, since a server may stop and leave its port to anyone.

    An address that `is_local` must not be reached through a proxy. No other gets a token.
    """

    def __init__(self, url: httpx2.URL) -> None:
        self._port = url.port or 80
        hosts = _addresses(url.host)
        self._hosts = hosts if url.scheme == "http" else []
        self._was_own = self._find() is not None
        self.is_local = self._was_own or any(ip_address(host).is_loopback for host in hosts)

    def auth_flow(
        self, request: httpx2.Request
    ) -> Generator[httpx2.Request, httpx2.Response, None]:
        found = self._find() if self.is_local else None
        if not found:
            if self._was_own:
                raise httpx2.ConnectError("your server there has stopped", request=request)
            reply = yield request
            # A server that is still starting keeps a request waiting.
            if reply.status_code != 401 or not (self.is_local and (found := self._find())):
                return
        self._was_own, (host, secret) = True, found
        # "localhost" is two addresses, and someone else may listen at the other.
        request.url = request.url.copy_with(host=host)
        request.headers["Authorization"] = f"Bearer {secret}"
        yield request

    def _find(self) -> tuple[str, str] | None:
        known = ((host, secret_for(host, self._port)) for host in self._hosts)
        return next(((host, secret) for host, secret in known if secret), None)


def _addresses(host: str) -> list[str]:
    """No name is looked up, since whoever owns it decides the answer."""
    try:
        return ["127.0.0.1", "::1"] if host == "localhost" else [str(ip_address(host))]
    except ValueError:
        return []
