"""How a server or a worker comes to its end."""

import logging
import os
import signal
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NoReturn

STOP_SECONDS = 20

_log = logging.getLogger(__name__)
_SIGNALS = (signal.SIGTERM, signal.SIGINT)


class _Stop(BaseException):
    """Like KeyboardInterrupt, it gets past `except Exception`."""


@contextmanager
def stopped_by_signals() -> Iterator[None]:
    """SIGTERM or Ctrl-C unwinds the block, even one that is still starting, and is no failure."""
    for number in _SIGNALS:
        signal.signal(number, _stop)
    try:
        yield
    except _Stop:
        _log.info("stopped")


def wait_for_signal() -> NoReturn:
    while True:
        # Handlers run only in this thread, and a signal that another one gets does not wake it.
        time.sleep(0.2)


def stop_with_parent() -> None:
    """Take the end of standard input, a pipe that only the parent holds, as SIGTERM."""

    def watch() -> None:
        os.read(sys.stdin.fileno(), 1)
        os.kill(os.getpid(), signal.SIGTERM)

    threading.Thread(target=watch, daemon=True).start()


def _stop(*_: object) -> NoReturn:
    for number in _SIGNALS:
        signal.signal(number, lambda *_: None)  # A second one must not break off the clean-up.
    # SIGALRM ends a clean-up that hangs, say on a lost database. Jobs survive that too.
    signal.alarm(STOP_SECONDS)
    raise _Stop
