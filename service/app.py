"""The HTTP API. It only reads and writes tables and files; other processes run the jobs."""

import threading
from importlib.metadata import version
from typing import Any

import anyio
from fastapi import FastAPI

from tunewell.database.sql import SqlStore
from tunewell.service.api import schemas
from tunewell.service.api.access import Gate
from tunewell.service.api.metrics import Metrics, observed
from tunewell.service.api.prefix import under_prefix
from tunewell.service.api.replies import Json, explain_failures
from tunewell.service.api.routes import jobs, misses, models, records, status
from tunewell.service.api.routing import ServiceState
from tunewell.service.dashboard.mount import add_dashboard
from tunewell.service.settings import Settings
from tunewell.service.storage.blobs import Blobs
from tunewell.service.storage.identity import identify_database

_PARSERS = 2
_DESCRIPTION = (
    "Tune and compile jobs, and a team's database of measured schedules. An operation's `x-role` "
    "is the least role that its token must have."
)


class _App(FastAPI):
    def openapi(self) -> dict[str, Any]:
        schema = super().openapi()
        schema["components"]["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
        # FastAPI drops every null from examples, and a workload needs its own.
        for name, component in schema["components"]["schemas"].items():
            if "examples" in component:
                component.update(getattr(schemas, name).model_config["json_schema_extra"])
        return schema


def create_app(
    settings: Settings,
    store: SqlStore,
    *,
    stopping: threading.Event | None = None,
    worker_token: str | None = None,
) -> FastAPI:
    """Setting `stopping` ends the event streams. `worker_token` is a secret with the role write."""
    gate = Gate(store, identify_database(store, settings.db), worker_token)
    metrics = Metrics(store)
    app = _App(
        title="Tunewell",
        version=version("tunewell"),
        description=_DESCRIPTION,
        openapi_url=None,  # Ours is a route like any other. FastAPI's pages load from a CDN.
        redirect_slashes=False,
        default_response_class=Json,
        generate_unique_id_function=lambda route: route.name,
        separate_input_output_schemas=False,
    )
    blobs, parsers = Blobs(settings.data), anyio.CapacityLimiter(_PARSERS)
    stopping = stopping or threading.Event()
    app.state.parts = ServiceState(settings, store, blobs, gate, metrics, parsers, stopping)
    for routes in (models, jobs, misses, records, status):
        app.include_router(routes.router)
    explain_failures(app)
    add_dashboard(app, store)
    app.add_middleware(observed, metrics)
    if settings.prefix:
        app.servers = [{"url": settings.prefix}]
        app.add_middleware(under_prefix, settings.prefix)
    return app
