"""Checking JSON data with pydantic, whose errors become a user's."""

from typing import TypeVar

from pydantic import TypeAdapter, ValidationError

from tunewell.compiler.errors import Error

T = TypeVar("T")


def validated(schema: TypeAdapter[T], data: object, what: str) -> T:
    """The error names the first field that is refused."""
    try:
        return schema.validate_python(data)
    except ValidationError as error:
        first = error.errors()[0]
    place = f"{what}'s {'.'.join(map(str, first['loc'])):.80}" if first["loc"] else what
    cause = "is missing" if first["type"] == "missing" else f"is not valid: {first['msg']}"
    raise Error(f"{place} {cause.replace('Value error, ', '')}")
