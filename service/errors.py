"""Refusals that have an HTTP status of their own. Any other `Error` is a 422."""

from tunewell.compiler.errors import Error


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
