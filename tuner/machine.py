"""Taking turns with other tunes on this machine, whoever runs them."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from tunewell.compiler.errors import Error
from tunewell.compiler.process import OutOfTime

# Not the temporary folder of `tempfile`, which may differ from user to user.
MACHINE_LOCK = Path("/tmp/tunewell-measure.lock")
_POLL_SECONDS = 0.005
_NOTICE_SECONDS = 0.5


@contextmanager
def take_turn(path: Path, deadline: float, waiting: Callable[[], None]) -> Iterator[None]:
    """Hold the machine. `waiting` is called now and then while someone else has it.

    The next in line holds a second lock, so a tune that has just had its turn cannot take the
    next one too.
    """
    machine, line = (FileLock(name, mode=0o666) for name in (path, path.with_suffix(".next")))
    try:
        try:
            for lock in (line, machine):
                _acquire(lock, deadline, waiting)
        finally:
            line.release()
        yield
    finally:
        machine.release()


def _acquire(lock: FileLock, deadline: float, waiting: Callable[[], None]) -> None:
    patience = 0.0
    while (left := deadline - time.monotonic()) > 0:
        try:
            lock.acquire(timeout=min(patience, left), poll_interval=_POLL_SECONDS)
            return
        except Timeout:
            waiting()
            patience = _NOTICE_SECONDS
        except OSError as error:
            raise Error(
                f"cannot lock {lock.lock_file}, where tunes on this machine take turns: "
                f"{error.strerror}; make it writable for all users, or remove it"
            ) from None
    raise OutOfTime
