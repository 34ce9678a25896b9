"""Templates to replies. Jinja escapes every value, and the policy allows no inline code."""

from http import HTTPStatus
from pathlib import Path
from urllib.parse import urlencode

from fastapi import Request
from fastapi.responses import HTMLResponse, Response
from jinja2 import Environment, FileSystemLoader, StrictUndefined, pass_context
from jinja2.runtime import Context

from tunewell.compiler.records.workload import dims_of
from tunewell.service.api.replies import HEADERS
from tunewell.service.dashboard.assets import asset_url
from tunewell.service.dashboard.formats import FILTERS
from tunewell.service.dashboard.syntax import highlight
from tunewell.service.storage.tokens import is_last_admin

_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
    "form-action 'self'; base-uri 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'"
)
_HEADERS = HEADERS | {
    "Content-Security-Policy": _POLICY,
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",
}


def render(request: Request, template: str, status: int = 200, /, **values: object) -> Response:
    html = _TEMPLATES.get_template(f"{template}.html").render(
        request=request,
        root=request.app.state.parts.settings.prefix,
        user=getattr(request.state, "caller", None),
        csrf=request.app.state.parts.gate.csrf_token(request.headers),
        status=HTTPStatus(status),
        **values,
    )
    # A name that a user chose may hold half of a surrogate pair.
    return HTMLResponse(html.encode(errors="replace"), status, _HEADERS)


@pass_context
def _here(context: Context, **changes: object) -> str:
    """This page's address with some parameters changed. None drops one."""
    request: Request = context["request"]
    query = {name: value for name, value in {**request.query_params, **changes}.items() if value}
    return f"{request.url.path}?{urlencode(query)}".removesuffix("?")


_TEMPLATES = Environment(
    loader=FileSystemLoader(Path(__file__).with_name("templates")),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_TEMPLATES.filters.update(FILTERS, highlight=highlight)
_TEMPLATES.globals.update(asset=asset_url, here=_here, dims_of=dims_of, is_last_admin=is_last_admin)
