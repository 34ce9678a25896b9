"""Resizing, along one axis at a time.

Element `i` of the result lies at `(slope * i + offset) / divisor` in the argument. Those three are
a `line`. They are whole numbers or formulas of sizes, so no rounding decides which element is read.
A size that is found at run time is in the shape of one of the `sources`, which are never read.
"""

from functools import reduce
from operator import add
from typing import Any, NamedTuple

from tunewell.compiler import te
from tunewell.compiler.dtypes import FLOATS
from tunewell.compiler.errors import Error
from tunewell.compiler.graph.registry import Kind, declare
from tunewell.compiler.graph.requirements import require
from tunewell.compiler.graph.types import TensorType
from tunewell.compiler.ops.checks import (
    Shape,
    check_axes,
    check_choice,
    check_numbers,
    check_shape,
    common_dtype,
    least,
    most,
)
from tunewell.compiler.ops.indexing import replaced
from tunewell.compiler.te import Tensor, Value
from tunewell.compiler.tir.index import Dim, Index, dim, index

RADII = {"linear": 1, "cubic": 2}
# What is added to an element's number before it is divided by the scale, and what after.
SHIFTS = {
    "asymmetric": (0, 0),
    "half_pixel": (0.5, -0.5),
    "pytorch_half_pixel": (0.5, -0.5),
    "tf_half_pixel_for_nn": (0.5, 0),
}
_TIE = 1e-6  # ONNX Runtime takes a place that is this near to half way for a tie.
_ROUNDINGS = {
    "floor": (te.floor, 0.0),
    "ceil": (te.ceil, 0.0),
    "round_prefer_ceil": (te.floor, 0.5 + _TIE),
    "round_prefer_floor": (te.ceil, -0.5 - _TIE),
}


class Line(NamedTuple):
    slope: Dim
    offset: Dim
    divisor: Dim


def filter_weight(distance: Value, mode: str, cubic: float) -> Value:
    """What a sample counts for at some distance. `cubic` is the slope of Keys' filter at 1."""
    d = abs(distance)
    if mode == "linear":
        return te.maximum(1 - d, 0)
    near, far = (d - 1) * (((cubic + 2) * d - 1) * d - 1), cubic * (d - 1) * (d - 2) * (d - 2)
    return te.select(d >= 2, 0, te.select(d > 1, far, near))


