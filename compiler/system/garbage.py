"""Python's search for cycles of garbage, which would take a fifth of a compile's time."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

_THRESHOLD = 100_000


@contextmanager
def collecting_rarely() -> Iterator[None]:
    """A compile makes millions of objects and few cycles. Of several that overlap, the first
    restores the program's own setting."""
    usual = gc.get_threshold()
    if is_first := 0 < usual[0] < _THRESHOLD:
        gc.set_threshold(_THRESHOLD)
    try:
        yield
    finally:
        if is_first:
            gc.set_threshold(*usual)
