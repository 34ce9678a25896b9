"""Operators that move elements by their position alone."""

from collections.abc import Iterator, Sequence
from functools import reduce
from itertools import accumulate
from operator import and_, mul
from typing import Any

from tunewell.compiler import te
from tunewell.compiler.errors import Error
from tunewell.compiler.graph.registry import Kind, declare
from tunewell.compiler.graph.requirements import require
from tunewell.compiler.graph.types import TensorType
from tunewell.compiler.ops.checks import (
    Pads,
    Shape,
    broadcast,
    check_axes,
    check_broadcasts_to,
    check_choice,
    check_ints,
    check_numbers,
    check_pads,
    check_shape,
    common_dtype,
    least,
    most,
    same_size,
)
from tunewell.compiler.ops.indexing import read_broadcast, replaced
from tunewell.compiler.te import Tensor, Value
from tunewell.compiler.tir import index as ix
from tunewell.compiler.tir.facts import Facts
from tunewell.compiler.tir.index import Dim, Index

PAD_MODES = ("constant", "edge", "reflect", "wrap")


def _reshape_type(x: TensorType, *, shape: tuple[Dim, ...]) -> TensorType:
    check_shape(shape, -1)
    source, target = list(x.shape), [size for size in shape if size != -1]
    for size in shape:
        if isinstance(size, Index) and size in source:
            source.remove(size)
            target.remove(size)
    have, want = ix.volume(source), ix.volume(target)
    if -1 in shape:
        if shape.count(-1) > 1 or not want:
            raise Error(f"the -1 in {list(shape)} cannot be worked out; give that size")
        shape = replaced(shape, shape.index(-1), ix.dim(have // want))
    complaint = "the shape holds another number of elements: {1}, not {0}"
    require("equal", ix.volume(x.shape), ix.volume(shape), complaint)
    return TensorType(shape, x.dtype)


def _groups(source: Shape, target: Shape) -> Iterator[tuple[slice, slice]]:
    """The shortest runs of dimensions that hold the same elements before and after a reshape."""
    ends = {ix.dim(size): end for end, size in enumerate(accumulate(target, mul, initial=1))}
    first = start = 0
    for last, size in enumerate(map(ix.dim, accumulate(source, mul)), 1):
        if size in ends:
            yield slice(first, last), slice(start, ends[size])
            first, start = last, ends[size]
    if first < len(source):  # The two volumes have different formulas, which a run finds equal.
        yield slice(first, None), slice(start, None)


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
    check_shape(shape, 0)
    check_broadcasts_to(x.shape, shape)
    return TensorType(shape, x.dtype)


def _broadcast(result: Shape, x: Tensor, **_: Any) -> Any:
    return te.compute(result, lambda *i: read_broadcast(x, i, result), "broadcast")


def _expand_type(x: TensorType, *, shape: tuple[Dim, ...]) -> TensorType:
    check_shape(shape, 0)
    return TensorType(broadcast(x.shape, shape), x.dtype)


declare("broadcast_to", Kind.BROADCAST, _broadcast_type, _broadcast)
declare("expand", Kind.INJECTIVE, _expand_type, _broadcast)  # Either side may be 1 at run time.


def _slice_ends(size: Dim, start: Dim | None, stop: Dim | None, step: int) -> tuple[Dim, Dim]:
    """Python's `slice.indices`, for sizes that may be symbolic but whose signs are known."""
    low, high = -(step < 0), size - (step < 0)

    def clamp(end: Dim | None, default: Dim) -> Dim:
        if end is None:
            return default
        if isinstance(end, int) and not -ix.MAX_DIMENSION <= end < ix.MAX_DIMENSION:
            return high if end > 0 else low  # No tensor's size is past it, whatever its formula.
        if (forward := Facts().decide(ix.index(end))) is None:
            raise Error(f"the sign of {end} is not known")
        return least(high, end) if forward else most(low, size + end)

    first, last = (low, high) if step > 0 else (high, low)
    return clamp(start, first), clamp(stop, last)


def _slice_type(
    x: TensorType, *, axis: int, start: Dim | None = None, stop: Dim | None = None, step: int = 1
) -> TensorType:
    check_axes((axis,), x)
    ends_fit = all(isinstance(end, int | Index | None) for end in (start, stop))
    if not (ends_fit and step and isinstance(step, int)):
        raise Error("start, stop and step must be ints, and step must not be 0")
    first, last = _slice_ends(x.shape[axis], start, stop, step)
    distance = most(last - first if step > 0 else first - last, 0)
    count = ix.ceil_div(distance, min(abs(step), ix.MAX_DIMENSION))
    return TensorType(replaced(x.shape, axis, count), x.dtype)


def _slice(result: Shape, x: Tensor, axis: int, start: Dim, stop: Dim, step: int) -> Any:
    first = _slice_ends(x.shape[axis], start, stop, step)[0]
    step = max(min(step, ix.MAX_DIMENSION), -ix.MAX_DIMENSION)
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
    def pick(among: Sequence[Tensor], start: Dim, element: Sequence[Value]) -> Value:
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


def padded(x: Tensor, pads: Pads, value: float | Value) -> Tensor:
    """`x` with a border of `value`; itself where there is no border."""
    if not any(map(any, pads)):
        return x

    def body(*element: Value) -> Value:
        inner = [position - before for position, (before, _) in zip(element, pads, strict=True)]
        inside = []
        for position, size, (before, after) in zip(inner, x.shape, pads, strict=True):
            inside += [position >= 0] * bool(before) + [position < size] * bool(after)
        border = value if isinstance(value, Value) else te.const(value, x.dtype)
        return te.select(reduce(and_, inside), x[inner], border) if x.size else border

    shape = [size + sum(pair) for size, pair in zip(x.shape, pads, strict=True)]
    result: Tensor = te.compute(shape, body, "pad")
    return result


def _pad_type(x: TensorType, *, pads: Pads, mode: str = "constant", value: float = 0) -> TensorType:
    check_pads(pads, len(x.shape))
    check_choice("mode", mode, PAD_MODES)
    check_numbers(value=value)
    sides = list(zip(x.shape, pads, strict=True))
    for size, pair in sides:
        if mode != "constant" and any(pair):
            require("at least", size, 1, f"mode {mode!r} cannot extend an empty dimension")
    return TensorType(tuple(ix.dim(size + sum(pair)) for size, pair in sides), x.dtype)


def repeated(position: Value, size: Dim | Value, period: Dim | Value, mode: str) -> Value:
    """The position inside an axis that one outside it copies. `period` is a reflection's."""
    if mode == "wrap":
        return position % size
    if mode == "reflect":
        position = te.minimum(position % period, period - position % period)
    return te.minimum(te.maximum(position, 0), size - 1)


def _pad(result: Shape, x: Tensor, pads: Pads, mode: str, value: float) -> Any:
    if mode == "constant" and result != x.shape:
        return padded(x, pads, value)

    def source(position: Value, size: Dim, pair: tuple[Dim, Dim]) -> Value:
        if not any(pair):
            return position
        own = "edge" if (mode, size) == ("reflect", 1) else mode
        return repeated(position - pair[0], size, most(2 * (size - 1), 1), own)

    return te.compute(result, lambda *i: x[list(map(source, i, x.shape, pads))], "pad")


declare("pad", Kind.INJECTIVE, _pad_type, _pad)
