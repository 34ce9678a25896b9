"""Operators that reduce some axes of a tensor."""

from collections.abc import Callable, Sequence
from math import prod
from typing import Any

from tunewell.compiler import te
from tunewell.compiler.errors import Error
from tunewell.compiler.graph.registry import Kind, declare
from tunewell.compiler.graph.requirements import require
from tunewell.compiler.graph.types import TensorType
from tunewell.compiler.ops.checks import ANY_DTYPE, NUMBERS, Shape, check_axes, common_dtype
from tunewell.compiler.te import Tensor, Value
from tunewell.compiler.te.value import call


def reduced(
    reducer: Callable[..., Any],
    term: Callable[[Sequence[Value]], Any],
    shape: Shape,
    axes: Sequence[int],
    name: str,
    keepdims: bool = False,
) -> Any:
    """The reduction of `term(element)` over some axes of `shape`."""
    over = {axis: te.reduce_axis(shape[axis], f"k{axis}") for axis in sorted(axes)}
    kept = [axis for axis in range(len(shape)) if keepdims or axis not in over]

    def body(*element: Value) -> Any:
        positions = dict(zip(kept, element, strict=True)) | over
        return reducer(term([positions[axis] for axis in range(len(shape))]), list(over.values()))

    return te.compute([1 if axis in over else shape[axis] for axis in kept], body, name)


def _reduced_type(
    x: TensorType, axes: tuple[int, ...], keepdims: bool, dtypes: Sequence[str]
) -> TensorType:
    check_axes(axes, x)
    if not axes:
        raise Error("it needs at least one axis")
    sizes = enumerate(x.shape)
    shape = (1 if axis in axes else size for axis, size in sizes if keepdims or axis not in axes)
    return TensorType(tuple(shape), common_dtype([x], dtypes))


def _over_axes(name: str, reducer: Callable[..., Any], dtypes: Sequence[str]) -> None:
    def rule(x: TensorType, *, axes: tuple[int, ...], keepdims: bool = False) -> TensorType:
        return _reduced_type(x, axes, keepdims, dtypes)

    def build(result: Shape, x: Tensor, axes: tuple[int, ...], keepdims: bool) -> Any:
        total = reduced(reducer, x.__getitem__, x.shape, axes, reducer.__name__, keepdims)
        if name != "mean":
            return total
        count = prod(x.shape[axis] for axis in axes)
        return te.compute(result, lambda *i: call("div", total[i], count), name)

    declare(name, Kind.REDUCTION, rule, build)


_over_axes("sum", te.sum, NUMBERS)
_over_axes("mean", te.sum, NUMBERS)
_over_axes("prod", te.prod, NUMBERS)
_over_axes("max", te.max, ANY_DTYPE)
_over_axes("min", te.min, ANY_DTYPE)


def _position_of(name: str, reducer: Callable[..., Any]) -> None:
    def rule(
        x: TensorType, *, axis: int, keepdims: bool = False, unread_if_empty: bool = False
    ) -> TensorType:
        shape = _reduced_type(x, (axis,), keepdims, NUMBERS).shape
        if not unread_if_empty:
            require("at least", x.shape[axis], 1, "its axis is empty: its size is {}, below {}")
        return TensorType(shape, "int64")

    def build(_: Shape, x: Tensor, axis: int, keepdims: bool, **__: bool) -> Any:
        return reduced(
            lambda value, over: reducer(value, *over),
            x.__getitem__,
            x.shape,
            [axis],
            name,
            keepdims,
        )[0]

    declare(name, Kind.REDUCTION, rule, build)


_position_of("argmax", te.argmax)
_position_of("argmin", te.argmin)
