"""Reading images at places that come from data. Images are [n, *space, c]."""

from functools import reduce
from itertools import product
from operator import add, and_, mul
from typing import Any

from tunewell.compiler import te
from tunewell.compiler.dtypes import FLOATS
from tunewell.compiler.errors import Error
from tunewell.compiler.graph.registry import Kind, declare
from tunewell.compiler.graph.requirements import require
from tunewell.compiler.graph.types import TensorType
from tunewell.compiler.ops.checks import Shape, check_choice, common_dtype, same_size
from tunewell.compiler.ops.resize import RADII, filter_weight
from tunewell.compiler.te import Tensor, Value
from tunewell.compiler.te.value import call
from tunewell.compiler.tir.index import Dim, index

_CUBIC = -0.75
_NOWHERE = -1
_MAX_TAPS = 64  # Each is a term of one expression.


def _taps(mode: str) -> range:
    return range(1) if mode == "nearest" else range(1 - RADII[mode], 1 + RADII[mode])


def _sample_type(
    x: TensorType,
    *places: TensorType,
    mode: str = "linear",
    padding: str = "zeros",
    align_corners: bool = False,
) -> TensorType:
    """There are `places` for each spatial axis, all of one shape [n, ...], in pixels.

    The mirrors of `"reflection"` stand on the outer pixels with `align_corners`, else behind them.
    """
    check_choice("mode", mode, ("nearest", *RADII))
    check_choice("padding", padding, ("zeros", "border", "reflection"))
    if not places or len(places) != len(x.shape) - 2 or len(set(places)) != 1:
        raise Error("it needs places of one type for each spatial axis, of which there must be one")
    if not places[0].shape or len(_taps(mode)) ** len(places) > _MAX_TAPS:
        raise Error(f"its places need a batch, and each may read at most {_MAX_TAPS} pixels")
    common_dtype(places, FLOATS)
    if mode != "nearest":
        common_dtype([x], FLOATS)
    for size in x.shape[1:-1]:
        require("at least", size, 1, "an empty image cannot be sampled")
    batch = same_size(x.shape[0], places[0].shape[0])
    return TensorType((batch, *places[0].shape[1:], x.shape[-1]), x.dtype)


def _clamped(value: Value, low: Value | int, high: Value | int) -> Value:
    return te.minimum(te.maximum(value, low), high)


def _reflected(at: Value, last: Value, align_corners: bool) -> Value:
    margin = 0.0 if align_corners else 0.5
    width = te.maximum(last + 2 * margin, 1)
    rest = at + margin - te.floor((at + margin) / (2 * width)) * (2 * width)
    return te.select(
        (at >= -margin) & (at <= last + margin), at, width - abs(rest - width) - margin
    )


def _neighbours(at: Value, size: Dim, mode: str, padding: str, align_corners: bool) -> list[Value]:
    """Along one axis: the pixels around a place, and then their weights."""
    last = Value(index(size - 1)).astype(at.dtype)
    if padding != "reflection":  # Every place further out, infinite too, has the value of these.
        at = _clamped(at, -3, last + 3)
    base = call("round", at) if mode == "nearest" else te.floor(at)
    pixels = []
    for tap in _taps(mode):
        pixel = base + tap
        if padding == "reflection":
            pixel = _reflected(pixel, last, align_corners)
        inside = _clamped(pixel.astype("int64"), 0, Value(index(size - 1)).astype("int64"))
        is_zero = (pixel < 0) | (pixel > last)
        pixels.append(te.select(is_zero, _NOWHERE, inside) if padding == "zeros" else inside)
    if mode == "nearest":
        return pixels
    return pixels + [filter_weight(at - base - tap, mode, _CUBIC) for tap in _taps(mode)]


def _sample(result: Shape, x: Tensor, *places: Tensor, **attrs: Any) -> Any:
    count = len(_taps(attrs["mode"]))

    def table(place: Tensor, size: Dim) -> Any:
        return te.compute(result[:-1], lambda *i: _neighbours(place[i], size, **attrs), "near")

    tables = list(map(table, places, x.shape[1:-1]))
    zero = te.const(0, x.dtype)

    def term(point: tuple[Value, ...], channel: Value, taps: tuple[int, ...]) -> Value:
        pairs = list(zip(tables, taps, strict=True))
        pixel = [own[tap][point] for own, tap in pairs]
        value = x[point[0], *(te.maximum(at, 0) for at in pixel), channel]
        if attrs["padding"] == "zeros":
            value = te.select(reduce(and_, (at != _NOWHERE for at in pixel)), value, zero)
        if count == 1:
            return value
        weight: Value = reduce(mul, (own[count + tap][point] for own, tap in pairs))
        return value * weight.astype(x.dtype)

    def body(*element: Value) -> Any:
        corners = product(range(count), repeat=len(places))
        return reduce(add, (term(element[:-1], element[-1], taps) for taps in corners))

    return te.compute(result, body, "sample")


declare("sample", Kind.OPAQUE, _sample_type, _sample)
