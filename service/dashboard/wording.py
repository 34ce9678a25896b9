"""A failure in words for someone in a browser, who has neither routes nor variables to set."""

import re
from collections.abc import Mapping
from typing import Any

from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException

from tunewell.service.errors import Overloaded, TooLarge

_FOR_PROGRAMS = re.compile(r"TUNEWELL_|/v1/|/openapi|`|--[a-z]|\w=[{\[\w]|Authorization")
_BOUNDS = {
    "greater_than": "more than",
    "greater_than_equal": "at least",
    "less_than": "less than",
    "less_than_equal": "at most",
}
_FIELDS = {"seconds": "the tuning time", "page": "the page's number", "since": "the date"}


def for_people(error: Exception, detail: str) -> str:
    """`detail` is the API's: a cause, and then remedies, of which some suit only a program."""
    if isinstance(error, RequestValidationError):
        # Of the forms that a field may take, the one that is only out of range was meant.
        return _fault(max(error.errors(), key=lambda fault: fault["type"] in _BOUNDS))
    if isinstance(error, HTTPException) and error.status_code == 404:
        return "there is no such page"
    cause, *remedies = re.split(r"; |(?<=[a-z])\. (?=[A-Z])", detail)
    if isinstance(error, TooLarge | Overloaded):
        remedies = [
            re.sub(r"raise TUNEWELL_\w+", "ask an admin to raise the limit", r) for r in remedies
        ]
    return "; ".join([cause, *(each for each in remedies if not _FOR_PROGRAMS.search(each))])


def _fault(fault: Mapping[str, Any]) -> str:
    match fault["loc"]:
        case (_, "dims" | "shapes", name, *_):
            subject = f"the size of {name!s:.64}"
        case (_, name, *_):
            subject = _FIELDS.get(name, f"the value of {name!s:.64}")
        case _:
            subject = "the request"
    if relation := _BOUNDS.get(fault["type"]):
        [bound] = fault["ctx"].values()
        return f"{subject} must be {relation} {bound:,}"
    return f"{subject} is not valid"
