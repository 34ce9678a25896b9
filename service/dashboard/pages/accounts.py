"""Signing in and out, and the admins' page of tokens."""

from fastapi import Request
from fastapi.responses import Response
from pydantic import BaseModel

from tunewell.service.api.access import bearer_secret
from tunewell.service.api.replies import Json
from tunewell.service.api.routing import Service, needs, new_router
from tunewell.service.dashboard.rendering import render
from tunewell.service.errors import Unauthorised
from tunewell.service.storage.sessions import SESSION_SECONDS, end_session, start_session
from tunewell.service.storage.tokens import (
    MAX_NAME,
    Role,
    create_token,
    find_token,
    list_tokens,
    revoke_token,
)

router = new_router("dashboard")

# A browser may still hold this one from release 0.1, with a token in it for every port to read.
_TOKEN_COOKIE = "tunewell_token"


class _NewToken(BaseModel):
    name: str
    role: Role


@router.post("/sign-in", **needs(Role.READ))
def sign_in(request: Request, service: Service) -> Response:
    """The token comes as a header, which no other site's page can send here."""
    if not (token := find_token(service.store, bearer_secret(request.headers))):
        raise Unauthorised("signing in takes a token; send it as Authorization: Bearer TOKEN")
    return _replace_session(request, service, start_session(service.store, token))


@router.post("/sign-out", **needs(Role.READ))
def sign_out(request: Request, service: Service) -> Response:
    return _replace_session(request, service, "")


@router.get("/tokens", **needs(Role.ADMIN))
def tokens_page(request: Request, service: Service) -> Response:
    return render(request, "tokens", tokens=list_tokens(service.store), max_name=MAX_NAME)


@router.post("/tokens", **needs(Role.ADMIN))
def add_token(service: Service, body: _NewToken) -> Response:
    _, secret = create_token(service.store, body.name, body.role)
    return Json({"secret": secret}, headers={"Cache-Control": "no-store"})


@router.post("/tokens/{id}/revoke", status_code=204, **needs(Role.ADMIN))
def revoke(service: Service, id: str) -> None:
    revoke_token(service.store, id, keep_an_admin=True)


def _replace_session(request: Request, service: Service, id: str) -> Response:
    """The cookie is Lax, so that a link in a chat opens signed in. An empty id deletes it."""
    if old := service.gate.session(request.headers):
        end_session(service.store, old)
    # Behind a TLS proxy, only the browser knows the scheme.
    secure = request.headers.get("origin", request.url.scheme).startswith("https")
    reply, seconds = Response(status_code=204), SESSION_SECONDS if id else 0
    reply.set_cookie(
        service.gate.cookie,
        id,
        seconds,
        path=service.settings.prefix or "/",
        secure=secure,
        httponly=True,
        samesite="lax",
    )
    if _TOKEN_COOKIE in request.cookies:
        reply.delete_cookie(_TOKEN_COOKIE, secure=secure)
    return reply
