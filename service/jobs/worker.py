"""A worker's part: it runs one workflow of each of its queues at a time, each in a child."""

import os
import platform
import secrets
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress

from tunewell.compiler.errors import Error
from tunewell.compiler.target.host import host_target
from tunewell.database.http import Client, Unavailable
from tunewell.database.sql import SqlStore
from tunewell.service.jobs.executor import executor
from tunewell.service.jobs.presence import Identity, beat, leave
from tunewell.service.jobs.workflows import COMPILE_QUEUE, Link, measuring_queue, shard_queue
from tunewell.service.settings import Settings, variable
from tunewell.service.storage.data_folder import check_folder

_CHECK_SECONDS = 60


@contextmanager
def worker(settings: Settings, store: SqlStore, server: str) -> Iterator[Identity]:
    """Its token is a `Client`'s. The server may be down: only compiling needs it."""
    if os.environ.get(variable("data")):  # It keeps no files there, but one of the two is mistaken.
        check_folder(settings, store)
    target = host_target()
    me = Identity(f"worker-{secrets.token_hex(6)}", platform.node(), target)
    with closing(Client(server)) as client, suppress(Unavailable):
        # An empty batch stores nothing, and takes the role that sending a program does.
        client.call("POST", "/v1/records", {"workloads": [], "records": []})
        _check_database(store, client, me)
    queues = {(own := shard_queue(target)): 1, measuring_queue(own): 1, COMPILE_QUEUE: 1}
    with executor(settings, store, me, queues, Link(me.id, server)):
        yield me


def _check_database(store: SqlStore, client: Client, me: Identity) -> None:
    """On another database than the server's, a worker would idle for ever."""
    beat(store, me, _CHECK_SECONDS)
    try:
        place: dict[str, str] = {}
        while True:
            page = client.call("GET", "/v1/workers", params=place)
            if any(each["id"] == me.id for each in page["items"]):
                return
            if not page["next"]:
                raise Error(
                    f"the database {store.connector.location} is not that of the service at "
                    f"{client.url}; give both the same --db"
                )
            place = {"cursor": page["next"]}
    finally:
        leave(store, me)
