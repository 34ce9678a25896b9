"""Errors that a user can cause. Any other exception is a fault in Tunewell."""

from collections.abc import Iterator
from contextlib import contextmanager


class Error(Exception):
    """Something that the user can mend. The message names the cause and the remedy."""


class ScheduleError(Error):
    """A schedule primitive, or a whole trace, was refused."""


class OutOfRange(Error):
    """A run met an index outside its tensor."""


@contextmanager
def naming(place: str) -> Iterator[None]:
    """Put `place` in front of the message of any `Error` raised inside."""
    try:
        yield
    except Error as error:
        error.args = (f"{place}: {error}",)
        raise
