"""Signing in and out, and the admins' page of tokens."""

from fastapi import Request
from fastapi.responses import Response
from pydantic import BaseModel

from tunewell.compiler.errors import Error
from tunewell.service.access import COOKIE, bearer_secret
from tunewell.service.dashboard.rendering import render
from tunewell.service.replies import Json
from tunewell.service.routing import Service, Who, needs, new_router
from tunewell.service.tokens import MAX_NAME, Role, create_token, list_tokens, revoke_token

router = new_router("dashboard")

_COOKIE_SECONDS = 30 * 86400


class _NewToken(BaseModel):
    name: str
    role: Role


@router.post("/sign-in", **needs(Role.READ))
def sign_in(request: Request) -> Response:
    """The token comes as a header, which no other site's page can send here."""
    return _with_cookie(request, Response(status_code=204), bearer_secret(request.headers))


@router.post("/sign-out", **needs(Role.READ))
def sign_out(request: Request) -> Response:
    return _with_cookie(request, Response(status_code=204), "")


@router.get("/tokens", **needs(Role.ADMIN))
def tokens_page(request: Request, service: Service) -> Response:
    return render(request, "tokens", tokens=list_tokens(service.store), max_name=MAX_NAME)


@router.post("/tokens", **needs(Role.ADMIN))
def add_token(request: Request, service: Service, caller: Who, body: _NewToken) -> Response:
    """The first token closes an open service, so whoever makes it is signed in with it."""
    if not caller.name and body.role != Role.ADMIN:
        raise Error("the first token closes the service to everyone else; make it an admin's")
    _, secret = create_token(service.store, body.name, body.role)
    reply = Json({"secret": secret}, headers={"Cache-Control": "no-store"})
    return reply if caller.name else _with_cookie(request, reply, secret)


@router.post("/tokens/{id}/revoke", status_code=204, **needs(Role.ADMIN))
def revoke(service: Service, id: str) -> None:
    revoke_token(service.store, id)


def _with_cookie(request: Request, reply: Response, secret: str) -> Response:
    """Lax, so that a link in a chat opens signed in. An empty secret deletes the cookie."""
    # Behind a TLS proxy, only the browser knows the scheme.
    secure = request.headers.get("origin", request.url.scheme).startswith("https")
    seconds = _COOKIE_SECONDS if secret else 0
    reply.set_cookie(COOKIE, secret, seconds, secure=secure, httponly=True, samesite="lax")
    return reply
