"""Operators whose result's shape depends on the values of an argument.

Each takes that `shape` as an attribute, and `found` lists the axes at which it has a new symbol.
Its shape function works those out at run time, and the type rule's conditions are checked then.
"""

from collections.abc import Callable, Sequence
from functools import reduce
from math import prod
from operator import or_
from typing import Any

from tunewell.compiler import te
from tunewell.compiler.dtypes import FLOATS
from tunewell.compiler.errors import Error
from tunewell.compiler.graph.registry import Kind, declare
from tunewell.compiler.graph.requirements import require
from tunewell.compiler.graph.types import TensorType
from tunewell.compiler.ops.checks import (
    NUMBERS,
    Ints,
    Shape,
    check_axes,
    check_broadcasts_to,
    common_dtype,
)
from tunewell.compiler.ops.indexing import read_broadcast, replaced
from tunewell.compiler.ops.sizes import listed
from tunewell.compiler.te import Tensor, Value
from tunewell.compiler.tir.index import MAX_DIMENSION, Dim, index, volume

INVALID = -1  # No tensor has this size, so the run ends with an error.
OPEN_ENDS = 2**31 - 1, 2**63 - 1  # In ONNX Runtime, a slice to one has no end in either direction.


def declare_dynamic(
    name: str,
    rule: Callable[..., TensorType],
    build: Callable[..., Any],
    sizes: Callable[..., Sequence[Value | Dim]],
    needs: tuple[int, ...],
    view: bool = False,
) -> None:
    """`sizes(*tensors, **attrs)` may read only the arguments that it `needs`."""

    def shape_function(*tensors: Tensor, shape: Shape, found: Ints, **attrs: Any) -> Any:
        return listed(sizes(*tensors, **attrs), (len(shape),), "shape")

    fields = {"view": view, "shape_needs": needs, "shape_function": shape_function}
    declare(name, Kind.INJECTIVE, rule, build, **fields)


def check_vector(vector: TensorType, count: int, name: str) -> None:
    if vector != TensorType((count,), "int64"):
        raise Error(f"its {name} must be {count} int64 values")


def _number(size: Dim) -> Value:
    return Value(index(size)).astype("int64")


def _items(vector: Tensor) -> list[Value]:
    return [vector[n] for n in range(vector.size)]


def _reshape_type(
    x: TensorType, sizes: TensorType, *, shape: Shape, found: Ints, copy_zeros: bool
) -> TensorType:
    check_vector(sizes, len(shape), "shape")
    require("equal", volume(x.shape), volume(shape), "{} elements do not fill a shape of {}")
    return TensorType(shape, x.dtype)


