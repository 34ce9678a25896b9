"""Ways to pick an element, shared by the operators' TE."""

from collections.abc import Sequence
from typing import TypeVar

from tunewell.compiler import te
from tunewell.compiler.te import Tensor, Value
from tunewell.compiler.tir.index import Dim, index

_T = TypeVar("_T")


def read_broadcast(tensor: Tensor, element: Sequence[Value], shape: Sequence[Dim]) -> Value:
    """The element that broadcasts to one of a tensor of `shape`.

    A symbolic size that is not the result's is either 1 or equal to it at run time.
    """
    if not (rank := tensor.ndim):
        return tensor[()]
    parts = list(zip(tensor.shape, element[-rank:], shape[-rank:], strict=True))
    unsure = [size for size, _, whole in parts if size not in (1, whole)]
    *outer, last = (
        0 if size == 1 else at if size == whole else te.minimum(at, size - 1)
        for size, at, whole in parts
    )
    size, at, whole = parts[-1]
    if size in (1, whole):
        value = tensor[*outer, last]
    else:  # A choice between two loads, each of which is one vector instruction.
        value = te.select(Value(index(size)) >= whole, tensor[*outer, at], tensor[*outer, 0])
    for size in unsure:
        value = te.select(Value(index(size)) >= 1, value, te.const(0, tensor.dtype))
    return value


def chosen(axis: Value, options: Sequence[Value]) -> Value:
    """`options[axis]`. Unrolling the axis leaves just that option."""
    value = options[-1]
    for position in reversed(range(len(options) - 1)):
        value = te.select(axis <= position, options[position], value)
    return value


def replaced(items: Sequence[_T], axis: int, *new: _T) -> tuple[_T, ...]:
    """A shape or an element with any number of entries in place of the one at `axis`."""
    return (*items[:axis], *new, *items[axis + 1 :])
