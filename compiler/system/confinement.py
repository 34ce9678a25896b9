"""A child process's limits on its own memory and time."""

import math
import resource
import signal
from collections.abc import Iterator
from contextlib import contextmanager


def limit_memory(nbytes: int) -> None:
    """From now on this process and each of its children keep to it, or to a lower limit."""
    limits = {nbytes, *resource.getrlimit(resource.RLIMIT_DATA)} - {resource.RLIM_INFINITY}
    resource.setrlimit(resource.RLIMIT_DATA, (min(limits),) * 2)


@contextmanager
def time_limit(seconds: float) -> Iterator[None]:
    """The kernel ends this process after so long, wherever it is stuck."""
    signal.alarm(min(math.ceil(seconds), 2**31 - 1))
    try:
        yield
    finally:
        signal.alarm(0)
