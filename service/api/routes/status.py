"""The service itself."""

import anyio
from fastapi import Request
from fastapi.responses import Response
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest

from tunewell.database.connection import DatabaseError
from tunewell.service.api import schemas
from tunewell.service.api.replies import Json
from tunewell.service.api.routing import Service, Who, gives, needs, new_router
from tunewell.service.storage.identity import check_commits
from tunewell.service.storage.tokens import Role

router = new_router("service")

_HEALTH_SECONDS = 5


@router.get("/healthz", **needs(None))
async def health(request: Request, service: Service) -> schemas.Health:
    """Whether the server answers, and its database takes a commit."""
    with anyio.move_on_after(_HEALTH_SECONDS) as waiting:
        await anyio.to_thread.run_sync(check_commits, service.store, abandon_on_cancel=True)
    if waiting.cancelled_caught:
        raise DatabaseError(f"a commit took over {_HEALTH_SECONDS} s")
    return schemas.Health(status="ok", version=request.app.version)


@router.get(
    "/metrics", response_class=Response, **needs(Role.RECORDS, responses=gives("text/plain"))
)
def metrics(service: Service) -> Response:
    """In Prometheus's text format."""
    text = generate_latest(service.metrics.registry)
    return Response(text, media_type=CONTENT_TYPE_PLAIN_0_0_4)


@router.get("/openapi.json", **needs(None))
def openapi(request: Request) -> Json:
    """This schema."""
    return Json(request.app.openapi())


@router.get("/v1/me", response_model=schemas.Caller, **needs(Role.RECORDS))
def get_caller(caller: Who) -> object:
    """The token's name and role."""
    return caller
