"""The service itself."""

from fastapi import Request
from fastapi.responses import Response
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest

from tunewell.service.api import schemas
from tunewell.service.api.replies import Json
from tunewell.service.api.routing import Service, Who, gives, needs, new_router
from tunewell.service.storage.identity import identify_database
from tunewell.service.storage.tokens import Role

router = new_router("service")


@router.get("/healthz", **needs(None))
def health(request: Request, service: Service) -> schemas.Health:
    """Whether the server and its database answer."""
    identify_database(service.store, service.settings.db)
    return schemas.Health(status="ok", version=request.app.version)


@router.get("/metrics", response_class=Response, **needs(Role.READ, responses=gives("text/plain")))
def metrics(service: Service) -> Response:
    """In Prometheus's text format."""
    text = generate_latest(service.metrics.registry)
    return Response(text, media_type=CONTENT_TYPE_PLAIN_0_0_4)


@router.get("/openapi.json", **needs(None))
def openapi(request: Request) -> Json:
    """This schema."""
    return Json(request.app.openapi())


@router.get("/v1/me", response_model=schemas.Caller, **needs(Role.READ))
def get_caller(caller: Who) -> object:
    """The token's name and role."""
    return caller
