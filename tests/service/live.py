"""The real app on a loopback port, in a thread. It has no coordinator and no worker."""

import socket
import threading
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial

import httpx2
import uvicorn

from tests.services import wait_for
from tunewell.database import open_sql
from tunewell.database.keyring import announced
from tunewell.service.app import create_app
from tunewell.service.connections import impatient_protocol
from tunewell.service.settings import load_settings
from tunewell.service.storage.data_folder import claiming_folder
from tunewell.service.storage.own_token import own_token
from tunewell.service.storage.tokens import create_token


@dataclass
class Live:
    url: str
    app: object
    store: object
    settings: object
    secret: str
    http: httpx2.Client
    stranger: httpx2.Client

    def token(self, role, name=None):
        return create_token(self.store, name or f"{role}r", role)[1]

    def files(self):
        return sorted(path.name for path in self.settings.data.glob("*/*"))


def bearer(secret):
    return {"Authorization": f"Bearer {secret}"}


@contextmanager
def listening(app, **options):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        server = uvicorn.Server(uvicorn.Config(app, log_config=None, lifespan="off", **options))
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        try:
            wait_for(lambda: server.started, "the server to start")
            yield url
        finally:
            server.should_exit = True
            thread.join()


@contextmanager
def running(folder, db=None, *, worker_token=None, **limits):
    """As `serve` does, it makes an admin token, which `http` and this user's clients send."""
    settings = load_settings(db or str(folder / "service.db"), folder / "data")
    settings = settings.model_copy(update=limits)
    stopping = threading.Event()
    with open_sql(settings.db) as store, ExitStack() as stack:
        with claiming_folder(settings, store):
            app = create_app(settings, store, stopping=stopping, worker_token=worker_token)
        protocol = impatient_protocol(settings.stall_seconds)
        url, own = stack.enter_context(listening(app, http=protocol)), own_token(store)
        if secret := own and own.secret:  # A database that has tokens gets none.
            stack.enter_context(announced("127.0.0.1", httpx2.URL(url).port, own.id))
        client = partial(httpx2.Client, base_url=url, timeout=120, trust_env=False)
        http, stranger = map(stack.enter_context, (client(headers=bearer(secret)), client()))
        stack.callback(stopping.set)
        yield Live(url, app, store, settings, secret, http, stranger)


@contextmanager
def serving(folder):
    with running(folder) as live:
        yield live.url
