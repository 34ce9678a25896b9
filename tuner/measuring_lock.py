"""Taking turns with other tunes on this machine, whoever runs them."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from threading import Timer

from filelock import FileLock, Timeout

from tunewell.compiler.errors import Error
from tunewell.compiler.system.process import OutOfTime

# Not the temporary folder of `tempfile`, which may differ from user to user.
MACHINE_LOCK = Path("/tmp/tunewell-measure.lock")
_POLL_SECONDS = 0.005
_NOTICE_SECONDS = 0.5
_IDLE_SECONDS = 1.0


class Turn:
    """`waiting` is called now and then while someone else has the machine.

    The next in line holds a second lock, so a tune that has just had its turn cannot take the
    next one too.
    """

    def __init__(self, path: Path, deadline: float, waiting: Callable[[], None]) -> None:
        self._deadline, self._waiting = deadline, waiting
        self._machine, self._line = (
            FileLock(name, mode=0o666, thread_local=False)
            for name in (path, path.with_suffix(".next"))
        )

    def take(self) -> None:
        """Wait for the machine, unless this turn still has it."""
        patience = 0.0
        try:
            while not self._machine.is_locked:
                if (left := self._deadline - time.monotonic()) <= 0:
                    raise OutOfTime
                if not all(_hold(k, min(patience, left)) for k in (self._line, self._machine)):
                    with self.idle():
                        self._waiting()
                    patience = _NOTICE_SECONDS
        finally:
            self._line.release()

    def release(self) -> None:
        self._machine.release()
        self._line.release()

    @contextmanager
    def idle(self) -> Iterator[None]:
        """For a call that may stall, as one to a database does. If it lasts, others get the
        machine, so `take` it again before measuring."""
        timer = Timer(_IDLE_SECONDS, self.release)
        timer.daemon = True
        timer.start()
        try:
            yield
        finally:
            timer.cancel()
            timer.join()


@contextmanager
def take_turn(path: Path, deadline: float, waiting: Callable[[], None]) -> Iterator[Turn]:
    """Hold the machine."""
    turn = Turn(path, deadline, waiting)
    try:
        turn.take()
        yield turn
    finally:
        turn.release()


def _hold(lock: FileLock, seconds: float) -> bool:
    try:
        if not lock.is_locked:
            lock.acquire(timeout=seconds, poll_interval=_POLL_SECONDS)
    except Timeout:
        return False
    except OSError as error:
        raise Error(
            f"cannot lock {lock.lock_file}, where tunes on this machine take turns: "
            f"{error.strerror}; make it writable for all users, or remove it"
        ) from None
    return True
