"""Serving under a path, such as /tunewell."""

from starlette.types import ASGIApp, Receive, Scope, Send


def under_prefix(app: ASGIApp, prefix: str) -> ASGIApp:
    """Links and cookies get the prefix. A request may come with it or without, since some proxies
    strip it, and workers on the server's own network need none."""

    async def route(scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http":
            path = scope["path"]
            own = path.removeprefix(prefix) if f"{path}/".startswith(f"{prefix}/") else path
            scope = {**scope, "root_path": prefix, "path": prefix + (own or "/")}
        await app(scope, receive, send)

    return route
