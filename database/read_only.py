"""Reading a SQLite file that this user may not write, while its owner may.

Readers and writers keep out of each other's way through the files of the write-ahead log, which
exist only while someone has the database open. A guest must not make them: it may be unable to, or
the owner could not write them. So it joins the log where there is one, and otherwise reads a
private copy, which it takes again once the file has changed.
"""

import fcntl
import os
import sqlite3
import struct
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from threading import Lock
from typing import Any

import sqlalchemy as sa

# The bytes of the lock-byte page that SQLite locks for a shared lock.
_SHARED_START, _SHARED_LENGTH = 2**30 + 2, 510
# A larger copy spills into a nameless temporary file.
_COPY_IN_MEMORY_KIB = 2**17
# Two writes this close together may leave a file with the same time stamp.
_CLOCK_TICK_NS = 2 * 10**9

# Closing any descriptor of a file drops the process's POSIX locks on it, so these stay open.
_descriptors: dict[Path, int] = {}
_descriptors_lock = Lock()


class _Copy(sqlite3.Connection):
    """`state` is that of its source, or None if that may change unnoticed."""

    state: tuple[int, ...] | None


def guest_engine(path: Path, timeout: float) -> sa.Engine:
    def check_out(connection: sqlite3.Connection, record: Any, _: object) -> None:
        used, record.info["used"] = record.info.get("used"), True
        if used and not (isinstance(connection, _Copy) and _is_current(connection.state, path)):
            raise sa.exc.DisconnectionError  # The pool then makes a new one.

    def check_in(connection: sqlite3.Connection | None, record: Any) -> None:
        # The owner can fold the log into the file only if it is the last to close it.
        if connection is not None and not isinstance(connection, _Copy):
            record.invalidate()

    url = sa.URL.create("sqlite", database=str(path))
    engine = sa.create_engine(url, creator=lambda: _connect(path, timeout), poolclass=sa.QueuePool)
    sa.event.listen(engine, "checkout", check_out)
    sa.event.listen(engine, "checkin", check_in)
    return engine


def has_log(path: Path) -> bool:
    """Whether a SQLite file has a write-ahead log: it is open, or its writer was killed."""
    try:
        # A writer makes the log first, and its index before it writes anything.
        return os.path.getsize(f"{path}-wal") > 0 or os.path.exists(f"{path}-shm")
    except OSError:
        return False


def _connect(path: Path, timeout: float) -> sqlite3.Connection:
    deadline = time.monotonic() + timeout
    while time.monotonic() < deadline:
        try:
            with _keeping_log(path):
                if connection := _joined(path, timeout) if has_log(path) else _copied(path):
                    return connection
        except BlockingIOError:
            pass  # The owner is folding the log into the file.
        except OSError as error:
            raise sqlite3.OperationalError(error.strerror) from None
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode != sqlite3.SQLITE_READONLY_RECOVERY:
                raise
        time.sleep(0.01)
    raise sqlite3.OperationalError("another process keeps it locked")


def _joined(path: Path, timeout: float) -> sqlite3.Connection:
    with ExitStack() as on_failure:
        connection = sqlite3.connect(
            f"{path.as_uri()}?mode=ro", timeout, uri=True, isolation_level=None
        )
        on_failure.callback(connection.close)
        connection.execute("PRAGMA schema_version").fetchall()  # From here on it has its own lock.
        on_failure.pop_all()
        return connection


def _copied(path: Path) -> _Copy | None:
    """None if a writer came meanwhile."""
    state, started = _state(path), time.time_ns()
    copy = sqlite3.connect("", factory=_Copy, isolation_level=None, check_same_thread=False)
    with ExitStack() as on_failure:
        on_failure.callback(copy.close)
        copy.execute(f"PRAGMA cache_size = -{_COPY_IN_MEMORY_KIB}")
        try:
            with closing(sqlite3.connect(f"{path.as_uri()}?immutable=1", uri=True)) as source:
                source.backup(copy)
        except sqlite3.DatabaseError:
            if _is_current(state, path):
                raise
        if not _is_current(state, path):
            return None
        copy.state = state if abs(started - state[-1]) > _CLOCK_TICK_NS else None
        on_failure.pop_all()
        return copy


def _state(path: Path) -> tuple[int, ...]:
    status = path.stat()
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def _is_current(state: tuple[int, ...] | None, path: Path) -> bool:
    return not has_log(path) and path.exists() and state == _state(path)


@contextmanager
def _keeping_log(path: Path) -> Iterator[None]:
    """Hold SQLite's shared lock, under which a log may appear but none is deleted."""

    def lock(kind: int) -> None:
        span = struct.pack("hhqqi4x", kind, os.SEEK_SET, _SHARED_START, _SHARED_LENGTH, 0)
        fcntl.fcntl(_descriptors[path], fcntl.F_OFD_SETLK, span)

    with _descriptors_lock:
        if path in _descriptors and not os.path.samestat(os.fstat(_descriptors[path]), path.stat()):
            os.close(_descriptors.pop(path))
        if path not in _descriptors:
            _descriptors[path] = os.open(path, os.O_RDONLY)
        lock(fcntl.F_RDLCK)
        try:
            yield
        finally:
            lock(fcntl.F_UNLCK)


def _after_fork() -> None:
    """A child shares its parent's locks through these descriptors, and has none of its own yet."""
    global _descriptors_lock
    _descriptors_lock = Lock()
    while _descriptors:
        os.close(_descriptors.popitem()[1])


os.register_at_fork(after_in_child=_after_fork)
