"""Errors that a user can cause. Any other exception is a fault in Tunewell."""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar

_MOST_NAMED = 3
_noted: ContextVar[list[str] | None] = ContextVar("warnings", default=None)


class Error(Exception):
    """Something that the user can mend. The message names the cause and the remedy."""


class ScheduleError(Error):
    """A schedule primitive, or a whole trace, was refused."""


class OutOfRange(Error):
    """A run met an index outside its tensor."""


class RankNeeded(Error):
    """A model does not say how many dimensions an input has."""


def warn(message: str) -> None:
    """A warning about a compile, which a cached program must give again."""
    if (noted := _noted.get()) is not None:
        noted.append(message)
    warnings.warn(message, stacklevel=3)


@contextmanager
def noting_warnings() -> Iterator[list[str]]:
    noted: list[str] = []
    token = _noted.set(noted)
    try:
        yield noted
    finally:
        _noted.reset(token)


def name_nodes(names: Sequence[str]) -> str:
    """Some of a model's ONNX nodes, for a message."""
    more = f" and {len(names) - _MOST_NAMED} more" if len(names) > _MOST_NAMED else ""
    return f"the node{'s' * (len(names) > 1)} {', '.join(map(repr, names[:_MOST_NAMED]))}{more}"


@contextmanager
def naming(place: str) -> Iterator[None]:
    """Put `place` in front of the message of any `Error` raised inside."""
    try:
        yield
    except Error as error:
        error.args = (f"{place}: {error}",)
        raise