def _place(at: Value, line: Line) -> tuple[Value, Value]:
    """The element at or before a place, and how far past it the place is."""
    slope, offset, divisor = map(index, line)
    assert isinstance(at.node, Index)
    scaled = at.node * slope + offset
    rest = Value(scaled % divisor).astype("float64")
    return Value(scaled // divisor), rest / Value(divisor).astype("float64")


def _read(x: Tensor, element: tuple[Value, ...], axis: int, at: Value) -> Value:
    """The edges go on for ever."""
    inside = te.minimum(te.maximum(at, 0), x.shape[axis] - 1)
    return x[replaced(element, axis, inside)] if x.shape[axis] else te.const(0, x.dtype)


def _check_scale(scale: tuple[Dim, Dim]) -> None:
    check_shape(scale, 0)
    if len(scale) != 2:
        raise Error(f"its scale must be a numerator and a denominator, not {scale!r}")


def _nearest_type(
    x: TensorType, *sources: TensorType, axis: int, size: Dim, line: Line
) -> TensorType:
    """It takes the element at or before each place."""
    check_axes((axis,), x)
    check_shape((size,), 0)
    if not (isinstance(line, tuple) and [isinstance(n, int | Index) for n in line] == [True] * 3):
        raise Error(f"its line must be a slope, an offset and a divisor, not {line!r}")
    require("at least", line[2], 1, "its divisor of {} is below {}")
    require("at least", x.shape[axis], least(size, 1), "an empty axis cannot be resized")
    return TensorType(replaced(x.shape, axis, size), x.dtype)


def _nearest(result: Shape, x: Tensor, *_: Tensor, axis: int, size: Dim, line: Line) -> Any:
    return te.compute(result, lambda *i: _read(x, i, axis, _place(i[axis], line)[0]), "nearest")


declare("resize_nearest", Kind.INJECTIVE, _nearest_type, _nearest)


def _rounded_type(
    x: TensorType,
    *sources: TensorType,
    axis: int,
    size: Dim,
    scale: tuple[Dim, Dim],
    transform: str,
    rounding: str,
) -> TensorType:
    """`resize_nearest` at places that are worked out in float32, as ONNX Runtime's are."""
    _check_scale(scale)
    check_choice("transform", transform, tuple(SHIFTS))
    check_choice("rounding", rounding, tuple(_ROUNDINGS))
    return _nearest_type(x, axis=axis, size=size, line=Line(0, 0, 1))


def _rounded(
    result: Shape,
    x: Tensor,
    *_: Tensor,
    axis: int,
    size: Dim,
    scale: tuple[Dim, Dim],
    transform: str,
    rounding: str,
) -> Any:
    up, down = (Value(index(part)).astype("float64") for part in scale)
    (before, after), (cut, nudge) = SHIFTS[transform], _ROUNDINGS[rounding]

    def nearest(at: Value) -> Value:
        place = (at.astype("float32") + before) / (up / down).astype("float32") + after
        if transform == "pytorch_half_pixel":
            place = te.select(Value(index(size)) > 1, place, 0)
        return cut(place.astype("float64") + nudge).astype("int64")

    places = te.compute((size,), nearest, "places")
    return te.compute(result, lambda *i: _read(x, i, axis, places[i[axis]]), "nearest")


declare("resize_rounded", Kind.INJECTIVE, _rounded_type, _rounded)


def _interpolate_type(
    x: TensorType,
    *sources: TensorType,
    axis: int,
    size: Dim,
    line: Line,
    mode: str = "linear",
    cubic: float = -0.75,
    exclude_outside: bool = False,
) -> TensorType:
    common_dtype([x], FLOATS)
    check_choice("mode", mode, tuple(RADII))
    check_numbers(cubic=cubic)
    return _nearest_type(x, axis=axis, size=size, line=line)


def _excluding(weight: Value, at: Value, size: Dim) -> Value:
    return te.select((at >= 0) & (at < size), weight, 0)


def _interpolate(
    result: Shape,
    x: Tensor,
    *_: Tensor,
    axis: int,
    size: Dim,
    line: Line,
    mode: str,
    cubic: float,
    exclude_outside: bool,
) -> Any:
    taps = range(1 - RADII[mode], 1 + RADII[mode])

    def weigh(at: Value) -> list[Value]:
        base, past = _place(at, line)
        own = [filter_weight(tap - past, mode, cubic) for tap in taps]
        if exclude_outside:
            own = [_excluding(w, base + t, x.shape[axis]) for w, t in zip(own, taps, strict=True)]
            total = reduce(add, own)
            own = [weight / total for weight in own]
        return [weight.astype(x.dtype) for weight in own]

    weights = te.compute((size,), weigh, "weights")

    def body(*element: Value) -> Value:
        at = element[axis]
        values = (_read(x, element, axis, _place(at, line)[0] + tap) for tap in taps)
        terms: list[Value] = [w[at] * value for w, value in zip(weights, values, strict=True)]
        return reduce(add, terms)

    return te.compute(result, body, "interpolate")


declare("interpolate", Kind.INJECTIVE, _interpolate_type, _interpolate)


def _antialias_type(
    x: TensorType,
    *sources: TensorType,
    axis: int,
    size: Dim,
    line: Line,
    scale: tuple[Dim, Dim],
    mode: str = "linear",
    cubic: float = -0.75,
    exclude_outside: bool = False,
) -> TensorType:
    """`interpolate`, with a filter that widens as far as the fraction `scale` is below 1."""
    _check_scale(scale)
    return _interpolate_type(x, axis=axis, size=size, line=line, mode=mode, cubic=cubic)


def _antialias(
    result: Shape,
    x: Tensor,
    *_: Tensor,
    axis: int,
    size: Dim,
    line: Line,
    mode: str,
    cubic: float,
    exclude_outside: bool,
    scale: tuple[Dim, Dim],
) -> Any:
    narrow = most(scale[0], 1)
    wide = most(narrow, scale[1])
    reach = dim((RADII[mode] * wide + narrow - 1) // narrow)

    def weigh(at: Value, tap: Value) -> Value:
        base, past = _place(at, line)
        distance = (tap + 1 - reach - past) * narrow / wide
        weight = filter_weight(distance, mode, cubic).astype(x.dtype)
        place = base + tap + 1 - reach
        return _excluding(weight, place, x.shape[axis]) if exclude_outside else weight

    weights = te.compute((size, 2 * reach), weigh, "weights")
    j, k = te.reduce_axis(2 * reach, "j"), te.reduce_axis(2 * reach, "k")
    totals = te.compute((size,), lambda at: te.sum(weights[at, j], j), "totals")

    def body(*element: Value) -> Any:
        at = element[axis]
        value = _read(x, element, axis, _place(at, line)[0] + k + 1 - reach)
        return te.sum(te.select(weights[at, k] == 0, 0, weights[at, k] * value), k)

    sums = te.compute(result, body, "filtered")
    return te.compute(result, lambda *i: sums[i] / totals[i[axis]], "antialias")


declare("antialias", Kind.OPAQUE, _antialias_type, _antialias)


def _extrapolate_type(
    x: TensorType, *, axis: int, line: Line, last: Dim, value: float
) -> TensorType:
    """A resized tensor, with `value` at the places that lie outside 0 to `last`."""
    check_axes((axis,), x)
    check_numbers(value=value)
    return _nearest_type(x, axis=axis, size=x.shape[axis], line=line)


def _extrapolate(result: Shape, x: Tensor, axis: int, line: Line, last: Dim, value: float) -> Any:
    slope, offset, divisor = line

    def body(*element: Value) -> Value:
        scaled = element[axis] * slope + offset
        inside = (scaled >= 0) & (scaled <= last * divisor)
        return te.select(inside, x[element], te.const(value, "float64").astype(x.dtype))

    return te.compute(result, body, "extrapolate")


declare("extrapolate", Kind.INJECTIVE, _extrapolate_type, _extrapolate)
