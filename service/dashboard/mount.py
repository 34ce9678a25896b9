"""Adding the dashboard to the app."""

import inspect
import json
from urllib.parse import urlencode

from fastapi import FastAPI, Request
from fastapi.responses import RedirectResponse, Response
from starlette.types import ExceptionHandler

from tunewell.database.sql import SqlStore
from tunewell.service.api.access import CSRF_HEADER
from tunewell.service.api.replies import Json
from tunewell.service.dashboard import assets
from tunewell.service.dashboard.pages import accounts, jobs, misses, overview, records, workloads
from tunewell.service.dashboard.rendering import render
from tunewell.service.dashboard.totals import Tally
from tunewell.service.dashboard.wording import for_people


def add_dashboard(app: FastAPI, store: SqlStore) -> None:
    """After the app's exception handlers, which this wraps."""
    app.state.tally = Tally(store)
    app.include_router(overview.router)
    for routes in (jobs, misses, workloads, records, accounts, assets):
        app.include_router(routes.router, include_in_schema=False)
    for kind, handler in list(app.exception_handlers.items()):
        app.add_exception_handler(kind, _for_browsers(handler))


def _for_browsers(handler: ExceptionHandler) -> ExceptionHandler:
    """A browser that navigates gets a failure as a page, or is sent to sign in. One that sent a
    form gets the same words as JSON."""

    async def handle(request: Request, error: Exception) -> Response:
        pending = handler(request, error)  # type: ignore[arg-type]
        reply = await pending if inspect.isawaitable(pending) else pending
        assert isinstance(reply, Response)
        navigates = request.method == "GET" and "text/html" in request.headers.get("accept", "")
        if not (navigates or CSRF_HEADER in request.headers):
            return reply
        detail = for_people(error, json.loads(bytes(reply.body))["detail"])
        if not navigates:
            return Json({"detail": detail}, reply.status_code)
        if reply.status_code == 401:
            place = f"{request.url.path}?{request.url.query}".removesuffix("?")
            root = request.app.state.parts.settings.prefix
            return RedirectResponse(f"{root}/?{urlencode({'next': place})}", 303)
        return render(request, "failure", reply.status_code, detail=detail)

    return handle
