"""Saying where in a model an error lies."""

from collections.abc import Iterator
from contextlib import contextmanager

from tunewell.compiler.errors import Error


@contextmanager
def naming(place: str) -> Iterator[None]:
    """Put `place` in front of the message of any `Error` raised inside."""
    try:
        yield
    except Error as error:
        error.args = (f"{place}: {error}",)
        raise
