"""What every route has: its role, its caller, and the parts of the service."""

import threading
from collections.abc import Callable, Coroutine, Iterable
from dataclasses import dataclass
from typing import Annotated, Any, TypeVar

import anyio
from fastapi import APIRouter, Depends, Query, Request, Response
from fastapi.routing import APIRoute
from starlette.concurrency import run_in_threadpool

from tunewell.database.browse import CursorError, Page
from tunewell.database.sql import SqlStore
from tunewell.service.api.access import Caller, Gate
from tunewell.service.api.bodies import read_json
from tunewell.service.api.metrics import Metrics
from tunewell.service.api.schemas import Failure
from tunewell.service.settings import Settings
from tunewell.service.storage.blobs import Blobs
from tunewell.service.storage.tokens import Role

MAX_PAGE = 1000
_MEANINGS = {
    400: "The body is cut short, is not JSON, or nests too deep",
    401: "The token is missing, unknown or revoked",
    403: "The token's role is too low, or the request comes from another site",
    404: "Nothing has this id",
    409: "It is in no state for this",
    413: "The body or its batch is over a limit",
    415: "The body is not declared as JSON",
    422: "A parameter or a field is not valid",
    429: "Too many jobs are queued",
    503: "The database cannot be used",
    507: "The disk is full",
}
JSON_BODY = (400, 413, 415)

T = TypeVar("T")


@dataclass(frozen=True, slots=True)
class ServiceState:
    """`parsers` bounds the models that are parsed at once. `stopping` ends event streams."""

    settings: Settings
    store: SqlStore
    blobs: Blobs
    gate: Gate
    metrics: Metrics
    parsers: anyio.CapacityLimiter
    stopping: threading.Event


def needs(role: Role | None, *statuses: int, **openapi: Any) -> dict[str, Any]:
    """A route's options: its role, or None for a public one, and its own ways to fail."""
    failures = sorted({403, 503, *((401, 422) if role else ()), *statuses})
    security: list[dict[str, list[str]]] = [{"token": []}] if role else []
    return {
        "responses": {
            code: {"model": Failure, "description": _MEANINGS[code]} for code in failures
        },
        "openapi_extra": {"x-role": role, "security": security, **openapi},
    }


def gives(media_type: str, **description: object) -> dict[str, Any]:
    """The `responses` of a route that answers with no JSON.

    Its `response_class` must be `Response`, or FastAPI gives its failures that class's type.
    """
    return {"200": {"content": {media_type: description}}}


class _ReadRequest(Request):
    """Hands FastAPI a body that has been read within the limits."""

    def __init__(self, request: Request, body: bytes, data: Any) -> None:
        super().__init__(request.scope, request.receive)
        self._body, self._data = body, data

    async def json(self) -> Any:
        return self._data


class _GuardedRoute(APIRoute):
    """FastAPI reads a body before it runs any dependency, so access cannot be one."""

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        assert self.openapi_extra, f"{self.path} must say what it needs"
        role, handle = self.openapi_extra["x-role"], super().get_route_handler()

        async def guarded(request: Request) -> Response:
            parts = await _parts(request)
            if role:
                asked = request.headers, request.method
                request.state.caller = await run_in_threadpool(parts.gate.identify, *asked)
                request.state.caller.require(role)
            if self.body_field:
                request = _ReadRequest(request, *await read_json(request, parts.settings))
            return await handle(request)

        return guarded


def new_router(tag: str) -> APIRouter:
    return APIRouter(route_class=_GuardedRoute, tags=[tag])


def page_of(items: Iterable[T], id: Callable[[T], str], limit: int, cursor: str | None) -> Page[T]:
    """A page of a list that is short enough to read whole."""
    try:
        after = bytes.fromhex(cursor or "").decode()
    except ValueError:
        raise CursorError from None
    rest = sorted((item for item in items if id(item) > after), key=id)
    return Page(rest[:limit], id(rest[limit - 1]).encode().hex() if len(rest) > limit else None)


async def _parts(request: Request) -> ServiceState:
    parts: ServiceState = request.app.state.parts
    return parts


async def _caller(request: Request) -> Caller:
    caller: Caller = request.state.caller
    return caller


Service = Annotated[ServiceState, Depends(_parts)]
Who = Annotated[Caller, Depends(_caller)]
Limit = Annotated[int, Query(ge=1, le=MAX_PAGE, description="The most items in the page")]
Cursor = Annotated[str | None, Query(description="The `next` of the page before")]
