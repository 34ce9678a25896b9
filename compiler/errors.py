"""Errors that a user can cause. Any other exception is a fault in Tunewell."""


class Error(Exception):
    """Something that the user can mend. The message names the cause and the remedy."""


class ScheduleError(Error):
    """A schedule primitive, or a whole trace, was refused."""
