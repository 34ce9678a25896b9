"""JSON replies, and the one shape that every failure takes."""

import errno
import logging
from collections.abc import Iterable, Mapping
from typing import Any

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from tunewell.compiler.errors import Error
from tunewell.database.codec import json_text
from tunewell.database.connection import DatabaseError
from tunewell.database.http import API_HEADER, API_VERSION
from tunewell.service import errors

HEADERS = {
    API_HEADER: API_VERSION,
    "X-Content-Type-Options": "nosniff",
    "Content-Security-Policy": "default-src 'none'; frame-ancestors 'none'",
}
_STATUSES = {
    errors.Malformed: 400,
    errors.Unauthorised: 401,
    errors.Forbidden: 403,
    errors.NotFound: 404,
    errors.Conflict: 409,
    errors.TooLarge: 413,
    errors.WrongType: 415,
    errors.Overloaded: 429,
}
_ADVICE = {
    401: {"WWW-Authenticate": "Bearer"},
    429: {"Retry-After": "60"},
    503: {"Retry-After": "5"},
}
_MAX_DETAIL = 2000
_FAULTS_SHOWN = 5

_log = logging.getLogger(__name__)


class Json(JSONResponse):
    """In ASCII, since names that users chose may hold what UTF-8 cannot."""

    def render(self, content: Any) -> bytes:
        return json_text(content).encode()


def explain_failures(app: FastAPI) -> None:
    # Starlette answers for the kinds that are named, and also logs any other.
    for kind in (Error, RequestValidationError, HTTPException, ClientDisconnect, Exception):
        app.add_exception_handler(kind, _failure)


def describe_faults(faults: Iterable[Mapping[str, Any]]) -> str:
    """Pydantic's findings, without the input, which may be large."""
    lines = [f"{'.'.join(str(p)[:64] for p in fault['loc'])}: {fault['msg']}" for fault in faults]
    more = f"; and {len(lines) - _FAULTS_SHOWN} more" if len(lines) > _FAULTS_SHOWN else ""
    return "; ".join(lines[:_FAULTS_SHOWN]) + more


async def _failure(request: Request, error: Exception) -> Json:
    headers = dict(HEADERS)
    match error:
        case DatabaseError():
            # The cause names hosts and paths, and the caller may have no token.
            _log.warning("the database failed", extra={"cause": str(error)})
            status, detail = 503, "the service's database cannot be used; try again, or see its log"
        case Error():
            fitting = (code for kind, code in _STATUSES.items() if isinstance(error, kind))
            status, detail = next(fitting, 422), str(error)
        case RequestValidationError():
            status, detail = 422, describe_faults(error.errors())
        case HTTPException():
            status, detail = error.status_code, f"{error.detail}; see /openapi.json"
            headers |= error.headers or {}
        case ClientDisconnect():
            status, detail = 400, "the body was cut short; send it again"
        case OSError(errno=errno.ENOSPC | errno.EDQUOT):
            status, detail = 507, "the service's disk is full; delete models, or add space"
        case _:
            status, detail = 500, "the service has a fault; see its log"
    return Json({"detail": detail[:_MAX_DETAIL]}, status, headers | _ADVICE.get(status, {}))
