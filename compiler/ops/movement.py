"""Operators that move elements by their position alone."""

from collections.abc import Iterator, Sequence
from functools import reduce
from itertools import accumulate
from math import prod
from operator import and_
from typing import Any

from tunewell.compiler import te
from tunewell.compiler.errors import Error
from tunewell.compiler.graph.types import TensorType
from tunewell.compiler.ops.checks import (
    Pads,
    Shape,
    check_axes,
    check_broadcasts_to,
    check_choice,
    check_ints,
    check_numbers,
    check_pads,
    common_dtype,
    same_size,
)
from tunewell.compiler.ops.indexing import read_broadcast, replaced
from tunewell.compiler.ops.registry import Kind, declare
from tunewell.compiler.te import Tensor, Value
from tunewell.compiler.tir import index as ix
from tunewell.compiler.tir.index import Dim, Index


def _check_sizes(shape: object, lowest: int) -> None:
    if not isinstance(shape, tuple) or not all(
        isinstance(size, Index) or (isinstance(size, int) and size >= lowest) for size in shape
    ):
        raise Error(f"{shape!r} is not a shape")


def _reshape_type(x: TensorType, *, shape: tuple[Dim, ...]) -> TensorType:
    _check_sizes(shape, -1)
    source, target = list(x.shape), [size for size in shape if size != -1]
    for size in shape:
        if isinstance(size, Index) and size in source:
            source.remove(size)
            target.remove(size)
    have, want = (ix.dim(prod(sizes, start=ix.index(1))) for sizes in (source, target))
    if -1 in shape:
        if shape.count(-1) > 1 or not isinstance(want, int) or not want:
            raise Error(f"the -1 in {list(shape)} cannot be worked out; give that size")
        rest = ix.dim(have // want)
        shape, want = replaced(shape, shape.index(-1), rest), ix.dim(want * rest)
    if isinstance(have, int) and isinstance(want, int) and have != want:
        raise Error(f"the shape {list(shape)} holds another number of elements")
    return TensorType(shape, x.dtype)


def _groups(source: Shape, target: Shape) -> Iterator[tuple[slice, slice]]:
    """The shortest runs of dimensions that hold the same elements before and after a reshape."""
    ends = {size: end for end, size in enumerate(accumulate(target, int.__mul__, initial=1))}
    first = start = 0
    for last, size in enumerate(accumulate(source, int.__mul__), 1):
        if size in ends:
            yield slice(first, last), slice(start, ends[size])
            first, start = last, ends[size]


def _reshape(result: Shape, x: Tensor, **_: Any) -> Any:
    def body(*element: Value) -> Value:
        axes = [position.node for position in element if isinstance(position.node, Index)]
        return x[
            [
                Value(position)
                for old, new in _groups(x.shape, result)
                for position in ix.unflatten(ix.flatten(axes[new], result[new]), x.shape[old])
            ]
        ]

    return te.compute(result, body, "reshape")


declare("reshape", Kind.INJECTIVE, _reshape_type, _reshape, view=True)


def _transpose_type(x: TensorType, *, order: tuple[int, ...]) -> TensorType:
    check_ints("order", order, len(x.shape), 0)
    check_axes(order, x)
    return TensorType(tuple(x.shape[axis] for axis in order), x.dtype)


def _transpose(result: Shape, x: Tensor, order: tuple[int, ...]) -> Any:
    return te.compute(result, lambda *i: x[[i[order.index(d)] for d in range(x.ndim)]], "transpose")


declare("transpose", Kind.INJECTIVE, _transpose_type, _transpose)


def _broadcast_type(x: TensorType, *, shape: tuple[Dim, ...]) -> TensorType:
    _check_sizes(shape, 0)
    check_broadcasts_to(x.shape, shape)
    return TensorType(shape, x.dtype)


def _broadcast(result: Shape, x: Tensor, **_: Any) -> Any:
    return te.compute(result, lambda *i: read_broadcast(x, i), "broadcast")


declare("broadcast_to", Kind.BROADCAST, _broadcast_type, _broadcast)


def _slice_ends(size: Dim, start: int | None, stop: int | None, step: int) -> tuple[Index, Index]:
    """Python's `slice.indices`, for a size that may be symbolic."""
    low, high = ix.index(0) - (step < 0), ix.index(size) - (step < 0)

    def clamp(end: int | None, default: Index) -> Index:
        if end is None:
            return default
        return ix.maximum(low, ix.index(size) + end) if end < 0 else ix.minimum(high, ix.index(end))

    first, last = (low, high) if step > 0 else (high, low)
    return clamp(start, first), clamp(stop, last)


def _slice_type(
    x: TensorType, *, axis: int, start: int | None = None, stop: int | None = None, step: int = 1
) -> TensorType:
    check_axes((axis,), x)
    if not step or not all(isinstance(part, int | None) for part in (start, stop, step)):
        raise Error("start, stop and step must be ints, and step must not be 0")
    first, last = _slice_ends(x.shape[axis], start, stop, step)
    distance = ix.maximum(last - first if step > 0 else first - last, ix.index(0))
    count = ix.dim((distance + abs(step) - 1) // abs(step))
    return TensorType(replaced(x.shape, axis, count), x.dtype)


def _slice(result: Shape, x: Tensor, axis: int, start: int, stop: int, step: int) -> Any:
    first = _slice_ends(x.shape[axis], start, stop, step)[0].const
    return te.compute(result, lambda *i: x[replaced(i, axis, i[axis] * step + first)], "slice")


declare("slice", Kind.INJECTIVE, _slice_type, _slice)


def _concat_type(first: TensorType, *others: TensorType, axis: int) -> TensorType:
    check_axes((axis,), first)
    shape = list(first.shape)
    for other in others:
        if len(other.shape) != len(shape):
            raise Error("its arguments must have one rank")
        for d, size in enumerate(other.shape):
            shape[d] = ix.dim(shape[d] + size) if d == axis else same_size(shape[d], size)
    return TensorType(tuple(shape), common_dtype([first, *others]))


def _concat(result: Shape, *parts: Tensor, axis: int) -> Any:
    # Halving keeps the nesting shallow for any number of parts.
    def pick(among: Sequence[Tensor], start: int, element: Sequence[Value]) -> Value:
        if len(among) == 1:
            return among[0][replaced(element, axis, element[axis] - start)]
        left, right = among[: len(among) // 2], among[len(among) // 2 :]
        middle = start + sum(part.shape[axis] for part in left)
        return te.select(
            element[axis] < middle, pick(left, start, element), pick(right, middle, element)
        )

    filled = [part for part in parts if part.shape[axis]] or parts[:1]
    return te.compute(result, lambda *i: pick(filled, 0, i), "concat")


declare("concat", Kind.INJECTIVE, _concat_type, _concat)


def padded(x: Tensor, pads: Pads, value: float) -> Tensor:
    """`x` with a border of `value`; itself where there is no border."""
    if not any(map(any, pads)):
        return x

    def body(*element: Value) -> Value:
        inner = [position - before for position, (before, _) in zip(element, pads, strict=True)]
        inside = []
        for position, size, (before, after) in zip(inner, x.shape, pads, strict=True):
            inside += [position >= 0] * bool(before) + [position < size] * bool(after)
        return (
            te.select(reduce(and_, inside), x[inner], value) if x.size else te.const(value, x.dtype)
        )

    shape = [size + sum(pair) for size, pair in zip(x.shape, pads, strict=True)]
    result: Tensor = te.compute(shape, body, "pad")
    return result


def _pad_type(x: TensorType, *, pads: Pads, mode: str = "constant", value: float = 0) -> TensorType:
    check_pads(pads, len(x.shape))
    check_choice("mode", mode, ("constant", "edge", "reflect", "wrap"))
    check_numbers(value=value)
    sides = list(zip(x.shape, pads, strict=True))
    if mode != "constant" and any(size == 0 and any(pair) for size, pair in sides):
        raise Error(f"mode {mode!r} cannot extend an empty dimension")
    return TensorType(tuple(size + sum(pair) for size, pair in sides), x.dtype)


def _pad(result: Shape, x: Tensor, pads: Pads, mode: str, value: float) -> Any:
    if mode == "constant" and result != x.shape:
        return padded(x, pads, value)

    def source(position: Value, size: int, pair: tuple[int, int]) -> Value:
        if not any(pair):
            return position
        position -= pair[0]
        if mode == "wrap":
            return position % size
        if mode == "reflect" and size > 1:
            period = 2 * (size - 1)
            position = te.minimum(position % period, period - position % period)
        return te.minimum(te.maximum(position, 0), size - 1)

    return te.compute(result, lambda *i: x[list(map(source, i, x.shape, pads))], "pad")


declare("pad", Kind.INJECTIVE, _pad_type, _pad)
