"""Running a job's work in a child process: the parent's side, and what the children share."""

import asyncio
import math
import signal
import time
import warnings
from collections.abc import Awaitable, Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import TypeAlias, TypeVar

from tunewell.compiler.errors import Error
from tunewell.compiler.system.process import Child, Crashed, Failure, Message
from tunewell.database.connection import DatabaseError, ReadOnlyError
from tunewell.database.http import Unavailable
from tunewell.database.sql import SqlStore
from tunewell.service.jobs.board import announce
from tunewell.service.settings import Settings, variable

T = TypeVar("T")
Call: TypeAlias = Callable[[str, Message], Awaitable[Message]]

_RETRY_SECONDS = 1
_MAX_WARNINGS = 100
_MEMORY_REMEDY = f"the job may need a higher {variable('job_memory_bytes')}"


@contextmanager
def job_child(module: str, doing: str) -> Iterator[Call]:
    """Calls to a child, which starts at the first and is killed on leaving, even in mid-call."""
    child = Child(module)

    def call(verb: str, request: Message) -> Message:
        try:
            return child.call(verb, request, math.inf, math.inf)
        except Failure as failure:
            raise Error(_explain(failure, doing)) from None

    with ThreadPoolExecutor(1) as thread:
        try:
            yield lambda verb, request: asyncio.wrap_future(thread.submit(call, verb, request))
        finally:
            child.retire()
            thread.submit(child.stop)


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


def _explain(failure: Failure, doing: str) -> str:
    cause = str(failure)
    if cause.startswith(f"died of {signal.strsignal(signal.SIGALRM)}"):
        return f"{doing} took too long; the job may need a higher {variable('compile_seconds')}"
    if isinstance(failure, Crashed) or cause.startswith(("MemoryError", "OSError: [Errno 12]")):
        return f"{doing} failed ({cause}); {_MEMORY_REMEDY}"
    return cause
