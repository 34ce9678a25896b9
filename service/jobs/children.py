"""Running a job's work in a child process: the parent's side, and what the children share."""

import asyncio
import math
import time
import warnings
from collections.abc import Awaitable, Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from typing import TypeAlias, TypeVar

from tunewell.compiler.records.record import Record
from tunewell.compiler.records.workload import Workload
from tunewell.compiler.system.process import Child, Message
from tunewell.database.connection import DatabaseError, ReadOnlyError
from tunewell.database.http import Unavailable
from tunewell.database.sql import SqlStore
from tunewell.service.errors import explaining_child
from tunewell.service.jobs.store import announce
from tunewell.service.settings import Settings, variable

T = TypeVar("T")
ChildCall: TypeAlias = Callable[[str, Message], Awaitable[Message]]

_RETRY_SECONDS = 1
_MAX_WARNINGS = 100


@contextmanager
def job_child(module: str, doing: str) -> Iterator[ChildCall]:
    """Calls to a child, which starts at the first and is killed on leaving, even in mid-call."""
    child = Child(module)

    def call(verb: str, request: Message) -> Message:
        with explaining_child(doing, variable("compile_seconds")):
            return child.call(verb, request, math.inf, math.inf)

    with ThreadPoolExecutor(1) as thread:
        try:
            yield lambda verb, request: asyncio.wrap_future(thread.submit(call, verb, request))
        finally:
            child.retire()
            thread.submit(child.close)


class SigningStore(SqlStore):
    """Commits in an author's name, and keeps a batch until the database is back."""

    def __init__(self, store: SqlStore, settings: Settings, author: str) -> None:
        super().__init__(store.connector)
        self._settings, self._author = settings, author

    def commit(self, workloads: Sequence[Workload], records: Sequence[Record]) -> None:
        signed = [replace(record, author=self._author or record.author) for record in records]
        commit = super().commit
        patiently(self._settings, lambda: commit(workloads, signed))


def patiently(settings: Settings, action: Callable[[], T]) -> T:
    """Try again while the database or the server is down, as during a restart."""
    deadline = math.inf
    while True:
        try:
            return action()
        except (DatabaseError, Unavailable) as error:
            deadline = min(deadline, time.monotonic() + settings.worker_wait_seconds)
            if isinstance(error, ReadOnlyError) or time.monotonic() >= deadline:
                raise
            time.sleep(_RETRY_SECONDS)


@contextmanager
def warnings_as_events(store: SqlStore, job: str) -> Iterator[None]:
    with warnings.catch_warnings(record=True) as caught:
        yield
    for warning in caught[:_MAX_WARNINGS]:
        announce(store, job, "warning", {"message": str(warning.message)})
