"""The scripts, styles and icon, which ship in the package."""

from functools import cache
from hashlib import sha256
from pathlib import Path

from fastapi.responses import Response

from tunewell.service.api.routing import needs, new_router
from tunewell.service.errors import NotFound

router = new_router("dashboard")

_TYPES = {".js": "text/javascript", ".css": "text/css", ".svg": "image/svg+xml"}
_FILES = {path.name: path for path in Path(__file__).with_name("static").iterdir()}


@cache
def asset_url(name: str) -> str:
    """It changes with the content, so that a browser may keep the file for good."""
    return f"/static/{name}?v={sha256(_FILES[name].read_bytes()).hexdigest()[:10]}"


@router.get("/static/{name}", **needs(None))
def get_asset(name: str) -> Response:
    if not (path := _FILES.get(name)):
        raise NotFound(f"the dashboard has no file {name[:64]!r}; reload the page")
    headers = {"Cache-Control": "max-age=31536000, immutable"}
    return Response(path.read_bytes(), 200, headers, _TYPES.get(path.suffix, "text/plain"))
