"""Refusals that have an HTTP status of their own. Any other `Error` is a 422."""

from collections.abc import Iterator
from contextlib import contextmanager

from tunewell.compiler.errors import Error
from tunewell.compiler.system.process import ChildFailure, Crashed, Hung, OutOfMemory


class Malformed(Error):
    """The body is not the JSON that it claims to be."""


class Unauthorised(Error):
    """The caller has no valid token."""


class Forbidden(Error):
    """The caller may not do this."""


class NotFound(Error):
    """Nothing has this id."""


class Conflict(Error):
    """The thing is in no state for this."""


class TooLarge(Error):
    """The request is over a limit on size."""


class WrongType(Error):
    """The route does not take a body of this media type."""


class Overloaded(Error):
    """The same request may succeed later."""


@contextmanager
def explaining_child(doing: str, time_variable: str) -> Iterator[None]:
    """A child's failure becomes an `Error`, which names the limit that it may have met."""
    try:
        yield
    except Hung:
        raise Error(f"{doing} took too long; it may need a higher {time_variable}") from None
    except (Crashed, OutOfMemory) as failure:
        advice = "it may need a higher TUNEWELL_JOB_MEMORY_BYTES"
        raise Error(f"{doing} failed ({failure}); {advice}") from None
    except ChildFailure as failure:
        raise Error(str(failure)) from None
