"""What a type rule needs of symbolic dimensions, and so leaves for a check at run time."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Literal

from tunewell.compiler.errors import Error
from tunewell.compiler.tir.facts import Facts
from tunewell.compiler.tir.index import MAX_DIMENSION, Dim, dim, index

MAX_ELEMENTS = 2**40  # With each empty dimension counted as 1. It keeps indices from overflowing.


@dataclass(frozen=True, slots=True)
class Requirement:
    """On two sizes, or for `"shape"` on any number: that they can be a tensor's.

    `complaint` says what is wrong, with `{}` in place of the sizes.
    """

    kind: Literal["equal", "at least", "one or equal", "shape"]
    sizes: tuple[Dim, ...]
    complaint: str


def possible_shape(shape: tuple[Dim, ...]) -> Requirement:
    limits = f"each size must lie between 0 and {MAX_DIMENSION}, and their product below 2**40"
    sizes = ", ".join(["{}"] * len(shape))
    return Requirement("shape", shape, f"a tensor cannot have the shape [{sizes}]: {limits}")


_open: ContextVar[list[Requirement] | None] = ContextVar("requirements", default=None)


@contextmanager
def collecting() -> Iterator[list[Requirement]]:
    found: list[Requirement] = []
    token = _open.set(found)
    try:
        yield found
    finally:
        _open.reset(token)


def require(
    kind: Literal["equal", "at least", "one or equal"], left: Dim, right: Dim, complaint: str
) -> None:
    """Refuse numbers that fail, and note a condition on symbols unless it is certain."""
    left, right = dim(left), dim(right)
    if left == right or (kind == "one or equal" and left == 1):
        return
    if kind == "at least" and Facts().holds(index(left) - right):
        return
    if isinstance(left, int) and isinstance(right, int):
        raise Error(complaint.format(left, right))
    if (found := _open.get()) is not None:
        found.append(Requirement(kind, (left, right), complaint))
