"""Ways to pick an element, shared by the operators' TE."""

from collections.abc import Sequence
from typing import TypeVar

from tunewell.compiler.te import Tensor, Value

_T = TypeVar("_T")


def broadcast_element(shape: Sequence[int], element: Sequence[Value]) -> list[Value | int]:
    """The element of a tensor of `shape` that broadcasts to `element`."""
    trailing = element[len(element) - len(shape) :]
    return [0 if size == 1 else position for size, position in zip(shape, trailing, strict=True)]


def read_broadcast(tensor: Tensor, element: Sequence[Value]) -> Value:
    return tensor[broadcast_element(tensor.shape, element)]


def replaced(items: Sequence[_T], axis: int, *new: _T) -> tuple[_T, ...]:
    """A shape or an element with any number of entries in place of the one at `axis`."""
    return (*items[:axis], *new, *items[axis + 1 :])