def _reshape_sizes(x: Tensor, sizes: Tensor, copy_zeros: bool) -> list[Value]:
    """A -1 takes what the others leave. With `copy_zeros`, a 0 keeps the argument's size."""
    wanted = _items(sizes)
    if copy_zeros:
        own = [*x.shape, *[INVALID - 1] * len(wanted)]
        wanted = [te.select(size == 0, _number(own[n]), size) for n, size in enumerate(wanted)]
    one = te.const(1, "int64")
    others = prod((te.select(size == -1, one, size) for size in wanted), start=one)
    unknown = sum(((size == -1).astype("int64") for size in wanted), start=one - 1)
    rest = te.select((unknown > 1) | (others == 0), INVALID, _number(volume(x.shape)) // others)
    return [te.select(size == -1, rest, size) for size in wanted]


def _viewed(result: Shape, *_: Tensor, **attrs: Any) -> Any:
    raise AssertionError("a view whose shape depends on data is never part of a kernel")


declare_dynamic("dynamic_reshape", _reshape_type, _viewed, _reshape_sizes, (1,), view=True)


def _expand_type(x: TensorType, sizes: TensorType, *, shape: Shape, found: Ints) -> TensorType:
    if sizes.dtype != "int64" or len(sizes.shape) != 1:
        raise Error("its shape must be a list of int64 values")
    check_broadcasts_to(x.shape, shape)
    return TensorType(shape, x.dtype)


def _expand_sizes(x: Tensor, sizes: Tensor) -> list[Value]:
    rank = max(x.ndim, sizes.size)
    own, wanted = (
        [_number(1)] * (rank - len(part)) + part
        for part in (list(map(_number, x.shape)), _items(sizes))
    )
    return [te.select(size == 1, old, size) for old, size in zip(own, wanted, strict=True)]


def _expand(result: Shape, x: Tensor, *_: Tensor, **attrs: Any) -> Any:
    return te.compute(result, lambda *i: read_broadcast(x, i, result), "expand")


declare_dynamic("dynamic_expand", _expand_type, _expand, _expand_sizes, (1,))


def _tile_type(x: TensorType, repeats: TensorType, *, shape: Shape, found: Ints) -> TensorType:
    check_vector(repeats, len(x.shape), "repeats")
    return TensorType(shape, x.dtype)


def _tile_sizes(x: Tensor, repeats: Tensor) -> list[Value]:
    return [
        te.select((count < 0) | (count > MAX_DIMENSION), INVALID, count * size)
        for count, size in zip(_items(repeats), x.shape, strict=True)
    ]


def _tile(result: Shape, x: Tensor, *_: Tensor, **attrs: Any) -> Any:
    def body(*element: Value) -> Value:
        pairs = zip(element, x.shape, result, strict=True)
        return x[[at if size == whole else at % (size or 1) for at, size, whole in pairs]]

    return te.compute(result, body if x.size else lambda *i: te.const(0, x.dtype), "tile")


declare_dynamic("dynamic_tile", _tile_type, _tile, _tile_sizes, (1,))


def _slice_type(
    x: TensorType,
    starts: TensorType,
    stops: TensorType,
    steps: TensorType,
    axes: TensorType,
    *,
    shape: Shape,
    found: Ints,
) -> TensorType:
    for name, vector in ("starts", starts), ("ends", stops), ("steps", steps), ("axes", axes):
        if vector != starts or vector.dtype != "int64" or not isinstance(volume(vector.shape), int):
            raise Error(f"its {name} must be int64 values, as many as its starts")
    return TensorType(shape, x.dtype)


def _slice_range(x: Tensor, lists: Sequence[Tensor], axis: int) -> tuple[Value, Value, Value]:
    """Along one axis: the first position, the step and the count, clamped as ONNX does."""
    size = _number(x.shape[axis])
    start, stop, step = _number(0), size, _number(1)
    for own in zip(*map(_items, lists), strict=True):
        named = (own[3] == axis) | (own[3] == axis - x.ndim)
        start, stop, step = map(te.select, [named] * 3, own, (start, stop, step))
    back = (step < 0).astype("int64")
    is_open = (step < 0) & reduce(or_, (stop == end for end in OPEN_ENDS))
    start, stop = (te.select(end < 0, end + size, end) for end in (start, stop))
    start = te.minimum(te.maximum(start, 0), size - back)
    stop = te.select(is_open, -1, te.minimum(te.maximum(stop, -back), size - back))
    stride = te.minimum(abs(te.maximum(step, -MAX_DIMENSION)), MAX_DIMENSION)
    distance = te.maximum(te.select(step < 0, start - stop, stop - start), 0)
    return start, step, te.select(step == 0, INVALID, (distance + stride - 1) // stride)


def _slice_sizes(x: Tensor, *lists: Tensor) -> list[Value]:
    axes = [te.select(axis < 0, axis + x.ndim, axis) for axis in _items(lists[3])]
    faults = [(axis < 0) | (axis >= x.ndim) for axis in axes]
    faults += [axis == other for n, axis in enumerate(axes) for other in axes[:n]]
    faulty = reduce(or_, faults, te.const(False, "bool"))
    return [te.select(faulty, INVALID, _slice_range(x, lists, d)[2]) for d in range(x.ndim)]


def _slice(result: Shape, x: Tensor, *lists: Tensor, shape: Shape, found: Ints) -> Any:
    ranges = {d: te.compute((), lambda d=d: _slice_range(x, lists, d)[:2], "range") for d in found}

    def body(*element: Value) -> Value:
        moved = {d: start[()] + element[d] * step[()] for d, (start, step) in ranges.items()}
        return x[[moved.get(d, at) for d, at in enumerate(element)]]

    return te.compute(result, body, "slice")


declare_dynamic("dynamic_slice", _slice_type, _slice, _slice_sizes, (1, 2, 3, 4))


def _range_type(
    start: TensorType, limit: TensorType, delta: TensorType, *, shape: Shape, found: Ints
) -> TensorType:
    if start.shape or limit.shape or delta.shape:
        raise Error("its start, limit and delta must be scalars")
    return TensorType(shape, common_dtype([start, limit, delta], NUMBERS))


def _range_sizes(*ends: Tensor) -> list[Value]:
    start, limit, delta = (each[()] for each in ends)
    if delta.dtype in FLOATS:
        start, limit, delta = (each.astype("float64") for each in (start, limit, delta))
        steps = te.ceil((limit - start) / delta)
        count = te.select(steps != steps, INVALID, te.maximum(steps.astype("int64"), 0))
    else:
        start, limit, delta = (each.astype("int64") for each in (start, limit, delta))
        count = -((start - limit) // delta)
        # A distance that overflows is far past the limit.
        ahead = te.select(delta > 0, limit > start, limit < start)
        count = te.select(ahead, te.select(count > 0, count, INVALID), 0)
    return [te.select(delta == 0, INVALID, count)]


def _range(result: Shape, start: Tensor, _: Tensor, delta: Tensor, **attrs: Any) -> Any:
    return te.compute(result, lambda i: start[()] + i * delta[()], "range")


declare_dynamic("dynamic_range", _range_type, _range, _range_sizes, (0, 1, 2))


def _first_type(
    x: TensorType, count: TensorType, *, axis: int, shape: Shape, found: Ints
) -> TensorType:
    check_axes((axis,), x)
    if count.dtype != "int64" or volume(count.shape) != 1:
        raise Error("its count must be one int64 value")
    require("at least", x.shape[axis], shape[axis], "an axis of {} elements does not have {}")
    return TensorType(shape, x.dtype)


def _first_sizes(x: Tensor, count: Tensor, axis: int) -> Sequence[Value | Dim]:
    return replaced(x.shape, axis, count[[0] * count.ndim])


def _first(result: Shape, x: Tensor, _: Tensor, axis: int, **attrs: Any) -> Any:
    return te.compute(result, lambda *i: te.select(i[axis] < x.shape[axis], x[i], 0), "first")


# The first `count` elements along an axis.
declare_dynamic("take_first", _first_type, _first, _first_sizes, (1,))
