"""A worker's part: it runs one round and one compile at a time, each in a child."""

import platform
import secrets
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress

from tunewell.compiler.host import host_target
from tunewell.database.http import Client, Unavailable
from tunewell.database.sql import SqlStore
from tunewell.service.jobs.executor import executor
from tunewell.service.jobs.presence import Identity
from tunewell.service.jobs.workflows import COMPILE_QUEUE, Link, round_queue
from tunewell.service.settings import Settings


@contextmanager
def worker(settings: Settings, store: SqlStore, server: str) -> Iterator[Identity]:
    """Its token is $TUNEWELL_TOKEN. The server may be down: only compiling needs it."""
    # An empty batch stores nothing, and takes the role that sending a program does.
    with closing(Client(server)) as client, suppress(Unavailable):
        client.call("POST", "/v1/records", {"workloads": [], "records": []})
    target = host_target()
    me = Identity(f"worker-{secrets.token_hex(6)}", platform.node(), target)
    with executor(
        settings, store, me, {round_queue(target): 1, COMPILE_QUEUE: 1}, Link(me.id, server)
    ):
        yield me
