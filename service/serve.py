"""The server: the API, the coordinator of jobs, and workers of its own."""

import gc
import logging
import socket
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from threading import Event, Thread

import uvicorn
from fastapi import FastAPI

from tunewell.compiler.errors import Error
from tunewell.database import keyring, open_sql
from tunewell.service.app import create_app
from tunewell.service.connections import impatient_protocol
from tunewell.service.jobs.coordinator import coordinator
from tunewell.service.local_workers import local_workers
from tunewell.service.settings import Settings
from tunewell.service.storage.data_folder import check_before_creating, claiming_folder
from tunewell.service.storage.own_token import OwnToken, own_token
from tunewell.service.storage.tokens import new_secret

_log = logging.getLogger(__name__)
_REQUEST_GRACE_SECONDS = 5
# How this machine reaches a socket that listens on all of its addresses.
_FROM_HERE = {"0.0.0.0": "127.0.0.1", "::": "::1"}


@dataclass(frozen=True, slots=True)
class Running:
    """`token` is None where the team makes its tokens itself."""

    url: str
    token: OwnToken | None


@contextmanager
def running_server(settings: Settings, host: str, port: int, workers: int) -> Iterator[Running]:
    """A server that has started. Port 0 takes a free one."""
    stopping, token = Event(), new_secret()
    with ExitStack() as stack:
        listener = stack.enter_context(_listen(host, port))
        host, port = listener.getsockname()[:2]
        host = _FROM_HERE.get(host, host)
        url = f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
        check_before_creating(settings)
        store = stack.enter_context(open_sql(settings.db))
        with claiming_folder(settings, store):
            app = create_app(settings, store, stopping=stopping, worker_token=token)
            stack.enter_context(coordinator(settings, store))
            own = own_token(store)
        if own:
            stack.enter_context(keyring.announced(host, port, own.id))
        # uvicorn closes the socket that it gets, and the port must outlast its announcement.
        stack.enter_context(
            _answering(app, stack.enter_context(listener.dup()), stopping, settings)
        )
        stack.enter_context(local_workers(workers, settings, url, token))
        # Otherwise each full collection walks all that was imported, and stalls a request 100 ms.
        gc.freeze()
        _log.info(
            "serving",
            extra={"url": url, "database": store.connector.location, "data": settings.data},
        )
        yield Running(url + settings.prefix, own)


def _listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family)
    except (OSError, TypeError) as error:  # A name that IDNA cannot encode is a TypeError.
        cause = str(getattr(error, "strerror", error)).partition(" (while")[0]
        raise Error(
            f"cannot listen on {host} port {port}: {cause}; give a free --port, and an address "
            "of this machine as --host"
        ) from None
    # Connections inherit this. asyncio sets it only on sockets that it made itself, and without
    # it each reply's body would wait 40 ms for its headers to be acknowledged.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


@contextmanager
def _answering(
    app: FastAPI, listener: socket.socket, stopping: Event, settings: Settings
) -> Iterator[None]:
    """uvicorn has a thread of its own, so that it leaves the signals to the process."""
    config = uvicorn.Config(
        app,
        http=impatient_protocol(settings.stall_seconds),
        log_config=None,
        timeout_graceful_shutdown=_REQUEST_GRACE_SECONDS,
    )
    server = uvicorn.Server(config)
    thread = Thread(target=server.run, args=([listener],), name="http")
    thread.start()
    try:
        while not server.started:
            thread.join(0.02)
            if not thread.is_alive():
                raise RuntimeError("the HTTP server ended while it was starting")
        yield
    finally:
        stopping.set()
        server.should_exit = True
        thread.join()
