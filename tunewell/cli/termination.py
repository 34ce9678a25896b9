"""Letting a command that is told to end remove its unfinished files first."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager


class _Terminated(BaseException):
    """Like KeyboardInterrupt, it gets past `except Exception`."""


@contextmanager
def unwinding_on_signals() -> Iterator[None]:
    """SIGTERM and SIGHUP unwind the block, and then end the process as they would have."""
    fatal = [n for n in (signal.SIGTERM, signal.SIGHUP) if signal.getsignal(n) == signal.SIG_DFL]
    received: list[int] = []

    def unwind(number: int, _: object) -> None:
        received.append(number)
        if len(received) == 1:  # `timeout` sends its signal twice.
            raise _Terminated

    for number in fatal:
        signal.signal(number, unwind)
    try:
        yield
    finally:
        for number in fatal:
            signal.signal(number, signal.SIG_DFL)
        if received:
            signal.raise_signal(received[0])
